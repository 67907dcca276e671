//! The loop of the regression gate. It measures the baseline and the new side in pairs of fresh
//! workers, until each metric has a verdict or the time is spent.

use super::paired_trial::{SIDES, TrialRules, TrialSample};
use super::runners::{self, LoadedWorker, RunContext};
use super::{Cooling, Job, paired_trial, record, warnings};
use crate::judge::live::PairedSamples;
use crate::judge::{CaseVerdicts, Criteria};
use crate::results::{Case, Metric, Status};
use crate::stats::median;
use crate::support::units;
use crate::worker::{Host, Task, WaitPolicy};
use crate::workload::Kind;
use anyhow::{Context, Result, anyhow};
use std::time::{Duration, Instant};

/// Examples are divided among this many pairs of workers, so that chance differences between
/// processes count as noise and not as a bias.
const PAIRS_FOR_EXAMPLES: usize = 12;

/// The settings and resources that all cases of a gate share.
pub struct Gate<'a> {
    pub criteria: &'a Criteria,
    /// The number of cases that the gate judges, which sets the risk allowed to each judgement.
    pub cases_in_table: usize,
    /// The number of pairs that a metric needs before it counts as decided.
    pub fewest_pairs: usize,
    /// The number of warm-up runs for each new worker.
    pub warmup: usize,
    /// How many tokens one side decodes before the other side does. 0 means the whole reply.
    pub turn_tokens: usize,
    /// The time after which a case starts no further pair, unless some of its set of prompts have
    /// not run yet.
    pub max_time: Duration,
    pub memory_limit_bytes: Option<u64>,
    pub cooling: Cooling,
    pub host: &'a mut Host,
    pub wait_policy: &'a WaitPolicy,
}

/// How the two sides of a pair share the machine.
enum Pairing {
    /// Both are loaded, and each decodes a few tokens at a time.
    TokensInTurn,
    /// Both are loaded, and each runs a prompt before either runs the next.
    PromptsInTurn,
    /// One side's worker has ended before the other's starts.
    SideAfterSide,
}

impl Pairing {
    fn of(kind: Kind) -> Self {
        match runners::of(kind).can_pause() {
            true => Self::TokensInTurn,
            false if kind.runs_each_once() => Self::PromptsInTurn,
            false => Self::SideAfterSide,
        }
    }
}

