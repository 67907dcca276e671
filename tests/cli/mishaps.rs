//! Kills, a full disk, two at once and a closed pipe.

use crate::sandbox::*;
use rand::{Rng, SeedableRng};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Instant;

const WORK: &str = "-b cpu -t 1 -p 9:2,9:3,9:4 --order sequential --warmup 0 --runs 1";

/// The processes that have this sandbox's name on their command line or in their environment.
fn survivors(sandbox: &Sandbox) -> usize {
    let listing = finish(&mut program("ps axeww")).stdout;
    listing.matches(&format!("BENCH_CACHE={}", sandbox.path("cache").display())).count()
}

#[test]
fn a_kill_at_a_hundred_random_moments_corrupts_nothing_and_leaves_nothing() {
    let first = Sandbox::new();
    let arguments = format!("run {TINY} {WORK} --out r.json");
    let start = Instant::now();
    first.bench(&arguments).exits(0);
    let whole = start.elapsed();
    let model = first.model();
    let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
    let mut with_model = 0;
    for _ in 0..100 {
        let sandbox = Sandbox::new();
        let harness = Background(
            sandbox
                .command(&arguments)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        std::thread::sleep(whole.mul_f64(random.random_range(0.0..1.1)));
        let finished = |sandbox: &Sandbox| match sandbox.read("r.json").as_str() {
            "" => 0,
            json => column(&serde_json::from_str(json).unwrap(), "/status")
                .iter()
                .filter(|status| *status == "ok")
                .count(),
        };
        let seen = finished(&sandbox);
        drop(harness);
        assert!(finished(&sandbox) >= seen);
        // Read where it lies, since `bench pull` would make a damaged one again.
        let mut cached = files_under(&sandbox.path("cache"));
        cached.retain(|file| file.extension().unwrap() == "gguf");
        assert!(cached.iter().all(|file| std::fs::read(file).unwrap() == model));
        with_model += cached.len();

        wait_until(|| survivors(&sandbox) == 0);
    }
    assert!(
        (1..100).contains(&with_model),
        "the kills must come both before and after the model is made"
    );
}

#[test]
fn two_at_once_on_an_empty_cache_share_one_whole_model() {
    let sandbox = Sandbox::new();
    let start = |_| {
        sandbox
            .command(&format!("run {TINY} {WORK} --json"))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let [a, b] = [0, 1]
        .map(start)
        .map(|harness| Outcome::from(harness.wait_with_output().unwrap()).exits(0).json());
    assert_eq!(column(&a, "/model/sha256"), column(&b, "/model/sha256"));
    assert_eq!(files_under(&sandbox.path("results")).len(), 2);
}

#[test]
fn a_full_disk_spoils_neither_the_cache_nor_an_earlier_result() {
    let sandbox = Sandbox::new();
    // A limit on file size makes writes fail partway, as a full disk does, and needs no privilege.
    let cramped = |arguments: &str| {
        let mut command = program(&format!(
            "sh -c 'trap \"\" XFSZ; ulimit -f 2; exec \"$@\"' sh {BENCH} {arguments}"
        ));
        finish(command.current_dir(sandbox.path("")).env("BENCH_CACHE", sandbox.path("cache")))
    };
    let arguments = format!("run {TINY} {WORK} --out r.json");
    cramped(&arguments).exits(2).says("BENCH_CACHE");
    assert!(
        files_under(&sandbox.path("cache")).iter().all(|file| file.extension().unwrap() == "lock")
    );
    sandbox.bench(&arguments).exits(0);
    let earlier = sandbox.read("r.json");
    let printed =
        cramped(&format!("{arguments} --json")).exits(2).says("cannot save r.json").json();
    assert!(sandbox.read("r.json") == earlier && column(&printed, "/status") == ["ok"; 3]);
}

#[test]
fn a_closed_pipe_is_no_panic_and_piped_output_has_no_escape_codes() {
    let sandbox = Sandbox::new();
    for arguments in ["models", "completions bash", "--help", &format!("run {TINY} {WORK}")] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        finish(sandbox.command(arguments).stdout(writer)).exits(0);
        let outcome = sandbox.bench(arguments).exits(0);
        assert!(!(outcome.stdout + &outcome.stderr).contains(['\x1b', '\r']));
    }
}

#[test]
fn two_outputs_that_are_one_file_are_refused_in_any_spelling() {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(".", sandbox.path("here")).unwrap();
    for report in ["r.json", "./r.json", "here/r.json"] {
        sandbox
            .bench(&format!("run {TINY} {WORK} --out r.json --report {report}"))
            .exits(2)
            .says("the same file");
    }
    assert!(!sandbox.path("cache").exists());
}

#[test]
fn a_hang_up_ends_a_study_unless_it_is_under_nohup() {
    for (prefix, status) in [("nohup", 0), ("env", 130)] {
        let sandbox = Sandbox::new();
        let mut command = program(&format!(
            "{prefix} {BENCH} run {TINY} -b cpu -p 9:2 --runs 5 --warmup 0 --cooldown 0.4 --out r.json"
        ));
        command.current_dir(sandbox.path("")).env("BENCH_CACHE", sandbox.path("cache"));
        // The tests may themselves be under nohup, which a child would inherit.
        // SAFETY: `signal` may be called between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(())
            });
        }
        let mut harness =
            Background(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        wait_until(|| sandbox.path("r.json").exists());
        signal("HUP", harness.0.id());
        assert_eq!(harness.0.wait().unwrap().code(), Some(status), "{prefix}");
    }
}

