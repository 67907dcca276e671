use super::architectures::describe;
use super::config::Config;
use super::description::Description;
use super::form::Form;
use super::shards::Shards;
use super::tensor::TensorConverter;
use crate::gguf::{TensorInfo, TensorType, Value};
use crate::testing::{file_tree, seeded};
use anyhow::Result;
use proptest::prelude::*;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value as Json, json};

const MODEL_TYPES: [&str; 6] = ["llama", "qwen2", "qwen3", "lfm2", "gemma3_text", "smollm3"];

fn described(model_type: &str, keys: Json) -> Result<Description> {
    describe(Config(keys.as_object().unwrap().clone()).with_defaults(json!({
        "model_type": model_type, "vocab_size": 300, "hidden_size": 64, "intermediate_size": 96,
        "num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2,
    })))
}

fn key(model: &Description, name: &str) -> Option<Value> {
    model.metadata.0.get(&format!("{}.{name}", model.metadata.architecture().unwrap())).cloned()
}

#[test]
fn each_architecture_of_the_engine_has_a_converter() {
    let yarn = json!({ "llama_4_scaling_beta": 0.1, "original_max_position_embeddings": 64 });
    let plain = ["gemma4_text", "granite", "lfm2_moe", "lfm3", "phi3", "qwen3_5_text"];
    let plain = MODEL_TYPES.into_iter().chain(plain).map(|model_type| (model_type, json!({})));
    let converted = plain.chain([
        ("granitemoehybrid", json!({ "num_local_experts": 0 })),
        ("ministral3", json!({ "rope_parameters": yarn })),
        ("nemotron_h", json!({ "hybrid_override_pattern": "M*M-" })),
    ]);
    let architecture = |(model_type, keys)| {
        described(model_type, keys).unwrap().metadata.architecture().unwrap().to_owned()
    };
    let mut names: Vec<String> = converted.map(architecture).collect();
    names.sort();
    assert_eq!(names, crate::engine::arch::names());
}

#[test]
fn both_spellings_of_rope_give_the_same_file() {
    let old = json!({ "rope_theta": 5e5, "rope_scaling": { "type": "linear", "factor": 8 } });
    let new = json!({ "rope_type": "linear", "factor": 8.0, "rope_theta": 5e5 });
    for model_type in MODEL_TYPES {
        let new = match model_type {
            "gemma3_text" => json!({ "rope_parameters": { "full_attention": new } }),
            _ => json!({ "rope_parameters": new }),
        };
        let model = described(model_type, new).unwrap();
        assert_eq!(model.metadata, described(model_type, old.clone()).unwrap().metadata);
        assert_eq!(key(&model, "rope.freq_base"), Some(Value::Float(5e5)), "{model_type}");
        assert_eq!(key(&model, "rope.scaling.factor"), Some(Value::Float(8.0)), "{model_type}");
    }
}

#[test]
fn a_rope_base_of_null_is_refused_unless_the_other_spelling_gives_it() {
    let mut nulls = MODEL_TYPES.map(|name| (name, json!({ "rope_theta": null }))).to_vec();
    nulls.push(("llama", json!({ "rope_parameters": { "rope_theta": null } })));
    nulls.push(("gemma3_text", json!({ "rope_local_base_freq": null })));
    for (model_type, keys) in nulls {
        let message = described(model_type, keys).err().expect(model_type).to_string();
        assert!(message.contains("= null"), "{message}");
    }
    let keys = json!({ "rope_theta": null, "rope_parameters": { "rope_theta": 5e5 } });
    assert_eq!(key(&described("llama", keys).unwrap(), "rope.freq_base"), Some(Value::Float(5e5)));
}

#[test]
fn llama3_slows_only_the_slow_pairs() {
    let rope = json!({
        "rope_type": "llama3", "rope_theta": 5e5, "factor": 32, "low_freq_factor": 1,
        "high_freq_factor": 4, "original_max_position_embeddings": 8192,
    });
    let model = described("llama", json!({ "head_dim": 64, "rope_parameters": rope })).unwrap();
    let divisors = model.form.computed(super::form::ROPE_DIVISORS).unwrap();
    assert_eq!((&divisors[..15], &divisors[18..]), (&[1.0; 15][..], &[32.0; 14][..]));
    // From the frequencies that transformers gives Llama 3.2 1B.
    for (divisor, expected) in divisors[15..].iter().zip([1.6513, 3.2923, 9.6667]) {
        assert!((divisor - expected).abs() < 1e-3, "{divisors:?}");
    }
}

#[test]
fn lfm2_derives_its_width_and_its_layers() {
    let keys = json!({ "block_ff_dim": 6656, "full_attn_idxs": [2] });
    let model = described("lfm2", keys).unwrap();
    assert_eq!(key(&model, "feed_forward_length"), Some(Value::Int(4608)));
    let key_heads = Value::List([0, 0, 2, 0].map(Value::Int).into());
    assert_eq!(key(&model, "attention.head_count_kv"), Some(key_heads));
}

