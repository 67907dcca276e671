//! Which of the user's API keys is sent to a server.

use anyhow::{Result, ensure};

pub const ANY_SERVER_VARIABLE: &str = "BENCH_API_KEY";
/// Many shells have this variable set for other programs, so its key is sent only to OpenAI's own
/// host.
const OPENAI_VARIABLE: &str = "OPENAI_API_KEY";
const OPENAI_HOST: &str = "api.openai.com";

pub struct Key {
    pub secret: String,
    /// The environment variable that held the key.
    pub variable: String,
}

/// The environment variable for a server's key. Where there are several servers, each has its own
/// variable, so that no key goes to another server's host.
pub fn variable_of(server_name: Option<&str>) -> String {
    let ending = server_name.map(|name| format!("_{}", name.to_uppercase().replace('-', "_")));
    ANY_SERVER_VARIABLE.to_owned() + &ending.unwrap_or_default()
}

/// The key for the server at `base`. `lookup` reads an environment variable.
pub fn for_server(
    base: &str,
    own_variable: &str,
    lookup: impl Fn(&str) -> Option<String>,
) -> Result<Option<Key>> {
    let read = |variable: &str| {
        let secret = lookup(variable)?.trim().to_owned();
        (!secret.is_empty()).then(|| Key { secret, variable: variable.to_owned() })
    };
    let key = read(own_variable).or_else(|| read(OPENAI_VARIABLE).filter(|_| is_openai(base)));
    if let Some(Key { secret, variable }) = &key {
        ensure!(
            secret.bytes().all(|byte| byte.is_ascii_graphic()),
            "the key holds spaces or other odd characters; check {variable}"
        );
    }
    Ok(key)
}

/// Whether `base` is OpenAI's API, or a regional form of it such as `eu.`, over HTTPS.
fn is_openai(base: &str) -> bool {
    // The URL is parsed by the library that sends the request, so that the two cannot disagree
    // about the host.
    ureq::get(base).request_url().is_ok_and(|parsed| {
        let before_host = parsed.host().strip_suffix(OPENAI_HOST);
        let has_usual_port = parsed.as_url().port().is_none();
        parsed.scheme() == "https"
            && has_usual_port
            && before_host.is_some_and(|region| region.is_empty() || region.ends_with('.'))
    })
}

/// What to do when a server refuses a request that had the key from `variable`, or no key.
pub fn remedy(variable: Option<&str>, own_variable: &str) -> String {
    match variable {
        Some(variable) => format!("check the key in {variable}"),
        None => format!(
            "put its key in {own_variable}, since {OPENAI_VARIABLE} goes only to OpenAI's own host, over HTTPS"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The variable whose key is chosen, when those in `set` have one.
    fn chosen(base: &str, set: &[&str]) -> Option<String> {
        let lookup = |name: &str| set.contains(&name).then(|| "made-up\n".to_owned());
        for_server(base, ANY_SERVER_VARIABLE, lookup).unwrap().map(|key| key.variable)
    }

    #[test]
    fn openais_key_is_for_its_own_host_over_https() {
        for base in [
            "https://api.openai.com/v1",
            "HTTPS://API.OpenAI.com:443/v1",
            "https://eu.api.openai.com/v1",
        ] {
            assert_eq!(
                chosen(base, &[OPENAI_VARIABLE]).as_deref(),
                Some(OPENAI_VARIABLE),
                "{base}"
            );
        }
        for base in [
            "http://api.openai.com/v1",
            "http://api.openai.com:443/v1",
            "https://api.openai.com:8443/v1",
            "https://api.openai.com.example/v1",
            "https://myapi.openai.com/v1",
            "https://api-openai.com/v1",
            "https://\u{430}pi.openai.com/v1",
            "https://api.openai.com@other.example/v1",
            "https://api.openai.com:443@other.example/v1",
            "https://other.example\\@api.openai.com/v1",
            "https://other.example#.api.openai.com/v1",
            "https://other.example/api.openai.com",
            "https://127.0.0.1/v1",
            "",
        ] {
            assert_eq!(chosen(base, &[OPENAI_VARIABLE]).as_deref(), None, "{base}");
        }
    }

    #[test]
    fn the_key_that_was_set_for_bench_comes_first_and_goes_to_any_server() {
        for base in ["https://api.openai.com/v1", "http://127.0.0.1:9/v1"] {
            let both = [OPENAI_VARIABLE, ANY_SERVER_VARIABLE];
            assert_eq!(chosen(base, &both).as_deref(), Some(ANY_SERVER_VARIABLE));
        }
    }
}
