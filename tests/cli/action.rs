//! The GitHub action's script, in repositories that are not ours.

use crate::sandbox::*;

/// An author, and leave to clone submodules from a folder.
const GIT_SETTINGS: [(&str, &str); 5] = [
    ("GIT_AUTHOR_NAME", "test"),
    ("GIT_AUTHOR_EMAIL", "test@example.invalid"),
    ("GIT_COMMITTER_NAME", "test"),
    ("GIT_COMMITTER_EMAIL", "test@example.invalid"),
    ("GIT_ALLOW_PROTOCOL", "file"),
];

struct Repository(Sandbox);

impl Repository {
    fn new() -> Self {
        let repository = Self(Sandbox::new());
        repository.run("git init -q", &[]).exits(0);
        repository.commit("README", "");
        repository
    }

    fn run(&self, line: &str, variables: &[(&str, &str)]) -> Outcome {
        let mut command = program(line);
        finish(
            command
                .current_dir(self.0.path(""))
                .env("BENCH_CACHE", self.0.path("cache"))
                // These tests may themselves run on GitHub.
                .env_remove("GITHUB_EVENT_NAME")
                .env_remove("GITHUB_REF")
                .envs(GIT_SETTINGS)
                .envs(variables.iter().copied()),
        )
    }

    fn commit(&self, name: &str, contents: impl AsRef<[u8]>) {
        self.0.write(name, contents);
        self.run(&format!("git add {name}"), &[]).exits(0);
        self.git("commit -qm change --allow-empty");
    }

    fn git(&self, line: &str) -> String {
        self.run(&format!("git {line}"), &[]).exits(0).stdout.trim().to_owned()
    }

    fn url(&self) -> String {
        format!("file://{}", self.0.path("").display())
    }

    /// What actions/checkout makes of this repository's last commit.
    fn shallow_checkout(&self) -> Self {
        let checkout = Self(Sandbox::new());
        checkout.git("init -q");
        checkout.git(&format!("remote add origin {}", self.url()));
        checkout.git(&format!("fetch -q --depth=1 origin {}", self.git("rev-parse HEAD")));
        checkout.git("checkout -q FETCH_HEAD");
        checkout
    }

    /// What `command` prints in the base's checkout. Only the head has a model, so nothing is measured.
    fn in_the_base(&self, command: &str, event: &[(&str, &str)]) -> String {
        self.0.write("m.gguf", "");
        let build = format!("[ -e m.gguf ] || {command}");
        let inputs = [("GATE_BASE", ""), ("GATE_MODEL", "m.gguf"), ("GATE_BUILD", &build)];
        let printed = self.action(&[&inputs, event].concat()).exits(0).stdout;
        printed.split_once("**NOT JUDGED: the base has no m.gguf").unwrap().0.to_owned()
    }

    /// Gates the last commit against the one before.
    fn action(&self, inputs: &[(&str, &str)]) -> Outcome {
        let usual =
            [("GATE_BASE", "HEAD~"), ("GATE_BENCH", BENCH), ("GITHUB_STEP_SUMMARY", "summary.md")];
        self.run(&format!("bash {ROOT}/.github/gate.sh"), &[&usual, inputs].concat())
    }
}

#[test]
#[ignore = "needs git; .ci/run includes it"]
fn a_worker_is_gated_from_the_change_after_the_one_that_adds_it() {
    let repository = Repository::new();
    let arguments = format!("{TINY} -b cpu -p 9:5 --memory-threshold 50%");
    let inputs = [
        ("GATE_BUILD", "install source app"),
        ("GATE_PROGRAM", "app"),
        ("GATE_ARGUMENTS", &arguments),
    ];
    let worker = |gap_ms| {
        format!(
            "#!/bin/sh\n[ $1 = worker ] || exit 0\nexec python3 {} gap_ms={gap_ms}\n",
            repository.0.path("fake.py").display()
        )
    };
    for _ in 0..2 {
        repository.commit("source", "#!/bin/sh\nexit 0\n");
    }
    repository.action(&inputs).exits(2).says("does not answer the worker protocol");
    repository.commit("source", worker(0.5));
    repository.action(&inputs).exits(0).prints("NOT JUDGED: the base's app is not a worker yet");
    repository.commit("README", "innocent");
    repository.action(&inputs).exits(0).prints("PASS");
    repository
        .action(&[&inputs[..], &[("GATE_ARGUMENTS", "--help")]].concat())
        .exits(2)
        .says("no verdict");
    repository.commit("source", worker(0.625));
    repository.action(&inputs).exits(1);
    let summary = repository.0.read("summary.md");
    assert!(summary.contains("-20.0%") && summary.contains("| regression"), "{summary}");
}

