//! Whole tiny models, on every code path that this machine can run.

mod layouts;
mod llama_cpp;

use super::cache::CHUNK_TOKENS;
use super::*;
use crate::catalog::Variant;
use crate::gguf::{TensorInfo, TensorType, Value};
use crate::testing::tiny_model;
use tempfile::NamedTempFile;

const CONTEXT: usize = 640;

pub(super) fn prompt(length: usize, seed: usize) -> Vec<u32> {
    (0..length)
        .map(|index| (3 + (index * index * 31 + index * 7 + seed * 101) % 1000) as u32)
        .collect()
}

fn engine(file: &Gguf, kernels: Kernels) -> BuiltInEngine {
    BuiltInEngine::load(
        file,
        &arch::check(file).unwrap(),
        &ComputeDevice::CPU,
        kernels,
        CacheLayout::new(CONTEXT, None),
    )
    .unwrap()
}

pub(super) fn logits_after(engine: &mut BuiltInEngine, ids: &[u32]) -> Vec<f32> {
    engine.reset(&[]).unwrap();
    engine.feed(ids).unwrap();
    engine.logits().unwrap()
}

/// The root mean square difference. Logits of these models have a spread of 4.
pub(super) fn distance(ours: &[f32], theirs: &[f32]) -> f32 {
    assert_eq!(ours.len(), theirs.len());
    (ours.iter().zip(theirs).map(|(a, b)| (a - b).powi(2)).sum::<f32>() / ours.len() as f32).sqrt()
}

/// The same model with every tensor in f32.
pub(super) fn dequantized(file: &Gguf) -> (NamedTempFile, Gguf) {
    let as_f32 = |tensor: &TensorInfo| TensorInfo { kind: TensorType::F32, ..tensor.clone() };
    let tensors: Vec<_> = file.tensors.values().map(as_f32).collect();
    let mut path = NamedTempFile::new().unwrap();
    crate::gguf::write(&mut path, &file.metadata, &tensors, |tensor| {
        let weight = blueprint::Weight::whole(&tensor.name, &tensor.dims);
        Ok(bytemuck::cast_slice(&weights::floats(file, &weight)?).to_vec())
    })
    .unwrap();
    let plain = Gguf::open(path.path()).unwrap();
    (path, plain)
}

fn for_each_model(variant: Variant, check: impl Fn(&Gguf, Kernels, &str)) {
    for architecture in arch::names() {
        let (_path, file) = tiny_model(architecture, variant, |_| {});
        for kernels in Kernels::available(DeviceKind::Cpu) {
            check(&file, kernels, &format!("{architecture} with {kernels:?}"));
        }
    }
}

#[test]
fn chunked_and_whole_prefill_agree() {
    for_each_model(Variant::F16, |file, kernels, case| {
        let ids = prompt(600, 0);
        let mut engine = engine(file, kernels);
        let whole = logits_after(&mut engine, &ids[..500]);
        let beyond_the_window = logits_after(&mut engine, &ids);
        for chunk_tokens in [1, 37] {
            engine.chunk_tokens = chunk_tokens;
            assert!(
                distance(&logits_after(&mut engine, &ids[..500]), &whole) < 0.005,
                "{case}, by {chunk_tokens}"
            );
            engine.feed(&ids[500..]).unwrap();
            assert!(
                distance(&engine.logits().unwrap(), &beyond_the_window) < 0.005,
                "{case}, by {chunk_tokens}"
            );
        }
    });
}

#[test]
fn a_kept_or_restored_state_gives_the_logits_of_a_whole_prefill() {
    for_each_model(Variant::Q4_0, |file, kernels, case| {
        let ids = prompt(170, 0);
        let mut engine = engine(file, kernels);
        let whole = logits_after(&mut engine, &ids);
        let mut after_reuse = || {
            engine.reset_to(&ids[..141], &[]).unwrap();
            engine.feed(&ids[141..]).unwrap();
            let logits = engine.logits().unwrap();
            engine.feed(&prompt(5, 1)).unwrap();
            logits
        };
        let kept = after_reuse();
        let restored = after_reuse();
        assert!(kept == restored, "{case}");
        // candle's sums depend on how many tokens go in together. Ours must not.
        let tolerance = if kernels == Kernels::Portable { 0.15 } else { 0.0 };
        assert!(distance(&kept, &whole) <= tolerance, "{case}: {}", distance(&kept, &whole));
    });
}

