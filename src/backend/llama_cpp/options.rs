//! Turns `--engine-option` into llama-server's long flags, going by what the server's own `--help`
//! lists.

use super::log;
use crate::protocol::Settings;
use crate::support::text;
use anyhow::{Result, bail, ensure};
use std::collections::BTreeMap;

/// The flags that are refused: each reason, with the prefixes of the flags that it applies to. The
/// first matching reason is given.
const REFUSED: [(&str, &[&str]); 10] = [
    (
        "bench sets up speculation; use --speculate and --draft-tokens",
        &["spec-", "draft", "model-draft", "mtp"],
    ),
    ("bench gives the projector; use --projector", &["mmproj"]),
    ("bench gives the model; use --model", &["model", "hf-", "docker-repo"]),
    ("bench sets the threads; use --threads", &["threads"]),
    ("bench sets the context; use --context", &["ctx-size", "fit", "keep"]),
    ("bench sets the reply's length; use --output-tokens", &["predict"]),
    (
        "bench places the model; use --backend and --gpu-layers",
        &["device", "gpu-layers", "n-gpu-layers", "rpc"],
    ),
    (
        "it would change the model that the result names; put that in the file",
        &["lora", "control-vector", "override-kv", "rope-", "yarn-"],
    ),
    ("bench reads llama-server's log", &["log-", "verbos"]),
    (
        "llama-server would only print and end",
        &["help", "version", "license", "cache-list", "completion-bash", "list-devices"],
    ),
];
/// The heading in `--help` above the flags for the engine itself. The other sections are for
/// sampling and serving.
const ENGINE_SECTION: &str = "common params";
/// Flags that affect only speed, or how finely a picture is read. They are allowed whatever their
/// section or prefix.
const ALWAYS_ALLOWED: [&str; 10] = [
    "image-min-tokens",
    "image-max-tokens",
    "mmproj-offload",
    "threads-batch",
    "threads-http",
    "backend-sampling",
    "ctx-checkpoints",
    "checkpoint-min-step",
    "kv-unified",
    "warmup",
];

/// Flags that tune speculation. They are allowed only in a case that speculates.
const SPECULATION_TUNING: [&str; 9] = [
    "spec-draft-p-min",
    "spec-draft-n-min",
    "spec-draft-type-k",
    "spec-draft-type-v",
    "spec-draft-ngl",
    "spec-ngram-simple-size-n",
    "spec-ngram-simple-min-hits",
    "spec-ngram-mod-n-min",
    "spec-ngram-mod-n-match",
];

/// One entry of `--help`.
struct Flag<'a> {
    /// The flag's long names without their dashes, including the names that turn it off.
    names: Vec<&'a str>,
    takes_value: bool,
    is_for_engine: bool,
}

impl Flag<'_> {
    fn refusal(&self) -> Option<&'static str> {
        if self.names.iter().any(|name| ALWAYS_ALLOWED.contains(name)) {
            return None;
        }
        let is_named = |start: &&str| self.names.iter().any(|name| name.starts_with(start));
        let named = REFUSED.iter().find(|(_, starts)| starts.iter().any(is_named));
        named.map(|(reason, _)| *reason).or_else(|| {
            (!self.is_for_engine)
                .then_some("bench decides how llama-server is reached, caches and picks tokens")
        })
    }

    fn check_allowed(&self, key: &str, speculates: bool) -> Result<()> {
        let tunes_speculation = speculates && SPECULATION_TUNING.contains(&key);
        match self.refusal().filter(|_| !tunes_speculation) {
            Some(reason) => bail!("--engine-option {key} cannot be given to llama.cpp: {reason}"),
            None => Ok(()),
        }
    }

    fn arguments(&self, key: &str, value: &str) -> Result<Vec<String>> {
        if self.takes_value {
            return Ok(vec![format!("--{key}"), value.to_owned()]);
        }
        let Some(is_on) = as_switch(value) else {
            bail!("llama-server's {key} is a switch; give --engine-option {key}=on or {key}=off");
        };
        let name = if is_on { key.to_owned() } else { opposite(key) };
        // If `--help` does not list this form of the switch, the wanted state is the default.
        Ok(self.names.contains(&name.as_str()).then(|| format!("--{name}")).into_iter().collect())
    }
}

