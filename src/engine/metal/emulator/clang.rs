//! Compiles Metal source with clang against the shim, and loads it.

use super::signature::{
    Parameter, Role, {self},
};
use super::threads::{Entry, HOOKS, Hooks};
use crate::cache;
use crate::support::{files, hash};
use anyhow::{Context, Result, ensure};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const FLAGS: &[&str] = &[
    // Metal's language is C++14, and it is compiled with fast math.
    "-x c++ -std=c++14 -O2 -fno-exceptions -fno-strict-aliasing",
    "-ffinite-math-only -fassociative-math -fno-signed-zeros -freciprocal-math -fno-math-errno",
    "-Werror -Wno-unknown-attributes -Wno-ignored-attributes -Wno-pass-failed",
    // These flags insert a call before every memory access, and use nothing else of the sanitizer.
    "-fsanitize=kernel-address,alignment",
    "-mllvm -asan-instrumentation-with-call-threshold=0 -mllvm -asan-kernel-mem-intrinsic-prefix",
    "-mllvm -asan-stack=0 -mllvm -asan-globals=0 -mllvm -asan-opt-same-temp=0",
    "-shared -fPIC -fvisibility=hidden -nostdlib -Wl,--no-undefined,-Bsymbolic - -lm -lc -lgcc",
];

/// A library's kernels, which are valid for as long as the library stays loaded.
pub struct Compiled {
    pub entries: Vec<Entry>,
    _library: libloading::Library,
}

pub fn find() -> Result<PathBuf> {
    ["clang-19", "clang"]
        .into_iter()
        .find_map(|name| files::find_program(Path::new(name)))
        .context("the Metal emulator needs clang 19 or later on PATH; install it")
}

/// Runs clang on `source`, and gives the file that it makes.
pub fn run<'a>(flags: impl IntoIterator<Item = &'a str>, source: &str) -> Result<Vec<u8>> {
    let made = tempfile::NamedTempFile::new()?.into_temp_path();
    let mut clang = Command::new(find()?)
        .args(flags.into_iter().flat_map(str::split_whitespace))
        .arg("-o")
        .arg(&made)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    // If clang has already given up, its own message says why.
    clang.stdin.take().context("clang has no input")?.write_all(source.as_bytes()).ok();
    let output = clang.wait_with_output()?;
    ensure!(output.status.success(), "clang: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(std::fs::read(&made)?)
}

pub fn compile(source: &str, kernels: &[&str]) -> Result<Compiled> {
    let mut program = signature::with_stand_ins(source, include_str!("shim.h"));
    for (number, kernel) in kernels.iter().enumerate() {
        let arguments: Vec<_> =
            signature::parameters(source, kernel)?.iter().map(argument).collect();
        program += &format!(
            "\nEXPORTED UNCHECKED void entry_{number}(const emulator::Invocation *given) {{ {kernel}({}); }}\n",
            arguments.join(", ")
        );
    }
    let flags = [FLAGS, &[vector_flags()]].concat();
    let key = hash::sha256(format!("{flags:?}{program}").as_bytes());
    let path = cache::folder()?.join("metal-emulator").join(&key[..24]).with_extension("so");
    cache::make_once(&path, |file| Ok(file.write_all(&run(flags, &program)?)?))?;

    // SAFETY: the library was built from the shim, runs no code as it loads, and has these
    // functions with these types.
    unsafe {
        let library = libloading::Library::new(&path)?;
        library.get::<extern "C" fn(&'static Hooks)>(b"install_hooks")?(&HOOKS);
        let entry = |number| Ok(*library.get::<Entry>(format!("entry_{number}").as_bytes())?);
        let entries = (0..kernels.len()).map(entry).collect::<Result<_>>()?;
        Ok(Compiled { entries, _library: library })
    }
}

/// Compiler flags that convert halves with an instruction, and not with a call.
fn vector_flags() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
        return "-mavx2 -mf16c";
    }
    ""
}

/// What a kernel's entry point passes for one parameter.
fn argument(Parameter { type_name, is_reference, role }: &Parameter) -> String {
    match role {
        Role::Buffer(index) if *is_reference => format!("*({type_name} *)given->buffers[{index}]"),
        Role::Buffer(index) => format!("({type_name})given->buffers[{index}]"),
        Role::ThreadgroupMemory => format!("({type_name})given->threadgroup_memory"),
        Role::ThreadgroupPosition => "uint3{given->group[0], given->group[1], 0}".to_owned(),
        Role::ThreadsPerThreadgroup => "uint3{given->threads, 1, 1}".to_owned(),
        Role::ThreadPosition => "uint3{given->index, 0, 0}".to_owned(),
        Role::ThreadIndex => "given->index".to_owned(),
        Role::SimdgroupIndex => "given->index / 32".to_owned(),
        Role::Lane => "given->index % 32".to_owned(),
    }
}
