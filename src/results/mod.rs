//! The result file. Fields may be added; none is ever removed or given a new meaning.

mod case;
mod case_key;
mod file;
mod privacy;
mod quality;
mod store;
mod studies;
mod upgrade;

pub use case::*;
pub use case_key::{Aspect, CaseKey};
pub use file::*;
pub use privacy::without_paths;
pub use quality::*;
pub use store::{DEFAULT_FOLDER, Destination, read, to_json};
pub use studies::*;
