//! Whole small models on the fused path, against the portable one.

use super::{Editing, emulator, fused};
use crate::catalog::{Catalog, Family, Variant};
use crate::engine::gpu::Phase;
use crate::engine::metal::emulator::Counts;
use crate::engine::metal::library::Library;
use crate::engine::metal::variants::VARIANTS;
use crate::engine::profile::Profiler;
use crate::engine::tests::{dequantized, distance, logits_after, prompt};
use crate::engine::{BuiltInEngine, CacheLayout, ComputeDevice, Kernels, NotFinite, arch};
use crate::gguf::{Gguf, TensorType, Value};
use crate::testing::{synthetic_model, tiny_family, tiny_model};
use std::os::unix::fs::FileExt;
use tempfile::NamedTempFile;

/// What f16 in the cache and in a tile of weights costs, in logits that have a spread of 4.
const TOLERANCE: f32 = 0.02;

pub fn narrowed(mut family: Family, sizes: &[(&str, usize)]) -> Family {
    for (key, size) in sizes {
        family.metadata.insert((*key).to_owned(), Value::Int(*size as i64));
    }
    family.vocabulary = Some(300);
    family
}

/// A tiny model made narrower still, so that hundreds of tokens take a second.
fn narrow_model(architecture: &str, sizes: &[(&str, usize)]) -> (NamedTempFile, Gguf) {
    let narrow = [("embedding_length", 32), ("feed_forward_length", 32), ("block_count", 2)];
    let mut family = narrowed(tiny_family(architecture), &[&narrow, sizes].concat());
    // A hybrid may be cut off before its first attention, and a scale that nothing reads is refused.
    family.metadata.remove("attention.scale");
    synthetic_model(&family, Variant::F16, |_| {})
}

fn heads(queries: usize, keys: usize, size: usize) -> Vec<(&'static str, usize)> {
    vec![
        ("attention.head_count", queries),
        ("attention.head_count_kv", keys),
        ("attention.key_length", size),
        ("attention.value_length", size),
    ]
}

/// Feeds chunks of these lengths to both paths, and compares their logits after each.
#[track_caller]
fn agrees_with_portable(file: &Gguf, kv_window: Option<usize>, chunks: &[usize], case: &str) {
    let layout = CacheLayout::new(chunks.iter().sum(), kv_window);
    let (_path, exact) = dequantized(file);
    let blueprint = arch::check(&exact).unwrap();
    let portable =
        BuiltInEngine::load(&exact, &blueprint, &ComputeDevice::CPU, Kernels::Portable, layout);
    let mut engines = [fused(file, layout, emulator()).unwrap(), portable.unwrap()];
    for (number, length) in chunks.iter().enumerate() {
        let ids: Vec<_> = prompt(*length, number).iter().map(|id| id % 300).collect();
        let [ours, expected] = engines.each_mut().map(|engine| {
            engine.feed(&ids).unwrap_or_else(|error| panic!("{case}: {error:#}"));
            engine.logits().unwrap()
        });
        let distance = distance(&ours, &expected);
        assert!(distance < TOLERANCE, "{case}, chunk {number} of {chunks:?}: {distance}");
    }
}

#[test]
fn each_architectures_tiny_model_runs_whole() {
    for architecture in arch::names() {
        let (_path, file) = tiny_model(architecture, Variant::Q4KM, |_| {});
        agrees_with_portable(&file, None, &[35, 1, 2, 1], architecture);
    }
}

#[test]
fn each_variant_gives_the_plain_logits_with_biases_experts_and_every_kind_of_norm() {
    for (architecture, blocks) in
        [("qwen2", 2), ("gemma4", 4), ("granitehybrid", 1), ("lfm2moe", 3)]
    {
        let sizes = [("block_count", blocks), ("embedding_length", 128)];
        let (_path, file) = narrow_model(architecture, &sizes);
        let mut engine = fused(&file, CacheLayout::new(80, None), emulator()).unwrap();
        let ids: Vec<_> = prompt(70, 0).iter().map(|id| id % 300).collect();
        let plain = logits_after(&mut engine, &ids);
        for variant in VARIANTS {
            let in_full = engine.use_variants(variant.name).unwrap().unwrap();
            assert!(in_full.ends_with(&format!("f16:{}", variant.name)), "{in_full}");
            let distance = distance(&logits_after(&mut engine, &ids), &plain);
            assert!(distance < TOLERANCE, "{architecture}, {}: {distance}", variant.name);
        }
    }
}

#[test]
fn types_may_differ_within_a_projection_and_any_may_be_the_embedding() {
    let mut family = narrowed(tiny_family("llama"), &[("block_count", 1)]);
    family.optional_tensors.extend(["attn_k.bias", "output.weight"].map(str::to_owned));
    for first in 0..TensorType::LOADABLE.len() {
        let mut kinds = TensorType::LOADABLE.into_iter().cycle().skip(first);
        let (_path, file) = synthetic_model(&family, Variant::F16, |tensor| {
            if tensor.dims.len() == 2 {
                tensor.kind = kinds.next().unwrap();
            }
        });
        agrees_with_portable(&file, None, &[9, 1], &format!("from type {first}"));
    }
}

