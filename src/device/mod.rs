//! The machine: what it is, and what its processes use.

#[cfg(any(target_os = "ios", all(unix, test)))]
mod address_space;
#[cfg(any(target_vendor = "apple", test))]
mod apple;
#[cfg(any(linux_kernel, target_os = "macos"))]
mod awake;
#[cfg(target_vendor = "apple")]
mod darwin;
mod identity;
#[cfg(target_os = "macos")]
mod io_report;
#[cfg(target_os = "ios")]
mod ios;
#[cfg(linux_kernel)]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
mod memory_limit;
#[cfg(not(target_vendor = "apple"))]
mod nvidia;
#[cfg(not(target_os = "ios"))]
mod overview;
pub mod page_cache;
mod pinned;
mod probes;
mod processes;
mod reference;
mod sensors;
#[cfg(any(target_os = "macos", test))]
mod smc;
#[cfg(windows)]
mod windows;

#[cfg(target_os = "ios")]
use ios as os;
#[cfg(target_os = "ios")]
use ios as overview;
#[cfg(linux_kernel)]
use linux as os;
#[cfg(target_os = "macos")]
use macos as os;
#[cfg(windows)]
use windows as os;

#[cfg(any(linux_kernel, target_os = "macos"))]
pub use awake::KeepAwake;
pub use identity::{cpu_features, describe};
#[cfg(linux_kernel)]
pub use linux::pin_this_thread;
pub use memory_limit::memory_limit_gbps;
#[cfg(any(windows, target_os = "ios"))]
pub use os::KeepAwake;
pub use os::{end_with_parent, own_memory, peak_memory, reset_peak_memory, usable_cores};
pub use overview::largest_in_tree;
pub use pinned::Pinned;
#[cfg(not(linux_kernel))]
pub use pinned::pin_this_thread;
pub use processes::Activity;
pub use reference::{ReferenceSlice, ReferenceWorkload};
pub use sensors::{Sensors, why_no_energy};
