//! The C interface, from a C program under AddressSanitizer, which also looks for leaks.

use crate::sandbox::*;
use std::path::Path;

fn hosts_the_library(link_flags: impl Fn(&str) -> String) {
    let (sandbox, folder) = (Sandbox::new(), Path::new(BENCH).with_file_name("examples"));
    let flags = link_flags(folder.to_str().unwrap());
    let compile = format!(
        "cc -fsanitize=address -Wall -Werror -I '{ROOT}/include' '{ROOT}/tests/support/host.c' {flags} -o host"
    );
    finish(program(&compile).current_dir(sandbox.path(""))).exits(0);
    let mut host = std::process::Command::new(sandbox.path("host"));
    host.current_dir(sandbox.path("")).env("BENCH_CACHE", sandbox.path("cache"));
    let outcome = finish(&mut host).exits(0);
    assert_eq!(outcome.stdout + &outcome.stderr, "");

    let [first, second, cancelled] =
        ["first.json", "second.json", "cancelled.json"].map(|name| sandbox.json(name));
    let by_a_worker = sandbox.bench(&format!("run {TINY} -b cpu -t 1,2 -p 9:6 --quick --json"));
    assert_eq!(column(&first, "/output/ids"), column(&by_a_worker.json(), "/output/ids"));
    assert_eq!(column(&first, "/output/ids"), column(&second, "/output/ids"));
    assert_eq!(column(&cancelled, "/status"), ["incomplete"]);
    assert_eq!(cancelled["results"][0]["runs"].as_array().unwrap().len(), 2);
    sandbox.bench("report first.json second.json").exits(0);
}

#[test]
#[ignore = "needs AddressSanitizer on Linux; .ci/run provides it"]
fn a_c_program_runs_and_cancels_studies_with_the_static_library() {
    hosts_the_library(|folder| format!("'{folder}/libondevice.a' -lm"));
}

#[test]
#[ignore = "needs AddressSanitizer on Linux; .ci/run provides it"]
fn a_c_program_runs_and_cancels_studies_with_the_shared_library() {
    hosts_the_library(|folder| format!("-L '{folder}' -londevice '-Wl,-rpath,{folder}'"));
}