#[test]
fn attention_takes_any_head_size_and_chunks_that_end_inside_a_tile() {
    for (queries, keys, size) in [(3, 1, 32), (2, 2, 96), (4, 2, 192), (1, 1, 512)] {
        let (_path, file) = narrow_model("qwen3", &heads(queries, keys, size));
        agrees_with_portable(&file, None, &[1, 1, 59, 1, 7, 1], &format!("heads of {size}"));
    }
}

#[test]
fn attention_holds_beyond_1024_keys_where_each_split_takes_several_turns() {
    let (_path, file) = narrow_model("qwen3", &heads(1, 1, 32));
    agrees_with_portable(&file, None, &[1090, 1, 1], "a long prompt");
}

#[test]
fn queries_grow_beyond_the_original_context_within_a_chunk_and_for_one_token() {
    let (_path, file) = narrow_model("mistral3", &heads(1, 1, 32));
    agrees_with_portable(&file, None, &[70, 1, 1, 1, 80, 1], "a temperature");
}

#[test]
fn a_sliding_window_and_a_rotating_cache_hide_what_the_portable_path_hides() {
    // With a window of 40 the cache has 552 slots, so the chunks after the second have wrapped.
    let chunks = [30, 515, 1, 20, 1, 75, 1];
    let (_path, file) = narrow_model("qwen3", &heads(1, 1, 32));
    agrees_with_portable(&file, Some(40), &chunks, "a rotating cache");
    for (window, kv_window) in [(21, None), (21, Some(40)), (600, Some(40))] {
        let sizes = [heads(1, 1, 32), vec![("attention.sliding_window", window)]].concat();
        let (_path, file) = narrow_model("gemma3", &sizes);
        agrees_with_portable(&file, kv_window, &chunks, &format!("{window} in {kv_window:?}"));
    }
}

#[test]
fn recurrent_layers_carry_their_state_across_chunks_shorter_than_their_history() {
    let chunks = [1, 2, 1, 13, 1];
    for taps in [2, 4] {
        let sizes = [("block_count", 4), ("embedding_length", 160), ("shortconv.l_cache", taps)];
        let (_path, file) = narrow_model("lfm2", &sizes);
        agrees_with_portable(&file, None, &chunks, &format!("{taps} taps"));
    }
    for size in [32, 128] {
        let sizes = [("ssm.state_size", size), ("ssm.inner_size", 4 * size)];
        let (_path, file) = narrow_model("qwen35", &sizes);
        agrees_with_portable(&file, None, &chunks, &format!("a state of {size}"));
        let sizes = [("ssm.state_size", size), ("ssm.inner_size", 256), ("block_count", 1)];
        let (_path, file) = narrow_model("granitehybrid", &sizes);
        agrees_with_portable(&file, None, &chunks, &format!("Mamba's state of {size}"));
    }
}

#[test]
fn experts_are_found_for_one_token_and_sorted_for_a_chunk_with_more_than_a_simdgroup_has_lanes() {
    for (count, used) in [(2, 2), (5, 1), (40, 4)] {
        let sizes = [("expert_count", count), ("expert_used_count", used), ("block_count", 3)];
        let (_path, file) = narrow_model(
            "lfm2moe",
            &[&sizes[..], &[("attention.head_count", 2), ("attention.key_length", 32)]].concat(),
        );
        agrees_with_portable(&file, None, &[1, 2, 1, 21, 1], &format!("{used} of {count}"));
    }
}

#[test]
fn no_reset_restored_state_or_profile_changes_the_logits() {
    for (architecture, blocks) in [("lfm2", 4), ("qwen35", 2), ("granitehybrid", 1)] {
        let (_path, file) = narrow_model(architecture, &[("block_count", blocks)]);
        let mut engine = fused(&file, CacheLayout::new(16, None), emulator()).unwrap();
        let fresh = logits_after(&mut engine, &[5, 6]);
        assert_ne!(logits_after(&mut engine, &[7, 8, 9]), fresh);
        assert_eq!(logits_after(&mut engine, &[5, 6]), fresh, "{architecture}");
        for _ in 0..2 {
            engine.reset_to(&[5], &[]).unwrap();
            engine.take_idle_step().unwrap();
            engine.return_to_saved().unwrap();
            engine.feed(&[6]).unwrap();
            assert!(distance(&engine.logits().unwrap(), &fresh) < TOLERANCE, "{architecture}");
        }
        engine.profiler = Profiler::start(&candle_core::Device::Cpu);
        assert!(distance(&logits_after(&mut engine, &[5, 6]), &fresh) < 1e-4, "{architecture}");
    }
}