#[test]
fn a_state_is_restored_without_a_prefill_unless_a_rotating_cache_has_overwritten_it() {
    let (_path, file) = tiny_model("lfm2", Variant::F16, |_| {});
    let blueprint = arch::check(&file).unwrap();
    let kernels = Kernels::available(DeviceKind::Cpu)[0];
    let layout = CacheLayout::new(2000, Some(40));
    let mut engine =
        BuiltInEngine::load(&file, &blueprint, &ComputeDevice::CPU, kernels, layout).unwrap();
    let mut first = None;
    for (reply_tokens, prefills) in [(9, true), (500, false), (560, false), (9, true)] {
        engine.profiler = Profiler::start(&candle_core::Device::Cpu);
        engine.reset_to(&prompt(600, 0), &[]).unwrap();
        assert_eq!(!std::mem::take(&mut engine.profiler).finish().is_empty(), prefills);
        engine.feed(&[5, 6]).unwrap();
        let logits = engine.logits().unwrap();
        assert!(*first.get_or_insert(logits.clone()) == logits);
        engine.feed(&prompt(reply_tokens, 1)).unwrap();
    }
}

#[test]
fn a_rotating_cache_changes_nothing_until_it_is_full_and_then_agrees_on_every_path() {
    for architecture in arch::names() {
        let (_path, file) = tiny_model(architecture, Variant::F16, |_| {});
        let ids = prompt(CONTEXT, 0);
        let blueprint = arch::check(&file).unwrap();
        let mut plain = engine(&file, Kernels::available(DeviceKind::Cpu)[0]);
        let early = logits_after(&mut plain, &ids[..40]);
        let unbounded = logits_after(&mut plain, &ids);
        let mut first = None;
        for (kernels, chunk_tokens) in Kernels::available(DeviceKind::Cpu)
            .into_iter()
            .zip([CHUNK_TOKENS, 1, 37, 200].into_iter().cycle())
        {
            let mut engine = BuiltInEngine::load(
                &file,
                &blueprint,
                &ComputeDevice::CPU,
                kernels,
                CacheLayout::new(CONTEXT, Some(40)),
            )
            .unwrap();
            engine.chunk_tokens = chunk_tokens;
            assert!(
                distance(&logits_after(&mut engine, &ids[..40]), &early) < 0.02,
                "{architecture} {kernels:?}"
            );
            let late = logits_after(&mut engine, &ids);
            assert!(distance(&late, &unbounded) > 0.05, "{architecture} {kernels:?}");
            assert!(
                distance(first.get_or_insert(late.clone()), &late) < 0.02,
                "{architecture} {kernels:?}"
            );
        }
    }
}

/// The portable path, with each call checked against what candle has a Metal kernel for.
fn as_metal(file: &Gguf) -> BuiltInEngine {
    let blueprint = arch::check(file).unwrap();
    let layout = CacheLayout::new(CONTEXT, None);
    let loader = || Ok(portable::Loader::new(file, &candle_core::Device::Cpu, layout, true));
    BuiltInEngine::around(
        Box::new(Decoder::load(file, &blueprint, loader).unwrap()),
        &blueprint,
        layout,
    )
}

