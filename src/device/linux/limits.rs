//! How many cores and how much memory this process may really use.

use super::text_files::{field, number, read};
use crate::support::cpu_list::{self, Cpus};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The least capacity of a performance core, as a share of the fastest core's. A slower core only
/// holds up the others at each barrier.
const PERFORMANCE_SHARE: f64 = 0.6;

/// The logical cores that this process may run on.
pub struct Cores {
    pub all: Cpus,
    pub performance: Cpus,
}

fn of_cpu(root: &Path, cpu: usize, name: &str) -> PathBuf {
    root.join(format!("sys/devices/system/cpu/cpu{cpu}/{name}"))
}

pub fn allowed_cores(root: &Path) -> Option<Cores> {
    let narrowed = |cpus: Cpus, path: &str| {
        let listed = read(root.join(path)).and_then(|list| cpu_list::parse(&list));
        listed.map(|listed| &cpus & &listed).filter(|both| !both.is_empty()).unwrap_or(cpus)
    };
    let status = read(root.join("proc/self/status"))?;
    let allowed = cpu_list::parse(field(&status, "Cpus_allowed_list:")?)?;
    let all = narrowed(allowed, "sys/devices/system/cpu/online");
    // Intel lists its performance cores; ARM gives each core a capacity.
    let mut performance = narrowed(all.clone(), "sys/devices/cpu_core/cpus");
    let capacity = |cpu: &usize| number(of_cpu(root, *cpu, "cpu_capacity")).unwrap_or(1.0);
    let fastest = performance.iter().map(capacity).fold(0.0, f64::max);
    performance.retain(|cpu| capacity(cpu) >= PERFORMANCE_SHARE * fastest);
    Some(Cores { all, performance })
}

/// How many threads suit these cores: one for each physical core, within the quota.
pub fn threads_for(root: &Path, cpus: &Cpus) -> usize {
    let siblings = |cpu: &usize| {
        read(of_cpu(root, *cpu, "topology/thread_siblings_list")).unwrap_or(cpu.to_string())
    };
    let physical: BTreeSet<String> = cpus.iter().map(siblings).collect();
    physical.len().min(quota_cores(root).unwrap_or(usize::MAX)).max(1)
}

pub fn usable_cores(root: &Path) -> Option<usize> {
    Some(threads_for(root, &allowed_cores(root)?.performance))
}

/// This process's cgroup and all above it, in version 2 or in a controller of version 1.
fn cgroups(root: &Path, controller: &str) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for line in read(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let mount = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => Some(("", path)),
            [_, names, path] => {
                names.split(',').any(|name| name == controller).then_some((controller, path))
            }
            _ => None,
        };
        if let Some((mount, path)) = mount {
            let levels = Path::new(path.trim_start_matches('/')).ancestors();
            folders.extend(levels.map(|level| root.join("sys/fs/cgroup").join(mount).join(level)));
        }
    }
    folders
}

/// The cgroup's CPU quota in cores. It is rounded down, since one throttled thread stalls all the
/// others.
fn quota_cores(root: &Path) -> Option<usize> {
    let quota = |folder: &PathBuf| {
        let version_1 = || {
            Some(format!(
                "{} {}",
                read(folder.join("cpu.cfs_quota_us"))?,
                read(folder.join("cpu.cfs_period_us"))?
            ))
        };
        let limit = read(folder.join("cpu.max")).or_else(version_1)?;
        let (quota_us, period_us) = limit.split_once(' ')?;
        quota_us.parse::<usize>().ok()?.checked_div(period_us.parse().ok()?)
    };
    cgroups(root, "cpu").iter().filter_map(quota).min()
}

/// The cgroup's memory limit, less the memory that cannot be reclaimed. Cached files, such as a
/// model, can be reclaimed.
pub fn memory_allowance_bytes(root: &Path) -> Option<u64> {
    let allowance = |folder: &PathBuf| {
        let limit = number(folder.join("memory.max"))
            .or_else(|| number(folder.join("memory.limit_in_bytes")))?;
        let stat = read(folder.join("memory.stat")).unwrap_or_default();
        let held = field(&stat, "anon ")
            .or(field(&stat, "total_rss "))
            .and_then(|bytes| bytes.parse().ok());
        Some((limit as u64).saturating_sub(held.unwrap_or(0)))
    };
    cgroups(root, "memory").iter().filter_map(allowance).min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::file_tree;

    fn cores(allowed: &str, more: impl IntoIterator<Item = (String, String)>) -> Option<usize> {
        let base = [
            ("proc/self/status", format!("Name:\tx\nCpus_allowed_list:\t{allowed}\n")),
            ("proc/self/cgroup", "0::/job/step\n".to_owned()),
        ];
        usable_cores(
            file_tree(base.map(|(path, text)| (path.to_owned(), text)).into_iter().chain(more))
                .path(),
        )
    }

    fn per_cpu(name: &str, count: usize, value: impl Fn(usize) -> String) -> Vec<(String, String)> {
        (0..count)
            .map(|cpu| (format!("sys/devices/system/cpu/cpu{cpu}/{name}"), value(cpu)))
            .collect()
    }

    #[test]
    fn a_quota_anywhere_above_rounds_down_but_not_to_zero() {
        for (limit, expected) in [("765000 100000", 7), ("50000 100000", 1), ("max 100000", 96)] {
            assert_eq!(
                cores("0-95", [("sys/fs/cgroup/job/cpu.max".to_owned(), limit.to_owned())]),
                Some(expected)
            );
        }
    }

    #[test]
    fn efficiency_cores_and_second_threads_are_left_out() {
        let siblings = |cpu: usize| {
            if cpu < 16 { format!("{}-{}", cpu & !1, cpu | 1) } else { cpu.to_string() }
        };
        let mut hybrid = per_cpu("topology/thread_siblings_list", 24, siblings);
        hybrid.push(("sys/devices/cpu_core/cpus".to_owned(), "0-15".to_owned()));
        assert_eq!(cores("0-23", hybrid.clone()), Some(8));
        assert_eq!(cores("0-2,20", hybrid.clone()), Some(2));
        assert_eq!(cores("16-18", hybrid), Some(3));

        let phone = per_cpu("cpu_capacity", 8, |cpu| {
            [280, 280, 280, 280, 855, 855, 855, 1024][cpu].to_string()
        });
        assert_eq!(cores("0-7", phone), Some(4));
    }

    #[test]
    fn a_containers_cached_files_are_not_counted_as_used() {
        let root = file_tree([
            ("proc/self/cgroup", "0::/\n"),
            ("sys/fs/cgroup/memory.max", "1000\n"),
            ("sys/fs/cgroup/memory.stat", "anon 300\nfile 650\nanon_thp 0\n"),
        ]);
        assert_eq!(memory_allowance_bytes(root.path()), Some(700));
    }
}
