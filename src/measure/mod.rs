//! Measuring: the schedule, the pauses, and what is recorded of each run.

pub mod agreement;
mod cooling;
mod further_passes;
mod gate;
mod job;
mod model_files;
pub mod paired_trial;
mod progress;
pub mod record;
mod relative_speed;
mod repetition;
pub mod resume;
pub mod runners;
mod schedule;
mod sensor_plan;
mod session;
mod sharing;
pub mod tuning;
pub mod warnings;

pub use cooling::{Cooldown, Cooling};
pub use further_passes::FurtherPasses;
pub use gate::Gate;
pub use job::{BytesPerToken, Job, fits};
pub use model_files::ModelFiles;
pub use repetition::Repetition;
pub use schedule::Schedule;
pub use session::measure;
