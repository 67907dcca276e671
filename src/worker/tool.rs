//! What this build says of itself.

use crate::protocol::Tool;
use crate::support::hash;

pub fn this_tool() -> Tool {
    Tool {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        revision: option_env!("BENCH_REVISION").map(str::to_owned),
        binary_sha256: std::env::current_exe().ok().and_then(|path| hash::sha256_file(&path).ok()),
        debug_build: cfg!(debug_assertions),
    }
}
