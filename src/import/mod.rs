//! Other tools' output, as result files.

pub mod llama_bench;