#[test]
fn every_operation_has_a_metal_kernel_and_launches_are_few() {
    for (architecture, variant) in arch::names().into_iter().flat_map(|name| {
        [Variant::Q4_0, Variant::Q4KM, Variant::F16].map(|variant| (name, variant))
    }) {
        let (_path, file) = tiny_model(architecture, variant, |_| {});
        let mut engines = [as_metal(&file), engine(&file, Kernels::Portable)];
        let [metal, plain] = engines.each_mut().map(|engine| {
            logits_after(engine, &prompt(21, 0));
            engine.feed(&[9]).unwrap();
            engine.logits().unwrap()
        });
        assert!(distance(&metal, &plain) < 0.15, "{architecture} {variant:?}");
        // Far fewer than the model is wide, so nothing is launched for each channel.
        let per_block =
            engines[0].launches_per_token().unwrap() / arch::check(&file).unwrap().blocks.len();
        assert!((4..40).contains(&per_block), "{architecture}: {per_block}");
    }
}

#[test]
fn no_state_outlives_a_reset() {
    let reply = |engine: &mut BuiltInEngine, ids: &[u32]| {
        logits_after(engine, ids);
        let next = |_| {
            let id = engine.pick().unwrap();
            engine.feed(&[id]).unwrap();
            (id, engine.logits().unwrap())
        };
        (0..6).map(next).collect::<Vec<_>>()
    };
    for_each_model(Variant::Q4_0, |file, kernels, case| {
        for a in [prompt(1, 1), prompt(19, 1)] {
            let mut engine = engine(file, kernels);
            let fresh = reply(&mut engine, &a);
            assert!(reply(&mut engine, &prompt(40, 2)) != fresh, "{case}");
            assert!(reply(&mut engine, &a) == fresh, "{case}");
        }
    });
}

/// Small enough to run on each kind of ARM core under qemu.
#[test]
fn each_architecture_matches_its_dequantized_weights_on_any_number_of_threads() {
    for architecture in arch::names() {
        let (_path, mut file) = tiny_model(architecture, Variant::Q4KM, |_| {});
        // Rounding can tip the choice of an expert, so all are chosen.
        let key = |name: &str| format!("{architecture}.{name}");
        if let Some(count) = file.metadata.0.get(&key("expert_count")).cloned() {
            file.metadata.0.insert(key("expert_used_count"), count);
        }
        let (_plain_path, plain) = dequantized(&file);
        let reply = |mut engine: BuiltInEngine| {
            logits_after(&mut engine, &prompt(5, 0));
            engine.feed(&[9]).unwrap();
            engine.logits().unwrap()
        };
        // Both sides get one context, since that chooses Phi-3's rope.
        let blueprint = arch::check(&file).unwrap();
        let layout = CacheLayout::new(24, None);
        let portable =
            BuiltInEngine::load(&plain, &blueprint, &ComputeDevice::CPU, Kernels::Portable, layout);
        let exact = reply(portable.unwrap());
        let [one, three] = [1, 3].map(|threads| {
            let device = ComputeDevice { threads, ..ComputeDevice::CPU };
            let kernels = Kernels::available(DeviceKind::Cpu)[0];
            reply(BuiltInEngine::load(&file, &blueprint, &device, kernels, layout).unwrap())
        });
        assert!(one == three, "{architecture}");
        assert!(distance(&one, &exact) < 0.2, "{architecture}: {}", distance(&one, &exact));
    }
}

#[test]
fn the_argmax_is_picked_unless_it_is_masked() {
    for_each_model(Variant::Q4_0, |file, kernels, case| {
        let mut engine = engine(file, kernels);
        let logits = logits_after(&mut engine, &[5, 6]);
        let mut ranked: Vec<u32> = (0..logits.len() as u32).collect();
        ranked.sort_by(|a, b| logits[*b as usize].total_cmp(&logits[*a as usize]));
        for masked in 0..3 {
            engine.reset(&ranked[..masked]).unwrap();
            engine.feed(&[5, 6]).unwrap();
            assert_eq!(engine.pick().unwrap(), ranked[masked], "{case}");
        }
    });
}

