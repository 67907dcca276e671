//! iPhones and iPads. iOS allows no worker process, so a whole study runs in an app.

mod app;
mod devicectl;
mod install;
mod messages;
mod phones;

pub use app::App;
pub use install::install;
pub use messages::*;
