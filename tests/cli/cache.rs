//! `bench cache`

use crate::sandbox::*;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const HASH: &str = "0123456789ab";

fn put(sandbox: &Sandbox, name: &str, contents: &str) -> PathBuf {
    let path = sandbox.path(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, contents).unwrap();
    path
}

/// The kind and path of each item.
fn listed(sandbox: &Sandbox, words: &str) -> Vec<(String, PathBuf)> {
    let document = sandbox.bench(&format!("cache --json {words}")).exits(0).json();
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    let items = document["items"].as_array().unwrap().iter();
    items.map(|item| (text(&item["kind"]), text(&item["path"]).into())).collect()
}

fn kinds(sandbox: &Sandbox, words: &str) -> String {
    listed(sandbox, words).into_iter().map(|(kind, _)| kind).collect::<Vec<_>>().join(" ")
}

/// With a synthetic model, a copy that was sent to a device, a kept binary and an environment.
fn furnished() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_program("ssh", &format!("exec {BENCH} worker"));
    let run = format!("run {TINY} -b cpu -p 9:2 --runs 1 --warmup 0");
    sandbox.bench(&format!("{run} --via ./ssh")).exits(0);
    sandbox.bench(&format!("{run} --keep-binary")).exits(0);
    let venv = r#"[ "$2" != venv ] || { mkdir -p "$3/bin" && ln -s "$0" "$3/bin/python"; }"#;
    sandbox.write_program("python", &format!("echo 3 11\n{venv}"));
    sandbox.bench("setup mlx --python ./python").exits(0);
    sandbox
}

#[test]
fn what_bench_made_is_listed_with_its_size_and_removed_on_request() {
    let sandbox = furnished();
    let bytes = sandbox.model().len();
    assert_eq!(kinds(&sandbox, ""), "synthetic environment binary sent");
    let listed_bytes = number(&sandbox.bench("cache --json synthetic sent").json()["bytes"]);
    // A folder's list of files takes a little too.
    assert!((2 * bytes..2 * bytes + 500).contains(&(listed_bytes as usize)), "{listed_bytes}");
    let table = sandbox.bench("cache").exits(0).prints("4 items").prints("tiny-llama-4bit").stdout;
    assert!(table.lines().all(|line| line.len() <= 80), "{table}");

    sandbox.bench("cache --remove").exits(2).says("--all");
    sandbox.bench("cache --remove ''").exits(2);
    sandbox.bench("cache --remove qwen").exits(0).prints("Nothing");
    sandbox.bench("cache --remove Tiny-Llama binary").exits(0).prints("Removed 2 items");
    assert_eq!(kinds(&sandbox, ""), "environment sent");
    put(&sandbox, &format!("cache/models/m-converted-{HASH}.gguf.partial"), "interrupted");
    put(&sandbox, &format!("cache/models/m-converted-{HASH}.gguf.lock"), "");
    put(&sandbox, "cache/litert/m.litertlm_1_2.xnnpack_cache", "packed");
    sandbox.bench("cache --remove --all").exits(0).prints("Removed 4 items");
    assert_eq!(files_under(&sandbox.path("cache")), [] as [PathBuf; 0]);
    assert!(sandbox.path("python").exists());
    assert_eq!(sandbox.model().len(), bytes);
}

#[test]
fn nothing_is_removed_that_bench_did_not_make() {
    let sandbox = furnished();
    let folder_of = |kind| listed(&sandbox, kind).remove(0).1.display().to_string();
    let theirs = [
        "cache/notes.txt".to_owned(),
        "cache/models/mine.gguf".into(),
        format!("cache/models/copy-synthetic-{HASH}.gguf"),
        "cache/environments/project/main.py".into(),
        "cache/litert/mine.litertlm".into(),
        "cache/litert/mldrift_notes.txt".into(),
        "cache/sent/letters/first.txt".into(),
        format!("{}/mine.gguf", folder_of("sent")),
        format!("{}/notes.txt", folder_of("binary")),
        format!("{}/lib/mine.py", folder_of("environment")),
        format!("outside/{HASH}/kept"),
    ];
    let mut theirs: Vec<_> = theirs.iter().map(|name| put(&sandbox, name, "mine")).collect();
    for lock in [
        "cache/environments/project.lock".into(),
        format!("cache/models/link-{HASH}.lock"),
        format!("outside/{HASH}.lock"),
    ] {
        theirs.push(put(&sandbox, &lock, ""));
    }
    for link in ["cache/scripts".into(), format!("cache/models/link-{HASH}")] {
        symlink(sandbox.path("outside"), sandbox.path(&link)).unwrap();
        theirs.push(sandbox.path(&link));
    }
    sandbox.bench("cache --remove --all").exits(2).prints("Removed 1 item,").says("notes.txt");
    assert_eq!(kinds(&sandbox, ""), "environment binary sent");
    theirs.retain(|path| !path.exists());
    assert!(theirs.is_empty(), "{theirs:?}");
}

