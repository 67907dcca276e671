//! What llama-server's log says really ran.

/// The instruction sets that speed llama.cpp up most: our name, then llama.cpp's name.
const FEATURES: [(&str, &str); 7] = [
    ("avx2", "avx2"),
    ("fma", "fma"),
    ("avxvnni", "avx_vnni"),
    ("avx512f", "avx512"),
    ("avx512vnni", "avx512_vnni"),
    ("dotprod", "dotprod"),
    ("i8mm", "matmul_int8"),
];
/// Names in the log's list of features that are build options, and not instruction sets.
const BUILD_OPTIONS: [&str; 5] = ["llamafile", "openmp", "repack", "accelerate", "kleidiai"];
/// The names of the buffers that hold weights repacked for the CPU.
const REPACKED: [&str; 5] =
    ["CPU_REPACK", "CPU_AARCH64", "CPU_KLEIDIAI", "CPU_RISCV64_SPACEMIT", "AMX"];

/// What llama.cpp's log says about a model that it has loaded.
#[derive(Debug, Default, PartialEq)]
pub struct Facts {
    pub cpu_features: Option<Vec<String>>,
    /// The number of layers on the GPU, and the total number of layers.
    pub layers: Option<(usize, usize)>,
    pub gpu_bytes: Option<u64>,
    /// The time to load Metal's library of kernels.
    pub compile_ms: Option<f64>,
    pub has_read_config_file: bool,
    /// Every layer is known to keep each token, with no window and no recurrent state.
    pub keeps_every_token: bool,
    pub vocabulary: Option<usize>,
    pub second_copy: Option<SecondCopy>,
}

/// Weights that were repacked for the CPU, while the file that they came from stays mapped.
#[derive(Debug, PartialEq)]
pub struct SecondCopy {
    pub bytes: u64,
    /// The engine option that makes this build read the file instead of mapping it.
    pub remedy: &'static str,
}

fn second_copy(log: &str) -> Option<SecondCopy> {
    let weights = || log.lines().filter_map(|line| line.split_once(" model buffer size ="));
    let is_mapped = weights().any(|(owner, _)| owner.ends_with("CPU_Mapped"));
    let repacked = weights().filter(|(owner, _)| REPACKED.iter().any(|name| owner.ends_with(name)));
    let bytes = repacked.filter_map(|(_, size)| size_bytes(size)).fold(0, u64::saturating_add);
    let remedy = if log.contains("(load_mode ") { "load-mode=none" } else { "mmap=off" };
    (is_mapped && bytes > 0).then_some(SecondCopy { bytes, remedy })
}

/// Parses a size such as `2.50 MiB`.
fn size_bytes(size: &str) -> Option<u64> {
    let mib: f64 = size.trim().strip_suffix("MiB")?.trim().parse().ok()?;
    Some((mib * f64::from(1 << 20)) as u64)
}

/// Reads the facts from a log. `gpu` is the device's name in that log, such as `CUDA0`.
pub fn read(log: &str, gpu: Option<&str>) -> Facts {
    let mut facts = Facts {
        has_read_config_file: log.contains("using config file:"),
        keeps_every_token: word_after(log, "n_swa ") == Some("0")
            && log.contains("llama_kv_cache")
            && !log.contains("llama_memory_recurrent"),
        second_copy: second_copy(log),
        vocabulary: word_after(log, "n_vocab ").and_then(|size| size.parse().ok()),
        ..Facts::default()
    };
    for line in log.lines() {
        if line.contains("ggml_metal_library_")
            && line.contains(": loaded ")
            && let Some(seconds) =
                word_after(line, " in ").and_then(|seconds| seconds.parse::<f64>().ok())
        {
            facts.compile_ms = Some(1e3 * seconds);
        }
        if let Some((_, features)) =
            line.split_once("system_info").and_then(|(_, info)| info.split_once("CPU :"))
        {
            let on = features
                .split('|')
                .take_while(|part| !part.contains(':'))
                .filter_map(|part| part.trim().strip_suffix(" = 1"));
            facts.cpu_features = Some(
                on.map(str::to_lowercase)
                    .filter(|name| !BUILD_OPTIONS.contains(&name.as_str()))
                    .collect(),
            );
        }
        let layers = line
            .split_once("offloaded ")
            .and_then(|(_, rest)| rest.split_once(" layers")?.0.split_once('/'));
        if let Some((there, all)) = layers {
            // The first count is kept, since a drafter's layers are logged after the model's.
            facts.layers = facts.layers.or(there.parse().ok().zip(all.parse().ok()));
        }
        if let Some((owner, size)) = line.split_once("buffer size =")
            && gpu.is_some_and(|gpu| owner.split_whitespace().any(|word| is_buffer_of(gpu, word)))
            && let Some(bytes) = size_bytes(size)
        {
            facts.gpu_bytes = Some(facts.gpu_bytes.unwrap_or(0).saturating_add(bytes));
        }
    }
    facts
}

