//! Kills, a full disk, two at once and a closed pipe.

use crate::sandbox::*;
use rand::{Rng, SeedableRng};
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
    let (first, arguments) = (Sandbox::new(), format!("run {TINY} {WORK} --out r.json"));
    let start = Instant::now();
    first.bench(&arguments).exits(0);
    let (whole, model, mut random) =
        (start.elapsed(), first.model(), rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1));
    let mut with_results = 0;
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
        assert!(finished(&sandbox) >= seen && sandbox.model() == model);
        with_results += usize::from(seen > 0);
        wait_until(|| survivors(&sandbox) == 0);
    }
    println!("{with_results} of the kills came after a finished case");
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