#[test]
#[ignore = "needs git; .ci/run includes it"]
fn a_model_file_is_compared_with_the_bases_and_not_with_itself() {
    let repository = Repository::new();
    // Speed is left out of it, so that no verdict hangs on a real clock.
    let arguments = "-b cpu -t 1 -p 9:5 --ttft-threshold 9000% --decode-threshold 100% --memory-threshold 90% --fail-on-output-change";
    let inputs = [("GATE_MODEL", "m.gguf"), ("GATE_ARGUMENTS", arguments)];
    repository.commit("m.gguf", repository.0.model());
    repository.action(&inputs).exits(0).prints("the base has no m.gguf");
    repository.commit("README", "innocent");
    repository.action(&inputs).exits(0).prints("PASS");
    let other = repository.0.bench("pull --catalog tiny.toml --synthetic tiny-qwen3-f16").stdout;
    repository.commit("m.gguf", std::fs::read(other.trim()).unwrap());
    repository.action(&inputs).exits(1).prints("the output changed");
    repository
        .action(&[&inputs[..], &[("GATE_BASE", &"0".repeat(40))]].concat())
        .exits(0)
        .prints("a new branch");
}

#[test]
#[ignore = "needs git; .ci/run includes it"]
fn the_base_is_what_the_change_was_merged_into() {
    let origin = Repository::new();
    origin.commit("version", "older");
    let older = origin.git("rev-parse HEAD");
    origin.commit("change", "");
    let change = origin.git("rev-parse HEAD");
    origin.git(&format!("checkout -q {older}"));
    origin.commit("version", "newer");
    origin.git(&format!("merge -q --no-edit {change}"));
    let merge = origin.git("rev-parse HEAD");

    let base = |event: &[(&str, &str)]| {
        let event = [&[("GATE_EVENT_BASE", &*older)], event].concat();
        origin.shallow_checkout().in_the_base("cat version", &event)
    };
    assert_eq!(base(&[("GATE_PULL_REQUEST_HEAD", &change)]), "newer");
    assert_eq!(base(&[("GATE_PULL_REQUEST_HEAD", &change), ("GATE_BASE", &older)]), "older");
    // The pull request's own last commit is a merge, and the workflow has checked that out.
    assert_eq!(base(&[("GATE_PULL_REQUEST_HEAD", &merge)]), "older");
    // A push and a merge group name their base truly, however many commits they bring.
    assert_eq!(base(&[]), "older");
}

#[test]
#[ignore = "needs git; .ci/run includes it"]
fn the_base_gets_its_own_versions_of_its_submodules() {
    let [origin, outer, inner, removed] = [(); 4].map(|()| Repository::new());
    inner.commit("version", "old inner, ");
    outer.git(&format!("submodule add -q {} inner", inner.url()));
    outer.commit("version", "old outer, ");
    removed.commit("version", "removed");
    origin.git(&format!("submodule add -q {} 'the outer'", outer.url()));
    origin.git(&format!("submodule add -q {} removed", removed.url()));
    origin.git(&format!("submodule add -q {} unused", removed.url()));
    origin.commit("README", "base");
    let base = origin.git("rev-parse HEAD");

    inner.commit("version", "new");
    outer.git("submodule update -q --remote");
    outer.git("add inner");
    outer.commit("version", "new");
    origin.git("submodule update -q --remote 'the outer'");
    origin.git("add 'the outer'");
    origin.git("rm -q removed");
    origin.commit("README", "head");

    let checkout = origin.shallow_checkout();
    checkout.git("submodule update -q --init --recursive --depth=1 'the outer'");
    let command = "cat the*/inner/version the*/version removed/version && ls unused";
    let printed = checkout.in_the_base(command, &[("GATE_EVENT_BASE", &base)]);
    assert_eq!(printed, "old inner, old outer, removed");
    for folder in [".", "the outer", "the outer/inner"] {
        assert_eq!(checkout.git(&format!("-C '{folder}' worktree list")).lines().count(), 1);
    }
    assert_eq!(checkout.0.read("the outer/inner/version"), "new");
}