/// Whether a buffer of this name lies in the device's own memory.
fn is_buffer_of(gpu: &str, buffer: &str) -> bool {
    let stem = if gpu == "GPUOpenCL" { "OpenCL" } else { gpu };
    buffer.strip_prefix(stem).is_some_and(|rest| {
        !rest.starts_with(|next: char| next.is_ascii_digit())
            && !rest.to_lowercase().contains("host")
    })
}

/// The time spent on laying out new compute buffers.
pub fn reserve_ms(log: &str) -> f64 {
    let times =
        log.lines().filter_map(|line| word_after(line, "reserve took ")?.parse::<f64>().ok());
    times.filter(|ms| ms.is_finite() && *ms > 0.0).sum()
}

/// Whether the server was asked to pick tokens on the GPU, and could not. Its replies do not show that.
pub fn cannot_pick_on_gpu(log: &str) -> bool {
    ["needed for sampler", "cannot be offloaded to the backend", "backend sampling not supported"]
        .iter()
        .any(|words| log.contains(words))
}

pub fn encodes_on_cpu(log: &str) -> bool {
    log.contains("CLIP using CPU backend")
}

/// The time that a request's pictures took to encode. `None` unless the log shows all of it.
///
/// Older releases log each slice's time. Newer releases log only when they start on a batch, and
/// when they hand the batch to the model.
pub fn encode_ms(log: &str) -> Option<f64> {
    let mut spans_ms = Vec::new();
    let mut lines = log.lines();
    while let Some(line) = lines.next() {
        if let Some(ms) = word_after(line, "slice encoded in ") {
            spans_ms.push(ms.parse().ok()?);
        } else if line.contains("encoding mtmd batch") {
            let next = lines.next().filter(|next| next.contains("decoding image batch"))?;
            spans_ms.push(time_ms(next)? - time_ms(line)?);
        }
    }
    spans_ms.into_iter().reduce(|sum, ms| sum + ms).filter(|ms| ms.is_finite() && *ms >= 0.0)
}

/// Splits a log line into its timestamp in milliseconds and the rest. A timestamp gives minutes,
/// seconds, milliseconds and microseconds, as in `1.04.717.775`.
fn split_timestamp(line: &str) -> Option<(f64, &str)> {
    let (timestamp, rest) = line.split_once(' ')?;
    let parts = timestamp.split('.').map(|part| part.parse::<u32>().ok().map(f64::from));
    let [minutes, seconds, ms, microseconds] = parts.collect::<Option<Vec<_>>>()?[..] else {
        return None;
    };
    Some((6e4 * minutes + 1e3 * seconds + ms + microseconds / 1e3, rest))
}

fn time_ms(line: &str) -> Option<f64> {
    split_timestamp(line).map(|(ms, _)| ms)
}

/// A log line without its timestamp, which looks like an IP address and would be redacted as one.
pub fn without_timestamp(line: &str) -> &str {
    split_timestamp(line).map_or(line, |(_, rest)| rest)
}

/// Whether the server has started to speculate with this `--spec-type`.
pub fn speculates_by(log: &str, kind: &str) -> bool {
    log.contains(&format!("adding speculative implementation '{kind}'"))
        && speculation_fault(log).is_none()
}

/// The log line in which the server gave up on speculation.
pub fn speculation_fault(log: &str) -> Option<&str> {
    let start = ["failed to initialize speculative", "speculative decoding not supported"]
        .iter()
        .find_map(|words| log.find(words))?;
    log[start..].lines().next()
}

/// The length to which a drafter shortened its drafts, because it was not trained on longer drafts.
pub fn lowered_draft_tokens(log: &str) -> Option<usize> {
    word_after(log, "-- clamping to ")?.parse().ok()
}

/// The value that follows the first `label`, with or without an equals sign between.
fn word_after<'a>(log: &'a str, label: &str) -> Option<&'a str> {
    let rest = log.split_once(label)?.1.trim_start_matches([' ', '=']);
    rest.split([' ', ',', ')', '\n']).next().filter(|word| !word.is_empty())
}

/// The value that llama.cpp really used for a long flag, if the log shows that flag.
pub fn value_of_flag<'a>(log: &'a str, flag: &str) -> Option<&'a str> {
    let label = match flag {
        "batch-size" => ": n_batch ",
        "ubatch-size" => ": n_ubatch ",
        "flash-attn" => ": flash_attn  ",
        "threads-batch" => "(n_threads_batch ",
        "cache-type-k" => ", K (",
        "cache-type-v" => ", V (",
        "mmap" => "(mmap ",
        "load-mode" => "(load_mode ",
        _ => return None,
    };
    word_after(log, label)
}

