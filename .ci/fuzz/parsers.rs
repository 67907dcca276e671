//! libFuzzer on the target of `src/fuzzing.rs` that `FUZZ_TARGET` names. `.ci/full fuzz` runs each.

#![no_main]

use ondevice_bench::fuzzing::{TARGETS, Target};
use std::path::Path;
use std::sync::LazyLock;

#[global_allocator]
static ALLOCATOR: ondevice_bench::MeteredAllocator = ondevice_bench::MeteredAllocator;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

fn write_seeds() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(TARGET.name);
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus's folder");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});