#[test]
fn any_mix_of_types_matches_its_own_dequantized_weights() {
    for first in [0, 4, 8, 12] {
        let mut next_kind = TensorType::LOADABLE.iter().cycle().skip(first);
        let (_path, file) = tiny_model("llama", Variant::F16, |tensor| {
            if tensor.dims.len() == 2 {
                tensor.kind = *next_kind.next().unwrap();
            }
        });
        let ids = prompt(21, 0);
        let (_plain_path, plain) = dequantized(&file);
        let exact = logits_after(&mut engine(&plain, Kernels::Portable), &ids);
        for kernels in Kernels::available(DeviceKind::Cpu) {
            let distance = distance(&logits_after(&mut engine(&file, kernels), &ids), &exact);
            assert!(distance < 0.15, "{kernels:?}: {distance}");
        }
    }
}

#[test]
fn a_nan_weight_fails_instead_of_picking_token_zero() {
    use std::io::{Seek, SeekFrom, Write};
    let (mut path, file) = tiny_model("llama", Variant::Q4_0, |_| {});
    path.seek(SeekFrom::Start(file.tensors["blk.0.attn_output.weight"].offset)).unwrap();
    path.write_all(&half::f16::NAN.to_le_bytes()).unwrap();
    for kernels in Kernels::available(DeviceKind::Cpu) {
        let mut engine = engine(&file, kernels);
        logits_after(&mut engine, &[5, 6]);
        assert!(engine.pick().unwrap_err().is::<NotFinite>(), "{kernels:?}");
    }
}

#[test]
fn ids_and_lengths_out_of_range_are_errors() {
    let (_path, file) = tiny_model("llama", Variant::Q4_0, |_| {});
    let mut engine = engine(&file, Kernels::available(DeviceKind::Cpu)[0]);
    assert!(engine.feed(&[1003]).unwrap_err().to_string().contains("token 1003"));
    assert!(
        engine.feed(&prompt(CONTEXT + 1, 0)).unwrap_err().to_string().contains("context of 640")
    );
}

#[test]
fn a_header_that_lies_is_refused_by_name() {
    for (key, value, words) in [
        ("general.architecture", "mamba".into(), "architecture \"mamba\""),
        ("llama.block_count", Value::Int(4_000_000_000), "llama.block_count"),
        ("llama.block_count", Value::Int(3), "no tensor blk.2."),
        ("llama.block_count", Value::Int(1), "with the tensor blk.1."),
        ("llama.attention.head_count", Value::Int(0), "head_count"),
        ("llama.attention.head_count_kv", Value::Int(0), "head_count"),
        ("llama.embedding_length", Value::Int(128), "has the shape"),
        ("llama.rope.scaling.type", "dynamic".into(), "dynamic rope scaling"),
        ("llama.expert_count", Value::Int(4), "llama.expert_count"),
        ("llama.attention.causal", Value::Bool(false), "llama.attention.causal"),
        ("llama.attention.sliding_window", Value::Int(99), "llama.attention.sliding_window"),
        ("llama.attention.value_length", Value::Int(32), "value heads of 32"),
        ("llama.hidden_activation", "relu".into(), "activation relu"),
        ("llama.logit_scale", Value::Float(4.0), "llama.logit_scale"),
    ] {
        let (_path, mut file) = tiny_model("llama", Variant::Q4_0, |_| {});
        file.metadata.set(key, value);
        let refusal = arch::check(&file).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn the_bias_chooses_experts_and_only_the_scores_share_them() {
    let mut chosen = [(0, 0.0); 2];
    let logits = [0.0, 3f32.ln(), -(3f32.ln()), 0.0];
    blueprint::Experts::choose(&logits, &[0.0, 0.0, 0.6, 0.0], &mut chosen);
    let rounded = chosen.map(|(expert, share)| (expert, (100.0 * share).round()));
    assert_eq!(rounded, [(2, 25.0), (1, 75.0)]);
}

#[test]
fn the_roofline_counts_only_the_experts_that_run() {
    let (_path, file) = tiny_model("lfm2moe", Variant::F16, |_| {});
    let layers = 2;
    let idle_experts = 3;
    let matrices = 3;
    let idle_bytes = layers * idle_experts * matrices * 256 * 96 * 2;
    assert_eq!(arch::check(&file).unwrap().bytes_read(&file), file.tensor_bytes() - idle_bytes);
}
