//! Downloads, from a hub on the loopback interface.

use crate::sandbox::*;
use sha2::{Digest, Sha256};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

const MODEL: &str = "hf:owner/repo/m-Q4_0.gguf";
const COMMIT: &str = "0123456789012345678901234567890123456789";

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Honest,
    Gated,
    Corrupts,
    /// Sends at most this many bytes, then hangs up.
    Cuts(usize),
    Silent,
    /// Like `Cuts`, and gives the hash only in answer to HEAD.
    Mirror(usize),
}

struct Hub {
    endpoint: String,
    manner: Arc<Mutex<Manner>>,
    /// The head of each request, in lower case.
    requests: Arc<Mutex<Vec<String>>>,
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn answer(
    stream: &mut TcpStream,
    request: &str,
    manner: Manner,
    file: &[u8],
) -> std::io::Result<()> {
    let mut plain = |status: &str, body: &str| {
        write!(
            stream,
            "HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}",
            body.len()
        )
    };
    if manner == Manner::Gated && !request.contains("authorization: bearer secret") {
        return plain("401 Unauthorized", "no");
    } else if request.starts_with("get /api/models/owner/repo") {
        return plain(
            "200 OK",
            r#"{"siblings": [{"rfilename": "README.md"}, {"rfilename": "m-Q4_0.gguf"}]}"#,
        );
    } else if !request.contains(" /owner/repo/resolve/main/m-q4_0.gguf ") {
        return plain("404 Not Found", "no");
    }
    let range = request.lines().find_map(|line| line.strip_prefix("range: bytes=")).unwrap_or("0-");
    let (first, last) = range.split_once('-').unwrap();
    let (first, last): (usize, usize) =
        (first.parse().unwrap(), last.parse().unwrap_or(file.len() - 1));
    let hash = sha256(file);
    let mut body = file[first..=last].to_vec();
    write!(stream, "HTTP/1.1 206 Partial Content\r\nconnection: close\r\n")?;
    if request.starts_with("head") || !matches!(manner, Manner::Mirror(_)) {
        write!(stream, "x-repo-commit: {COMMIT}\r\nx-linked-etag: \"{hash}\"\r\n")?;
    }
    write!(
        stream,
        "content-range: bytes {first}-{last}/{}\r\ncontent-length: {}\r\n\r\n",
        file.len(),
        body.len()
    )?;
    match manner {
        Manner::Corrupts => *body.last_mut().unwrap() ^= 1,
        Manner::Cuts(bytes) | Manner::Mirror(bytes) => body.truncate(bytes),
        Manner::Silent if body.len() > 1 => std::thread::sleep(std::time::Duration::from_secs(60)),
        _ => {}
    }
    stream.write_all(&body)
}

impl Hub {
    fn start(file: Vec<u8>, manner: Manner) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = Self {
            endpoint: format!("http://{}/", listener.local_addr().unwrap()),
            manner: Arc::new(manner.into()),
            requests: Arc::default(),
        };
        let (manner, requests) = (Arc::clone(&hub.manner), Arc::clone(&hub.requests));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty());
                let request = head.collect::<Vec<_>>().join("\n").to_lowercase();
                requests.lock().unwrap().push(request.clone());
                let manner = *manner.lock().unwrap();
                answer(&mut stream, &request, manner, &file).ok();
            }
        });
        hub
    }

    fn command(&self, sandbox: &Sandbox, arguments: &str) -> std::process::Command {
        let mut command = sandbox.command(arguments);
        command.env("HF_ENDPOINT", &self.endpoint).env_remove("HF_HUB_OFFLINE");
        command
    }

    fn pull(&self, sandbox: &Sandbox) -> Outcome {
        finish(&mut self.command(sandbox, &format!("pull {MODEL}")))
    }
}

fn setting(manner: Manner) -> (Sandbox, Vec<u8>, Hub) {
    let sandbox = Sandbox::new();
    let model = sandbox.model();
    (sandbox, model.clone(), Hub::start(model, manner))
}