fn opposite(switch: &str) -> String {
    switch.strip_prefix("no-").map_or_else(|| format!("no-{switch}"), str::to_owned)
}

pub fn as_switch(value: &str) -> Option<bool> {
    match value.to_lowercase().as_str() {
        "on" | "true" | "enabled" | "1" => Some(true),
        "off" | "false" | "disabled" | "0" => Some(false),
        _ => None,
    }
}

fn flags_in(help: &str) -> Vec<Flag<'_>> {
    /// The column where a flag's description starts. If its names reach that far, they have the
    /// line to themselves.
    const DESCRIPTION_COLUMN: usize = 40;
    let mut flags = Vec::new();
    let mut is_for_engine = false;
    for line in help.lines().filter(|line| line.starts_with('-')) {
        if line.starts_with("-----") {
            is_for_engine = line.contains(ENGINE_SECTION);
            continue;
        }
        let usage = line.get(..DESCRIPTION_COLUMN).filter(|usage| usage.ends_with("  "));
        let words = usage.unwrap_or(line).split_whitespace();
        let (names, value): (Vec<_>, Vec<_>) = words.partition(|word| word.starts_with('-'));
        let names = names.iter().filter_map(|name| name.trim_end_matches(',').strip_prefix("--"));
        flags.push(Flag { names: names.collect(), takes_value: !value.is_empty(), is_for_engine });
    }
    flags
}

/// The arguments that apply the engine options in `settings` to the llama-server that printed
/// `help`.
pub fn arguments(settings: &Settings, help: &str) -> Result<Vec<String>> {
    let flags = flags_in(help);
    let mut arguments = Vec::new();
    let mut keys_by_flag = BTreeMap::new();
    for (key, value) in &settings.engine_options {
        let has_key = |flag: &&Flag| {
            flag.names.contains(&key.as_str())
                || (!flag.takes_value && flag.names.contains(&opposite(key).as_str()))
        };
        let Some(flag) = flags.iter().find(has_key) else {
            let allowed = flags.iter().filter(|flag| flag.refusal().is_none());
            let known: Vec<_> = allowed.filter_map(|flag| flag.names.first().copied()).collect();
            let hint = text::nearest(key, &known)
                .map_or(String::new(), |near| format!(" did you mean {near}?"));
            bail!(
                "this llama-server has no option \"{}\";{hint} --engine-option takes {}",
                text::excerpt(key),
                known.join(", ")
            );
        };
        flag.check_allowed(key, settings.speculate.is_some())?;
        if let Some(other) = keys_by_flag.insert(&flag.names, key) {
            bail!("{other} and {key} are one option of llama-server; give only one of them");
        }
        arguments.extend(flag.arguments(key, value)?);
    }
    Ok(arguments)
}

/// Refuses what can be refused by an option's name alone, where there is no `--help` to read.
pub fn check_names(options: &BTreeMap<String, String>, speculates: bool) -> Result<()> {
    options.keys().try_for_each(|key| {
        let name = key.strip_prefix("no-").unwrap_or(key);
        Flag { names: vec![name], takes_value: true, is_for_engine: true }
            .check_allowed(key, speculates)
    })
}

/// Fails on a batch size that llama-server would silently lower, since not every release logs that.
pub fn check_batch_sizes(options: &BTreeMap<String, String>, context: usize) -> Result<()> {
    let mut limit_name = "--context";
    let mut limit = context;
    for key in ["batch-size", "ubatch-size"] {
        let Some(size) = options.get(key).and_then(|size| size.parse().ok()) else { continue };
        ensure!(
            size <= limit,
            "llama.cpp would lower {key} from {size} to the {limit} of {limit_name}; raise that, or lower {key}"
        );
        limit_name = key;
        limit = size;
    }
    Ok(())
}