#[test]
#[ignore = "needs git; .ci/run includes it"]
fn stored_results_gather_in_a_folder_and_judge_the_next_change() {
    let repository = Repository::new();
    let arguments = format!("{TINY} -b cpu -p 9:5 --memory-threshold 50%");
    let inputs = [
        ("GATE_BUILD", "install source app"),
        ("GATE_PROGRAM", "app"),
        ("GATE_ARGUMENTS", &arguments),
        ("GATE_RESULTS", "kept results"),
        ("GATE_LABEL", "-a $(branch)"),
        ("GATE_BASE", ""),
    ];
    let worker = |gap_ms| format!("#!/bin/sh\nexec python3 fake.py gap_ms={gap_ms}\n");
    let forget_probes = || {
        for path in files_under(&repository.0.path("kept results")) {
            let name = path.to_str().unwrap();
            repository.0.write(name, without_probes(repository.0.json(name)));
        }
    };
    repository.commit("source", worker(0.5));
    repository.action(&inputs).exits(0).prints("no baseline yet");
    forget_probes();
    repository.commit("README", "innocent");
    repository.action(&inputs).exits(0).prints("| no worse");
    forget_probes();
    repository.commit("source", worker(2.0));
    repository.action(&inputs).exits(1).prints("| regression");

    let mut saved = files_under(&repository.0.path("kept results"));
    saved.sort_by_key(|path| path.metadata().unwrap().modified().unwrap());
    let newest = repository.0.json(saved[2].to_str().unwrap());
    let head = repository.run("git rev-parse HEAD", &[]);
    assert_eq!([&newest["label"], &newest["commit"]], ["-a $(branch)", head.stdout.trim()]);

    let merged = [("GITHUB_EVENT_NAME", "push"), ("GITHUB_REF", "refs/heads/main")];
    let merged = [&inputs[..], &merged, &[("GATE_DEFAULT_BRANCH", "main")]].concat();
    forget_probes();
    repository.commit("README", "the merge of the slowdown");
    repository.action(&merged).exits(1).prints("| regression");
    forget_probes();
    repository.commit("README", "innocent again");
    repository.action(&inputs).exits(0).prints("| no worse");
}

#[test]
#[ignore = "needs git; .ci/run includes it"]
fn only_what_is_merged_is_accepted_and_only_an_empty_folder_needs_no_baseline() {
    let repository = Repository::new();
    let hello = r#"{"protocol": 1, "binary_sha256": ""}"#;
    repository.0.write_program("app", &format!(r#"echo '{hello}'; echo "**PASS** $*""#));
    let action = |event, branch: &str, accept| {
        repository.action(&[
            ("GATE_PROGRAM", "app"),
            ("GATE_RESULTS", "results"),
            ("GATE_DEFAULT_BRANCH", if event == "schedule" { "" } else { "trunk" }),
            ("GATE_ACCEPT", accept),
            ("GITHUB_EVENT_NAME", event),
            ("GITHUB_REF", &format!("refs/heads/{branch}")),
        ])
    };
    action("push", "trunk", "").exits(0).prints("--allow-no-baseline");
    repository.0.write("results/earlier.json", "");
    for (event, branch, accept, is_accepted) in [
        ("push", "trunk", "", true),
        ("schedule", "trunk", "", true),
        ("workflow_dispatch", "trunk", "", true),
        ("workflow_dispatch", "topic", "", false),
        ("push", "topic", "", false),
        ("issue_comment", "trunk", "", false),
        ("push", "topic", "true", true),
        ("push", "trunk", "false", false),
        ("pull_request", "topic", "true", false),
        ("pull_request_target", "trunk", "true", false),
        ("merge_group", "trunk", "true", false),
        ("push", "gh-readonly-queue/trunk/pr-1", "true", false),
    ] {
        let given = action(event, branch, accept).exits(0).stdout;
        assert_eq!(given.contains("--accept"), is_accepted, "{event} {branch} {accept}");
        assert!(!given.contains("--allow-no-baseline"));
    }
    action("push", "trunk", "yes").exits(2).says("give true or false");
}

#[test]
#[ignore = "needs git; .ci/run includes it"]
fn a_bare_commit_flag_records_what_git_has_checked_out() {
    let repository = Repository::new();
    repository.0.write("README", "changed");
    let run = format!("run {TINY} -p 9:2 --runs 1 --json --commit");
    let head = repository.run("git rev-parse HEAD", &[]).stdout;
    assert_eq!(
        repository.0.bench(&run).exits(0).json()["commit"],
        format!("{}-dirty", head.trim())
    );
    Sandbox::new().bench(&run).exits(2).says("give --commit REVISION");
}
