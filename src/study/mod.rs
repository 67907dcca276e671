//! What is to be measured, the plan for it, and the jobs that carry it out.

mod backend_config;
mod definition;
mod engine_options;
mod fitting;
mod images;
pub mod lists;
mod llama_cpp;
mod matrix;
mod memory;
mod model_spec;
mod option;
mod option_table;
mod plan;
mod planned_cases;
mod prepare;
mod repeating;
mod sending;
mod servers;
mod speculation;
mod suite;
mod tasks;

pub use crate::settings::speculation::Speculation;
pub use crate::workload::Kind;
pub use definition::{Programs, Study};
pub use option::{Given, Group, StudyOption};
pub use option_table::all_options;
pub use plan::Plan;
pub use planned_cases::PlannedCase;
pub use servers::split_name as split_server_name;
pub use suite::Suite;
