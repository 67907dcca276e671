//! Finds the device that a test really ran on. A test's `backends` lists what the build has, not
//! what was used.

use super::row::Row;
use super::test::Test;

/// Older versions and ik_llama.cpp have one of these boolean fields for each backend, in place of
/// `backends`.
pub const BACKEND_SWITCHES: [&str; 8] =
    ["cuda", "vulkan", "metal", "sycl", "opencl", "kompute", "gpu_blas", "rpc"];
const CPU_BACKENDS: [&str; 7] = ["", "cpu", "blas", "openblas", "blis", "zendnn", "amx"];

pub struct Placement {
    /// The kind of GPU that held layers, in the words of `--backend`.
    pub gpu: Option<String>,
    pub warning: Option<&'static str>,
}

/// Turns `MTL`, `CUDA1` or `RPC[host:port]` into `metal`, `cuda` or `rpc`.
fn kind_of(name: &str) -> String {
    let name = name.trim().to_lowercase();
    match name.split(|mark: char| !mark.is_ascii_alphabetic()).next().unwrap_or_default() {
        "mtl" => "metal".to_owned(),
        "gpuopencl" => "opencl".to_owned(),
        kind => kind.chars().take(20).collect(),
    }
}

fn first_gpu<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
    let kinds = names.map(kind_of).filter(|kind| !CPU_BACKENDS.contains(&kind.as_str()));
    // Many builds have RPC without using it.
    kinds.min_by_key(|kind| kind == "rpc")
}

/// The kind of GPU that the build would use, and whether it found one.
fn built_for(row: &Row) -> Option<(String, bool)> {
    let gpus = row.text("gpu_info");
    let lists_none = row.fields.contains_key("gpu_info") && gpus.is_none();
    if let Some(backends) = row.fields.get("backends").or(row.fields.get("backend")) {
        let kind = first_gpu(backends.split(',')).filter(|kind| kind != "rpc" || gpus.is_some())?;
        return Some((kind, !lists_none));
    }
    let switch = BACKEND_SWITCHES.into_iter().find(|switch| row.is_on(switch))?;
    // Those versions list only CUDA's and SYCL's devices, and call a ROCm build CUDA.
    let is_amd = gpus.is_some_and(|name| name.contains("AMD") || name.contains("Radeon"));
    let kind = if switch == "cuda" && is_amd { "rocm".to_owned() } else { kind_of(switch) };
    Some((kind, !(lists_none && ["cuda", "sycl"].contains(&switch))))
}

pub fn of(test: &Test) -> Placement {
    let row = &test.row;
    let on_cpu = Placement { gpu: None, warning: None };
    let chosen = row.text("devices").filter(|devices| *devices != "auto");
    let Some((built, is_found)) = built_for(row).filter(|_| chosen != Some("none")) else {
        return on_cpu;
    };
    let Some(kind) = chosen.map_or(Some(built), |names| first_gpu(names.split(['/', ',']))) else {
        return on_cpu;
    };
    match test.gpu_layers {
        _ if !is_found => {
            Placement { warning: Some("this build can use a GPU, but found none"), ..on_cpu }
        }
        Some(0) => Placement {
            warning: Some(
                "no layer was on the GPU, but this build may still have sent it large products",
            ),
            ..on_cpu
        },
        Some(_) => Placement { gpu: Some(kind), warning: None },
        // llama-bench never prints the column of GPU layers for a build that also has BLAS, as on a
        // Mac.
        None => Placement {
            gpu: Some(kind),
            warning: Some(
                "llama-bench does not say here how many layers were on the GPU, so its default of all is assumed; `-o json` does say",
            ),
        },
    }
}
