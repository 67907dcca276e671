//! The system calls that macOS and iOS share.

use super::apple;
use super::apple::CoreTier;
use crate::protocol::{Conditions, EnergyScope, ThermalState};
use objc2_foundation::NSProcessInfo;
use std::ffi::{CStr, CString};

/// Reads a sysctl value of at most 64 bytes.
fn sysctl(name: &str) -> Option<Vec<u8>> {
    let name = CString::new(name).ok()?;
    let mut value = [0u8; 64];
    let mut size = value.len();
    // SAFETY: the name ends in NUL, and `size` is the room at `value`.
    let status = unsafe {
        libc::sysctlbyname(
            name.as_ptr(),
            value.as_mut_ptr().cast(),
            &mut size,
            std::ptr::null_mut(),
            0,
        )
    };
    value.get(..size).filter(|_| status == 0).map(<[u8]>::to_vec)
}

pub fn sysctl_count(name: &str) -> Option<usize> {
    let count = i32::from_ne_bytes(sysctl(name)?.try_into().ok()?);
    (count > 0).then_some(count as usize)
}

pub fn sysctl_text(name: &str) -> Option<String> {
    Some(CStr::from_bytes_until_nul(&sysctl(name)?).ok()?.to_str().ok()?.to_owned())
}

pub fn usable_cores() -> usize {
    let tier = |level: usize| {
        Some(CoreTier {
            name: sysctl_text(&format!("hw.perflevel{level}.name")),
            cores: sysctl_count(&format!("hw.perflevel{level}.physicalcpu"))?,
        })
    };
    let tiers: Vec<_> = (0..sysctl_count("hw.nperflevels").unwrap_or(0)).map_while(tier).collect();
    apple::performance_cores(&tiers).or_else(|| sysctl_count("hw.physicalcpu")).unwrap_or(1)
}

/// The conditions that both systems report. `energy_nj` is a process's energy count, which stays at
/// 0 where the hardware has no counter.
pub fn conditions(energy_nj: Option<u64>) -> Conditions {
    let energy_j = energy_nj.filter(|count| *count > 0).map(|count| count as f64 / 1e9);
    let state = ThermalState::KNOWN.get(NSProcessInfo::processInfo().thermalState().0 as usize);
    Conditions {
        thermal_state: state.cloned(),
        spare_cores: sysctl_count("hw.physicalcpu").map(|all| all.saturating_sub(usable_cores())),
        energy_j,
        energy_scope: energy_j.map(|_| EnergyScope::ProcessCpu),
        ..Conditions::default()
    }
}

pub fn is_in_low_power_mode() -> bool {
    NSProcessInfo::processInfo().isLowPowerModeEnabled()
}