#[test]
fn a_key_that_would_change_the_output_is_refused_by_name() {
    let full = "full_attention";
    let sliding = "sliding_attention";
    let yarn = json!({ "rope_type": "yarn", "factor": 4, "attention_factor": 2 });
    for (model_type, keys, named) in [
        ("llama", json!({ "hidden_act": "relu" }), "hidden_act"),
        ("llama", json!({ "rope_scaling": { "type": "dynamic", "factor": 2 } }), "dynamic"),
        ("llama", json!({ "partial_rotary_factor": 0.5 }), "partial_rotary_factor"),
        ("llama", json!({ "hidden_size": "wide" }), "hidden_size"),
        ("qwen2", json!({ "rope_parameters": yarn }), "attention_factor"),
        ("qwen2", json!({ "use_sliding_window": true, "max_window_layers": 2 }), "use_sliding"),
        ("qwen3", json!({ "layer_types": [full, full, full, sliding] }), "layer_types"),
        ("qwen3", json!({ "attention_bias": true }), "attention_bias"),
        ("lfm2", json!({ "conv_bias": true }), "conv_bias"),
        ("granitemoehybrid", json!({ "num_local_experts": 8 }), "num_local_experts"),
        (
            "granitemoehybrid",
            json!({ "num_local_experts": 0, "time_step_limit": [0.1, 1] }),
            "time_step_limit",
        ),
        ("nemotron_h", json!({ "hybrid_override_pattern": "ME*E" }), "moe"),
        (
            "gemma4_text",
            json!({ "per_layer_config": { "1": { "head_dim": 64 } } }),
            "per_layer_config",
        ),
        ("qwen3_5_text", json!({ "linear_value_head_dim": 64 }), "linear_value_head_dim"),
        ("lfm3", json!({ "use_attention_gate": false }), "use_attention_gate"),
        ("smollm3", json!({ "no_rope_layers": [1, 0, 1, 0] }), "no_rope_layers"),
        ("smollm3", json!({ "no_rope_layer_interval": 2 }), "no_rope_layer_interval"),
        ("gemma3_text", json!({ "layer_types": [full, sliding, full, full] }), "layer_types"),
        ("gemma3_text", json!({ "use_bidirectional_attention": true }), "bidirectional"),
    ] {
        let message = described(model_type, keys).err().expect(named).to_string();
        assert!(message.contains(named), "{message}");
    }
    // Qwen2.5 states a window that no layer has.
    assert!(described("qwen2", json!({ "sliding_window": 32768, "max_window_layers": 2 })).is_ok());
}

fn safetensors_file(shape: &[usize], values: &[f32]) -> Vec<u8> {
    let view = TensorView::new(Dtype::F32, shape.to_vec(), bytemuck::cast_slice(values)).unwrap();
    safetensors::serialize([("model.only", view)], None).unwrap()
}

fn open(file: &[u8]) -> Result<Shards> {
    let folder = file_tree([("model.safetensors", file)]);
    Shards::open(&[folder.path().join("model.safetensors")])
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn pieces_add_up_to_the_whole_tensor_with_its_rows_paired(
        heads in 1..9usize, half in 1..7usize, blocks in 1..4usize, kind in 0..3usize,
    ) {
        let head_size = 2 * half;
        let length = 32 * blocks;
        let rows = heads * head_size;
        let value = |row: usize, column: usize| ((row * 131 + column * 17) % 251) as f32 - 125.0;
        let table = |source_row: &dyn Fn(usize) -> usize| -> Vec<f32> {
            (0..rows * length).map(|at| value(source_row(at / length), at % length)).collect()
        };
        let shards = open(&safetensors_file(&[rows, length], &table(&|row| row))).unwrap();
        let kind = [TensorType::F16, TensorType::Q8_0, TensorType::Q4_0][kind];
        let name = "blk.0.attn_q.weight".to_owned();
        let wanted = &TensorInfo { name, dims: vec![length, rows], kind, offset: 0 };
        let mut data = Vec::new();
        TensorConverter { form: &Form::llama(), head_size, stored: &shards.0["only"], values: 0..rows * length, wanted }
            .convert(|piece| {
                data.extend_from_slice(piece);
                Ok(())
            })
            .unwrap();
        let paired = table(&|row| row - row % head_size + row % head_size / 2 + row % 2 * half);
        prop_assert_eq!(data, kind.quantize(paired).unwrap());
    }

    #[test]
    fn a_damaged_shard_is_refused_or_can_be_read_whole(at in 0..104usize, byte: u8, cut in 0..9usize) {
        let mut file = safetensors_file(&[2, 4], &[1.0; 8]);
        let at = at % file.len();
        file[at] = byte;
        file.truncate(file.len() - cut / 6);
        for tensor in open(&file).iter().flat_map(|shards| shards.0.values()) {
            prop_assert!(tensor.read(0..tensor.shape.iter().product()).is_ok());
        }
    }

    #[test]
    fn an_absurd_size_is_refused_by_name(
        model_type in prop::sample::select(&MODEL_TYPES[..]),
        name in prop::sample::select(&["hidden_size", "num_attention_heads", "num_hidden_layers", "vocab_size", "head_dim", "num_key_value_heads", "rope_theta"][..]),
        value in prop::sample::select(vec![json!(0), json!(-1), json!(1e300), json!([]), json!("8")]),
    ) {
        let message = described(model_type, json!({ name: value })).err().unwrap().to_string();
        prop_assert!(message.contains(name), "{message}");
    }
}
