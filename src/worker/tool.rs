//! The version, revision and hash of this build.

use crate::protocol::Tool;
use crate::support::hash;
use std::sync::LazyLock;

pub fn this_tool() -> Tool {
    static BINARY_SHA256: LazyLock<Option<String>> =
        LazyLock::new(|| hash::sha256_file(&std::env::current_exe().ok()?).ok());
    Tool {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        revision: option_env!("BENCH_REVISION").map(str::to_owned),
        binary_sha256: BINARY_SHA256.clone(),
        debug_build: cfg!(debug_assertions),
    }
}
