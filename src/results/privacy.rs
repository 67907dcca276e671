//! Keeps paths out of result files.

/// Cuts each absolute path down to its file name, because results are made to be shared.
pub fn without_paths(text: &str) -> String {
    let home = dirs::home_dir().map(|home| format!("{}/", home.display()));
    // A home folder may hold spaces, which would otherwise end the path early.
    let text = home
        .filter(|home| home.len() > 2)
        .map_or(text.to_owned(), |home| text.replace(&home, "/~/"));
    text.split_inclusive(|c: char| c.is_whitespace() || "\"'`(=[,".contains(c))
        .map(|word| match word.strip_prefix('/') {
            Some(rest) if rest.contains('/') => rest.rsplit('/').next().unwrap_or(rest),
            _ => word,
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_lose_their_folders() {
        let text = "File \"/home/ada/env/x.py\", 3 tokens/s at /srv/models/m.gguf: no";
        assert_eq!(without_paths(text), "File \"x.py\", 3 tokens/s at m.gguf: no");
    }
}
