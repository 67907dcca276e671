//! The same weights, as different converters lay them out.

use super::*;
use crate::gguf::Metadata;
use crate::testing::{synthetic_model, tiny_family};
use std::collections::BTreeMap;

/// A model's header and tensors, to be edited and written again.
struct Contents {
    metadata: Metadata,
    tensors: BTreeMap<String, (TensorInfo, Vec<u8>)>,
}

impl Contents {
    fn rename(&mut self, old: &str, new: &str) {
        let Some((tensor, data)) = self.tensors.remove(old) else { return };
        self.tensors.insert(new.to_owned(), (TensorInfo { name: new.to_owned(), ..tensor }, data));
    }

    /// In each layer that has them all.
    fn merge(&mut self, parts: &[&str], merged: &str, ending: &str) {
        for layer in 0..9 {
            let name = |part: &&str| format!("blk.{layer}.{part}.{ending}");
            if !parts.iter().all(|part| self.tensors.contains_key(&name(part))) {
                continue;
            }
            for part in &parts[1..] {
                let (next, rows) = self.tensors.remove(&name(part)).unwrap();
                let (tensor, data) = self.tensors.get_mut(&name(&parts[0])).unwrap();
                *tensor.dims.last_mut().unwrap() += next.dims.last().unwrap();
                data.extend(rows);
            }
            self.rename(&name(&parts[0]), &name(&merged));
        }
    }

    fn add_towers(&mut self) {
        for name in ["v.blk.0.attn_q.weight", "a.conv.weight", "mm.0.weight", "mtp.fc.weight"] {
            let dims = vec![8, 8];
            let kind = TensorType::F32;
            let tensor = TensorInfo { name: name.to_owned(), dims, kind, offset: 0 };
            self.tensors.insert(name.to_owned(), (tensor, vec![0; 256]));
        }
    }

    fn take_key(&mut self, key: &str) -> Value {
        self.metadata.0.remove(key).unwrap()
    }
}

#[track_caller]
fn changes_no_logit(architecture: &str, edit: impl FnOnce(&mut Contents)) {
    let (_path, file) = tiny_model(architecture, Variant::Q4_0, |_| {});
    let read = |tensor: &TensorInfo| (tensor.clone(), file.read(tensor).unwrap());
    let tensors = file.tensors.iter().map(|(name, tensor)| (name.clone(), read(tensor)));
    let mut contents = Contents { metadata: file.metadata.clone(), tensors: tensors.collect() };
    edit(&mut contents);
    let mut path = NamedTempFile::new().unwrap();
    let listed: Vec<_> = contents.tensors.values().map(|(tensor, _)| tensor.clone()).collect();
    let data_of = |tensor: &TensorInfo| Ok(contents.tensors[&tensor.name].1.clone());
    crate::gguf::write(&mut path, &contents.metadata, &listed, data_of).unwrap();
    let files = [&file, &Gguf::open(path.path()).unwrap()];

    assert!(files[0].metadata != files[1].metadata || files[0].tensors != files[1].tensors);
    let [before, after] = files.map(|file| arch::check(file).unwrap().bytes_read(file));
    assert_eq!(before, after);
    for kernels in Kernels::available(DeviceKind::Cpu) {
        let logits = files.map(|file| logits_after(&mut engine(file, kernels), &prompt(90, 0)));
        assert!(logits[0] == logits[1], "{architecture} with {kernels:?}");
    }
}

#[test]
fn merged_matrices_and_their_biases_are_split_by_rows() {
    changes_no_logit("qwen35", |model| {
        model.merge(&["attn_qkv", "attn_gate"], "attn_qkv_gate", "weight");
        model.merge(&["ssm_beta", "ssm_alpha"], "ssm_beta_alpha", "weight");
    });
    changes_no_logit("qwen2", |model| {
        for ending in ["weight", "bias"] {
            model.merge(&["attn_q", "attn_k", "attn_v"], "attn_qkv", ending);
        }
    });
}

#[test]
fn ollamas_layouts_give_the_same_logits_and_their_towers_are_not_read() {
    changes_no_logit("gemma3", |model| {
        for key in ["attention.layer_norm_rms_epsilon", "rope.freq_base", "rope.scaling.factor"] {
            model.take_key(&format!("gemma3.{key}"));
        }
        model.metadata.set("gemma3.context_length", 131_072);
        model.add_towers();
    });
    changes_no_logit("gemma4", |model| {
        let base = model.take_key("gemma4.rope.freq_base");
        model.metadata.set("gemma4.rope.global.freq_base", base);
        model.add_towers();
    });
    changes_no_logit("lfm2", |model| {
        model.rename("token_embd_norm.weight", "output_norm.weight");
        model.metadata.set("lfm2.feed_forward_length", 768);
    });
    changes_no_logit("qwen35", |model| {
        model.rename("blk.0.ssm_dt.bias", "blk.0.ssm_dt");
        let heads = Value::List([0, 2, 0, 2].map(Value::Int).into());
        model.metadata.set("qwen35.attention.head_count_kv", heads);
        model.metadata.set("qwen35.ssm.v_head_reordered", Value::Bool(true));
        model.add_towers();
    });
    changes_no_logit("mistral3", |model| {
        for (standard, theirs) in [
            ("rope.scaling.yarn_beta_fast", "rope.scaling.beta_fast"),
            ("rope.scaling.yarn_beta_slow", "rope.scaling.beta_slow"),
            ("rope.scaling.yarn_log_multiplier", "rope.scaling.mscale_all_dim"),
            ("attention.temperature_scale", "rope.scaling_beta"),
        ] {
            let value = model.take_key(&format!("mistral3.{standard}"));
            model.metadata.set(format!("mistral3.{theirs}"), value);
        }
    });
}

#[test]
fn keys_at_values_that_change_nothing_are_let_by() {
    changes_no_logit("llama", |model| {
        model.metadata.set("llama.expert_count", 0);
        model.metadata.set("llama.logit_scale", Value::Float(1.0));
        model.metadata.set("llama.attention.causal", Value::Bool(true));
        model.metadata.set("llama.attention.sliding_window", 4096);
    });
}

#[test]
fn long_divisors_serve_only_a_context_beyond_the_original() {
    let (_path, file) = synthetic_model(&tiny_family("phi3"), Variant::F16, |_| {});
    let blueprint = arch::check(&file).unwrap();
    let kernels = Kernels::available(DeviceKind::Cpu);
    let [short, original, long] = [40, 512, 513].map(|context| {
        let layout = CacheLayout::new(context, None);
        let engine =
            BuiltInEngine::load(&file, &blueprint, &ComputeDevice::CPU, kernels[0], layout);
        logits_after(&mut engine.unwrap(), &prompt(40, 0))
    });
    assert!(short == original && distance(&original, &long) > 0.1);
}
