//! What turns, depths, cold starts and pictures show, in sentences.

use crate::judge::result_set::{Entry, ResultSet};
use crate::judge::workloads;
use crate::judge::workloads::Curve;
use crate::results::Metric;
use crate::stats::Summary;
use crate::support::lists::grouped;
use crate::support::units::figure;
use std::collections::HashSet;

/// More setups than this are left to the tables.
const MOST_SETUPS: usize = 2;

fn median(summary: &Option<Summary>) -> Option<f64> {
    Some(summary.as_ref()?.p50)
}

fn ttft(entry: &Entry) -> Option<String> {
    median(&entry.ttft_ms).map(|ms| Metric::Ttft.quantity(ms))
}

/// Such as `gives its first token after 80 ms`.
pub fn first_output(entry: &Entry) -> Option<String> {
    let output = if entry.case.workload.kind.times_visible_text() { "text" } else { "token" };
    Some(format!("gives its first {output} after {}", ttft(entry)?))
}

/// What the cases of one device show.
pub fn sentences(set: &ResultSet, device: &str) -> Vec<String> {
    let is_here = |entry: &Entry| entry.device == device && entry.case.is_rankable();
    let pairs = workloads::with_and_without_reuse(set);
    let mut turns = workloads::by_turn(set);
    // A turn without reuse is spoken of with its counterpart.
    let afresh: HashSet<_> = pairs.iter().map(|[_, afresh]| std::ptr::from_ref(*afresh)).collect();
    turns.retain(|curve| {
        is_here(curve[0]) && !curve.iter().any(|entry| afresh.contains(&std::ptr::from_ref(*entry)))
    });
    let depths = workloads::by_depth(set);
    let sizes = workloads::by_image_size(set);
    let with_images = set.timed().filter(|entry| is_here(entry) && entry.case.images.is_some());
    let with_images = grouped(with_images, |entry| &entry.series);
    let kinds: [Vec<Vec<String>>; 5] = [
        turns.iter().filter_map(|series| last_turn(series, &pairs)).collect(),
        depths.iter().filter(|series| is_here(series[0])).filter_map(deepest).collect(),
        set.timed().filter(|entry| is_here(entry)).filter_map(cold_start).collect(),
        with_images.iter().filter_map(|(_, same)| costliest_image(same)).collect(),
        sizes.iter().filter(|series| is_here(series[0])).filter_map(largest_image).collect(),
    ];
    kinds.into_iter().filter(|kind| kind.len() <= MOST_SETUPS).flatten().flatten().collect()
}

fn last_turn(turns: &Curve, pairs: &[[&Entry; 2]]) -> Option<Vec<String>> {
    let [first, .., last] = turns[..] else { return None };
    let prompt = &last.case.prompt;
    let reused = match prompt.depth {
        0 => format!("reading all its {} tokens afresh", prompt.tokens),
        depth => format!("with {depth} of its {} tokens in the cache", prompt.tokens),
    };
    let afresh = pairs.iter().find(|[reusing, _]| std::ptr::eq(*reusing, last));
    let afresh = afresh.and_then(|[_, afresh]| {
        let times = median(&afresh.ttft_ms)? / median(&last.ttft_ms)?;
        Some(format!(
            "Without reuse that turn takes {}, {}× as long.",
            ttft(afresh)?,
            figure(times)
        ))
    });
    let growth = format!(
        "{} {} in turn {}, and after {} in turn {}, {reused}.",
        last.setup,
        first_output(first)?,
        first.case.workload.turn()?,
        ttft(last)?,
        last.case.workload.turn()?,
    );
    Some([growth].into_iter().chain(afresh).collect())
}

fn deepest(depths: &Curve) -> Option<Vec<String>> {
    let [first, .., last] = depths[..] else { return None };
    let change = |metric: Metric, name: &str| {
        let from = metric.typical(first.case)?;
        let to = metric.typical(last.case)?;
        Some(format!("its {name} goes from {} to {}", figure(from), metric.quantity(to)))
    };
    let changes = [change(Metric::Decode, "decode rate"), change(Metric::Ttft, "TTFT")];
    let changes: Vec<String> = changes.into_iter().flatten().collect();
    (!changes.is_empty()).then(|| {
        vec![format!(
            "{} was measured after {} to {} tokens of context: {}.",
            last.setup,
            first.case.workload.depth,
            last.case.workload.depth,
            changes.join(", and ")
        )]
    })
}

fn cold_start(entry: &Entry) -> Option<Vec<String>> {
    let case = entry.case;
    let cold = entry.case.cold.as_ref()?;
    let parts = [
        ("launching", &cold.launch_ms),
        ("loading", &cold.load_ms),
        ("compiling", &cold.compile_ms),
        ("the first prefill", &cold.first_prefill_ms),
    ];
    let parts = parts.into_iter().filter_map(|(name, summary)| Some((name, median(summary)?)));
    let (longest, longest_ms) = parts.max_by(|a, b| a.1.total_cmp(&b.1))?;
    let whole = format!(
        "{} gives its first token {} after its process starts{}, and in {} once warm.",
        entry.setup,
        ttft(entry)?,
        if case.has_warm_file() { " with the file still cached" } else { "" },
        Metric::Ttft.quantity(median(&cold.warm_ttft_ms)?),
    );
    Some(vec![
        whole,
        format!("The longest part is {longest}, at {}.", Metric::Ttft.quantity(longest_ms)),
    ])
}

/// What the pictures cost in the one of a setup's cases that has the longest TTFT.
fn costliest_image(entries: &[&Entry]) -> Option<Vec<String>> {
    let ttft_ms = |entry: &Entry| median(&entry.ttft_ms).unwrap_or(0.0);
    let entry = entries.iter().max_by(|a, b| ttft_ms(a).total_cmp(&ttft_ms(b)))?;
    let cost = entry.case.images.as_ref()?;
    let picture = match &entry.case.workload.image {
        Some(image) => format!("the picture {}", image.typed()),
        None => "a typical prompt's pictures".to_owned(),
    };
    let parts = match median(&cost.encode_ms).zip(median(&cost.prefill_ms)) {
        Some((encode_ms, prefill_ms)) => format!(
            "Encoding takes {}, and prefill {}",
            Metric::Ttft.quantity(encode_ms),
            Metric::Ttft.quantity(prefill_ms)
        ),
        None => "The engine does not say how much of that is encoding".to_owned(),
    };
    let whole = format!(
        "{} turns {picture} into {:.0} tokens, and {}.",
        entry.setup,
        cost.tokens.p50,
        first_output(entry)?
    );
    Some(vec![whole, parts + "."])
}

fn largest_image(sizes: &Curve) -> Option<Vec<String>> {
    let [first, .., last] = sizes[..] else { return None };
    let size = |entry: &Entry| Some(entry.case.workload.image.as_ref()?.size());
    Some(vec![format!(
        "For {}, going from {} to {} pixels takes TTFT from {} to {}.",
        last.setup,
        size(first)?,
        size(last)?,
        figure(median(&first.ttft_ms)?),
        ttft(last)?
    )])
}
