//! `--cores`: pins a thread, and all threads and processes that it starts afterwards, to some
//! cores.

use super::limits::{self, Cores};
use crate::device::Pinned;
use crate::support::cpu_list::{self, Cpus};
use anyhow::{Context, Result, ensure};
use std::path::Path;

pub fn pin_this_thread(choice: &str) -> Result<Pinned> {
    let root = Path::new("/");
    let cores = limits::allowed_cores(root)
        .context("the system does not say which cores bench may use; leave out --cores")?;
    let cpus = choose(choice, &cores)?;
    // SAFETY: all zeros is an empty set, a list holds no core beyond its room, and the call only reads it.
    let status = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        cpus.iter().for_each(|cpu| libc::CPU_SET(*cpu, &mut set));
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    ensure!(
        status == 0,
        "the system refuses --cores {choice} ({}); choose others",
        std::io::Error::last_os_error()
    );
    Ok(Pinned { threads: limits::threads_for(root, &cpus), cpus })
}

fn choose(choice: &str, Cores { all, performance }: &Cores) -> Result<Cpus> {
    let cpus = match choice {
        "all" => all.clone(),
        "performance" => performance.clone(),
        "efficiency" => all - performance,
        list => cpu_list::parse(list).context("--cores is no list of cores; write it as in 4-7")?,
    };
    ensure!(!cpus.is_empty(), "this device has no efficiency cores; give --cores all, or a list");
    ensure!(
        cpus.is_subset(all),
        "--cores {choice} names a core that bench may not use; choose among {}",
        cpu_list::text(all)
    );
    Ok(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phones_cores_are_chosen_by_kind_or_by_number() {
        let capacities = [280, 280, 280, 280, 855, 855, 855, 1024].into_iter().enumerate();
        let file = |(cpu, capacity): (usize, u32)| {
            (format!("sys/devices/system/cpu/cpu{cpu}/cpu_capacity"), capacity.to_string())
        };
        let status = ("proc/self/status".to_owned(), "Cpus_allowed_list:\t1-7\n".to_owned());
        let root = crate::testing::file_tree(capacities.map(file).chain([status]));
        let cores = limits::allowed_cores(root.path()).unwrap();
        let chosen = |choice| choose(choice, &cores).ok().as_ref().map(cpu_list::text);
        assert_eq!(
            ["all", "performance", "efficiency", "3,7", "0-1"].map(chosen),
            [Some("1-7"), Some("4-7"), Some("1-3"), Some("3,7"), None]
                .map(|list| list.map(str::to_owned))
        );
    }
}
