//! Downloads, from a hub on the loopback interface.

use crate::mock_hub::*;
use crate::sandbox::*;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

const MODEL: &str = "hf:owner/repo/m-Q4_0.gguf";
const PULL: &str = "pull hf:owner/repo/m-Q4_0.gguf";
const LATER_COMMIT: &str = "abcdefabcdefabcdefabcdefabcdefabcdefabcd";

fn setting() -> (Sandbox, Vec<u8>, Hub) {
    let sandbox = Sandbox::new();
    let model = sandbox.model();
    let hub = Hub::start(&[("m-Q4_0.gguf", &model)]);
    (sandbox, model, hub)
}

fn corrupts(request: &Request, answer: &mut Answer) {
    if request.is_for_body() {
        *answer.body.last_mut().unwrap() ^= 1;
    }
}

/// The contents of the file whose path was printed.
#[track_caller]
fn pulled(outcome: Outcome) -> Vec<u8> {
    std::fs::read(outcome.exits(0).stdout.trim()).unwrap()
}

#[test]
fn a_catalog_entry_downloads_once_into_the_usual_cache_and_then_works_offline() {
    let (sandbox, model, hub) = setting();
    sandbox.write("mine.toml", "[family.mine.files]\n4bit = { repo = 'owner/repo', file = 'm-Q4_0.gguf', bytes = 2000000 }");
    let arguments = "run --catalog mine.toml -m mine-4bit -b cpu -p 9:2 --quick --json";
    let results = finish(&mut hub.command(&sandbox, arguments))
        .exits(0)
        .says("2 MB to download")
        .says("Downloading")
        .json();
    assert_eq!(results["results"][0]["model"]["origin"], format!("{MODEL}@{COMMIT}"));
    assert!(
        std::fs::read(
            sandbox.path(&format!("hf/hub/models--owner--repo/snapshots/{COMMIT}/m-Q4_0.gguf"))
        )
        .unwrap()
            == model
    );

    hub.requests();
    finish(hub.command(&sandbox, arguments).env("HF_HUB_OFFLINE", "1"))
        .exits(0)
        .says("nothing to download");
    finish(hub.command(&sandbox, "pull hf:owner/repo/other.gguf").env("HF_HUB_OFFLINE", "1"))
        .exits(2)
        .says("HF_HUB_OFFLINE");
    assert!(hub.requests().is_empty());
}

#[test]
fn a_bad_download_is_deleted_and_a_damaged_cached_file_is_only_named() {
    let (sandbox, model, hub) = setting();
    hub.behave(corrupts);
    hub.bench(&sandbox, PULL).exits(2).says("does not match the hub's hash");
    assert!(
        files_under(&sandbox.path("hf")).iter().all(|path| path.metadata().unwrap().len() < 100)
    );

    hub.mend();
    let path = hub.bench(&sandbox, PULL).exits(0).stdout.trim().to_owned();
    std::fs::write(&path, "rot").unwrap();
    let blob = std::fs::canonicalize(&path).unwrap();
    hub.bench(&sandbox, PULL).exits(2).says(&format!("delete {}", blob.display()));
    assert_eq!(std::fs::read(&path).unwrap(), b"rot");

    std::fs::remove_file(blob).unwrap();
    hub.bench(&sandbox, PULL).exits(0);
    assert!(std::fs::read(path).unwrap() == model);
}

/// Lays a file out as huggingface_hub 1.32 does, and gives its place in the store for the whole cache.
fn cache_in_shared_store(sandbox: &Sandbox, name: &str, contents: &[u8]) -> std::path::PathBuf {
    let repo = "hf/hub/models--owner--repo";
    let in_store = format!("blobs/ab/{}", "ab".repeat(32));
    let snapshot = format!("{repo}/snapshots/{COMMIT}");
    for folder in ["hf/hub/blobs/ab", &format!("{repo}/blobs"), &snapshot] {
        std::fs::create_dir_all(sandbox.path(folder)).unwrap();
    }
    sandbox.write(&format!("hf/hub/{in_store}"), contents);
    let link = |target: String, link: String| {
        std::os::unix::fs::symlink(format!("../../{target}"), sandbox.path(&link)).unwrap()
    };
    link(in_store.clone(), format!("{repo}/blobs/{}", sha256(contents)));
    link(format!("blobs/{}", sha256(contents)), format!("{snapshot}/{name}"));
    sandbox.path(&format!("hf/hub/{in_store}"))
}

