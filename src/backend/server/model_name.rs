//! Whether the model that answered is the model that was asked for.

/// The name that answered, unless it is only another spelling of `asked`.
pub fn if_other(answered: &str, asked: &str) -> Option<String> {
    let plain = |name: &str| {
        let name = name.trim().to_lowercase().replace('\\', "/");
        name.trim_end_matches(":latest").trim_end_matches(".gguf").to_owned()
    };
    // A folder or a provider before the name is no difference, but two different owners are.
    let ends_in = |longer: &str, shorter: &str| {
        longer.strip_suffix(shorter).is_some_and(|start| start.is_empty() || start.ends_with('/'))
    };
    let [answer, question] = [answered, asked].map(plain);
    (!ends_in(&answer, &question) && !ends_in(&question, &answer)).then(|| answered.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_spelling_is_the_same_model() {
        for (answered, asked) in [
            ("smol:latest", "smol"),
            ("/srv/models/Smol.gguf", "smol"),
            ("smol", "openai/smol"),
            ("C:\\models\\smol.gguf", "smol.gguf"),
        ] {
            assert_eq!(if_other(answered, asked), None, "{answered}");
        }
        for (answered, asked) in
            [("smol:1.7b", "smol"), ("ada/smol", "bob/smol"), ("not-smol", "smol"), ("a", "b")]
        {
            assert_eq!(if_other(answered, asked).as_deref(), Some(answered));
        }
    }
}
