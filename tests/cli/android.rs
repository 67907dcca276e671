//! `--via adb`, against a stand-in. `.ci/android` has the real adb.

use crate::sandbox::*;

/// The phone's `/data/local/tmp` is the folder `phone`, and `getprop` gives a Pixel's answers.
const ADB: &str = r#"
[ "$1" = devices ] && exec printf 'List of devices attached\nP1\tdevice\n'
[ "$1" = -s ] && shift 2
set -- $(echo "$@" | sed "s|/data/local/tmp|$PWD/phone|g")
case $1 in
  push) exec install -D "$2" "$3" ;;
  shell) shift; BENCH_CACHE=phone/cache ANDROID_ROOT=system PATH=system/bin:$PATH exec "$@" ;;
esac"#;

/// Unpacks a release, whose `bench` then finds a phone.
pub fn plug_in_phone(sandbox: &Sandbox) {
    sandbox.unpack_release("bench-android", BENCH);
    sandbox.write_program("release/adb", ADB);
    std::fs::create_dir_all(sandbox.path("system/bin")).unwrap();
    sandbox.write_program(
        "system/bin/getprop",
        &format!("exec sh {ROOT}/tests/support/getprop \"$@\""),
    );
}

#[test]
fn the_worker_is_pushed_when_it_is_missing_or_stale_and_the_result_names_the_phone() {
    let sandbox = Sandbox::new();
    plug_in_phone(&sandbox);
    let run = || {
        finish(
            &mut sandbox.released(&format!("run {TINY} -p 9:4 --quick --via adb:P1 --out r.json")),
        )
    };

    run().exits(0).says("Putting").prints("Google Pixel 8, Google Tensor G3");
    let results = sandbox.json("r.json");
    assert!(
        results["device"]["os"] == "Android 16" && !results["command"].to_string().contains("P1")
    );
    assert!(!run().exits(0).stderr.contains("Putting"));
    sandbox.write("phone/ondevice-bench/bench", "an older build");
    run().exits(0).says("Putting");
}
