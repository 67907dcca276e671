//! `bench` measures small language models on the device they will run on.

mod cli;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: ondevice_bench::MeteredAllocator = ondevice_bench::MeteredAllocator;

fn main() -> ExitCode {
    if cfg!(target_os = "macos") {
        // Workers get this variable when they are started. This sets it for engines that run in
        // process.
        let (name, value) = ondevice_bench::RELAXED_GPU_WATCHDOG;
        // SAFETY: no other thread has been started yet.
        unsafe { std::env::set_var(name, value) };
    }
    let exit = cli::Cli::from_arguments().execute().unwrap_or_else(|error| {
        cli::terminal::note(format!("error: {error:#}"));
        cli::Exit::BadInput
    });
    ExitCode::from(exit as u8)
}
