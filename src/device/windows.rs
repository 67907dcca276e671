//! Sensors and memory counters on Windows.

pub use super::nvidia::Gpu;

use crate::protocol::{Battery, Conditions, Memory, Power, SensorRequest};
use crate::support::system;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::time::{Duration, Instant};
use windows_sys::Win32::System::Power::{
    ES_CONTINUOUS, ES_SYSTEM_REQUIRED, GetSystemPowerStatus, SYSTEM_POWER_STATUS,
    SetThreadExecutionState,
};
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::SystemInformation::{
    GetLogicalProcessorInformationEx, IMAGE_FILE_MACHINE_ARM64, RelationProcessorCore,
};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, IsWow64Process2, OpenProcess, PROCESS_QUERY_LIMITED_INFORMATION,
};

/// Keeps the machine from sleeping. The same thread must start and drop it.
pub struct KeepAwake;

impl KeepAwake {
    pub fn start() -> Self {
        // SAFETY: the call takes no pointer.
        unsafe { SetThreadExecutionState(ES_CONTINUOUS | ES_SYSTEM_REQUIRED) };
        Self
    }
}

impl Drop for KeepAwake {
    fn drop(&mut self) {
        // SAFETY: the call takes no pointer.
        unsafe { SetThreadExecutionState(ES_CONTINUOUS) };
    }
}

/// When the machine's CPU time was last read, and what it was. sysinfo is not used for this, since
/// it reads performance counters, and reports an idle machine where they are turned off.
#[derive(Default)]
pub struct Load(Option<(Instant, Duration)>);

impl Load {
    /// The cores that all programs kept busy since the last call.
    pub fn busy_cores(&mut self) -> Option<f64> {
        let now = Instant::now();
        let busy = system::machine_cpu_time()?;
        let (then, busy_then) = self.0.replace((now, busy))?;
        Some(busy.checked_sub(busy_then)?.div_duration_f64(now - then))
    }
}

struct Core {
    /// The fastest cores have the highest class.
    efficiency_class: u8,
    has_two_threads: bool,
}

fn physical_cores() -> Option<Vec<Core>> {
    // The offsets of fields in `SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX`, whose records differ in
    // size.
    const SIZE_AT: usize = 4;
    const FLAGS_AT: usize = 8;
    const CLASS_AT: usize = 9;
    let mut room = vec![0u64; 1 << 13];
    let mut bytes = size_of_val(&room[..]) as u32;
    // SAFETY: the buffer is aligned for the records, and `bytes` long.
    let status = unsafe {
        GetLogicalProcessorInformationEx(
            RelationProcessorCore,
            room.as_mut_ptr().cast(),
            &mut bytes,
        )
    };
    let all = bytemuck::cast_slice::<_, u8>(&room).get(..bytes as usize).filter(|_| status != 0)?;
    let records = std::iter::successors(Some(all), |rest| {
        let size = u32::from_le_bytes(*rest.get(SIZE_AT..)?.first_chunk()?);
        rest.get(size.max(1) as usize..)
    });
    let core = |record: &[u8]| {
        Some(Core {
            efficiency_class: *record.get(CLASS_AT)?,
            has_two_threads: record[FLAGS_AT] != 0,
        })
    };
    Some(records.filter_map(core).collect())
}

pub fn usable_cores() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    let fastest = physical_cores().and_then(|cores| {
        let highest = cores.iter().map(|core| core.efficiency_class).max()?;
        // AMD's compact cores are in a lower class, yet nearly as fast. Intel's efficiency cores have one thread.
        Some(
            cores
                .iter()
                .filter(|core| core.efficiency_class == highest || core.has_two_threads)
                .count(),
        )
    });
    fastest.map_or(allowed, |fastest| fastest.min(allowed))
}

/// Whether this is a build for x86 that an ARM machine translates.
pub fn is_emulated_on_arm() -> bool {
    let mut of_process = 0;
    let mut of_machine = 0;
    // SAFETY: the handle is always valid, and the call only writes the two numbers.
    let status = unsafe { IsWow64Process2(GetCurrentProcess(), &mut of_process, &mut of_machine) };
    status != 0 && of_machine == IMAGE_FILE_MACHINE_ARM64 && !cfg!(target_arch = "aarch64")
}

/// Always empty, since temperatures on Windows need a driver or an administrator.
pub fn conditions(_request: &SensorRequest) -> Conditions {
    Conditions::default()
}

pub fn why_no_cpu_energy() -> &'static str {
    "bench reads no counter on Windows"
}

/// What a field of the power status holds if it is not known.
const UNKNOWN: u8 = 255;

fn power_status() -> Option<SYSTEM_POWER_STATUS> {
    let mut status = SYSTEM_POWER_STATUS::default();
    // SAFETY: the call only writes to `status`.
    (unsafe { GetSystemPowerStatus(&mut status) } != 0).then_some(status)
}

pub fn power() -> Power {
    let Some(status) = power_status() else { return Power::default() };
    Power {
        on_battery: (status.ACLineStatus != UNKNOWN).then_some(status.ACLineStatus == 0),
        low_power_mode: Some(status.SystemStatusFlag == 1),
    }
}

pub fn battery() -> Option<Battery> {
    const NO_BATTERY: u8 = 128;
    let status = power_status()?;
    (status.BatteryLifePercent != UNKNOWN && status.BatteryFlag != NO_BATTERY).then(|| Battery {
        percent: status.BatteryLifePercent.into(),
        plugged_in: status.ACLineStatus != 0,
    })
}

fn open(pid: u32) -> Option<OwnedHandle> {
    // SAFETY: the call takes no pointer, and gives a new handle or null.
    unsafe { HandleOrNull::from_raw_handle(OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, 0, pid)) }
        .try_into()
        .ok()
}

fn memory_counters(pid: u32) -> Option<PROCESS_MEMORY_COUNTERS> {
    let process = open(pid)?;
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    let bytes = size_of_val(&counters) as u32;
    // SAFETY: the handle is open, and `bytes` is the room at `counters`.
    let status = unsafe { K32GetProcessMemoryInfo(process.as_raw_handle(), &mut counters, bytes) };
    (status != 0).then_some(counters)
}

/// Does nothing. The peak covers the process's whole life, which is never too low.
pub fn reset_peak_memory(_pid: u32) {}

pub fn peak_memory(pid: u32) -> Memory {
    let bytes = memory_counters(pid).map(|counters| counters.PeakWorkingSetSize as u64);
    Memory { peak_memory_bytes: bytes, ..Memory::default() }
}

/// The memory that this process holds now.
pub fn own_memory() -> Memory {
    let bytes = memory_counters(std::process::id()).map(|counters| counters.WorkingSetSize as u64);
    Memory { peak_memory_bytes: bytes, ..Memory::default() }
}

pub fn cpu_time(pid: u32) -> Option<Duration> {
    system::cpu_time_of(open(pid)?)
}

/// Does nothing, since a worker's job object already ends it and its descendants.
pub fn end_with_parent(_command: &mut std::process::Command) {}