#[test]
fn a_catalog_entry_downloads_once_into_the_usual_cache_and_then_works_offline() {
    let (sandbox, model, hub) = setting(Manner::Honest);
    sandbox.write("mine.toml", "[family.mine.files]\n4bit = { repo = 'owner/repo', file = 'm-Q4_0.gguf', bytes = 2000000 }");
    let arguments = "run --catalog mine.toml -m mine-4bit -b cpu -p 9:2 --quick --json";
    let results = finish(&mut hub.command(&sandbox, arguments))
        .exits(0)
        .says("2 MB to download")
        .says("Downloading")
        .json();
    assert_eq!(results["results"][0]["model"]["origin"], format!("{MODEL}@{COMMIT}"));
    assert!(
        std::fs::read(
            sandbox.path(&format!("hf/hub/models--owner--repo/snapshots/{COMMIT}/m-Q4_0.gguf"))
        )
        .unwrap()
            == model
    );

    hub.requests.lock().unwrap().clear();
    finish(hub.command(&sandbox, arguments).env("HF_HUB_OFFLINE", "1"))
        .exits(0)
        .says("nothing to download");
    finish(hub.command(&sandbox, "pull hf:owner/repo/other.gguf").env("HF_HUB_OFFLINE", "1"))
        .exits(2)
        .says("HF_HUB_OFFLINE");
    assert!(hub.requests.lock().unwrap().is_empty());
}

#[test]
fn a_cut_download_resumes_where_it_stopped() {
    for manner in [Manner::Cuts, Manner::Mirror] {
        let (sandbox, model, hub) = setting(manner(1000));
        hub.pull(&sandbox).exits(2).says("again to resume");
        *hub.manner.lock().unwrap() = manner(usize::MAX);
        assert!(std::fs::read(hub.pull(&sandbox).exits(0).stdout.trim()).unwrap() == model);
        assert!(hub.requests.lock().unwrap().last().unwrap().contains("range: bytes=4000-"));
    }
}

#[test]
fn a_bad_download_is_deleted_and_a_damaged_cached_file_is_only_named() {
    let (sandbox, model, hub) = setting(Manner::Corrupts);
    hub.pull(&sandbox).exits(2).says("does not match the hub's hash");
    assert!(
        files_under(&sandbox.path("hf")).iter().all(|path| path.metadata().unwrap().len() < 100)
    );

    *hub.manner.lock().unwrap() = Manner::Honest;
    let path = hub.pull(&sandbox).exits(0).stdout.trim().to_owned();
    std::fs::write(&path, "rot").unwrap();
    let blob = std::fs::canonicalize(&path).unwrap();
    hub.pull(&sandbox).exits(2).says(&format!("delete {}", blob.display()));
    assert_eq!(std::fs::read(&path).unwrap(), b"rot");

    std::fs::remove_file(blob).unwrap();
    hub.pull(&sandbox).exits(0);
    assert!(std::fs::read(path).unwrap() == model);
}

/// Lays a file out as huggingface_hub 1.32 does, and gives its place in the store for the whole cache.
fn cache_in_shared_store(sandbox: &Sandbox, name: &str, contents: &[u8]) -> std::path::PathBuf {
    let (repo, in_store) = ("hf/hub/models--owner--repo", format!("blobs/ab/{}", "ab".repeat(32)));
    let snapshot = format!("{repo}/snapshots/{COMMIT}");
    for folder in ["hf/hub/blobs/ab", &format!("{repo}/blobs"), &snapshot] {
        std::fs::create_dir_all(sandbox.path(folder)).unwrap();
    }
    sandbox.write(&format!("hf/hub/{in_store}"), contents);
    let link = |target: String, link: String| {
        std::os::unix::fs::symlink(format!("../../{target}"), sandbox.path(&link)).unwrap()
    };
    link(in_store.clone(), format!("{repo}/blobs/{}", sha256(contents)));
    link(format!("blobs/{}", sha256(contents)), format!("{snapshot}/{name}"));
    sandbox.path(&format!("hf/hub/{in_store}"))
}

