//! `bench quality`

use super::{Exit, forecast, invocation, progress};
use crate::measure::Job;
use crate::quality::perplexity::{
    QualitySums, {self},
};
use crate::report::other_tables;
use crate::results::{
    Destination, Quality, Weights, {self},
};
use crate::study::{ESSAY, MatrixOptions, Plan, lists};
use crate::support::{files, terminal, text};
use crate::worker::Worker;
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  bench quality --model smollm2-135m-4bit,smollm2-135m-8bit --reference smollm2-135m-f16
  bench quality --model ./my.gguf --text wiki.txt --chunks 20 --out quality.json

--context is the length of a chunk (default 512), of which the second half is scored.";

const CHUNK_TOKENS: usize = 512;
const MAX_TEXT_BYTES: u64 = 20_000_000;
const NO_SYNTHETIC: &str = "synthetic weights are random, so they have no quality; use real ones";

/// Measure perplexity, and the distance from a reference model
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_args = hide_unused)]
pub struct Options {
    /// The model to measure KL and top-1 agreement against, usually the same one at 16 bits
    #[arg(long, value_name = "MODEL")]
    reference: Option<String>,

    /// The text to predict [default: a bundled essay]
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,

    /// Stop after this many chunks
    #[arg(long, value_name = "N")]
    chunks: Option<std::num::NonZeroUsize>,

    /// Also save a result file, for `bench report`
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    matrix: MatrixOptions,
}

fn hide_unused(option: clap::Arg) -> clap::Arg {
    let is_unused = ["prompt", "output_tokens", "raw", "visible", "synthetic"]
        .contains(&option.get_id().as_str());
    option.hide(is_unused)
}

pub fn execute(options: &Options) -> Result<Exit> {
    ensure!(
        options.matrix.prompt.is_empty(),
        "quality takes no --prompt; give the text with --text"
    );
    let chunk_tokens = options.matrix.context.unwrap_or(CHUNK_TOKENS);
    ensure!(
        chunk_tokens >= 8,
        "a chunk of {chunk_tokens} tokens has too little to score; raise --context"
    );
    let (name, prose) = match &options.text {
        Some(path) => (files::name_of(path), text::read(path, MAX_TEXT_BYTES)?),
        None => ("the bundled essay".to_owned(), ESSAY.replace('\r', "")),
    };
    let matrix = MatrixOptions {
        context: Some(chunk_tokens),
        raw: true,
        output_tokens: None,
        ..options.matrix.clone()
    };
    let mut plan = Plan::new(&matrix, "1:1")?;
    let reference_plan = |model: &String| {
        let first = |list: &[String]| {
            lists::split("--backend", list, "cpu").map(|mut items| items.drain(..1).collect())
        };
        Plan::new(
            &MatrixOptions {
                model: vec![model.clone()],
                backend: first(&matrix.backend)?,
                ..matrix.clone()
            },
            "1:1",
        )
    };
    let mut reference_plan = options.reference.as_ref().map(reference_plan).transpose()?;
    ensure!(!plan.has_synthetic_model(), NO_SYNTHETIC);
    let inputs = [&plan]
        .into_iter()
        .chain(&reference_plan)
        .flat_map(Plan::input_paths)
        .chain(options.text.as_deref());
    let mut destination =
        Destination::if_given(options.out.as_deref(), &inputs.collect::<Vec<_>>())?;
    forecast::announce(&plan.forecast()?);
    let (mut results, ..) = invocation::begin(&mut plan.host, false)?;

    let reference = reference_plan
        .as_mut()
        .map(Plan::jobs)
        .transpose()?
        .and_then(|jobs| jobs.into_iter().next());
    let jobs = plan.jobs()?;
    ensure!(
        jobs.iter().chain(&reference).all(|job| job.record.model.weights != Weights::Synthetic),
        NO_SYNTHETIC
    );
    let reader = Reader {
        name,
        prose,
        chunk_tokens,
        most_chunks: options.chunks.map_or(usize::MAX, usize::from),
    };
    // Models share one pass with their reference. Without one, each may have a vocabulary of its own.
    match &reference {
        Some(reference) => {
            results.quality =
                reader.read(&[reference].into_iter().chain(&jobs).collect::<Vec<_>>(), true)?
        }
        None => jobs.iter().try_for_each(|job| {
            reader.read(&[job], false).map(|found| results.quality.extend(found))
        })?,
    }
    terminal::print(if options.json {
        results::to_json(&results)?
    } else {
        other_tables::quality(&results.quality).text()
    })?;
    destination.save(&results)?;
    Ok(Exit::Fine)
}

struct Reader {
    name: String,
    prose: String,
    chunk_tokens: usize,
    most_chunks: usize,
}

impl Reader {
    fn read(&self, jobs: &[&Job], has_reference: bool) -> Result<Vec<Quality>> {
        let tokenize = |job: &Job| {
            let tokenizer = job
                .tokenizer
                .as_ref()
                .context("this engine gives no logits; use the built-in one, mlx or onnx")?;
            anyhow::Ok((tokenizer.encode_start(&self.prose)?, tokenizer.encode_start("")?))
        };
        let (ids, bos) = tokenize(jobs[0])?;
        for job in &jobs[1..] {
            ensure!(
                tokenize(job)?.0 == ids,
                "{} has another vocabulary than the reference; give --reference the same model at more bits",
                job.record.model.name
            );
        }
        // A text shorter than a chunk is one chunk.
        let chunk_tokens = self.chunk_tokens.min(ids.len());
        ensure!(
            chunk_tokens >= 8,
            "{} has only {} tokens; give --text a longer file",
            self.name,
            ids.len()
        );
        let chunks = ids.chunks_exact(chunk_tokens).take(self.most_chunks);

        let (mut workers, mut emulated) = (Vec::new(), Vec::new());
        for job in jobs {
            let (worker, loaded) = Worker::start(&job.launch, &job.setup)?;
            workers.push(worker);
            emulated.push(loaded.description.runtime.emulated);
        }
        let mark = if emulated.contains(&true) { ", emulated" } else { "" };
        let (mut all_sums, mut display, count) =
            (vec![QualitySums::default(); jobs.len()], progress::Display::new(), chunks.len());
        for (number, chunk) in chunks.enumerate() {
            display.show(number, count, &format!("chunk {} of {count}{mark}", number + 1));
            perplexity::add_chunk(
                &mut workers,
                &mut all_sums,
                has_reference,
                &[&bos, &chunk[bos.len()..]].concat(),
            )?;
        }
        let found = |((job, sums), is_emulated): ((&&Job, QualitySums), &bool)| {
            Some(Quality {
                model: job.record.model.clone(),
                backend: job.record.backend.name.clone(),
                emulated: *is_emulated || (has_reference && emulated[0]),
                reference: (sums.kl.count > 0).then(|| jobs[0].record.model.clone()),
                text: self.name.clone(),
                tokens: sums.negative_log_likelihood.count,
                perplexity: sums.perplexity()?,
                kl: sums.kl.estimate(),
                top1_agreement: sums.top1.estimate(),
            })
        };
        Ok(jobs.iter().zip(all_sums).zip(&emulated).filter_map(found).collect())
    }
}