impl Gate<'_> {
    /// Measures and judges one case. In `jobs` and in `cases`, the baseline comes first.
    pub fn judge(
        &mut self,
        jobs: [&Job; 2],
        cases: &mut [Case; 2],
        case_number: usize,
    ) -> Result<CaseVerdicts> {
        let [base_bytes, new_bytes] = jobs.map(|job| job.memory_bytes);
        match Pairing::of(jobs[1].record.workload.kind) {
            Pairing::SideAfterSide => {
                super::fits(base_bytes.max(new_bytes), self.memory_limit_bytes)?
            }
            Pairing::TokensInTurn | Pairing::PromptsInTurn => {
                super::fits(base_bytes + new_bytes, self.memory_limit_bytes)
                    .context("a gate loads both sides at once")?
            }
        }
        let mut samples = PairedSamples::new(self.criteria, self.cases_in_table, self.fewest_pairs);
        let start = Instant::now();
        for number in 0.. {
            let before = cases.clone();
            match self.add_pair(jobs, cases, number, &mut samples) {
                // One side's runs say nothing without the other's, so the whole pair is measured
                // again.
                Err(error) if self.host.has_recovered_from(&error) => {
                    *cases = before;
                    cases[1].warn(warnings::OUTAGE.to_owned());
                    self.add_pair(jobs, cases, number, &mut samples)?;
                }
                outcome => outcome?,
            }
            // Emulation, a debug build and the applied settings are known only once a worker has
            // loaded, so they are checked after the pair.
            let [base, new] = &*cases;
            let refusal = CaseVerdicts::refusing_emulation([base], new)
                .or_else(|| {
                    CaseVerdicts::refusing_debug_build(
                        [base, new].map(|side| side.backend.debug_build),
                        new,
                    )
                })
                .or_else(|| CaseVerdicts::refusing_unlike(base, new, &self.criteria.across));
            if let Some(refusal) = refusal {
                record::failure(&mut cases[1], &anyhow!(refusal.notes.concat()));
                return Ok(refusal);
            }
            let changes = samples.judgements().into_iter().map(|judgement| {
                format!("{} {}", judgement.metric.title(), units::signed_percent(judgement.change))
            });
            let message = format!(
                "{}: pair {}, {}",
                cases[1].label(),
                number + 1,
                changes.collect::<Vec<_>>().join(", ")
            );
            self.wait_policy.monitor.step(case_number, self.cases_in_table, &message);
            let is_over = start.elapsed() >= self.max_time
                || !Metric::JUDGED.into_iter().any(|metric| samples.is_open(metric));
            // A set of prompts is run to its end, since a verdict on accuracy needs every example.
            // Without a set, the count is `None`, which compares as less than any `Some`.
            if is_over && Some(cases[1].runs.len()) >= cases[1].workload.prompts_in_set() {
                break;
            }
        }
        let [base, new] = cases;
        new.status = Status::Ok;
        base.summarize();
        new.summarize();
        let mut verdicts = samples.verdicts(base, new);
        if base.prompt.tokens != new.prompt.tokens {
            verdicts.notes.push(format!(
                "the prompt is {} tokens for the baseline, and {} now",
                base.prompt.tokens, new.prompt.tokens
            ));
        }
        let remarks = |case: &Case| [&case.warnings[..], &case.backend.runtime.caveats].concat();
        let of_base = remarks(base);
        let of_new = remarks(new);
        let of_base_alone = of_base.iter().filter(|remark| !of_new.contains(remark));
        verdicts.notes.extend(
            of_new
                .iter()
                .cloned()
                .chain(of_base_alone.map(|remark| format!("the baseline: {remark}"))),
        );
        // Drift and outliers do not mislead a paired verdict, so these warnings go only into the
        // saved case, and not into the verdict's notes.
        warnings::of_case(new).into_iter().for_each(|warning| new.warn(warning));
        Ok(verdicts)
    }

    /// Measures one whole run of each side, each in a new worker. The side that goes first
    /// alternates from pair to pair.
    fn run_each_side(
        &mut self,
        jobs: [&Job; 2],
        cases: &mut [Case; 2],
        number: usize,
    ) -> Result<[TrialSample; 2]> {
        let mut samples = [TrialSample::default(); 2];
        for side in [number % 2, 1 - number % 2] {
            let job = jobs[side];
            let case = &mut cases[side];
            let task = &job.tasks[number % job.tasks.len()];
            samples[side] =
                self.run_task(job, task, case, &mut None, number).context(SIDES[side])?;
        }
        Ok(samples)
    }

    /// Runs this pair's share of the examples. Both workers run each example before the next one.
    fn run_examples(
        &mut self,
        jobs: [&Job; 2],
        cases: &mut [Case; 2],
        number: usize,
    ) -> Result<[TrialSample; 2]> {
        let all = jobs[1].tasks.len();
        let pairs = PAIRS_FOR_EXAMPLES.min(all);
        let mut workers = [None, None];
        let mut samples = Vec::new();
        for place in all * (number % pairs) / pairs..all * (number % pairs + 1) / pairs {
            let mut both = [TrialSample::default(); 2];
            for side in [place % 2, 1 - place % 2] {
                let job = jobs[side];
                let case = &mut cases[side];
                both[side] = self
                    .run_task(job, &job.tasks[place], case, &mut workers[side], number)
                    .context(SIDES[side])?;
            }
            samples.push(both);
        }
        // Examples differ in length, so the ratio is taken before the median.
        let typical = |figure: fn(TrialSample) -> Option<f64>| {
            let (base, ratios): (Vec<f64>, Vec<f64>) = (samples.iter())
                .filter_map(|[base, new]| Some((figure(*base)?, figure(*new)? / figure(*base)?)))
                .unzip();
            [median(&base), median(&base).zip(median(&ratios)).map(|(base, ratio)| base * ratio)]
        };
        let ttft_ms = typical(|sample| sample.ttft_ms);
        let decode_tps = typical(|sample| sample.decode_tps);
        Ok([0, 1].map(|side| TrialSample { ttft_ms: ttft_ms[side], decode_tps: decode_tps[side] }))
    }

    /// Measures one run in `worker`, and starts that worker first if it is `None`.
    fn run_task(
        &mut self,
        job: &Job,
        task: &Task,
        case: &mut Case,
        worker: &mut Option<LoadedWorker>,
        number: usize,
    ) -> Result<TrialSample> {
        let kind = job.record.workload.kind;
        let mut context = RunContext {
            job,
            case,
            host: self.host,
            wait_policy: self.wait_policy,
            worker: worker.take(),
            verifies: number == 0,
            is_measured: true,
            warmup: self.warmup,
        };
        runners::of(kind).prepare(&mut context, task)?;
        let (run, generated) = runners::of(kind).run(&mut context, task)?;
        *worker = context.worker;
        if let Some(loaded) = worker {
            record::peaks(case, loaded.worker.read_memory()?.memory);
        }
        let [ttft_ms, decode_tps] =
            [Metric::Ttft, Metric::Decode].map(|metric| metric.of_run(kind, &run));
        record::run(case, job, task, run, generated);
        Ok(TrialSample { ttft_ms, decode_tps })
    }

    /// Measures the pair of workers numbered `number`, and adds both sides' figures to `samples`.
    fn add_pair(
        &mut self,
        jobs: [&Job; 2],
        cases: &mut [Case; 2],
        number: usize,
        samples: &mut PairedSamples,
    ) -> Result<()> {
        if number > 0 {
            self.cooling.pause_before(&mut cases[1], self.host, &self.wait_policy.monitor)?;
        }
        let rules = TrialRules {
            warmup: self.warmup,
            turn_tokens: self.turn_tokens,
            repeats_prefill: samples.is_open(Metric::Ttft),
            decodes: samples.is_open(Metric::Decode),
        };
        // The earlier pairs' memory peaks are set aside, so that this pair's peaks are a sample of
        // their own.
        let earlier_peaks = cases.each_mut().map(record::take_peaks);
        let [base, new] = match Pairing::of(jobs[1].record.workload.kind) {
            Pairing::PromptsInTurn => self.run_examples(jobs, cases, number)?,
            Pairing::SideAfterSide => self.run_each_side(jobs, cases, number)?,
            Pairing::TokensInTurn => {
                paired_trial::measure_pair(jobs, cases, number, rules, self.wait_policy)?
            }
        };
        samples.add(Metric::Ttft, base.ttft_ms, new.ttft_ms);
        samples.add(Metric::Decode, base.decode_tps, new.decode_tps);
        let sides = cases.each_ref();
        for metric in Metric::JUDGED.into_iter().filter(|metric| metric.is_memory()) {
            let [base_bytes, new_bytes] =
                sides.map(|case| metric.samples_among(case, &sides).first().copied());
            samples.add(metric, base_bytes, new_bytes);
        }
        cases.iter_mut().zip(earlier_peaks).for_each(|(case, peaks)| record::peaks(case, peaks));
        Ok(())
    }
}