#[test]
fn a_file_in_the_shared_store_is_used_and_still_checked() {
    let (sandbox, model, _) = setting(Manner::Honest);
    let stored = cache_in_shared_store(&sandbox, "m-Q4_0.gguf", &model);
    let path = sandbox.bench(&format!("pull {MODEL}")).exits(0).stdout;
    assert!(std::fs::read(path.trim()).unwrap() == model);

    std::fs::write(&stored, "rot").unwrap();
    sandbox.bench(&format!("pull {MODEL}")).exits(2).says("does not match the hub's hash");
    assert!(stored.exists());
}

#[test]
fn a_download_touches_nothing_that_another_program_cached() {
    for (manner, status) in [(Manner::Corrupts, 2), (Manner::Honest, 0)] {
        let (sandbox, model, hub) = setting(manner);
        cache_in_shared_store(&sandbox, "same-contents.gguf", &model);
        let blob = format!("hf/hub/models--owner--repo/blobs/{}", sha256(&model));
        sandbox.write(&format!("{blob}.part"), [&model[..], b"too long"].concat());
        hub.pull(&sandbox).exits(status);
        assert!(sandbox.path(&blob).is_symlink());
        assert!(std::fs::read(sandbox.path(&blob)).unwrap() == model);
        assert!(sandbox.path(&format!("{blob}.part")).exists());
    }
}

#[test]
fn a_refusal_names_the_token_and_a_token_opens_it() {
    let (sandbox, _, hub) = setting(Manner::Gated);
    hub.pull(&sandbox).exits(2).says("HTTP 401").says("HF_TOKEN").says("--synthetic");
    finish(hub.command(&sandbox, &format!("pull {MODEL}")).env("HF_TOKEN", "secret\n")).exits(0);
}

#[test]
fn a_wrong_file_name_gets_the_repositorys_gguf_files() {
    let (sandbox, _, hub) = setting(Manner::Honest);
    let outcome = finish(&mut hub.command(&sandbox, "pull hf:owner/repo/m.gguf"))
        .exits(2)
        .says("HTTP 404")
        .says("m-Q4_0.gguf");
    assert!(!outcome.stderr.contains("README"));
}

#[test]
fn a_silent_hub_is_given_up() {
    let (sandbox, _, hub) = setting(Manner::Silent);
    finish(hub.command(&sandbox, &format!("pull {MODEL}")).env("HF_HUB_DOWNLOAD_TIMEOUT", "1"))
        .exits(2)
        .says("sent nothing");
}

#[test]
fn a_type_finds_its_file_and_then_works_offline() {
    let (sandbox, model, hub) = setting(Manner::Honest);
    let path = finish(&mut hub.command(&sandbox, "pull hf:owner/repo:q4_0")).exits(0).stdout;
    assert!(std::fs::read(path.trim()).unwrap() == model);
    assert_eq!(sandbox.bench("pull hf:owner/repo:Q4_0").exits(0).stdout, path);
    finish(&mut hub.command(&sandbox, "pull hf:owner/repo:Q8_0")).exits(2).says("m-Q4_0.gguf");
}

#[test]
#[ignore = "needs Python 3.11; .ci/run includes it"]
fn the_catalog_check_names_a_file_that_the_hub_lacks() {
    let (sandbox, _, hub) = setting(Manner::Honest);
    for (file, status, words) in
        [("m-Q4_0.gguf", 0, "1 of 1"), ("gone.gguf", 1, "has no gone.gguf")]
    {
        sandbox.write(
            "c.toml",
            format!("family.m.files.4bit = {{ repo = 'owner/repo', file = '{file}' }}"),
        );
        let mut check = program(&format!("python3 {ROOT}/.ci/check_catalog.py c.toml"));
        finish(check.current_dir(sandbox.path("")).env("HF_ENDPOINT", &hub.endpoint))
            .exits(status)
            .prints(words);
    }
}