#[test]
fn a_file_in_the_shared_store_is_used_and_still_checked() {
    let (sandbox, model, _) = setting();
    let stored = cache_in_shared_store(&sandbox, "m-Q4_0.gguf", &model);
    let path = sandbox.bench(&format!("pull {MODEL}")).exits(0).stdout;
    assert!(std::fs::read(path.trim()).unwrap() == model);

    std::fs::write(&stored, "rot").unwrap();
    sandbox.bench(&format!("pull {MODEL}")).exits(2).says("does not match the hub's hash");
    assert!(stored.exists());
}

#[test]
fn a_download_touches_nothing_that_another_program_cached() {
    let (sandbox, model, hub) = setting();
    cache_in_shared_store(&sandbox, "same-contents.gguf", &model);
    let blob = format!("hf/hub/models--owner--repo/blobs/{}", sha256(&model));
    sandbox.write(&format!("{blob}.part"), [&model[..], b"too long"].concat());
    assert!(pulled(hub.bench(&sandbox, PULL)) == model);
    assert!(!hub.requests().iter().any(Request::is_for_body));
    assert!(sandbox.path(&blob).is_symlink());
    assert!(sandbox.path(&format!("{blob}.part")).exists());
}

#[test]
fn a_download_asks_for_the_body_once_and_hf_hub_finds_it_in_the_cache() {
    let (sandbox, model, hub) = setting();
    hub.bench(&sandbox, PULL).exits(0);
    let requests = hub.requests();
    let ranges =
        requests.iter().filter(|asked| asked.method == "GET").map(|get| get.header("range"));
    // One goes to the hub, and one to the store that it redirects to.
    assert_eq!(ranges.collect::<Vec<_>>(), [Some("bytes=0-"); 2]);
    let repo = hf_hub::Cache::new(sandbox.path("hf/hub")).model("owner/repo".to_owned());
    assert!(std::fs::read(repo.get("m-Q4_0.gguf").unwrap()).unwrap() == model);
}

#[test]
fn no_output_replaces_a_cached_model() {
    let (sandbox, model, hub) = setting();
    for (options, pull) in
        [(format!("-m {MODEL}"), PULL.to_owned()), (TINY.to_owned(), format!("pull {TINY}"))]
    {
        let path = hub.bench(&sandbox, &pull).exits(0).stdout;
        let run = format!("run {options} -b cpu -p 9:2 --quick --out {path}");
        sandbox.bench(&run).exits(2).says("also an input");
        assert!(std::fs::read(path.trim()).unwrap() == model);
    }
}

#[test]
fn a_cut_download_resumes_where_it_stopped() {
    for gives_hash_only_for_head in [false, true] {
        let (sandbox, model, hub) = setting();
        hub.behave(move |request, answer| {
            answer.sent_bytes = 1000;
            if gives_hash_only_for_head && request.method == "GET" {
                answer.headers.retain(|(name, _)| !name.starts_with("x-"));
            }
        });
        hub.bench(&sandbox, PULL).exits(2).says("again to resume");
        hub.mend();
        assert!(pulled(hub.bench(&sandbox, PULL)) == model);
        assert_eq!(hub.requests().last().unwrap().header("range"), Some("bytes=6000-"));
    }
}

#[test]
fn a_store_that_ignores_ranges_spoils_no_resumed_file() {
    let (sandbox, model, hub) = setting();
    let whole = model.clone();
    let mut sent_bytes = 0;
    hub.behave(move |request, answer| {
        if request.is_for_body() {
            sent_bytes += whole.len() / 3 + 1;
            *answer = Answer { body: whole.clone(), sent_bytes, ..Answer::new(200) };
        }
    });
    assert!(pulled(hub.bench(&sandbox, PULL).says("(3 of 6)")) == model);
}

