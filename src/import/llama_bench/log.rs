//! What the lines around the tests say.

use super::row::Row;
use crate::support::units;
use regex::Regex;
use std::collections::BTreeSet;
use std::sync::LazyLock;

/// The most GPUs that are kept. Further lines would list the same GPUs again, from a later run.
const MOST_GPUS: usize = 16;

#[derive(Default)]
pub struct Log {
    skipped_lines: usize,
    /// The number of JSON lists that have begun and not ended.
    open_lists: usize,
    first_error_line: Option<usize>,
    is_slow_build: bool,
    /// Like `idle_backends`, this describes the run whose table comes next, or is being read.
    gpus: Vec<String>,
    idle_backends: BTreeSet<&'static str>,
}

impl Log {
    /// Reads a line that is not a part of any test.
    pub fn read(&mut self, number: usize, line: &str) {
        static GPU: LazyLock<Regex> = LazyLock::new(|| {
            let cuda = r"^Device (\d+): (.{1,100}?), (?:compute capability|gfx)";
            let vulkan = r"^ggml_vulkan: (\d+) = (.{1,100}) \([^()]*\) \| uma";
            Regex::new(&format!("{cuda}|{vulkan}")).expect("a fixed pattern")
        });
        if line.chars().all(|mark| "[],;`".contains(mark) || mark.is_whitespace()) {
            let [opened, closed] = ['[', ']'].map(|mark| line.matches(mark).count());
            self.open_lists = (self.open_lists + opened).saturating_sub(closed);
            return;
        }
        self.skipped_lines += 1;
        if line.contains("error: ") {
            self.first_error_line.get_or_insert(number);
        }
        self.is_slow_build |= line.ends_with("performance may be affected");
        for (backend, words) in [
            ("cuda", "failed to initialize CUDA"),
            ("rocm", "failed to initialize ROCm"),
            ("vulkan", "ggml_vulkan: No devices found"),
        ] {
            self.idle_backends.extend(line.contains(words).then_some(backend));
        }
        if let Some((_, [place, name])) = GPU.captures(line).map(|found| found.extract()) {
            self.gpus.truncate(if place == "0" { 0 } else { MOST_GPUS });
            self.gpus.push(name.to_owned());
        }
    }

    /// Adds to a row of a Markdown table what the log says about the device, which its own columns
    /// do not.
    pub fn complete(&self, row: &mut Row) {
        if let Some(backends) = row.fields.get_mut("backends") {
            let is_used = |name: &&str| !self.idle_backends.contains(name.to_lowercase().as_str());
            *backends = backends.split(',').filter(is_used).collect::<Vec<_>>().join(",");
        }
        if !self.gpus.is_empty() {
            row.fields.insert("gpu_info".to_owned(), self.gpus.join(", "));
        }
    }

    pub fn end_run(&mut self) {
        (self.gpus, self.idle_backends) = Default::default();
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let all = [
            (self.open_lists > 0).then(|| {
                "the list of tests has no end, as when llama-bench dies or is stopped, so later tests may be missing".to_owned()
            }),
            self.first_error_line
                .map(|line| format!("line {line} reports an error, so tests may be missing")),
            self.is_slow_build.then(|| {
                "llama-bench says that it was built with checks that slow it; build it for release".to_owned()
            }),
            (self.skipped_lines > 0).then(|| {
                format!("skipped {} of other output", units::count(self.skipped_lines, "line"))
            }),
        ];
        all.into_iter().flatten()
    }
}
