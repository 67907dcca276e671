//! Keeps paths, hosts and user names out of results, which are made to be shared.
//!
//! Our own messages contain none of these, but an engine's, a server's or ssh's may.

use crate::protocol::EngineDescription;
use crate::support::{env, files};
use regex::{Captures, Regex};
use std::collections::HashMap;
use std::sync::LazyLock;

/// User and host names that are not redacted, since many machines have them and they are also
/// ordinary words.
const COMMON_NAMES: [&str; 12] = [
    "root",
    "user",
    "admin",
    "runner",
    "localhost",
    "bench",
    "worker",
    "server",
    "model",
    "llama",
    "test",
    "linux",
];
type Replace = fn(&Captures) -> String;

/// The patterns to redact, with their replacements, in the order in which they are applied.
static RULES: LazyLock<Vec<(Regex, Replace)>> = LazyLock::new(|| {
    let host: Replace = |_| "HOST".to_owned();
    let rules: [(&str, Replace); 10] = [
        (r"\bfile://[^/\s]*", |_| String::new()),
        (r#"\b[a-zA-Z][\w+.-]*://[^\s"'`)>\]]+"#, |_| "URL".to_owned()),
        // A path may have spaces in its folders.
        (r#"(["'`])((?:~?/|[A-Za-z]:\\)[^"'`\n]*)"#, path_after_prefix),
        (r#"(^|[^\w\\])((?:[A-Za-z]:\\|\\\\)(?:[^\\\n:"']*\\)*[^\s\\"',;:)]*)"#, path_after_prefix),
        (r#"(^|[^\w/\-])(~?/[^\s"'`,;:)\]>]+(?: [\w.-]+/[^\s"'`,;:)\]>]+)*)"#, path_after_prefix),
        (r"\b[\w.-]+@[A-Za-z][\w.-]*", |_| "USER@HOST".to_owned()),
        (
            r"\b(?:[0-9a-fA-F]{1,4}:){7}[0-9a-fA-F]{1,4}\b|\b(?:fe80|f[cd][0-9a-f]{2}|2[0-9a-f]{3})(?::[0-9a-f]{0,4}){2,7}",
            host,
        ),
        (
            r"(?i)\b(connection to|connect to host|resolve host(?:name)?|authenticity of host|permanently added|closed by|reset by) '?([\w.-]*\w)'?( closed| port|:| \()",
            |found| format!("{} HOST{}", &found[1], &found[3]),
        ),
        (
            r"\b(?:[a-zA-Z0-9-]+\.)+(com|org|net|edu|gov|dev|app|cloud|local|localdomain|lan|internal|home|corp|io|ai|co|me|us|uk|eu|de|fr|nl|ch|se|ca|au|jp|kr|cn|ru|br)\b([._(]\w)?",
            |found| {
                let is_host = found.get(2).is_none();
                if is_host { "HOST" } else { &found[0] }.to_owned()
            },
        ),
        (r"(^|[\s'(\[])[A-Za-z][\w-]*:\d{4,5}\b", |found| format!("{}HOST", &found[1])),
    ];
    rules.map(|(pattern, replace)| (Regex::new(pattern).expect("a fixed pattern"), replace)).into()
});

/// A pattern that matches this machine's own user and host names as whole words.
static OWN_NAMES: LazyLock<Option<Regex>> = LazyLock::new(|| {
    #[cfg(target_os = "ios")]
    let host = None;
    #[cfg(not(target_os = "ios"))]
    let host =
        sysinfo::System::host_name().and_then(|name| name.split('.').next().map(str::to_owned));
    let home = dirs::home_dir().map(|home| files::name_of(&home));
    let names = [env::variable("USER"), home, host].into_iter().flatten();
    let names = names
        .filter(|name| name.len() > 3 && !COMMON_NAMES.contains(&name.to_lowercase().as_str()));
    let pattern = names.map(|name| regex::escape(&name)).collect::<Vec<_>>().join("|");
    Regex::new(&format!(r"\b(?:{pattern})\b")).ok().filter(|_| !pattern.is_empty())
});

/// Shortens a matched path to its last component, or to `~` if it is a home folder. The text before
/// the path is kept.
fn path_after_prefix(found: &Captures) -> String {
    let parts: Vec<&str> = found[2].split(['/', '\\']).filter(|part| !part.is_empty()).collect();
    let short = match parts[..] {
        [.., "home" | "Users", _] => "~",
        [.., _, name] => name,
        _ => &found[2],
    };
    format!("{}{short}", &found[1])
}

/// Cuts each absolute path down to its file name, and replaces each address, host and user with a
/// placeholder.
pub fn redact(text: &str) -> String {
    static IPV4: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(^|[^\w.])\d{1,3}(?:\.\d{1,3}){3}\b").expect("a fixed pattern")
    });
    IPV4.replace_all(&redact_version(text), "${1}HOST").into_owned()
}

/// Like [`redact`], but four numbers with dots are taken for a version, and stay.
fn redact_version(text: &str) -> String {
    // A home folder may hold spaces, which would otherwise end the path early.
    let home = dirs::home_dir()
        .map(|home| format!("{}/", home.display()))
        .filter(|home| home.contains(' '));
    let text = home.map_or(text.to_owned(), |home| text.replace(&home, "/~/"));
    let text = RULES
        .iter()
        .fold(text, |text, (pattern, replace)| pattern.replace_all(&text, *replace).into_owned());
    OWN_NAMES.as_ref().map_or(text.clone(), |names| names.replace_all(&text, "NAME").into_owned())
}

/// Replaces with a placeholder each part of `said` that quotes one of `texts`, or that may be their
/// token ids.
pub fn redact_quotations(said: &str, texts: &[String]) -> String {
    /// The shortest match that counts as a quotation, since shorter matches happen by chance. A
    /// shorter line counts only if it is quoted whole.
    const SHORTEST_BYTES: usize = 12;
    static ENCODED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:\\+(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}) ?)+|\d+(?:, ?\d+){3,}")
            .expect("a fixed pattern")
    });
    let mut places: HashMap<&[u8], Vec<usize>> = HashMap::new();
    for (start, stretch) in said.as_bytes().windows(SHORTEST_BYTES).enumerate() {
        places.entry(stretch).or_default().push(start);
    }
    let mut is_quoted = vec![false; said.len()];
    for stretch in texts.iter().flat_map(|text| text.as_bytes().windows(SHORTEST_BYTES)) {
        for start in places.remove(stretch).unwrap_or_default() {
            is_quoted[start..][..SHORTEST_BYTES].fill(true);
        }
    }
    let lines = texts.iter().flat_map(|text| text.lines()).map(str::trim);
    for line in lines.filter(|line| (2..SHORTEST_BYTES).contains(&line.len())) {
        said.match_indices(line).for_each(|(start, _)| is_quoted[start..][..line.len()].fill(true));
    }
    ENCODED.find_iter(said).for_each(|found| is_quoted[found.range()].fill(true));
    let mut kept = String::new();
    for (start, character) in said.char_indices() {
        match (is_quoted[start], start > 0 && is_quoted[start - 1]) {
            (false, _) => kept.push(character),
            (true, true) if kept.ends_with("TEXT") => {}
            (true, _) => kept.push_str("TEXT"),
        }
    }
    kept
}

