//! One figure over a series of results, evenly spaced.

use super::axis::Axis;
use super::svg::{dot, line, text, with_hover};
use crate::report::{Column, Table};
use crate::support::units::figure;

const LEFT: f64 = 12.0;
const RIGHT: f64 = 99.0;
const TOP: f64 = 40.0;
const BOTTOM: f64 = 170.0;
/// How many names fit side by side on a phone, if none is longer than `LONGEST_NAME`.
const MOST_NAMES: usize = 3;
const LONGEST_NAME: usize = 13;
/// The room that a step's label takes on a phone, in percent of the width.
const STEP_LABEL_WIDTH: f64 = 15.0;

pub struct Moment {
    pub short_name: String,
    pub full_name: String,
    pub value: f64,
    pub interval: Option<[f64; 2]>,
    /// What marks a step, or a change of setup, that comes just before it.
    pub step: Option<String>,
}

pub struct Timeline {
    pub y_title: String,
    pub colour: usize,
    pub moments: Vec<Moment>,
}

impl Moment {
    fn range(&self) -> String {
        self.interval.map(|ends| ends.map(figure).join(" to ")).unwrap_or_default()
    }
}

impl Timeline {
    pub fn draw(&self) -> (String, f64) {
        let ends = self
            .moments
            .iter()
            .flat_map(|moment| moment.interval.into_iter().flatten().chain([moment.value]));
        let up = Axis::around(&ends.collect::<Vec<_>>());
        let count = self.moments.len();
        let x = |place: f64| LEFT + (RIGHT - LEFT) * (place + 0.5) / count as f64;
        let y = |share: f64| BOTTOM - (BOTTOM - TOP) * share;
        let at = |place: usize, value: f64| [x(place as f64), y(up.share(value))];

        let mut body = text("faint", "start", 0.0, 12.0, &self.y_title);
        for (share, label) in up.ticks() {
            body += &line("grid", [LEFT, y(share)], [RIGHT, y(share)]);
            body += &text("faint", "end", LEFT - 1.2, y(share) + 4.0, &label);
        }
        let last = count.saturating_sub(1);
        let named = [(0, "start"), (last, "end"), (last / 2, "middle")];
        for (place, anchor) in
            named.into_iter().take(if count >= 5 { MOST_NAMES } else { count.min(2) })
        {
            let name: String = self.moments[place].short_name.chars().take(LONGEST_NAME).collect();
            let across = x(place as f64);
            body += &line("grid", [across, BOTTOM], [across, BOTTOM + 5.0]);
            body += &text("faint", anchor, across, BOTTOM + 18.0, &name);
        }

        let mut free_from = 0.0;
        for (place, moment) in self.moments.iter().enumerate() {
            let here = at(place, moment.value);
            if let Some(step) = &moment.step {
                let across = x(place as f64 - 0.5);
                body += &line("guide", [across, TOP - 6.0], [across, BOTTOM]);
                let middle = across.min(RIGHT - STEP_LABEL_WIDTH / 2.0);
                if middle >= free_from {
                    body += &text("value", "middle", middle, TOP - 10.0, step);
                    free_from = middle + STEP_LABEL_WIDTH;
                }
            }
            let mut marks = String::new();
            marks.extend(
                moment
                    .interval
                    .map(|[low, high]| line("interval", at(place, low), at(place, high))),
            );
            marks.extend(
                self.moments
                    .get(place + 1)
                    .map(|next| line("line", here, at(place + 1, next.value))),
            );
            marks += &dot("mark", here, if count > 40 { 1.8 } else { 3.5 });
            let hover = format!(
                "{}\n{}: {}\n{}",
                moment.full_name,
                self.y_title,
                figure(moment.value),
                moment.range()
            );
            body += &with_hover(self.colour, hover.trim_end(), &marks);
        }
        (body, BOTTOM + 26.0)
    }

    pub fn table(&self) -> Table {
        let mut table = Table::new([
            Column::text("result"),
            Column::number(&self.y_title),
            Column::number("interval"),
            Column::number("step"),
        ]);
        for moment in &self.moments {
            table.row([
                moment.full_name.clone(),
                figure(moment.value),
                moment.range(),
                moment.step.clone().unwrap_or_default(),
            ]);
        }
        table.without_empty_columns()
    }
}