#[test]
fn the_pick_is_the_best_logit_that_is_not_masked_and_a_nan_fails_it() {
    // More spans of logits than a simdgroup has lanes, and a last one that is not whole.
    let mut family = narrowed(tiny_family("qwen3"), &[("embedding_length", 32)]);
    family.vocabulary = Some(17_003);
    let (path, file) = synthetic_model(&family, Variant::F16, |_| {});
    let load = || fused(&file, CacheLayout::new(16, None), emulator()).unwrap();
    let mut engine = load();
    let logits = logits_after(&mut engine, &[5]);
    let mut ranked: Vec<u32> = (0..logits.len() as u32).collect();
    ranked.sort_by(|a, b| logits[*b as usize].total_cmp(&logits[*a as usize]));
    let first_zero = ranked.iter().position(|id| logits[*id as usize] == 0.0).unwrap();
    // The rows of zeros tie, and after them only negative logits are left.
    for masked in [0, 1, first_zero, ranked.len() - 50, ranked.len() - 1] {
        engine.reset(&ranked[..masked]).unwrap();
        engine.feed(&[5]).unwrap();
        assert_eq!(engine.pick().unwrap(), ranked[masked], "with {masked} masked");
    }

    let table = &file.tensors["token_embd.weight"];
    let last_weight = table.offset + table.bytes() as u64 - 2;
    path.as_file().write_all_at(&half::f16::NAN.to_le_bytes(), last_weight).unwrap();
    let mut engine = load();
    logits_after(&mut engine, &[5]);
    assert!(engine.pick().unwrap_err().is::<NotFinite>());
}

#[test]
fn taking_out_any_one_barrier_is_a_fault() {
    // Wide enough, and long enough, for each loop with a barrier to go round twice.
    let (_path, file) = narrow_model("gemma3", &heads(2, 1, 32));
    let layout = CacheLayout::new(70, None);
    let plain = [
        Library::General,
        Library::Products { tensor_type_id: TensorType::F16.id },
        Library::Attention { head_size: 32 },
    ];
    let variants =
        VARIANTS.iter().filter(|variant| variant.phase == Phase::Prefill).map(|variant| {
            (Library::with_product(TensorType::F16, variant.method.kernel), variant.name)
        });
    let mut tried = 0;
    for (library, variant) in plain.map(|library| (library, "plain")).into_iter().chain(variants) {
        let source = library.source();
        let lines: Vec<_> = source.lines().collect();
        let orders_memory = |number: &usize| lines[*number].contains("mem_flags::mem_threadgroup");
        for number in (0..lines.len()).filter(orders_memory) {
            let without = [&lines[..number], &lines[number + 1..]].concat().join("\n");
            let original = source.clone();
            let edit = move |given: &str| if given == original { &without } else { given }.into();
            let mut engine = fused(&file, layout, Editing(emulator(), edit)).unwrap();
            engine.use_variants(variant).unwrap();
            let fault = format!("{:#}", engine.feed(&[5; 70]).expect_err(lines[number + 1]));
            assert!(fault.contains("a race") || fault.contains("nothing has written"), "{fault}");
            tried += 1;
        }
    }
    assert!(tried > 0);
    fused(&file, layout, emulator()).unwrap().feed(&[5; 70]).unwrap();
}

#[test]
fn a_pipeline_that_allows_too_few_threads_is_an_error_and_not_a_dropped_dispatch() {
    let (_path, file) = narrow_model("gemma3", &heads(1, 1, 32));
    let mut driver = emulator();
    driver.most_threads = 128;
    let fault = fused(&file, CacheLayout::new(4, None), driver).unwrap().feed(&[5]).unwrap_err();
    assert!(fault.to_string().contains("needs 256 threads in a group"), "{fault}");
}

#[test]
fn a_decoded_lfm2_5_token_takes_few_dispatches_one_wait_and_no_allocation() {
    let catalog = Catalog::load(&[]).unwrap();
    let (family, _) = catalog.entries().find(|(family, _)| family.name == "lfm2.5").unwrap();
    // The counts depend on the layers and their types, and not on their widths.
    let sizes =
        [("embedding_length", 256), ("feed_forward_length", 256), ("attention.head_count", 8)];
    let family = narrowed(family.clone(), &sizes);
    for variant in [Variant::Q4_0, Variant::Q4KM] {
        let (_path, file) = synthetic_model(&family, variant, |_| {});
        let driver = emulator();
        let counts = driver.counts.clone();
        let mut engine = fused(&file, CacheLayout::new(10, None), driver).unwrap();
        let loaded = counts.take();
        let weight_bytes: usize = file.tensors.values().map(|tensor| tensor.bytes()).sum();
        assert!((weight_bytes..weight_bytes * 5 / 4).contains(&loaded.buffer_bytes), "{loaded:?}");

        for ids in [&[5; 9][..], &[6]] {
            engine.feed(ids).unwrap();
            engine.pick().unwrap();
            let Counts { dispatches, encoders, waits, buffers, .. } = counts.take();
            assert!(dispatches <= 100, "{variant:?}: {dispatches}");
            // A prompt is sent off in parts, which keeps the GPU's watchdog away.
            assert_eq!(encoders, if ids.len() == 1 { 2 } else { dispatches.div_ceil(16) });
            assert_eq!((waits, buffers), (1, 0), "{variant:?}");
        }
    }
}
