//! Files on Hugging Face, kept in its usual cache and checked against its hashes.

mod cache;
mod fetch;
mod listing;
#[cfg(feature = "download")]
mod mirror;
mod search;
#[cfg(feature = "download")]
mod staging;
#[cfg(feature = "download")]
mod transfer;

pub use cache::HubFile;
pub use fetch::{HubAddress, address};
pub use listing::list;
