//! `--model ollama:NAME`, on a store laid out as Ollama does it.

use crate::sandbox::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::path::PathBuf;

const STORE: &str = "home-of-me/.ollama/models";

struct Store(Sandbox);

impl Store {
    /// A path in the store, whose folder exists.
    fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path(&format!("{STORE}/{name}"));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn blob(&self, layer: &Value) -> PathBuf {
        self.path(&format!("blobs/{}", layer["digest"].as_str().unwrap().replace(':', "-")))
    }

    fn layer(&self, kind: &str, contents: impl AsRef<[u8]>) -> Value {
        let hash: String =
            Sha256::digest(&contents).iter().map(|byte| format!("{byte:02x}")).collect();
        let layer = json!({
            "mediaType": format!("application/vnd.ollama.image.{kind}"),
            "digest": format!("sha256:{hash}"),
            "size": contents.as_ref().len(),
        });
        std::fs::write(self.blob(&layer), contents).unwrap();
        layer
    }

    fn name(&self, path: &str, layers: Value) {
        let manifest = json!({"schemaVersion": 2, "layers": layers}).to_string();
        std::fs::write(self.path(&format!("manifests/{path}")), manifest).unwrap();
    }

    /// As Ollama 0.40 does it: a link to a blob.
    fn link(&self, path: &str, manifest: Value) {
        let blob = self.blob(&self.layer("manifest", manifest.to_string()));
        std::os::unix::fs::symlink(blob, self.path(&format!("manifests-v2/{path}"))).unwrap();
    }

    fn bench(&self, arguments: &str) -> Outcome {
        finish(self.0.command(arguments).env("OLLAMA_MODELS", self.0.path(STORE)))
    }

    #[track_caller]
    fn finds(&self, name: &str, layer: &Value) {
        let path = self.bench(&format!("pull {name}")).exits(0).stdout;
        assert_eq!(PathBuf::from(path.trim()), self.blob(layer));
    }
}

/// With `tiny:latest`, and the layer of its weights.
fn setting() -> (Store, Value) {
    let store = Store(Sandbox::new());
    let model = store.layer("model", store.0.unmarked_model());
    let layers = json!([store.layer("projector", "p"), model, store.layer("template", "t")]);
    store.name("registry.ollama.ai/library/tiny/latest", layers);
    (store, model)
}

