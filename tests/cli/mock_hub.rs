//! A hub on the loopback interface, with the one repository `owner/repo`.
//!
//! Like the real one, it gives a file's commit and hash as it redirects to a store on another host.

use crate::sandbox::*;
use sha2::{Digest, Sha256};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

/// Where `main` starts.
pub const COMMIT: &str = "0123456789012345678901234567890123456789";

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// A whole URL, if the hub was taken for a proxy.
    pub target: String,
    lines: Vec<String>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut pairs = self.lines.iter().filter_map(|line| line.split_once(": "));
        pairs.find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// Whether it asks the store for more than the one byte that tells a file's size.
    pub fn is_for_body(&self) -> bool {
        self.method == "GET"
            && self.target.contains("/store/")
            && self.header("range") != Some("bytes=0-0")
    }
}

pub struct Answer {
    /// With 0, it hangs up at once.
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// How much of the body is sent.
    pub sent_bytes: usize,
    /// Whether it then keeps silent, where it would hang up.
    pub stalls: bool,
}

impl Answer {
    pub fn new(status: u16) -> Self {
        Self { status, headers: vec![], body: vec![], sent_bytes: usize::MAX, stalls: false }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

type Files = Vec<(String, Vec<u8>)>;
/// Changes the honest answer to a request.
type Quirk = Box<dyn FnMut(&Request, &mut Answer) + Send>;

struct State {
    /// Each commit with its files. The last is `main`, and the first is also `refs/pr/1`.
    commits: Vec<(String, Files)>,
    quirk: Quirk,
    requests: Vec<Request>,
}

pub struct Hub {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl State {
    fn answer(&self, request: &Request, port: u16) -> Answer {
        let commit_of = |revision: &str| match revision {
            "main" => self.commits.last(),
            "refs%2Fpr%2F1" => self.commits.first(),
            _ => self.commits.iter().find(|(commit, _)| commit == revision),
        };
        let no_revision = || Answer::new(404).with("x-error-code", "RevisionNotFound");
        if let Some((_, rest)) = request.target.split_once("/api/models/owner/repo") {
            let revision = rest.strip_prefix("/revision/").unwrap_or("main");
            let Some((_, files)) = commit_of(revision) else { return no_revision() };
            let names = files.iter().map(|(name, _)| name.as_str()).chain(["README.md"]);
            let names: Vec<_> = names.map(|name| serde_json::json!({"rfilename": name})).collect();
            let body = serde_json::json!({"siblings": names}).to_string().into();
            return Answer { body, ..Answer::new(200) };
        }
        let to_store = request.target.split_once("/store/");
        let Some((_, rest)) = to_store.or(request.target.split_once("/owner/repo/resolve/")) else {
            return Answer::new(404);
        };
        let (revision, name) = rest.split_once('/').unwrap();
        let Some((commit, files)) = commit_of(revision) else { return no_revision() };
        let Some((_, file)) = files.iter().find(|(own, _)| own == name) else {
            return Answer::new(404);
        };
        if to_store.is_none() {
            return Answer::new(302)
                .with("location", format!("http://localhost:{port}/store/{commit}/{name}"))
                .with("x-repo-commit", commit)
                .with("x-linked-etag", format!("\"{}\"", sha256(file)))
                .with("x-linked-size", file.len());
        }
        let range = request.header("range").map_or("0-", |range| &range["bytes=".len()..]);
        let (first, last) = range.split_once('-').unwrap();
        let first: usize = first.parse().unwrap();
        let last = last.parse().unwrap_or(file.len() - 1);
        Answer { body: file[first..=last].to_vec(), ..Answer::new(206) }
            .with("content-range", format!("bytes {first}-{last}/{}", file.len()))
            .with("etag", sha256(b"not the file's"))
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>, port: u16) -> Option<()> {
    let head = BufReader::new(&stream).lines().map_while(Result::ok);
    let lines: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
    let mut words = lines.first()?.split(' ').map(str::to_owned);
    let request = Request { method: words.next()?, target: words.next()?, lines };
    let mut state = state.lock().unwrap();
    let mut answer = state.answer(&request, port);
    (state.quirk)(&request, &mut answer);
    state.requests.push(request.clone());
    drop(state);

    let answer = (answer.status != 0).then_some(answer)?;
    let length = answer.body.len();
    let answer = answer.with("content-length", length).with("connection", "close");
    let lines = answer.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
    let head = format!("HTTP/1.1 {} X\r\n{}\r\n", answer.status, lines.collect::<String>());
    stream.write_all(head.as_bytes()).ok()?;
    if request.method == "GET" {
        stream.write_all(&answer.body[..answer.sent_bytes.min(length)]).ok()?;
    }
    if answer.stalls {
        std::thread::sleep(std::time::Duration::from_secs(60));
    }
    Some(())
}

impl Hub {
    pub fn start(files: &[(&str, &[u8])]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = State { commits: vec![], quirk: Box::new(|_, _| {}), requests: vec![] };
        let hub = Self { port, state: Arc::new(state.into()) };
        hub.commit(COMMIT, files);
        let state = Arc::clone(&hub.state);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = Arc::clone(&state);
                std::thread::spawn(move || serve(stream, &state, port));
            }
        });
        hub
    }

    /// Moves `main` to a commit that has just these files.
    pub fn commit(&self, commit: &str, files: &[(&str, &[u8])]) {
        let files = files.iter().map(|(name, file)| (name.to_string(), file.to_vec())).collect();
        self.state.lock().unwrap().commits.push((commit.to_owned(), files));
    }

    pub fn behave(&self, quirk: impl FnMut(&Request, &mut Answer) + Send + 'static) {
        self.state.lock().unwrap().quirk = Box::new(quirk);
    }

    pub fn mend(&self) {
        self.behave(|_, _| {});
    }

    /// Those since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}/", self.port)
    }

    pub fn command(&self, sandbox: &Sandbox, arguments: &str) -> Command {
        let mut command = sandbox.command(arguments);
        command.env("HF_ENDPOINT", self.endpoint()).env_remove("HF_HUB_OFFLINE");
        for name in ["all_proxy", "http_proxy", "https_proxy", "no_proxy"] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
        command
    }

    pub fn bench(&self, sandbox: &Sandbox, arguments: &str) -> Outcome {
        finish(&mut self.command(sandbox, arguments))
    }
}
