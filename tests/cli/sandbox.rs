//! A folder to run `bench` in, with caches of its own and no network.

use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

pub const BENCH: &str = env!("CARGO_BIN_EXE_bench");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Options for a model that is written in a moment.
pub const TINY: &str = "--catalog tiny.toml --synthetic --model tiny-llama-4bit";

pub struct Sandbox(TempDir);

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}\n{}", self.stdout, self.stderr);
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no {words:?} in: {}", self.stderr);
        self
    }

    #[track_caller]
    pub fn prints(self, words: &str) -> Self {
        // A sentence may be wrapped anywhere.
        let unwrapped = self.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(
            self.stdout.contains(words) || unwrapped.contains(words),
            "no {words:?} in: {}",
            self.stdout
        );
        self
    }

    /// Fails unless stdout is exactly one document.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        sandbox.write("tiny.toml", include_str!("../../src/catalog/tiny.toml"));
        sandbox.write("fake.py", include_str!("../support/fake_worker.py"));
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// With the user's own caches and network, so that a download happens once.
    pub fn online(&self, arguments: &str) -> Command {
        self.started_from(Path::new(BENCH), arguments)
    }

    fn started_from(&self, bench: &Path, arguments: &str) -> Command {
        let mut command = Command::new(bench);
        command.args(shlex::split(arguments).unwrap()).current_dir(self.0.path());
        command.env_remove("COLUMNS").env_remove("CLICOLOR_FORCE");
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        self.offline(self.online(arguments))
    }

    /// Puts `bench` in the folder `release`, with `build` beside it under `name`.
    pub fn unpack_release(&self, name: &str, build: &str) {
        let install =
            format!("mkdir release && cp '{BENCH}' release && cp '{build}' release/{name}");
        finish(Command::new("sh").args(["-c", &install]).current_dir(self.0.path())).exits(0);
    }

    /// The `bench` in that folder, which is also first on its PATH.
    pub fn released(&self, arguments: &str) -> Command {
        let mut command = self.offline(self.started_from(&self.path("release/bench"), arguments));
        command.env(
            "PATH",
            format!("{}:{}", self.path("release").display(), std::env::var("PATH").unwrap()),
        );
        command
    }

    fn offline(&self, mut command: Command) -> Command {
        command
            .env("BENCH_CACHE", self.path("cache"))
            .env("HF_HOME", self.path("hf"))
            .env("HF_HUB_OFFLINE", "1");
        let of_the_hub = ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_OFFLINE"];
        let of_tokens = [
            "HF_TOKEN",
            "HF_TOKEN_PATH",
            "HUGGING_FACE_HUB_TOKEN",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN",
        ];
        for name in of_the_hub.into_iter().chain(of_tokens) {
            command.env_remove(name);
        }
        command
    }

    pub fn bench(&self, arguments: &str) -> Outcome {
        finish(&mut self.command(arguments))
    }

    pub fn write_program(&self, name: &str, script: &str) {
        // By another process, or a thread that forks meanwhile would hold the file open and make it busy.
        self.write(&format!("{name}.txt"), format!("#!/bin/sh\n{script}\n"));
        finish(program(&format!("install -m 755 {name}.txt {name}")).current_dir(self.0.path()))
            .exits(0);
    }

    /// The tiny model without its mark, since `quality` refuses synthetic weights.
    pub fn unmarked_model(&self) -> Vec<u8> {
        let mut model = self.model();
        let mark = b"bench.synthetic";
        let at = model.windows(mark.len()).position(|key| key == mark).unwrap();
        model[at] = b'x';
        model
    }

    /// The bytes of the tiny model.
    pub fn model(&self) -> Vec<u8> {
        std::fs::read(self.bench(&format!("pull {TINY}")).exits(0).stdout.trim()).unwrap()
    }
}

pub fn finish(command: &mut Command) -> Outcome {
    command.output().unwrap().into()
}

pub fn column(results: &Value, pointer: &str) -> Vec<Value> {
    results["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|case| case.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries =
        std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(90), "waited in vain");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A zombie that nobody has reaped yet counts as gone.
pub fn is_running(pid: &str) -> bool {
    let state = finish(Command::new("ps").args(["-o", "stat=", "-p", pid])).stdout;
    !state.trim().is_empty() && !state.trim().starts_with('Z')
}

pub fn signal(name: &str, pid: impl ToString) {
    finish(Command::new("kill").arg(format!("-{name}")).arg(pid.to_string())).exits(0);
}

/// The worker that `bench` has started, once there is one.
pub fn worker_of(harness_pid: u32) -> String {
    let mut pid = String::new();
    wait_until(|| {
        pid = finish(Command::new("pgrep").args([
            "-P",
            &harness_pid.to_string(),
            "-f",
            "bench worker",
        ]))
        .stdout
        .trim()
        .to_owned();
        !pid.is_empty()
    });
    pid
}

/// A process that ends with the test.
pub struct Background(pub std::process::Child);

impl Drop for Background {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

impl Background {
    /// Starts a server, given a free port, and waits until it listens.
    pub fn listening(command: impl FnOnce(&str) -> Command) -> (Self, String) {
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port()
            .to_string();
        let server =
            Self(command(&port).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        wait_until(|| std::net::TcpStream::connect(format!("127.0.0.1:{port}")).is_ok());
        (server, port)
    }
}

/// A program with its arguments.
pub fn program(line: &str) -> Command {
    let words = shlex::split(line).unwrap();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// A result of one case as text, less the machine's probes, which would tie a verdict to a real clock.
pub fn without_probes(mut results: Value) -> String {
    let runs = results["results"][0]["runs"].as_array_mut().unwrap();
    runs.iter_mut().for_each(|run| run["probes"] = Value::Null);
    results.to_string()
}
