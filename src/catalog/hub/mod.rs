//! Files on Hugging Face, kept in its usual cache and checked against its hashes.

mod address;
mod cache;
#[cfg(feature = "download")]
mod client;
mod environment;
mod fetch;
mod listing;
#[cfg(feature = "download")]
mod proxy;
#[cfg(feature = "download")]
mod remote;
mod repo;
#[cfg(feature = "download")]
mod retry;
mod search;
#[cfg(feature = "download")]
mod staging;
#[cfg(feature = "download")]
mod token;
#[cfg(feature = "download")]
mod transfer;

pub use address::{HubAddress, address, split_address};
pub use cache::{HubFile, cached_paths};
pub use listing::list;
