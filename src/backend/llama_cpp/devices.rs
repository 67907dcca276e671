//! The devices that a build of llama.cpp lists, and their names in `--backend`.

use super::program::answer_to;
use crate::protocol::DeviceName;
use crate::support::text;
use anyhow::{Context, Result, bail, ensure};
use std::path::Path;

/// The kinds of device that `--backend` is known to take. A build may list others.
const KINDS: [&str; 13] = [
    "cpu", "gpu", "metal", "cuda", "vulkan", "rocm", "sycl", "opencl", "hexagon", "openvino",
    "webgpu", "musa", "cann",
];
/// The kinds of device that llama.cpp names differently: its name in lower case, then our name.
const RENAMED: [(&str, &str); 3] = [("mtl", "metal"), ("gpuopencl", "opencl"), ("htp", "hexagon")];
/// These backends only help the CPU with matrix products, and hold no layers.
const CPU_HELPERS: [&str; 3] = ["blas", "zendnn", "zdnn"];

/// A device other than the CPU, as llama.cpp lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct ListedDevice {
    /// llama.cpp's name for the device, such as `Vulkan1`.
    pub name: String,
    /// The product's name, such as `AMD Radeon 780M`.
    pub title: String,
}

/// Our name for a device, with its number if it has one.
fn our_name(name: &str) -> DeviceName {
    let name = DeviceName::from(name.to_lowercase());
    match RENAMED.iter().find(|(theirs, _)| *theirs == name.kind().name()) {
        Some((_, ours)) => format!("{ours}{}", name.number()).into(),
        None => name,
    }
}

impl ListedDevice {
    pub fn can_hold_layers(&self) -> bool {
        let kind = our_name(&self.name).kind();
        kind != DeviceName::Cpu && !CPU_HELPERS.contains(&kind.name())
    }

    /// The device's shortest name in `--backend`.
    pub fn short_name(&self) -> DeviceName {
        let name = our_name(&self.name);
        if name.number() == "0" { name.kind() } else { name }
    }

    /// The device's name in a result, given the name that the user asked for.
    pub fn reported_name(&self, asked: &DeviceName) -> DeviceName {
        if *asked == DeviceName::Gpu { self.short_name() } else { asked.clone() }
    }

    fn answers_to(&self, asked: &DeviceName) -> bool {
        let own = our_name(&self.name);
        let asked = our_name(asked.name());
        asked == DeviceName::Gpu
            || asked == own
            || asked == own.kind()
            || (asked.kind() == own && asked.number() == "0")
    }
}

/// Reads what `--list-devices` prints.
pub fn read_listing(listing: &str) -> Vec<ListedDevice> {
    let device = |line: &str| {
        let (name, description) = line.strip_prefix(' ')?.trim().split_once(": ")?;
        let (title, memory) = description.rsplit_once(" (")?;
        // A backend's own messages come between the devices, such as CUDA's "Device 0: ...".
        let is_device = !name.contains(' ') && memory.contains("MiB");
        is_device.then(|| ListedDevice { name: name.to_owned(), title: title.trim().to_owned() })
    };
    listing.lines().filter_map(device).filter(ListedDevice::can_hold_layers).collect()
}

/// Asks a llama-server for its devices.
pub fn list(program: &Path) -> Result<Vec<ListedDevice>> {
    Ok(read_listing(&answer_to(program, "--list-devices")?))
}

/// The first of `listed` that `asked` can mean.
pub fn find<'a>(listed: &'a [ListedDevice], asked: &DeviceName) -> Result<&'a ListedDevice> {
    listed.iter().find(|device| device.answers_to(asked)).with_context(|| {
        let others: Vec<_> = (listed.iter())
            .map(|device| format!("llama.cpp:{} ({})", device.short_name(), device.title))
            .collect();
        let remedy = match others.is_empty() {
            true => "it lists only the CPU, so use a build for your GPU".to_owned(),
            false => format!("use {}, or another build", others.join(" or ")),
        };
        format!("this llama.cpp has no {asked} device, and would fall back to the CPU; {remedy}")
    })
}

/// Fails if `device` cannot name a device of any build, or looks like a typo for a known kind.
pub fn check_name(device: &DeviceName) -> Result<()> {
    let kind = our_name(device.name()).kind();
    let name = device.name();
    let is_general = matches!(kind, DeviceName::Cpu | DeviceName::Gpu);
    if KINDS.contains(&kind.name()) && (!is_general || kind == *device) {
        return Ok(());
    }
    let refusal = format!("llama.cpp has no device \"{}\";", text::excerpt(name));
    let choices = format!(
        "use one of {}, or a name from `llama-server --list-devices`, such as vulkan1",
        KINDS.join(", ")
    );
    if let Some(near) = text::nearest(kind.name(), KINDS) {
        bail!("{refusal} did you mean {near}? Else {choices}");
    }
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-:".contains(letter));
    ensure!(is_plain && *device != DeviceName::Server, "{refusal} {choices}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "\
Available devices:
  BLAS: Accelerate (0 MiB, 0 MiB free)
  Vulkan0: Intel(R) Graphics (RPL-P) (7 MiB, 6 MiB free)
  Vulkan1: NVIDIA RTX 4060 (8 MiB, 7 MiB free)
  MTL0: Apple M3 (12 MiB, 9 MiB free)
  ROCm0: Radeon (8 MiB, 7 MiB free)
  GPUOpenCL: Adreno (TM) 830 (5 MiB, 4 MiB free)
  HTP0:1: Hexagon (2 MiB, 2 MiB free)
  Future3: Unheard of (1 MiB, 1 MiB free)
  Device 0: Radeon, gfx1103 (0x1103), VRAM: 8 MiB
";

    #[test]
    fn a_device_is_found_by_our_name_or_its_own_with_or_without_its_number() {
        let listed = read_listing(LISTING);
        assert_eq!((listed.len(), listed[0].title.as_str()), (7, "Intel(R) Graphics (RPL-P)"));
        for (asked, name) in [
            ("gpu", "Vulkan0"),
            ("vulkan", "Vulkan0"),
            ("vulkan1", "Vulkan1"),
            ("metal", "MTL0"),
            ("mtl0", "MTL0"),
            ("rocm0", "ROCm0"),
            ("opencl", "GPUOpenCL"),
            ("opencl0", "GPUOpenCL"),
            ("hexagon", "HTP0:1"),
            ("htp0:1", "HTP0:1"),
            ("future", "Future3"),
        ] {
            check_name(&asked.into()).unwrap();
            assert_eq!(find(&listed, &asked.into()).unwrap().name, name, "{asked}");
        }
        for device in &listed {
            assert_eq!(find(&listed, &device.short_name()).unwrap(), device);
        }
        for missing in ["cuda", "vulkan2", "opencl1", "blas"] {
            let error = find(&listed, &missing.into()).unwrap_err().to_string();
            assert!(error.contains("llama.cpp:vulkan1 (NVIDIA RTX 4060)"), "{error}");
        }
    }

    #[test]
    fn a_slip_is_refused_before_anything_runs() {
        for name in ["vulcan", "vulcan1", "cpu1", "gpu1", "", "server", "a b", "--help"] {
            assert!(check_name(&name.into()).is_err(), "{name}");
        }
    }
}