/// The instruction sets that this CPU has and the build does not use.
pub fn unused_features<'a>(of_cpu: &[&'a str], of_build: &[String]) -> Vec<&'a str> {
    let is_unused = |ours: &&str| {
        FEATURES
            .iter()
            .any(|(name, theirs)| name == ours && !of_build.iter().any(|used| used == theirs))
    };
    of_cpu.iter().copied().filter(is_unused).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_gives_features_layers_and_gpu_memory() {
        let log = "I system_info: n_threads = 2 / 2 | CUDA : USE_GRAPHS = 1 | CPU : SSE3 = 1 | AVX2 = 1 | OPENMP = 1 | \n\
                   load_tensors: offloaded 4/17 layers to GPU\n\
                   load_tensors:   CPU_Mapped model buffer size =   100.00 MiB\n\
                   load_tensors:        CUDA0 model buffer size =     2.50 MiB\n\
                   kv:      CUDA0 KV buffer size =     0,50 MiB\n\
                   reserve:  CUDA_Host compute buffer size =     9.00 MiB";
        let features = vec!["sse3".to_owned(), "avx2".to_owned()];
        assert_eq!(unused_features(&["sse4.2", "avx2", "avx512vnni"], &features), ["avx512vnni"]);
        assert_eq!(
            read(log, Some("CUDA0")),
            Facts {
                cpu_features: Some(features),
                layers: Some((4, 17)),
                gpu_bytes: Some(5 << 19),
                ..Facts::default()
            }
        );
    }

    #[test]
    fn the_log_gives_compile_time_a_config_file_and_the_kind_of_cache() {
        let log = "using config file: /etc/llama.cpp/config.ini\n\
                   ggml_metal_library_init: loaded in 0.250 sec\n\
                   print_info: n_swa    = 0\n\
                   llama_kv_cache: size = 2.00 MiB\n";
        let facts = read(log, None);
        assert!(facts.has_read_config_file && facts.keeps_every_token);
        assert_eq!(facts.compile_ms, Some(250.0));
        let recurrent = format!("{log}llama_memory_recurrent: size = 1.00 MiB");
        for other in [&log.replace("= 0", "= 512"), &recurrent, ""] {
            assert!(!read(other, None).keeps_every_token, "{other}");
        }
    }

    #[test]
    fn weights_are_held_twice_only_if_they_are_both_mapped_and_repacked() {
        let log = "(load_mode = mmap)\n\
                   load_tensors:   CPU_Mapped model buffer size =    9.00 MiB\n\
                   load_tensors:   CPU_REPACK model buffer size =    2.00 MiB\n\
                   load_tensors:          AMX model buffer size =    1.00 MiB";
        let found = |log: &str| read(log, None).second_copy;
        assert_eq!(found(log), Some(SecondCopy { bytes: 3 << 20, remedy: "load-mode=none" }));
        assert_eq!(found(&log.replace("load_mode", "mmap")).unwrap().remedy, "mmap=off");
        assert_eq!(found(&log.replace("CPU_Mapped", "CPU")), None);
        assert_eq!(found(&log.replace("CPU_REPACK", "CUDA0").replace("AMX", "CUDA1")), None);
    }

    #[test]
    fn encoding_time_is_summed_in_either_wording_and_never_from_a_part() {
        let batch = "0.59.900.000 I slot: encoding mtmd batch from idx = 6\n1.00.150.500 I decoding image batch 1/1\n";
        assert_eq!(encode_ms(&batch.repeat(2)), Some(501.0));
        assert_eq!(
            encode_ms("image slice encoded in 30 ms\nimage slice encoded in 12 ms"),
            Some(42.0)
        );
        assert_eq!(
            encode_ms(&format!("{batch}1.01.000.000 I slot: encoding mtmd batch from idx = 72")),
            None
        );
        assert_eq!(encode_ms("image decoded (batch 1/1) in 307 ms"), None);
    }

    #[test]
    fn only_a_leading_timestamp_is_taken_off_a_line() {
        assert_eq!(without_timestamp("0.01.020.003 E no 10.20.100.200"), "E no 10.20.100.200");
        for line in ["", "version 1.2.3.4", "1.5 GiB free", "a.b.c.d is down"] {
            assert_eq!(without_timestamp(line), line);
        }
    }

    #[test]
    fn metals_compile_time_is_read_in_either_wording() {
        let log = "ggml_metal_library_compile_all: loaded 20 libraries from embedded data in 1.500 sec (max single = 0.900 sec)";
        assert_eq!(read(log, None).compile_ms, Some(1500.0));
    }

    #[test]
    fn only_the_chosen_devices_own_buffers_count() {
        for (gpu, own, others) in [
            ("GPUOpenCL", "OpenCL", "CPU_Mapped"),
            ("Vulkan1", "Vulkan1", "Vulkan10"),
            ("OPENVINO0", "OPENVINO0", "OPENVINO0_HOST"),
            ("HTP0", "HTP0-REPACK", "HTP1"),
            ("MTL0", "MTL0_Mapped", "CPU"),
        ] {
            let log = format!(
                "load: {own} model buffer size = 2.00 MiB\nload: {others} model buffer size = 9.00 MiB"
            );
            assert_eq!(read(&log, Some(gpu)).gpu_bytes, Some(2 << 20), "{gpu}");
        }
    }
}
