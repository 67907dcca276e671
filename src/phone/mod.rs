//! Finds a phone from the computer that it is plugged into, and puts `bench` on it.

pub mod android;
mod builds;
pub mod ios;
mod via;

pub use builds::System;
pub use via::Via;
