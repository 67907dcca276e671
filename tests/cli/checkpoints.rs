//! The user's own checkpoint. `.ci/check_converters.py` compares the logits with transformers'.

use crate::real_models::gives_reference_ids_as;
use crate::sandbox::*;
use half::{bf16, f16};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

const BRIEF: &str = "-p 24:3 --runs 1 --warmup 0 --json";
const INDEX: &str = "model.safetensors.index.json";

/// A Llama of one layer, to be changed and then saved.
pub struct Checkpoint {
    config: Value,
    tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
    dtype: Dtype,
    shards: usize,
}

impl Checkpoint {
    pub fn new() -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let shapes: [(&str, &[usize]); 11] = [
            ("embed_tokens", &[260, 64]),
            ("norm", &[64]),
            ("layers.0.input_layernorm", &[64]),
            ("layers.0.self_attn.q_proj", &[64, 64]),
            ("layers.0.self_attn.k_proj", &[32, 64]),
            ("layers.0.self_attn.v_proj", &[32, 64]),
            ("layers.0.self_attn.o_proj", &[64, 64]),
            ("layers.0.post_attention_layernorm", &[64]),
            ("layers.0.mlp.gate_proj", &[96, 64]),
            ("layers.0.mlp.up_proj", &[96, 64]),
            ("layers.0.mlp.down_proj", &[64, 96]),
        ];
        let tensors = shapes.map(|(name, shape)| {
            // Each type holds these exactly.
            let values =
                (0..shape.iter().product()).map(|_| random.random_range(-32..32) as f32 / 64.0);
            (format!("model.{name}.weight"), (shape.to_vec(), values.collect()))
        });
        let config = json!({
            "model_type": "llama", "vocab_size": 260, "hidden_size": 64, "intermediate_size": 96,
            "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1,
            "max_position_embeddings": 4096, "tie_word_embeddings": true,
        });
        Self { config, tensors: tensors.into(), dtype: Dtype::BF16, shards: 2 }
    }

    fn encoded(&self, values: &[f32]) -> Vec<u8> {
        let encode = |value: &f32| match self.dtype {
            Dtype::BF16 => bf16::from_f32(*value).to_le_bytes().to_vec(),
            Dtype::F16 => f16::from_f32(*value).to_le_bytes().to_vec(),
            _ => value.to_le_bytes().to_vec(),
        };
        values.iter().flat_map(encode).collect()
    }

    pub fn save(&self, sandbox: &Sandbox, folder: &str) {
        std::fs::create_dir_all(sandbox.path(folder)).unwrap();
        let write =
            |name: &str, json: &Value| sandbox.write(&format!("{folder}/{name}"), json.to_string());
        let mut weight_map = Map::new();
        for shard in 0..self.shards {
            let file = match self.shards {
                1 => "model.safetensors".to_owned(),
                _ => format!("model-{shard}.safetensors"),
            };
            let held = self.tensors.iter().skip(shard).step_by(self.shards);
            let held: Vec<_> =
                held.map(|(name, (shape, values))| (name, shape, self.encoded(values))).collect();
            weight_map.extend(held.iter().map(|(name, ..)| ((*name).clone(), json!(file))));
            let views = held.iter().map(|(name, shape, data)| {
                (name, TensorView::new(self.dtype, shape.to_vec(), data).unwrap())
            });
            sandbox
                .write(&format!("{folder}/{file}"), safetensors::serialize(views, None).unwrap());
        }
        write(INDEX, &json!({ "weight_map": weight_map }));
        write("config.json", &self.config);
        write("tokenizer.json", &tokenizer());
        write("tokenizer_config.json", &json!({ "eos_token": "<stop>", "chat_template": "stale" }));
        write("generation_config.json", &json!({ "eos_token_id": [257, 258] }));
        sandbox.write(
            &format!("{folder}/chat_template.jinja"),
            "<ask>{{ messages[0].content }}<over>",
        );
    }
}

