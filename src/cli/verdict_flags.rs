//! The flags that say how results are judged, and how verdicts are printed.

use super::exit::Exit;
use super::terminal;
use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ondevice_bench::judge::{Comparison, Criteria, Outcome};
use ondevice_bench::report::comparison;
use ondevice_bench::results;
use ondevice_bench::results::{Aspect, Limits, Statistic};
use ondevice_bench::support::units;

#[derive(clap::Args)]
#[command(next_help_heading = "Verdicts")]
pub struct CriteriaFlags {
    /// The worsening that counts as a regression [default: 5%]
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent)]
    threshold: Option<f64>,

    /// The same, for TTFT alone
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent)]
    ttft_threshold: Option<f64>,

    /// The same, for the decode rate alone
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent)]
    decode_threshold: Option<f64>,

    /// The same, for peak memory and GPU memory alone
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent)]
    memory_threshold: Option<f64>,

    /// The share of the examples whose right answers may be lost [default: 0%]
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_share)]
    accuracy_threshold: Option<f64>,
    #[command(flatten)]
    limits: LimitFlags,

    /// Fail if the generated tokens differ
    #[arg(long)]
    fail_on_output_change: bool,

    /// Exit with 4 if anything is inconclusive, and not only if it looks much worse
    #[arg(long)]
    strict: bool,

    /// Let a case pass that has no baseline yet
    #[arg(long)]
    allow_no_baseline: bool,

    /// Judge even though cases differ in these
    #[arg(long, value_name = "FIELD", value_delimiter = ',', ignore_case = true, value_parser = aspect_parser())]
    across: Vec<Aspect>,
}

impl CriteriaFlags {
    pub fn criteria(&self) -> Criteria {
        Criteria {
            threshold: self.threshold,
            ttft_threshold: self.ttft_threshold,
            decode_threshold: self.decode_threshold,
            memory_threshold: self.memory_threshold,
            accuracy_threshold: self.accuracy_threshold,
            limits: self.limits.limits(),
            fail_on_output_change: self.fail_on_output_change,
            strict: self.strict,
            allows_no_baseline: self.allow_no_baseline,
            looks_again: false,
            across: self.across.clone(),
        }
    }
}

#[derive(clap::Args)]
pub struct LimitFlags {
    /// The lowest share of the examples that must be answered right, such as 90%
    #[arg(long, value_name = "PERCENT", value_parser = parse_min_accuracy)]
    min_accuracy: Option<f64>,
    /// The longest time to the whole reply that will do, at p90, such as 1.5s; a bare number is milliseconds
    #[arg(long, value_name = "TIME", value_parser = units::parse_milliseconds)]
    max_reply_time: Option<f64>,
    /// The lowest decode rate that will do, in tokens a second
    #[arg(long, value_name = "RATE", value_parser = units::parse_positive)]
    min_tps: Option<f64>,

    /// The longest TTFT that will do, or a visible reply's first text, such as 300ms or 2s; a bare number is milliseconds
    #[arg(long, value_name = "TIME", value_parser = units::parse_milliseconds)]
    max_ttft: Option<f64>,

    /// The most memory that will do, with the GPU's, such as 800MB or 2GiB
    #[arg(long, value_name = "SIZE", value_parser = units::parse_bytes)]
    max_memory: Option<f64>,

    /// Which statistic the limits on the decode rate and TTFT apply to
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    limits_on: LimitsOn,
}

#[derive(clap::ValueEnum, Clone, Copy, Default)]
enum LimitsOn {
    #[default]
    P50,
    /// p10 of the decode rate, p90 of TTFT
    Tail,
}

impl LimitFlags {
    pub fn limits(&self) -> Limits {
        let statistic = match self.limits_on {
            LimitsOn::P50 => Statistic::Median,
            LimitsOn::Tail => Statistic::SlowTail,
        };
        Limits {
            min_accuracy: self.min_accuracy,
            max_reply_ms: self.max_reply_time,
            min_tps: self.min_tps,
            max_ttft_ms: self.max_ttft,
            max_memory_bytes: self.max_memory,
            statistic,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum VerdictFormat {
    #[default]
    Text,
    Markdown,
    Json,
}

/// How verdicts are printed.
#[derive(clap::Args)]
pub struct VerdictOutput {
    /// What to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: VerdictFormat,

    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

impl VerdictOutput {
    pub fn is_json(&self) -> bool {
        self.json || self.format == VerdictFormat::Json
    }

    pub fn conclude(&self, verdicts: &Comparison) -> Result<Exit> {
        let format = if self.is_json() { VerdictFormat::Json } else { self.format };
        terminal::print(format.render(verdicts)?)?;
        Ok(exit_status(verdicts))
    }
}

impl VerdictFormat {
    pub fn render(self, verdicts: &Comparison) -> Result<String> {
        Ok(match self {
            Self::Text => comparison::text(verdicts, terminal::screen()),
            Self::Markdown => comparison::markdown(verdicts),
            Self::Json => results::to_json(verdicts)?,
        })
    }
}

/// The exit status for these verdicts. It also prints why, if something could not be judged.
pub fn exit_status(verdicts: &Comparison) -> Exit {
    let exit = match verdicts.outcome {
        Outcome::Regression => Exit::Regression,
        Outcome::CaseFailed => Exit::CaseFailed,
        Outcome::NotComparable => Exit::BadInput,
        Outcome::Inconclusive if !verdicts.has_passed => Exit::Inconclusive,
        Outcome::Inconclusive | Outcome::Pass => Exit::Success,
    };
    if matches!(exit, Exit::BadInput | Exit::CaseFailed) {
        terminal::note(format!("error: {}", comparison::first_obstacle(verdicts)));
    }
    exit
}

fn parse_min_accuracy(text: &str) -> Result<f64, String> {
    let share = units::parse_share(text)?;
    if share > 0.0 { Ok(share) } else { Err("give a percentage above 0, such as 90%".to_owned()) }
}

fn aspect_parser() -> impl TypedValueParser<Value = Aspect> {
    PossibleValuesParser::new(Aspect::ALL.map(Aspect::name)).try_map(|typed| {
        Aspect::ALL
            .into_iter()
            .find(|aspect| aspect.name().eq_ignore_ascii_case(&typed))
            .ok_or("no such field")
    })
}
