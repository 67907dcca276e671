//! Finds room for labels beside their points, at every width that a chart is shown at.

use super::svg::{line, text_beside, wrapped_at};
use unicode_width::UnicodeWidthChar;

/// A chart's width on a phone and on a desk.
const WIDTHS_PX: [f64; 2] = [340.0, 840.0];
const LINE_HEIGHT_PX: f64 = 13.0;
/// A label is tried on one line first, and then wrapped more narrowly.
const COLUMNS: [usize; 2] = [28, 19];
const MOST_LINES: usize = 2;
/// How many lines up or down a label may move from its point.
const MOST_STEPS: usize = 9;

/// A rectangle that hangs on one place across, and so moves as the chart widens.
#[derive(Clone, Copy)]
struct Area {
    across_percent: f64,
    /// Its left and right sides, from that place.
    sides_px: [f64; 2],
    top: f64,
    bottom: f64,
}

impl Area {
    fn sides_at(self, width_px: f64) -> [f64; 2] {
        self.sides_px.map(|side| self.across_percent / 100.0 * width_px + side)
    }

    fn is_left_of(self, other: Self) -> bool {
        WIDTHS_PX.iter().all(|width| self.sides_at(*width)[1] <= other.sides_at(*width)[0])
    }

    fn overlaps(self, other: Self) -> bool {
        self.top < other.bottom
            && other.top < self.bottom
            && !self.is_left_of(other)
            && !other.is_left_of(self)
    }
}

/// The room that `words` take at most, in the widest font that is likely.
fn width_px(words: &str) -> f64 {
    let of_letter = |letter: char| match letter {
        ' ' | 'i' | 'j' | 'l' | '.' | ',' | ':' => 3.8,
        'f' | 'r' | 't' | '-' | '(' | ')' => 4.6,
        'm' | 'w' | 'M' | 'W' | '%' | '@' => 11.0,
        'a'..='z' | '0'..='9' => 7.1,
        _ if letter.width() == Some(2) => 12.0,
        _ => 9.3,
    };
    words.chars().map(of_letter).sum()
}

pub struct Labels {
    left_percent: f64,
    top: f64,
    bottom: f64,
    taken: Vec<Area>,
}

impl Labels {
    /// Labels stay right of `left_percent`, and between `top` and `bottom`.
    pub fn within(left_percent: f64, top: f64, bottom: f64) -> Self {
        Self { left_percent, top, bottom, taken: Vec::new() }
    }

    pub fn avoid_dot(&mut self, [x, y]: [f64; 2], radius: f64) {
        let sides_px = [-radius, radius];
        self.taken.push(Area { across_percent: x, sides_px, top: y - radius, bottom: y + radius });
    }

    pub fn avoid_line(&mut self, from: [f64; 2], to: [f64; 2]) {
        let steps = ((to[0] - from[0]).abs() / 2.0).max((to[1] - from[1]).abs() / 8.0).ceil();
        for step in 1..steps as usize {
            let share = step as f64 / steps;
            self.avoid_dot([0, 1].map(|axis| from[axis] + (to[axis] - from[axis]) * share), 1.5);
        }
    }

    fn is_free(&self, area: Area) -> bool {
        let [left, right] = area.sides_at(WIDTHS_PX[0]);
        left >= self.left_percent / 100.0 * WIDTHS_PX[0]
            && right <= WIDTHS_PX[0]
            && area.top >= self.top
            && area.bottom <= self.bottom
            && !self.taken.iter().any(|taken| taken.overlaps(area))
    }

    /// The SVG of a label that touches a dot of this radius. `None` if there is no room.
    pub fn place(&mut self, class: &str, words: &str, at: [f64; 2], radius: f64) -> Option<String> {
        self.place_within(1, class, words, at, radius)
    }

    /// Like [`Self::place`], but the label may stand further off, with a line to its dot.
    pub fn place_apart(
        &mut self,
        class: &str,
        words: &str,
        at: [f64; 2],
        radius: f64,
    ) -> Option<String> {
        self.place_within(MOST_STEPS, class, words, at, radius)
    }

    fn place_within(
        &mut self,
        steps: usize,
        class: &str,
        words: &str,
        at: [f64; 2],
        radius: f64,
    ) -> Option<String> {
        let mut wrappings = COLUMNS.into_iter().map(|columns| wrapped_at(words, columns));
        wrappings.find_map(|lines| self.place_lines(steps, class, &lines, at, radius))
    }

    fn place_lines(
        &mut self,
        steps: usize,
        class: &str,
        lines: &[String],
        [x, y]: [f64; 2],
        radius: f64,
    ) -> Option<String> {
        lines.get(MOST_LINES).is_none().then_some(())?;
        let width = lines.iter().map(|line| width_px(line)).fold(0.0, f64::max);
        let half_height = LINE_HEIGHT_PX * lines.len() as f64 / 2.0;
        let gap = radius + 3.0;
        let beside = [("start", gap, 0.0), ("end", -gap, 0.0)];
        let above_or_below = (0..steps).flat_map(|step| {
            let distance = radius + 1.0 + half_height + LINE_HEIGHT_PX * step as f64;
            [-distance, distance]
                .into_iter()
                .flat_map(|down| [("middle", 0.0, down), ("start", 2.0, down), ("end", -2.0, down)])
        });
        let area = |(anchor, right, down): (&str, f64, f64)| {
            let left = match anchor {
                "start" => right,
                "end" => right - width,
                _ => right - width / 2.0,
            };
            Area {
                across_percent: x,
                sides_px: [left - 1.0, left + width + 1.0],
                top: y + down - half_height,
                bottom: y + down + half_height,
            }
        };
        let place =
            beside.into_iter().chain(above_or_below).find(|place| self.is_free(area(*place)))?;
        let (anchor, right, down) = place;
        let area = area(place);
        self.taken.push(area);

        let mut svg = String::new();
        if down.abs() > radius + half_height + LINE_HEIGHT_PX / 2.0 {
            let ends =
                [[x, y + down.signum() * radius], [x, y + down - down.signum() * half_height]];
            self.avoid_line(ends[0], ends[1]);
            svg += &line("leader", ends[0], ends[1]);
        }
        for (number, words) in (1..).zip(lines) {
            let baseline = area.top + LINE_HEIGHT_PX * f64::from(number) - 3.0;
            svg += &text_beside(class, anchor, [x, baseline], right, words);
        }
        Some(svg)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded(100))]
        #[test]
        fn labels_stay_inside_and_apart_at_any_width(
            points in prop::collection::vec((12.0..95.0f64, 0.0..240.0f64, "[a-zM ]{1,20}"), 1..12),
            width in WIDTHS_PX[0]..WIDTHS_PX[1],
        ) {
            let mut labels = Labels::within(12.0, -15.0, 240.0);
            let mut areas = Vec::new();
            for (x, y, words) in &points {
                let next = labels.taken.len();
                areas.extend(labels.place_apart("", words, [*x, *y], 4.0).map(|_| labels.taken[next]));
            }
            prop_assert!(!areas.is_empty());
            for (number, area) in areas.iter().enumerate() {
                let [left, right] = area.sides_at(width);
                prop_assert!(left >= 0.0 && right <= width);
                for other in &areas[..number] {
                    let [other_left, other_right] = other.sides_at(width);
                    prop_assert!(right <= other_left || other_right <= left || area.bottom <= other.top || other.bottom <= area.top);
                }
            }
        }
    }
}