/// Every byte, then three markers.
fn tokenizer() -> Value {
    let mut alphabet: Vec<_> = ByteLevel::alphabet().into_iter().map(String::from).collect();
    alphabet.sort();
    let vocab: Map<_, _> = alphabet.into_iter().zip((0..).map(|id: u32| json!(id))).collect();
    let added = ["<ask>", "<stop>", "<over>"].into_iter().zip(256..).map(|(content, id)| {
        json!({
            "id": id, "content": content, "special": true, "normalized": false,
            "single_word": false, "lstrip": false, "rstrip": false,
        })
    });
    json!({
        "added_tokens": added.collect::<Vec<_>>(),
        "pre_tokenizer": { "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true },
        "model": { "type": "BPE", "vocab": vocab, "merges": [] },
    })
}

fn with_tuned() -> Sandbox {
    let sandbox = Sandbox::new();
    Checkpoint::new().save(&sandbox, "tuned");
    sandbox
}

#[test]
fn a_folder_runs_in_each_quantization_with_its_own_template_and_ends() {
    let sandbox = with_tuned();
    let results = sandbox
        .bench(&format!("run -m ./tuned/ --quant 4bit,8BIT,f16,4bit {BRIEF}"))
        .exits(0)
        .json();
    assert_eq!(column(&results, "/model/name"), ["tuned-4bit", "tuned-8bit", "tuned-f16"]);
    assert_eq!(column(&results, "/model/weights"), ["converted"; 3]);
    let bits: Vec<_> = column(&results, "/model/bits_per_weight").iter().map(number).collect();
    assert!(bits[0] < 7.0 && (8.5..9.0).contains(&bits[1]) && bits[2] >= 16.0, "{bits:?}");
    let prompt = &results["results"][0]["prompt"];
    assert_eq!((&prompt["ids"][0], &prompt["ids"][23]), (&json!(256), &json!(258)));
    assert_eq!(prompt["masked_ids"], json!([257, 258]));

    // The default, and a result's name typed back, are files that were just made.
    let again = sandbox.bench(&format!("run -m tuned,tuned-f16 {BRIEF}")).exits(0);
    assert!(!again.stderr.contains("Converting"), "{}", again.stderr);
    assert_eq!(column(&again.json(), "/model/name"), ["tuned-4bit", "tuned-f16"]);
}

#[test]
fn a_change_to_any_file_converts_again() {
    let sandbox = with_tuned();
    let pull = || sandbox.bench("pull ./tuned").exits(0);
    let mut paths = vec![pull().says("Converting tuned-4bit").stdout];
    assert_eq!(pull().stdout, paths[0]);
    for name in ["model-1.safetensors", "config.json", "tokenizer.json", "chat_template.jinja"] {
        // With the same size and time, as `cp -p` may leave it.
        let path = sandbox.path("tuned").join(name);
        let modified = path.metadata().unwrap().modified().unwrap();
        std::fs::write(&path, std::fs::read(&path).unwrap()).unwrap();
        std::fs::File::open(&path).unwrap().set_modified(modified).unwrap();
        let made = pull().says("Converting").stdout;
        assert!(!paths.contains(&made), "{name}");
        paths.push(made);
    }
}

#[test]
fn types_shards_and_a_stored_copy_of_a_tied_layer_give_the_same_file() {
    let made = |change: &dyn Fn(&mut Checkpoint)| {
        let sandbox = Sandbox::new();
        let mut checkpoint = Checkpoint::new();
        change(&mut checkpoint);
        checkpoint.save(&sandbox, "tuned");
        std::fs::read(sandbox.bench("pull tuned --quant f16").exits(0).stdout.trim()).unwrap()
    };
    let store_output = |checkpoint: &mut Checkpoint, last: Option<f32>| {
        let (shape, mut values) = checkpoint.tensors["model.embed_tokens.weight"].clone();
        values[260 * 64 - 1] = last.unwrap_or(values[260 * 64 - 1]);
        checkpoint.tensors.insert("lm_head.weight".to_owned(), (shape, values));
    };
    let plain = made(&|_| ());
    assert!(made(&|checkpoint| (checkpoint.dtype, checkpoint.shards) = (Dtype::F16, 1)) == plain);
    assert!(made(&|checkpoint| (checkpoint.dtype, checkpoint.shards) = (Dtype::F32, 5)) == plain);
    assert!(made(&|checkpoint| store_output(checkpoint, None)) == plain);
    assert!(
        made(&|checkpoint| store_output(checkpoint, Some(9.0))).len() > plain.len() + 260 * 64 * 2
    );
}

#[test]
fn the_other_commands_and_suites_take_it_too() {
    let sandbox = with_tuned();
    let quality = sandbox
        .bench("quality -m tuned --quant 4bit,8bit --reference tuned --context 32 --chunks 2");
    quality.exits(0).prints("tuned-4bit").prints("tuned-8bit").prints("tuned-f16");
    sandbox.bench("verify -m tuned --quant f16").exits(0).prints("tuned-f16");
    let gate = "gate -m tuned --quant 8bit -p 8:2 --dry-run --baseline-model";
    sandbox.bench(&format!("{gate} tuned-4bit")).exits(0).prints("tuned-8bit");
    sandbox.write("study.toml", "model = 'tuned'\nquant = ['q4km', '6bit']\nprompt = '8:2'");
    let cases = &sandbox.bench("run --suite study.toml --dry-run --json").exits(0).json()["cases"];
    assert_eq!(
        (&cases[0]["model"], &cases[1]["model"]),
        (&json!("tuned-q4km"), &json!("tuned-6bit"))
    );
    assert!(number(&cases[0]["memory_bytes"]) > 0.0);
}

#[test]
fn a_repository_in_the_cache_converts_offline_and_names_its_revision() {
    let sandbox = Sandbox::new();
    let commit = "a".repeat(40);
    sandbox.bench("pull hf:me/tuned").exits(2).says("HF_HUB_OFFLINE");
    Checkpoint::new().save(&sandbox, &format!("hf/hub/models--me--tuned/snapshots/{commit}"));
    let results =
        sandbox.bench(&format!("run -m hf:me/tuned --quant 8bit {BRIEF}")).exits(0).json();
    assert_eq!(column(&results, "/model/name"), ["me/tuned-8bit"]);
    assert_eq!(column(&results, "/model/origin"), [json!(format!("hf:me/tuned@{commit}"))]);
    assert_eq!(sandbox.bench("pull hf:me/tuned --quant 8bit").exits(0).stderr, "");
    let config = format!("hf/hub/models--me--tuned/snapshots/{commit}/config.json");
    sandbox.bench(&format!("run -m hf:me/tuned {BRIEF} --out {config}")).exits(2).says("an input");
}

#[test]
fn keys_that_training_leaves_in_the_config_change_nothing() {
    let sandbox = Sandbox::new();
    let mut checkpoint = Checkpoint::new();
    checkpoint.save(&sandbox, "plain");
    checkpoint.config["quantization_config"] = json!({ "quant_method": "bitsandbytes" });
    checkpoint.config["limit"] = json!("no limit");
    checkpoint.save(&sandbox, "merged");
    let as_python_writes = sandbox.read("merged/config.json").replace("\"no limit\"", "Infinity");
    sandbox.write("merged/config.json", as_python_writes);
    let results = sandbox.bench(&format!("run -m plain,merged {BRIEF}")).exits(0).json();
    let replies = column(&results, "/output/ids");
    assert!(replies[0].is_array() && replies[0] == replies[1], "{replies:?}");
}

#[test]
fn a_token_that_only_the_tokenizers_settings_list_is_one_token_and_swallows_spaces_as_they_say() {
    let sandbox = Sandbox::new();
    Checkpoint::new().save(&sandbox, "tuned");
    let token = json!({ "content": "<think>", "special": false, "rstrip": true });
    let settings = json!({ "eos_token": "<stop>", "added_tokens_decoder": { "259": token } });
    sandbox.write("tuned/tokenizer_config.json", settings.to_string());
    sandbox.write("tuned/chat_template.jinja", "<ask>{{ messages[0].content }}<think>\n <over>");
    sandbox.write("ask.txt", "A");
    let run = "run -m tuned -p ask.txt --output-tokens 2 --runs 1 --keep-text --json";
    let results = sandbox.bench(run).exits(0).json();
    assert_eq!(column(&results, "/prompt/ids"), [json!([256, 32, 259, 258])]);
}

#[test]
fn a_model_that_cannot_be_converted_gets_a_cause_and_a_remedy() {
    type Change = fn(&mut Checkpoint);
    fn add(checkpoint: &mut Checkpoint, name: &str) {
        checkpoint.tensors.insert(name.to_owned(), (vec![1], vec![0.0]));
    }
    let cases: [(Change, [&str; 2]); 10] = [
        (|it| it.config["rope_theta"] = Value::Null, ["rope_theta = null", "put in the value"]),
        (|it| it.config["model_type"] = json!("mamba"), ["\"mamba\"", "convert_hf_to_gguf.py"]),
        (|it| it.dtype = Dtype::U32, ["quantized already", "BF16, F16 or F32"]),
        (|it| it.config["intermediate_size"] = json!(128), ["[96, 64]", "config.json implies"]),
        (|it| it.config["tie_word_embeddings"] = json!(false), ["lacks", "lm_head.weight"]),
        (|it| it.config["num_key_value_heads"] = json!(3), ["3 key heads", "impossible"]),
        (|it| add(it, "score.weight"), ["score.weight", "not part of the language model"]),
        (|it| add(it, "model.layers.0.mlp.up_proj.lora_A.weight"), ["LoRA", "merge_and_unload"]),
        (
            |it| it.tensors.get_mut("model.norm.weight").unwrap().1[3] = f32::NAN,
            ["norm.weight holds a value that is not finite", "earlier checkpoint"],
        ),
        (
            |it| {
                it.config["vocab_size"] = json!(258);
                let embedding = (vec![258, 64], vec![0.0; 258 * 64]);
                it.tensors.insert("model.embed_tokens.weight".to_owned(), embedding);
            },
            ["<over>", "resize_token_embeddings"],
        ),
    ];
    for (change, [cause, remedy]) in cases {
        let sandbox = Sandbox::new();
        let mut checkpoint = Checkpoint::new();
        change(&mut checkpoint);
        checkpoint.save(&sandbox, "tuned");
        let said = sandbox.bench("pull tuned").exits(2).says(cause).says(remedy).stderr;
        assert!(!said.contains("BENCH_CACHE"), "{said}");
        let left = files_under(&sandbox.path("cache"));
        assert!(left.iter().all(|path| path.extension().unwrap() == "lock"), "{left:?}");
    }
}

#[test]
fn a_folder_with_the_wrong_files_gets_a_cause_and_a_remedy() {
    let shard = "model-1.safetensors";
    let pointer = "version of a pointer to a large file";
    let cases: [(&[&str], _, _); 9] = [
        (&["config.json", INDEX], ("adapter_config.json", "{}"), ["LoRA adapter and no", "merge"]),
        (&[], ("adapter_config.json", "{}"), ["LoRA adapter beside", "merge_and_unload"]),
        (&[INDEX], ("pytorch_model.bin", ""), ["no model.safetensors", "save_pretrained"]),
        (&[INDEX], ("m-Q4_0.gguf", ""), ["holds GGUF files", "/m-Q4_0.gguf"]),
        (&["tokenizer.json"], ("tokenizer.model", ""), ["no tokenizer.json", "save_pretrained"]),
        (&[shard], ("README.md", ""), [shard, "is missing"]),
        (&[], (shard, pointer), [shard, "git lfs pull"]),
        (&[], (shard, "cut"), [shard, "download it again"]),
        (&[], ("tokenizer_config.json", "[]"), ["tokenizer_config.json", "not a JSON object"]),
    ];
    for (removed, (name, contents), [cause, remedy]) in cases {
        let sandbox = with_tuned();
        removed
            .iter()
            .for_each(|name| std::fs::remove_file(sandbox.path("tuned").join(name)).unwrap());
        sandbox.write(&format!("tuned/{name}"), contents);
        sandbox.bench("pull tuned").exits(2).says(cause).says(remedy);
    }
}

#[test]
fn a_damaged_template_or_a_dangling_link_is_never_taken_for_no_template() {
    let sandbox = with_tuned();
    sandbox.write("tuned/chat_template.jinja", " \n");
    sandbox.bench("pull tuned").exits(2).says("chat_template.jinja is empty");
    std::fs::remove_file(sandbox.path("tuned/chat_template.jinja")).unwrap();
    let only_for_tools = json!({"chat_template": [{"name": "tool_use", "template": "t"}]});
    sandbox.write("tuned/tokenizer_config.json", only_for_tools.to_string());
    sandbox.bench("pull tuned").exits(2).says("a list with a \"default\"");

    for name in ["tokenizer_config.json", "chat_template.jinja", "generation_config.json"] {
        let sandbox = with_tuned();
        let path = sandbox.path("tuned").join(name);
        std::fs::remove_file(&path).unwrap();
        std::os::unix::fs::symlink("../../blobs/gone", path).unwrap();
        sandbox.bench("pull tuned").exits(2).says(&format!("{name} is a link to")).says("cp -RL");
    }
}

#[test]
fn quant_is_never_ignored_and_the_folder_is_never_written() {
    let sandbox = with_tuned();
    for (arguments, words) in [
        ("run -m tuned --quant 3bit", "4bit, q4km, 6bit, 8bit, f16"),
        ("run -m lfm2.5-4bit --quant 8bit", "--model names none"),
        ("run -m ./tunde --quant 8bit", "does not exist"),
        ("run -m tuned --quant 8bit -b server --url http://127.0.0.1:9/v1 --dry-run", "as it is"),
        ("pull tuned --quant 8bit -b mlx", "leave out --quant"),
        ("run -m tuned --synthetic", "--synthetic needs a name"),
        ("run -m tuned --out tuned/config.json", "also an input"),
        ("run -m tuned -b mlx --python python3 --out tuned/tokenizer.json", "also an input"),
    ] {
        sandbox.bench(arguments).exits(2).says(words);
    }
}

#[test]
#[ignore = "downloads SmolLM2; .ci/run includes it"]
fn smollm2_replies_as_in_transformers_from_a_copy_of_its_folder() {
    const REPO: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
    let sandbox = Sandbox::new();
    // A cache of our own makes it fetch the files, even if it has converted them before.
    let mut pull = sandbox.online(&format!("pull hf:{REPO} --quant 8bit"));
    finish(pull.env("BENCH_CACHE", sandbox.path("cache"))).exits(0);
    let variable = |name| std::env::var_os(name).map(std::path::PathBuf::from);
    let caches = variable("XDG_CACHE_HOME").unwrap_or(dirs::home_dir().unwrap().join(".cache"));
    let home = variable("HF_HOME").unwrap_or(caches.join("huggingface"));
    let hub = variable("HF_HUB_CACHE").unwrap_or(home.join("hub"));
    let snapshots = hub.join(format!("models--{}/snapshots", REPO.replace('/', "--")));
    std::fs::create_dir(sandbox.path("copy")).unwrap();
    for file in files_under(&snapshots) {
        std::fs::copy(&file, sandbox.path("copy").join(file.file_name().unwrap())).unwrap();
    }
    gives_reference_ids_as(&sandbox, "-m ./copy --quant f16", Sandbox::command);
}
