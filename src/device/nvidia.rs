//! An NVIDIA GPU's sensors, through NVML. The library is looked for at run time.

use crate::protocol::GpuConditions;
use nvml_wrapper::Nvml;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::TemperatureSensor;

pub struct Gpu(Option<Nvml>);

impl Gpu {
    pub const WHY_NO_ENERGY: &str = "only an NVIDIA GPU's driver gives it, from Volta on";

    pub fn open() -> Self {
        // Only a driver's development files have the name without a version.
        let library = if cfg!(windows) { "nvml.dll" } else { "libnvidia-ml.so.1" };
        Self(Nvml::builder().lib_path(library.as_ref()).init().ok())
    }

    /// The state of the first device that CUDA is allowed to see.
    pub fn conditions(&self) -> Option<GpuConditions> {
        let nvml = self.0.as_ref()?;
        let visible = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
        let device = match visible.split(',').next()?.trim() {
            "" => nvml.device_by_index(0),
            name => name
                .parse()
                .map_or_else(|_| nvml.device_by_uuid(name), |index| nvml.device_by_index(index)),
        };
        let device = device.ok()?;
        let reasons = device
            .current_throttle_reasons()
            .ok()
            .map(|reasons| reasons - ThrottleReasons::GPU_IDLE);
        Some(GpuConditions {
            utilization: device.utilization_rates().ok().map(|rates| f64::from(rates.gpu) / 100.0),
            temperature_c: device.temperature(TemperatureSensor::Gpu).ok().map(f64::from),
            throttle_reasons: reasons
                .map(|reasons| reasons.iter_names().map(|(name, _)| name.to_lowercase()).collect()),
            energy_j: device
                .total_energy_consumption()
                .ok()
                .map(|millijoules| millijoules as f64 / 1e3),
            energy_scope: None,
        })
    }
}