/// Redacts every free-form text in a worker's description of its engine.
pub fn redact_description(description: &mut EngineDescription) {
    let EngineDescription { settings, runtime, warnings, .. } = description;
    runtime.engine_version = runtime.engine_version.as_deref().map(redact_version);
    let texts = runtime.device_name.iter_mut();
    let lists = warnings
        .iter_mut()
        .chain(&mut runtime.caveats)
        .chain(runtime.cpu_features.iter_mut().flatten());
    texts.chain(lists).for_each(|text| *text = redact(text));
    if let Some(providers) = &mut runtime.providers {
        *providers = providers.iter().map(|(name, nodes)| (redact(name), *nodes)).collect();
    }
    *settings = settings.map_values(redact);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_hosts_and_users_go() {
        for (said, kept) in [
            (
                "File \"/home/ada/my env/x.py\", 3 tokens/s at /srv/models/m.gguf: no",
                "File \"x.py\", 3 tokens/s at m.gguf: no",
            ),
            ("cannot open file:///home/ada/m.gguf", "cannot open m.gguf"),
            ("HOME=/home/ada PATH=/opt/ada/bin:/Users/ada/", "HOME=~ PATH=bin:~"),
            (r"no C:\Users\Ada L\m.gguf here", "no m.gguf here"),
            (
                "Connection to kitchen closed by remote host.",
                "Connection to HOST closed by remote host.",
            ),
            ("ssh: connect to host pi port 22", "ssh: connect to host HOST port 22"),
            ("Permanently added 'ada-pi' (ED25519)", "Permanently added HOST (ED25519)"),
            ("no /Volumes/Ada L/models/x.gguf at gpubox:8080", "no x.gguf at HOST"),
            ("ada@pi: denied at 10.0.0.7 and fe80::1", "USER@HOST: denied at HOST and HOST"),
            ("gpu1.example.co.uk. See https://ada:key@example.org/v1", "HOST. See URL"),
        ] {
            assert_eq!(redact(said), kept);
        }
    }

    #[test]
    fn what_an_engine_quotes_of_a_prompt_goes() {
        let texts = ["Jane Roe, née Müller, has asthma.", "PIN 4711\nЖанна"].map(String::from);
        for (said, kept) in [
            ("cannot parse 'Jane Roe, née Müller, has' at 7", "cannot parse 'TEXT' at 7"),
            (r#"{"content": "PIN 4711\n\u0416\u0430\u043d"}"#, r#"{"content": "TEXT\nTEXT"}"#),
            ("bad ids [5, 77, 1020, 3] in 2 of 3, 4", "bad ids [TEXT] in 2 of 3, 4"),
        ] {
            assert_eq!(redact_quotations(said, &texts), kept);
        }
    }

    #[test]
    fn ordinary_messages_stay_whole() {
        assert_eq!(redact_version("2.28.0.241"), "2.28.0.241");
        for text in [
            "llama.cpp 0.3.38 (b1234)",
            "tokenizer.json and x.py lack blk.0.attn_q.weight",
            "4/17 layers, GB/s; check /v1",
            "write hf:owner/repo/file.gguf",
            "torch.nn needs libcudart.so.12.4.1.2",
            "std::io at 12:30:05",
        ] {
            assert_eq!(redact(text), text);
        }
    }
}
