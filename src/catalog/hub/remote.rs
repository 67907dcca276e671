//! What the hub says of a repository or a file, and what its refusals mean.

use super::cache::{HubFile, WITHOUT_DOWNLOAD, only_gguf};
use super::client::{Client, is_redirect};
use super::repo::Repo;
use super::retry::{Fault, in_whole_seconds};
use anyhow::{Context, anyhow};
use serde::Deserialize;
use std::io::Read;

const MAX_LISTING_BYTES: u64 = 50_000_000;

/// A file as the hub has it now.
pub struct Remote {
    pub commit: String,
    /// The name of its blob.
    pub hash: String,
    pub bytes: u64,
}

pub fn path_of(file: &HubFile) -> String {
    format!("{}/resolve/{}/{}", file.repo.name, revision_in_url(&file.repo), file.file)
}

/// hf-hub has this only with its own HTTP client, which a build that cannot download leaves out.
fn revision_in_url(repo: &Repo) -> String {
    repo.revision_or_main().replace('/', "%2F")
}

pub fn describe(client: &Client, file: &HubFile) -> Result<Remote, Fault> {
    let remote = client.with_retries(|| {
        // The hub says these as it redirects, and the store behind it has another kind of ETag.
        let mut commit = None;
        let mut hash = None;
        let mut bytes = None;
        client.request("HEAD", &path_of(file), &[], |answer| {
            let of_file = |name| word(answer, name).filter(|_| !is_redirect(answer));
            commit = commit.take().or(word(answer, "x-repo-commit"));
            hash = hash.take().or(word(answer, "x-linked-etag")).or(of_file("etag"));
            let size = word(answer, "x-linked-size").or(of_file("content-length"));
            bytes = bytes.or(size.and_then(|size| size.parse().ok()));
            commit.is_some() && hash.is_some() && bytes.is_some()
        })?;
        let remote = || Some(Remote { commit: commit?, hash: hash?, bytes: bytes? });
        Ok(remote().context(
            "the answer lacks the file's commit, hash or size, so it is not a hub's; check HF_ENDPOINT and any proxy",
        )?)
    })?;
    match file.repo.commit() {
        Some(commit) if commit != remote.commit => Err(Fault::Lasting(anyhow!(
            "the hub offers the commit {} in its place; check HF_ENDPOINT",
            remote.commit
        ))),
        _ => Ok(remote),
    }
}

/// A header's value, if it is safe as a file's name.
fn word(answer: &ureq::Response, name: &str) -> Option<String> {
    let word = answer.header(name)?.trim_start_matches("W/").trim_matches('"');
    let is_safe = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    (is_safe && !word.is_empty()).then(|| word.to_owned())
}

/// The names of a repository's files.
pub fn list(client: &Client, repo: &Repo) -> Result<Vec<String>, Fault> {
    #[derive(Deserialize)]
    struct Listing {
        siblings: Vec<Sibling>,
    }
    #[derive(Deserialize)]
    struct Sibling {
        rfilename: String,
    }

    client.with_retries(|| {
        let path = format!("api/models/{}/revision/{}", repo.name, revision_in_url(repo));
        let answer = client.request("GET", &path, &[], |_| false)?;
        let mut body = Vec::new();
        let read = answer.into_reader().take(MAX_LISTING_BYTES).read_to_end(&mut body);
        read.map_err(|error| Fault::in_body(&error, 0))?;
        let listing: Listing = serde_json::from_slice(&body)
            .ok()
            .context("the hub's list was not in the expected format; check HF_ENDPOINT")?;
        Ok(listing.siblings.into_iter().map(|sibling| sibling.rfilename).collect())
    })
}

/// The cause of a fault, and its remedy.
pub fn advice(client: &Client, repo: &Repo, fault: &Fault) -> String {
    let name = &repo.name;
    let (status, code, asked_wait) = match fault {
        Fault::Status { status, code, asked_wait } => (*status, code.as_str(), asked_wait),
        Fault::Lasting(_) => return fault.to_string(),
        _ => {
            return format!(
                "{fault}; check the network, any proxy and HF_ENDPOINT, then run the command again to resume"
            );
        }
    };
    let later = asked_wait
        .filter(|wait| !wait.is_zero())
        .map_or("later".to_owned(), |wait| format!("in {}", in_whole_seconds(wait)));
    match (status, &client.token) {
        _ if code == "RevisionNotFound" => format!(
            "{name} has no revision {}; give a commit, branch or tag that it has",
            repo.revision_or_main()
        ),
        (401, Some(token)) => format!(
            "the hub refused (HTTP 401), both with the token in {} and without. The token may have expired, or {name} may be gated, private or misspelt: set HF_TOKEN to a new one",
            token.place
        ),
        (403, Some(token)) => format!(
            "the hub refused (HTTP 403) the token in {}. {name} may be gated, or blocked on this network: accept its licence on the hub, and let the token read gated repositories",
            token.place
        ),
        (401 | 403, None) => format!(
            "the hub refused (HTTP {status}). {name} may be gated, private, misspelt or blocked on this network: accept its licence on the hub, and set HF_TOKEN"
        ),
        (404, _) => format!("{repo} is not found (HTTP 404); check the name"),
        (407, _) => {
            "the proxy wants a login (HTTP 407); write it as http://USER:PASSWORD@HOST:PORT".into()
        }
        (429, None) => format!("{fault}; try again {later}, or set HF_TOKEN for a higher limit"),
        _ => format!("{fault}; try again {later}"),
    }
}

/// The error for a file that could not be had. A wrong name gets the right ones.
pub fn explain(client: &Client, file: &HubFile, fault: Fault) -> anyhow::Error {
    let repo = &file.repo;
    let is_missing = matches!(fault, Fault::Status { status: 404, .. });
    let others = is_missing.then(|| list(&client.with_one_short_try(), repo).ok()).flatten();
    let cause = match others.map(only_gguf) {
        None => advice(client, repo, &fault),
        Some(names) if names.is_empty() && !file.file.to_lowercase().ends_with(".gguf") => {
            format!("it is not found (HTTP 404); check which files {repo} has")
        }
        Some(names) if names.is_empty() => format!(
            "it is not found (HTTP 404), and {repo} has no GGUF files; choose a repository with GGUF files"
        ),
        Some(names) => format!(
            "it is not found (HTTP 404). Choose one of these with --model hf:{}/FILE{}: {}",
            repo.name,
            repo.suffix(),
            names.join(", ")
        ),
    };
    anyhow!("cannot download {file}: {cause}; {WITHOUT_DOWNLOAD}")
}