#[test]
fn what_another_bench_is_making_is_left() {
    let sandbox = Sandbox::new();
    let model = sandbox.bench(&format!("pull {TINY}")).exits(0).stdout;
    let lock = std::fs::File::open(format!("{}.lock", model.trim())).unwrap();
    lock.lock().unwrap();
    sandbox.bench("cache --remove synthetic").exits(2).says("another bench is making it");
    assert!(Path::new(model.trim()).exists());
}

#[test]
fn a_folder_with_no_list_of_its_files_is_left_and_named() {
    let sandbox = Sandbox::new();
    let whole = format!("models/mlx-published-{HASH}");
    let cut = format!("models/mlx-4bit-{HASH}");
    put(&sandbox, &format!("cache/{whole}.lock"), "");
    put(&sandbox, &format!("cache/{cut}.lock"), "");
    for folder in [whole, format!("{cut}.partial"), format!("sent/{}", "ab".repeat(32))] {
        let theirs = put(&sandbox, &format!("cache/{folder}/adapter.gguf"), "mine");
        let said = format!("{folder} was left, because it has no list");
        sandbox.bench("cache --remove --all").exits(2).says(&said).says("(adapter.gguf)");
        assert!(theirs.exists());
    }
}

#[test]
fn a_file_that_was_saved_over_one_of_benchs_is_left() {
    let sandbox = furnished();
    for (kind, name) in [("binary", "bench"), ("environment", "lib/__pycache__/notes.txt")] {
        let folder = listed(&sandbox, kind).remove(0).1;
        let theirs = put(&sandbox, &format!("{}/{name}", folder.display()), "mine");
        // Some file systems count whole seconds.
        let later = SystemTime::now() + Duration::from_secs(5);
        std::fs::File::open(&theirs).unwrap().set_modified(later).unwrap();
        sandbox.bench(&format!("cache --remove {kind}")).exits(2).says(&format!("({name})"));
        assert!(theirs.exists());
    }
}

#[test]
fn a_sent_model_is_known_by_its_list_or_its_hash_and_only_strangers_are_named() {
    for has_list in [true, false] {
        let sandbox = furnished();
        let folder = listed(&sandbox, "sent").remove(0).1;
        // The same contents, sent under a second name.
        sandbox.write("second.gguf", sandbox.model());
        sandbox.bench("run -m second.gguf -b cpu -p 9:2 --runs 1 --warmup 0 --via ./ssh").exits(0);
        if !has_list {
            std::fs::remove_file(folder.join(".bench-contents")).ok();
        }
        let theirs = ["a.txt", "z.gguf"].map(|name| folder.join(name));
        theirs.iter().for_each(|path| std::fs::write(path, "mine").unwrap());
        sandbox.bench("cache --remove sent").exits(2).says("(a.txt, z.gguf)");
        theirs.iter().for_each(|path| std::fs::remove_file(path).unwrap());
        sandbox.bench("cache --remove sent").exits(0);
        assert!(!folder.exists());
    }
}

#[test]
fn setting_up_a_broken_environment_again_keeps_what_was_added_to_it() {
    let sandbox = furnished();
    let folder = listed(&sandbox, "environment").remove(0).1;
    let theirs = put(&sandbox, &format!("{}/train.py", folder.display()), "mine");
    std::fs::remove_file(folder.join("bin/python")).unwrap();
    sandbox.bench("setup mlx --python ./python").exits(2).says("(train.py)");
    std::fs::remove_file(theirs).unwrap();
    sandbox.bench("setup mlx --python ./python").exits(0);
}
