//! What is to be measured, and the plan for it.

mod backend_config;
mod fitting;
pub mod lists;
mod matrix;
mod model_spec;
mod options;
mod plan;
mod prompt;

pub use options::{CatalogOptions, EngineOptions, MatrixOptions, ProtocolOptions};
pub use plan::{Plan, PlannedCase};
pub use prompt::ESSAY;