/// Fails if the log shows that an option took another value than it was given.
pub fn check_applied(options: &BTreeMap<String, String>, log: &str) -> Result<()> {
    for (key, wanted) in options {
        let Some(used) = log::value_of_flag(log, key) else { continue };
        let leaves_choice = wanted.eq_ignore_ascii_case("auto") || wanted.starts_with('-');
        let is_same = used.eq_ignore_ascii_case(wanted)
            || as_switch(used).is_some_and(|used| as_switch(wanted) == Some(used));
        ensure!(
            leaves_choice || is_same,
            "llama.cpp ran with {key} {used} where {wanted} was asked for; give a value that it supports"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELP: &str = "\
----- common params -----

-t,    --threads N                      how many
-tb,   --threads-batch N                how many for a prompt
-n,    --predict, --n-predict N         how long
-ub,   --ubatch-size N                  how large,
                                        - or small
--mlock                                 keep it in RAM
--no-mmap                               read it
-kvo,  --kv-offload, -nkvo, --no-kv-offload
                                        where the cache is
----- example-specific params -----
--port PORT                             where to listen
-md,   --model-draft FNAME              what guesses
-mm,   --mmproj FILE                    what sees
--warmup, --no-warmup                   whether to
";

    fn options(pairs: &str) -> BTreeMap<String, String> {
        let pairs = pairs.split(' ').filter_map(|pair| pair.split_once('='));
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    fn settings(pairs: &str) -> Settings {
        Settings { engine_options: options(pairs), ..Settings::default() }
    }

    #[test]
    fn values_and_switches_become_the_flags_that_this_release_has() {
        for (pairs, flags) in [
            ("ubatch-size=64 threads-batch=1", "--threads-batch 1 --ubatch-size 64"),
            ("kv-offload=off mlock=ON mmap=off", "--no-kv-offload --mlock --no-mmap"),
            ("no-kv-offload=off mlock=off mmap=on warmup=0", "--kv-offload --no-warmup"),
        ] {
            assert_eq!(arguments(&settings(pairs), HELP).unwrap().join(" "), flags);
        }
    }

    #[test]
    fn what_bench_controls_or_llama_server_lacks_is_refused_with_a_remedy() {
        for (pairs, words) in [
            ("threads=1", "use --threads"),
            ("n-predict=1", "use --output-tokens"),
            ("port=1", "how llama-server is reached"),
            ("model-draft=small.gguf", "use --speculate"),
            ("mmproj=eyes.gguf", "use --projector"),
            ("mlock=2", "mlock=on"),
            ("kv-offload=on no-kv-offload=on", "only one"),
            ("ubach-size=1", "mean ubatch-size? --engine-option takes threads-batch, ubatch-size,"),
        ] {
            let error = arguments(&settings(pairs), HELP).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn without_the_help_a_name_alone_can_be_refused() {
        assert!(check_names(&options("threads-batch=1 no-mmproj-offload=on new=1"), false).is_ok());
        assert!(check_names(&options("ctx-size=64"), false).is_err());
        let tuning = options("spec-draft-p-min=0.5");
        assert!(check_names(&tuning, true).is_ok() && check_names(&tuning, false).is_err());
    }

    #[test]
    fn the_log_may_contradict_an_option() {
        let log = "llama_context: n_batch       = 2048\nllama_context: flash_attn    = disabled\n";
        let is_applied = |pairs| check_applied(&options(pairs), log).is_ok();
        assert!(is_applied("batch-size=2048 flash-attn=off poll=0"));
        let mapped = "loading model tensors, this can take a while... (load_mode = mmap)";
        assert!(check_applied(&options("load-mode=auto"), mapped).is_ok());
        assert!(check_applied(&options("load-mode=none"), mapped).is_err());
        assert!(!is_applied("batch-size=4096") && !is_applied("flash-attn=on"));
    }
}