#[test]
fn a_model_runs_in_place_and_its_result_names_no_folder() {
    let (store, model) = setting();
    let before = files_under(&store.path(""));
    let mut run = store.0.command("run -m ollama:tiny -b cpu -p 9:2 --quick --out r.json");
    finish(run.env_remove("OLLAMA_MODELS").env("HOME", store.0.path("home-of-me"))).exits(0);
    let record = &store.0.json("r.json")["results"][0]["model"];
    assert_eq!(record["name"], "ollama:tiny:latest");
    assert_eq!(format!("sha256:{}", record["sha256"].as_str().unwrap()), model["digest"]);
    assert!(!store.0.read("r.json").contains("home-of-me"));

    store.bench("verify -m ollama:tiny -b cpu -p 9:2").exits(0);
    store.bench("quality -m ollama:tiny -b cpu --context 16 --chunks 1").exits(0);
    let over_it = format!("run -m ollama:tiny -b cpu --out {}", store.blob(&model).display());
    store.bench(&over_it).exits(2).says("also an input");
    assert_eq!(files_under(&store.path("")), before);
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn llama_cpp_runs_the_same_blob() {
    let (store, _) = setting();
    let outcome = store.bench("run -m ollama:tiny -b llama.cpp:cpu -p 9:2 --quick --json").exits(0);
    assert!(!outcome.stdout.contains("home-of-me"));
}

#[test]
fn any_form_of_a_name_is_found_and_an_unknown_one_gets_the_list() {
    let (store, model) = setting();
    let other = store.layer("model", store.0.model());
    store.name("registry.ollama.ai/me/tiny/v2", json!([other]));
    store.name("hf.co/Owner/Repo-GGUF/Q4_0", json!([other]));
    store.finds("Ollama:library/TINY:latest", &model);
    store.finds("ollama:me/tiny:v2", &other);
    store.finds("ollama:hf.co/owner/repo-gguf:q4_0", &other);
    for name in ["tiny:v2", "me/tiny", "", "../../blobs"] {
        store
            .bench(&format!("pull ollama:{name}"))
            .exits(2)
            .says("hf.co/Owner/Repo-GGUF:Q4_0, me/tiny:v2, tiny:latest");
    }
    Store(Sandbox::new()).bench("pull ollama:tiny").exits(2).says("OLLAMA_MODELS");
}

#[test]
fn the_newer_layout_comes_first_and_a_list_gives_its_downloaded_gguf() {
    let (store, _) = setting();
    let model = store.layer("model", store.0.model());
    store.link("ollama.com/library/tiny/latest", json!({"layers": [model]}));
    store.finds("ollama:tiny", &model);

    let entry = |runner: &str, layer: &Value| {
        let blob = store.layer("manifest", json!({"layers": [layer]}).to_string());
        json!({"runner": runner, "digest": blob["digest"]})
    };
    let mlx = entry("mlx", &store.layer("tensor", "w"));
    let absent = json!({"runner": "llamacpp", "digest": format!("sha256:{}", "0".repeat(64))});
    let in_place = json!({"runner": "llamacpp", "layers": [model]});
    store.link(
        "ollama.com/library/a/1b",
        json!({"manifests": [mlx, absent, entry("ggml", &model)]}),
    );
    store.link("registry%3A5000/me/b/latest", json!({"manifests": [mlx, in_place]}));
    store.link("ollama.com/library/c/latest", json!({"manifests": [mlx, absent]}));
    store.finds("ollama:a:1b", &model);
    store.finds("ollama:registry:5000/me/b", &model);
    store.bench("pull ollama:c").exits(2).says("as safetensors");
}

#[test]
fn what_is_not_one_whole_gguf_is_refused_with_the_cause() {
    let (store, model) = setting();
    let changed = |key: &str, value: Value| {
        let mut layer = model.clone();
        layer[key] = value;
        json!([layer])
    };
    for (layers, words) in [
        (Value::Null, "cloud model"),
        (json!([model, store.layer("adapter", "a")]), "LoRA adapter"),
        (json!([model, model]), "it is split"),
        (changed("size", json!(1)), "incomplete; run `ollama pull odd:latest`"),
        (changed("digest", json!("sha256:../../../tiny.toml")), "bad digest"),
        (json!(7), "manifest is damaged"),
    ] {
        store.name("registry.ollama.ai/library/odd/latest", layers);
        store.bench("pull ollama:odd").exits(2).says(words);
    }
}

#[test]
fn a_linked_folder_in_the_store_is_followed_even_beside_a_loop() {
    let (store, model) = setting();
    let library = store.path("manifests/registry.ollama.ai/library");
    std::fs::rename(library.join("tiny"), store.0.path("elsewhere")).unwrap();
    std::os::unix::fs::symlink(store.0.path("elsewhere"), library.join("tiny")).unwrap();
    std::os::unix::fs::symlink(&library, library.join("loop")).unwrap();
    store.finds("ollama:tiny", &model);
}

#[test]
fn a_private_registrys_host_stays_out_of_a_case_whose_name_can_be_typed_back() {
    let (store, model) = setting();
    store.name("corp.example/me/tuned/v1", json!([model]));
    let run = "run -m ollama:corp.example/me/tuned:v1 -b cpu -p 9:2 --quick --json";
    let results = store.bench(run).exits(0).json();
    assert_eq!(column(&results, "/model/name"), ["ollama:HOST/me/tuned:v1"]);
    assert!(!results.to_string().contains("corp.example"));

    store.finds("ollama:HOST/me/tuned:v1", &model);
    store.name("lab.example/me/tuned/v1", json!([model]));
    store.bench("pull ollama:HOST/me/tuned:v1").exits(2).says("or lab.example/me/tuned:v1");
}

#[test]
fn no_output_replaces_a_manifest_or_a_blob() {
    let (store, model) = setting();
    let listed = store.layer("manifest", json!({"layers": [model]}).to_string());
    store.link("ollama.com/library/a/1b", json!({"manifests": [{"digest": listed["digest"]}]}));
    for (name, file) in [
        ("tiny", store.path("manifests/registry.ollama.ai/library/tiny/latest")),
        ("a:1b", store.path("manifests-v2/ollama.com/library/a/1b")),
        ("a:1b", store.blob(&listed)),
    ] {
        let before = std::fs::read(&file).unwrap();
        let run = format!("run -m ollama:{name} -b cpu -p 9:2 --quick --out {}", file.display());
        store.bench(&run).exits(2).says("also an input");
        assert_eq!(std::fs::read(&file).unwrap(), before);
    }
}
