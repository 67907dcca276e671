//! Draws the user's limits on every chart that has an axis for them.

use super::figures::{ACCURACY, DECODE, MEMORY, REPLY_TIME, TTFT};
use crate::report::page::chart::{Chart, Limit};
use crate::results::{Limits, Metric};

pub fn draw_on(chart: &mut Chart, limits: &Limits) {
    // The last of each is the axis's unit, in the metric's own.
    let all = [
        (limits.min_tps, Metric::Decode, DECODE, 1.0),
        (limits.max_ttft_ms, Metric::Ttft, TTFT, 1.0),
        (limits.max_memory_bytes, Metric::PeakMemory, MEMORY, 1e6),
        (limits.max_reply_ms, Metric::ReplyTime, REPLY_TIME, 1.0),
        (limits.min_accuracy, Metric::Accuracy, ACCURACY, 0.01),
    ];
    for (limit, metric, axis_title, unit) in all {
        let Some(limit) = limit else { continue };
        let bound = if metric.more_is_better() { "at least" } else { "at most" };
        let label = format!("{bound} {}", metric.quantity(limit));
        chart.add_limit(axis_title, &Limit { value: limit / unit, label });
    }
}
