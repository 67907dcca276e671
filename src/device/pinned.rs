//! The cores that a worker has been pinned to.

use crate::support::cpu_list::Cpus;

pub struct Pinned {
    pub cpus: Cpus,
    /// The number of threads that suits these cores.
    pub threads: usize,
}

#[cfg(not(linux_kernel))]
pub fn pin_this_thread(_choice: &str) -> anyhow::Result<Pinned> {
    anyhow::bail!("--cores works only on Linux and Android; leave it out")
}
