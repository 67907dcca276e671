//! What the Mac and the app exchange: files go to the app, and lines come back on its console. Both
//! ends are built from the same source, so this format may change in any release.

use crate::protocol::{Device, Tool};
use crate::results::ResultFile;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Our folder in the app's container. iOS does not back it up, and may empty it while the app is
/// not running.
pub const APP_FOLDER: &str = "Library/Caches/bench";
/// The folder of the current study, which is emptied for each study. This path and the two below
/// are relative to [`APP_FOLDER`].
pub const STUDY_FOLDER: &str = "study";
pub const STUDY_FILE: &str = "study/study.json";
pub const RESULT_FILE: &str = "study/results.json";

/// A file in the app's folder with a copy of what one launch has printed to the console, since
/// devicectl does not always pass that on. Its first line is the value of [`LAUNCH_VARIABLE`].
pub const TRANSCRIPT_FILE: &str = "transcript.txt";
/// The environment variable that holds an id of each launch, so that an earlier transcript is never
/// taken for the present launch's.
pub const LAUNCH_VARIABLE: &str = "BENCH_LAUNCH";

const LINE_START: &str = "bench-app ";

/// A study whose models are files in the app's folder.
#[derive(Serialize, Deserialize)]
pub struct SentStudy<Study> {
    pub study: Study,
    /// The contents of each file of prompts, by the path that the study gives it.
    pub texts: BTreeMap<String, String>,
    /// The unfinished results to resume.
    pub earlier: Option<ResultFile>,
}

#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub tool: Tool,
    pub device: Device,
    /// The size of each file in the app's folder, by its name.
    pub file_bytes: BTreeMap<String, u64>,
}

#[derive(Serialize, Deserialize)]
pub enum AppMessage {
    Ready(Box<Greeting>),
    Note(String),
    Warning(String),
    Failure(String),
    Step {
        done: usize,
        total: usize,
        message: String,
    },
    /// The last message. devicectl's own exit status does not tell how the app ended.
    Ended {
        error: Option<String>,
    },
}

impl AppMessage {
    pub fn to_line(&self) -> String {
        format!("{LINE_START}{}", serde_json::json!(self))
    }

    /// Finds a message anywhere in a line, since the system writes to the same console, perhaps
    /// without ending its line.
    pub fn from_line(line: &str) -> Option<Self> {
        serde_json::from_str(line.split_once(LINE_START)?.1).ok()
    }
}