#[test]
fn a_stalled_download_resumes_and_a_silent_hub_is_given_up() {
    let pull = |sandbox: &Sandbox, hub: &Hub| {
        finish(hub.command(sandbox, PULL).env("HF_HUB_DOWNLOAD_TIMEOUT", "1"))
    };
    let (sandbox, model, hub) = setting();
    hub.behave(|request, answer| {
        if request.is_for_body() && request.header("range") == Some("bytes=0-") {
            (answer.sent_bytes, answer.stalls) = (1000, true);
        }
    });
    assert!(pulled(pull(&sandbox, &hub).says("sent nothing")) == model);

    hub.behave(|request, answer| {
        if request.is_for_body() {
            (answer.sent_bytes, answer.stalls) = (0, true);
        }
    });
    pull(&Sandbox::new(), &hub).exits(2).says("sent nothing in the time allowed; check");
}

#[test]
fn a_passing_fault_at_any_step_is_tried_again_after_the_wait_that_is_asked_for() {
    let (sandbox, model, hub) = setting();
    let mut faults = vec![
        ("GET", "/api/", Answer::new(429).with("ratelimit", r#""api";r=0;t=2"#)),
        ("HEAD", "/resolve/", Answer::new(0)),
        ("GET", "/store/", Answer::new(503).with("retry-after", 2)),
        ("GET", "/store/", Answer::new(502).with("retry-after", 0)),
    ];
    hub.behave(move |request, answer| {
        let is_due = |(method, part, _): &(&str, &str, _)| {
            request.method == *method && request.target.contains(part)
        };
        if faults.first().is_some_and(is_due) {
            *answer = faults.remove(0).2;
        }
    });
    let start = Instant::now();
    let outcome = hub
        .bench(&sandbox, "pull hf:owner/repo:Q4_0")
        .says("Trying again in 3s (2 of 6): the hub's rate limit is reached")
        .says("Trying again in 1s (2 of 6): cannot reach 127.0.0.1")
        .says("Trying again in 2s (2 of 6): the hub answered HTTP 503")
        .says("Trying again (3 of 6): the hub answered HTTP 502");
    assert!(pulled(outcome) == model && start.elapsed() >= Duration::from_secs(6));
}

#[test]
fn a_wait_for_a_checkpoints_list_of_files_is_announced() {
    let (sandbox, _, hub) = setting();
    hub.behave(|_, answer| *answer = Answer::new(503).with("retry-after", 0));
    hub.bench(&sandbox, "pull hf:owner/repo").exits(2).says("Trying again (2 of 6)");
}

#[test]
fn a_lasting_fault_ends_the_tries_and_is_not_blamed_on_gating() {
    let (sandbox, _, hub) = setting();
    for (status, seconds, tries, words) in [
        (503, 0, 6, "HTTP 503; try again later"),
        (429, 3600, 1, "try again in 1h, or set HF_TOKEN"),
    ] {
        hub.behave(move |_, answer| *answer = Answer::new(status).with("retry-after", seconds));
        for arguments in [PULL, "pull hf:owner/repo:Q4_0"] {
            let outcome = hub.bench(&sandbox, arguments).exits(2).says(words);
            assert!(!outcome.stderr.contains("gated"));
            assert_eq!(hub.requests().len(), tries);
        }
    }
}

#[test]
fn ctrl_c_ends_a_wait() {
    let (sandbox, _, hub) = setting();
    hub.behave(|_, answer| *answer = Answer::new(429).with("retry-after", 300));
    let mut command = hub.command(&sandbox, &format!("run -m {MODEL} -b cpu"));
    command.stderr(std::fs::File::create(sandbox.path("said")).unwrap());
    // A shell starts a background job with SIGINT ignored, and bench rightly inherits that.
    // SAFETY: `signal` is async-signal-safe, and installs no code here.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        });
    }
    let mut bench = Background(command.spawn().unwrap());
    wait_until(|| sandbox.read("said").contains("Trying again in 5m"));
    signal("INT", bench.0.id());
    wait_until(|| bench.0.try_wait().unwrap().is_some());
    assert_eq!(hub.requests().len(), 1);
}

#[test]
fn a_refusal_names_the_token_and_a_token_from_any_place_opens_it() {
    let (sandbox, _, hub) = setting();
    hub.behave(|request, answer| {
        if !request.target.contains("/store/")
            && request.header("authorization") != Some("Bearer secret")
        {
            *answer = Answer::new(401);
        }
    });
    hub.bench(&sandbox, PULL).exits(2).says("HTTP 401").says("HF_TOKEN").says("--synthetic");
    let pull = |variables: &[(&str, &str)]| {
        let sandbox = Sandbox::new();
        sandbox.write("saved", "secret\n");
        let mut command = hub.command(&sandbox, PULL);
        finish(command.env("HOME", sandbox.path("")).envs(variables.iter().copied()))
    };
    pull(&[("HF_TOKEN", "secret\n"), ("HUGGING_FACE_HUB_TOKEN", "old")]).exits(0);
    pull(&[("HUGGING_FACE_HUB_TOKEN", "secret")]).exits(0);
    pull(&[("HF_TOKEN_PATH", "~/saved")]).exits(0);
    let mut to_store = hub.requests().into_iter().filter(|asked| asked.target.contains("/store/"));
    assert!(to_store.all(|request| request.header("authorization").is_none()));
    pull(&[("HF_TOKEN", "secret"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]).exits(2);
    pull(&[("HF_TOKEN", "old")]).exits(2).says("token in HF_TOKEN").says("may have expired");
}

#[test]
fn a_stale_token_does_not_block_a_public_file() {
    let (sandbox, model, hub) = setting();
    hub.behave(|request, answer| {
        if request.header("authorization").is_some() {
            *answer = Answer::new(401);
        }
    });
    let outcome = finish(hub.command(&sandbox, "pull hf:owner/repo:Q4_0").env("HF_TOKEN", "old"));
    assert!(pulled(outcome.says("refused the token in HF_TOKEN")) == model);
}

#[test]
fn a_mirror_may_redirect_but_not_in_a_circle_and_another_host_gets_no_token() {
    let (sandbox, model, hub) = setting();
    let mirror = Hub::start(&[]);
    let redirect_to = |port: u16| {
        mirror.behave(move |request, answer| {
            let location = format!("http://localhost:{port}{}", request.target);
            *answer = Answer::new(308).with("location", location);
        })
    };
    redirect_to(mirror.port);
    mirror.bench(&sandbox, PULL).exits(2).says("in a circle");
    redirect_to(hub.port);
    let mut command = mirror.command(&sandbox, "pull hf:owner/repo:Q4_0");
    assert!(pulled(finish(command.env("HF_TOKEN", "secret"))) == model);
    assert!(hub.requests().iter().all(|request| request.header("authorization").is_none()));
}

#[test]
fn an_endpoint_that_is_no_hub_is_named() {
    let (sandbox, _, hub) = setting();
    finish(hub.command(&sandbox, PULL).env("HF_ENDPOINT", "mirror")).exits(2).says("not a URL");
    hub.behave(|_, answer| *answer = Answer { body: "<html>".into(), ..Answer::new(200) });
    for arguments in [PULL, "pull hf:owner/repo:Q4_0"] {
        hub.bench(&sandbox, arguments).exits(2).says("check HF_ENDPOINT");
    }
}

#[test]
fn a_proxy_is_taken_unless_no_proxy_names_the_host() {
    let (sandbox, model, hub) = setting();
    let proxy = Hub::start(&[("m-Q4_0.gguf", &model)]);
    let address = format!("http://me:p%40ss@127.0.0.1:{}", proxy.port);
    assert!(pulled(finish(hub.command(&sandbox, PULL).env("HTTP_PROXY", &address))) == model);
    let requests = proxy.requests();
    assert!(hub.requests().is_empty() && requests[0].target.starts_with(&hub.endpoint()));
    assert_eq!(requests[0].header("proxy-authorization"), Some("Basic bWU6cEBzcw=="));

    let pull = |variables: &[(&str, &str)]| {
        finish(hub.command(&Sandbox::new(), PULL).envs(variables.iter().copied()))
    };
    pull(&[("ALL_PROXY", &address), ("no_proxy", "127.0.0.1, localhost")]).exits(0);
    pull(&[("HTTPS_PROXY", &address)]).exits(0);
    let refused = pull(&[("ALL_PROXY", &address.replace("http", "https"))]);
    assert!(!refused.exits(2).says("ALL_PROXY names a proxy by https://").stderr.contains("p%40"));
    assert!(proxy.requests().is_empty());
}

#[test]
fn the_cache_is_where_pythons_client_would_put_it() {
    let (_, _, hub) = setting();
    for (variables, folder) in [
        (&[][..], ".cache/huggingface/hub"),
        (&[("XDG_CACHE_HOME", "~/x")], "x/huggingface/hub"),
        (&[("HF_HOME", "~/a")], "a/hub"),
        (&[("HF_HOME", "~/a"), ("HUGGINGFACE_HUB_CACHE", "${HOME}/b")], "b"),
        (&[("HUGGINGFACE_HUB_CACHE", "~/b"), ("HF_HUB_CACHE", "$HOME/c")], "c"),
    ] {
        let sandbox = Sandbox::new();
        let mut command = hub.command(&sandbox, PULL);
        command.env_remove("HF_HOME").env_remove("XDG_CACHE_HOME").env("HOME", sandbox.path("me"));
        let path = finish(command.envs(variables.iter().copied())).exits(0).stdout;
        let expected = sandbox.path(&format!("me/{folder}/models--owner--repo"));
        assert!(path.starts_with(expected.to_str().unwrap()), "{path}");
    }
    let sandbox = Sandbox::new();
    let mut command = hub.command(&sandbox, PULL);
    finish(command.env("TRANSFORMERS_OFFLINE", "yes")).exits(2).says("TRANSFORMERS_OFFLINE is set");
    finish(command.env("HF_HUB_OFFLINE", "0")).exits(0);
}

#[test]
fn a_tag_means_one_file_whatever_is_cached_and_then_works_offline() {
    let sandbox = Sandbox::new();
    let plain = sandbox.model();
    let variant = sandbox.unmarked_model();
    let hub = Hub::start(&[("m-UD-Q4_0.gguf", &variant), ("m-Q4_0.gguf", &plain)]);
    let by_tag = "pull hf:owner/repo:q4_0";
    hub.bench(&sandbox, "pull hf:owner/repo/m-UD-Q4_0.gguf").exits(0);
    sandbox.bench(by_tag).exits(2).says("HF_HUB_OFFLINE").says("/FILE: m-UD-Q4_0.gguf");
    assert!(pulled(hub.bench(&sandbox, by_tag)) == plain);
    assert!(pulled(sandbox.bench(by_tag)) == plain);
    sandbox
        .bench("run -m hf:owner/repo:Q4_0 -b cpu -p 9:2 --quick")
        .exits(0)
        .says("nothing to download");
    hub.bench(&sandbox, "pull hf:owner/repo:Q8_0").exits(2).says("m-UD-Q4_0.gguf, m-Q4_0.gguf");

    hub.requests();
    hub.behave(|_, answer| *answer = Answer::new(503));
    assert!(pulled(hub.bench(&sandbox, by_tag).says("last known list")) == plain);
    assert_eq!(hub.requests().len(), 1);
}

#[test]
fn a_results_origin_gives_the_same_file_after_the_hub_has_changed_it() {
    let (sandbox, old, hub) = setting();
    let run = |sandbox: &Sandbox, model: &str| {
        let arguments = format!("run -m {model} -b cpu -p 9:2 --quick --json");
        hub.bench(sandbox, &arguments).exits(0).json()["results"][0]["model"].clone()
    };
    let first = run(&sandbox, "hf:owner/repo:Q4_0");
    let new = sandbox.unmarked_model();
    hub.commit(LATER_COMMIT, &[("m-Q4_0.gguf", &new)]);

    let elsewhere = Sandbox::new();
    let origin = first["origin"].as_str().unwrap();
    let again = run(&elsewhere, origin);
    assert_eq!((&again["sha256"], &again["origin"]), (&first["sha256"], &first["origin"]));
    assert!(pulled(elsewhere.bench(&format!("pull {origin}"))) == old);
    assert!(pulled(hub.bench(&elsewhere, "pull hf:owner/repo:Q4_0@refs/pr/1")) == old);
    // Those copies do not pass for the latest.
    elsewhere.bench(PULL).exits(0).says("may not be the latest");
    assert!(pulled(hub.bench(&elsewhere, PULL)) == new);

    // A cached file stays in use until its branch is named.
    assert!(pulled(hub.bench(&sandbox, PULL)) == old);
    sandbox.bench(&format!("{PULL}@{LATER_COMMIT}")).exits(2).says("is not cached");
    assert!(pulled(hub.bench(&sandbox, &format!("{PULL}@main"))) == new);
    assert!(pulled(sandbox.bench(PULL)) == new);
}

#[test]
fn a_revision_that_the_hub_lacks_or_ignores_is_refused() {
    let (sandbox, _, hub) = setting();
    hub.bench(&sandbox, &format!("{PULL}@v9")).exits(2).says("has no revision v9");
    hub.bench(&sandbox, "pull hf:owner/repo:Q4_0@v9").exits(2).says("has no revision v9");
    hub.behave(|_, answer| answer.headers.insert(0, ("x-repo-commit", LATER_COMMIT.into())));
    hub.bench(&sandbox, &format!("{PULL}@{COMMIT}")).exits(2).says("in its place");
}

#[test]
fn a_folder_for_another_engine_takes_a_revision_and_its_origin_names_it_whole() {
    let sandbox = Sandbox::new();
    let hub = Hub::start(&[("cpu/genai_config.json", b"{}"), ("cpu/model.onnx", b"old")]);
    hub.commit(LATER_COMMIT, &[("cpu/genai_config.json", b"{}"), ("cpu/model.onnx", b"new")]);
    let address = format!("hf:owner/repo/cpu@{COMMIT}");
    let folder = hub.bench(&sandbox, &format!("pull -b onnx {address}")).exits(0).stdout;
    let read = |name| sandbox.read(&format!("{}/{name}", folder.trim()));
    assert_eq!((read("model.onnx"), read("bench-origin.txt")), ("old".into(), address.clone()));

    // Its files are links to the hub's, which stay.
    sandbox.bench("cache --remove --all").exits(0).prints("published").prints("listing");
    assert_eq!(read("model.onnx"), "");
    let snapshot = format!("hf/hub/models--owner--repo/snapshots/{COMMIT}");
    assert_eq!(sandbox.read(&format!("{snapshot}/cpu/model.onnx")), "old");
}

#[test]
fn a_wrong_file_name_gets_the_repositorys_gguf_files() {
    let (sandbox, _, hub) = setting();
    let outcome = finish(&mut hub.command(&sandbox, "pull hf:owner/repo/m.gguf"))
        .exits(2)
        .says("HTTP 404")
        .says("m-Q4_0.gguf");
    assert!(!outcome.stderr.contains("README"));
}

#[test]
#[ignore = "needs Python 3.11; .ci/run includes it"]
fn the_catalog_check_names_a_file_that_the_hub_lacks() {
    let (sandbox, _, hub) = setting();
    for (file, status, words) in
        [("m-Q4_0.gguf", 0, "1 of 1"), ("gone.gguf", 1, "has no gone.gguf")]
    {
        sandbox.write(
            "c.toml",
            format!("family.m.files.4bit = {{ repo = 'owner/repo', file = '{file}' }}"),
        );
        let mut check = program(&format!("python3 {ROOT}/.ci/check_catalog.py c.toml"));
        finish(check.current_dir(sandbox.path("")).env("HF_ENDPOINT", hub.endpoint()))
            .exits(status)
            .prints(words);
    }
}
