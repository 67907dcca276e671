//! The energy of a Mac's GPU, through IOReport. The library is private, so it is looked for at run time.

use super::apple;
use crate::protocol::{EnergyScope, GpuConditions};
use libloading::Library;
use objc2_core_foundation::{
    CFArray, CFDictionary, CFMutableDictionary, CFRetained, CFString, CFType,
};
use std::ffi::c_void;
use std::ptr::{NonNull, null};
use std::sync::LazyLock;

/// An object that the caller must release, or null.
type Created<T> = Option<NonNull<T>>;
/// A function that returns a string owned by the channel, or null.
type ChannelText = unsafe extern "C" fn(&CFDictionary) -> Option<&CFString>;

/// IOReport's functions. Every raw pointer and number among their arguments may be null or 0.
struct Functions {
    copy_group:
        unsafe extern "C" fn(&CFString, *const c_void, u64, u64, u64) -> Created<CFDictionary>,
    subscribe: unsafe extern "C" fn(
        *const c_void,
        &CFMutableDictionary,
        &mut Created<CFMutableDictionary>,
        u64,
        *const c_void,
    ) -> Created<CFType>,
    sample:
        unsafe extern "C" fn(&CFType, &CFMutableDictionary, *const c_void) -> Created<CFDictionary>,
    difference:
        unsafe extern "C" fn(&CFDictionary, &CFDictionary, *const c_void) -> Created<CFDictionary>,
    name: ChannelText,
    unit: ChannelText,
    count: unsafe extern "C" fn(&CFDictionary, i32) -> i64,
    /// Keeps the library loaded, so that the functions stay valid.
    _library: Library,
}

// SAFETY: the library is the system's own, and each field has the type of the function that it is given.
static FUNCTIONS: LazyLock<Option<Functions>> = LazyLock::new(|| unsafe {
    let library = Library::new("/usr/lib/libIOReport.dylib").ok()?;
    Some(Functions {
        copy_group: *library.get(b"IOReportCopyChannelsInGroup").ok()?,
        subscribe: *library.get(b"IOReportCreateSubscription").ok()?,
        sample: *library.get(b"IOReportCreateSamples").ok()?,
        difference: *library.get(b"IOReportCreateSamplesDelta").ok()?,
        name: *library.get(b"IOReportChannelGetChannelName").ok()?,
        unit: *library.get(b"IOReportChannelGetUnitLabel").ok()?,
        count: *library.get(b"IOReportSimpleGetIntegerValue").ok()?,
        _library: library,
    })
});

struct Subscription {
    handle: CFRetained<CFType>,
    channels: CFRetained<CFMutableDictionary>,
    first_sample: CFRetained<CFDictionary>,
}

// SAFETY: nothing else holds these objects, and none of them is tied to a thread.
unsafe impl Send for Subscription {}

impl Subscription {
    fn open() -> Option<Self> {
        let functions = FUNCTIONS.as_ref()?;
        let group = CFString::from_static_str("Energy Model");
        // SAFETY: every reference is to a live object of its type, and what a call creates is ours to release.
        unsafe {
            let found = CFRetained::from_raw((functions.copy_group)(&group, null(), 0, 0, 0)?);
            let channels = CFMutableDictionary::new_copy(None, 0, Some(&found))?;
            // Who owns the channels that it hands back is not documented, so they are left alone.
            let handle = (functions.subscribe)(null(), &channels, &mut None, 0, null())?;
            let handle = CFRetained::from_raw(handle);
            let first_sample =
                CFRetained::from_raw((functions.sample)(&handle, &channels, null())?);
            Some(Self { handle, channels, first_sample })
        }
    }

    /// The GPU's energy since the subscription was opened.
    fn gpu_joules(&self) -> Option<f64> {
        let functions = FUNCTIONS.as_ref()?;
        // SAFETY: as in `open`. A sample has texts for keys, and its channels are dictionaries.
        unsafe {
            let now =
                CFRetained::from_raw((functions.sample)(&self.handle, &self.channels, null())?);
            let spent =
                CFRetained::from_raw((functions.difference)(&self.first_sample, &now, null())?);
            let spent = CFRetained::cast_unchecked::<CFDictionary<CFString, CFType>>(spent);
            let channels = spent.get(&CFString::from_static_str("IOReportChannels"))?;
            let channels = channels.downcast::<CFArray>().ok()?;
            let channels = CFRetained::cast_unchecked::<CFArray<CFDictionary>>(channels);
            let gpu = channels.iter().find(|channel| {
                (functions.name)(channel).is_some_and(|name| name.to_string() == "GPU Energy")
            })?;
            apple::joules((functions.count)(&gpu, 0), &(functions.unit)(&gpu)?.to_string())
        }
    }
}

pub struct Gpu(Option<Subscription>);

impl Gpu {
    pub const WHY_NO_ENERGY: &str =
        "IOReport has no \"GPU Energy\" here, as on an Intel Mac or in a virtual machine";

    pub fn open() -> Self {
        Self(Subscription::open())
    }

    /// Reads only the energy. The system gives the GPU's utilization only for this instant, which
    /// between runs says nothing about the runs.
    pub fn conditions(&self) -> Option<GpuConditions> {
        Some(GpuConditions {
            energy_j: Some(self.0.as_ref()?.gpu_joules()?),
            energy_scope: Some(EnergyScope::GpuCores),
            ..GpuConditions::default()
        })
    }
}
