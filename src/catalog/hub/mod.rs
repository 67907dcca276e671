//! Files on Hugging Face, kept in its usual cache and checked against its hashes.
//!
//! hf-hub gives the cache's layout. Its own download is not used: it spoils
//! a file where a server ignores ranges, ignores `NO_PROXY`, hands the token on to the file store,
//! and waits for ever on a silent server.

mod address;
mod cache;
mod client;
mod download;
mod environment;
mod listing;
mod proxy;
mod remote;
mod repo;
mod retry;
mod search;

pub use address::{HubAddress, address, split_address};
pub use cache::{HubFile, cached_paths};
pub use listing::list;