#[test]
fn a_model_that_is_replaced_during_a_study_fails_the_cases_after_it() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", sandbox.model());
    // Each case has a worker of its own, and the second finds the first one's mark.
    sandbox.write_program(
        "worker",
        "if [ -e mark ]; then echo more >> m.gguf; fi; touch mark; exec python3 fake.py",
    );
    let results = sandbox
        .bench(&format!("run -m m.gguf {WORK} --worker ./worker --json"))
        .exits(3)
        .says("m.gguf changed")
        .json();
    assert_eq!(column(&results, "/status"), ["ok", "failed", "failed"]);
}

#[test]
fn times_in_seconds_or_microseconds_fail_the_case() {
    let sandbox = Sandbox::new();
    for (unit, status) in [(1.0, 0), (1000.0, 3), (0.001, 3)] {
        let worker = format!("--worker 'python3 fake.py gap_ms=20 unit={unit}'");
        let outcome = sandbox
            .bench(&format!("run {TINY} -b cpu -p 9:8 --warmup 0 --runs 1 {worker}"))
            .exits(status);
        assert_eq!(outcome.stderr.contains("by the harness's clock"), status == 3);
    }
}

#[test]
fn nothing_that_a_worker_says_of_itself_names_a_folder_or_a_host() {
    let sandbox = Sandbox::new();
    let loaded = r#"{"engine_version":"/home/somebody/x","caveats":["at somebody.example.org"],"kernels":"/home/somebody/k"}"#;
    sandbox.write_program("worker", &format!("exec python3 fake.py 'loaded={loaded}'"));
    let results = sandbox
        .bench(&format!("run {TINY} {WORK} --worker ./worker --json"))
        .exits(0)
        .prints("at HOST");
    assert!(!results.stdout.contains("somebody"));
}

#[test]
fn a_short_prompt_is_not_given_the_memory_that_a_long_one_left_behind() {
    let worker = "--worker 'python3 fake.py kept_mb_per_token=1'";
    let results = Sandbox::new()
        .bench(&format!("run {TINY} -b cpu -p 90:4,10:4 --quick {worker} --json"))
        .exits(0)
        .json();
    assert_eq!(column(&results, "/peak_memory_bytes"), [90_000_000, 10_000_000]);
}

#[test]
fn a_slow_reset_is_no_wrong_unit_but_earns_a_warning() {
    let arguments = format!(
        "run {TINY} -b cpu -p 9:2 --warmup 1 --runs 1 --worker 'python3 fake.py reset_ms=900'"
    );
    Sandbox::new().bench(&arguments).exits(0).says("cover under half");
}
