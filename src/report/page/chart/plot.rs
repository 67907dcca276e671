//! Line charts and scatter plots, drawn as SVG.

use super::axis::{Axis, Limit};
use super::labels::Labels;
use super::svg::{COLOURS, dot, line, text, text_lines, with_hover};
use crate::report::{Column, Table};
use crate::support::units::figure;

/// The left edge of the plot. Every x is a percentage of the chart's width, and every y is in
/// pixels.
const LEFT: f64 = 12.0;
const RIGHT: f64 = 95.0;
const HEIGHT: f64 = 240.0;
const LARGEST_RADIUS: f64 = 15.0;
const LEGEND_ROW: f64 = 18.0;
const DOT_RADIUS: f64 = 3.5;
/// More lines than this, or more points on them, leave no room for names among the lines.
const MOST_LABELLED_LINES: usize = 4;
const MOST_LABELLED_POINTS: usize = 60;
const MOST_POINTS_WITH_VALUES: usize = 10;

pub struct Point {
    pub x: f64,
    pub y: f64,
    pub label: String,
}

pub struct Line {
    pub name: String,
    pub colour: usize,
    pub points: Vec<Point>,
}

#[derive(Default)]
pub struct Plot {
    pub x_title: String,
    pub y_title: String,
    pub lines: Vec<Line>,
    /// Whether the plot compares two measurements of one quantity. If so, the points are not
    /// joined, both axes cover all the points' values, and the diagonal y = x is drawn.
    pub is_parity_plot: bool,
    /// The area of each line's disc, in any unit. Empty unless each line is a single point.
    pub sizes: Vec<f64>,
    /// The low and high end of each line's whisker. Empty unless each line is a single point.
    pub whiskers: Vec<[f64; 2]>,
    pub x_limit: Option<Limit>,
    pub y_limit: Option<Limit>,
}

/// The mapping from values to places in the picture. A `share` is a fraction of an axis's length.
struct Frame {
    across: Axis,
    up: Axis,
    bottom: f64,
}

impl Frame {
    fn x(share: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * share
    }

    fn y(&self, share: f64) -> f64 {
        self.bottom - HEIGHT * share
    }

    fn place(&self, x: f64, y: f64) -> [f64; 2] {
        [Self::x(self.across.share(x)), self.y(self.up.share(y))]
    }

    fn places(&self, line: &Line) -> Vec<[f64; 2]> {
        line.points.iter().map(|point| self.place(point.x, point.y)).collect()
    }

    fn draw_ticks(&self) -> String {
        let mut svg = String::new();
        for (share, label) in self.up.ticks() {
            let y = self.y(share);
            svg += &line("grid", [LEFT, y], [RIGHT, y]);
            svg += &text("faint", "end", LEFT - 1.2, y + 4.0, &label);
        }
        for (share, label) in self.across.ticks() {
            let x = Self::x(share);
            svg += &line("grid", [x, self.bottom], [x, self.bottom + 5.0]);
            svg += &text("faint", "middle", x, self.bottom + 18.0, &label);
        }
        svg
    }
}

impl Plot {
    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.lines.iter().flat_map(|line| &line.points)
    }

    fn is_joined(&self) -> bool {
        !self.is_parity_plot && self.lines.iter().any(|line| line.points.len() > 1)
    }

    fn axis(&self, own: fn(&Point) -> f64, further: impl Iterator<Item = f64>) -> Axis {
        let value =
            |point: &Point| if self.is_parity_plot { point.x.max(point.y) } else { own(point) };
        Axis::covering(self.points().map(value).chain(further))
    }

    fn radius(&self, number: usize) -> f64 {
        let largest = self.sizes.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        match self.sizes.get(number) {
            Some(size) => (LARGEST_RADIUS * (size / largest).sqrt()).max(2.0),
            None if self.lines[number].points.len() > 40 => 1.8,
            None => DOT_RADIUS,
        }
    }

    /// The CSS classes of a line's strokes and of its dots, which tell lines of one colour apart.
    fn classes(&self, number: usize) -> (String, &'static str) {
        let colour = |line: &Line| line.colour % COLOURS;
        let earlier = self.lines[..number].iter();
        let style = earlier.filter(|line| colour(line) == colour(&self.lines[number])).count();
        (format!("line d{}", style % 4), if style % 2 == 0 { "mark" } else { "hollow" })
    }

    /// The plot's SVG elements, and the plot's height in pixels.
    pub fn draw(&self) -> (String, f64) {
        let mut top = 12.0;
        let mut body = text_lines("faint", "start", 0.0, &mut top, &self.y_title);
        let whisker_tops = self.whiskers.iter().map(|[_, high]| *high);
        let frame = Frame {
            across: self.axis(|point| point.x, self.x_limit.iter().map(|limit| limit.value)),
            up: self.axis(
                |point| point.y,
                self.y_limit.iter().map(|limit| limit.value).chain(whisker_tops),
            ),
            bottom: top + 24.0 + HEIGHT,
        };
        let mut legend_y = frame.bottom + 34.0;
        body += &text_lines("faint", "middle", Frame::x(0.5), &mut legend_y, &self.x_title);
        body += &frame.draw_ticks();
        if self.is_parity_plot {
            body += &line("guide", [LEFT, frame.bottom], [RIGHT, frame.y(1.0)]);
        }
        let mut labels = Labels::within(LEFT, top + 5.0, frame.bottom);
        for number in 0..self.lines.len() {
            body += &self.draw_line(number, &frame, &mut labels);
        }
        body += &self.draw_limits(&frame, &mut labels);
        body += &self.draw_names(&frame, &mut labels, &mut legend_y);
        body += &self.draw_values(&frame, &mut labels);
        (body, legend_y + 10.0)
    }

    fn draw_line(&self, number: usize, frame: &Frame, labels: &mut Labels) -> String {
        let own @ Line { name, colour, points } = &self.lines[number];
        let (stroke, fill) = self.classes(number);
        let fill = if self.sizes.is_empty() { fill.to_owned() } else { format!("{fill} disc") };
        let radius = self.radius(number);
        let places = frame.places(own);
        let mut joins = String::new();
        for ends in places.windows(2).filter(|_| self.is_joined()) {
            joins += &line(&stroke, ends[0], ends[1]);
            labels.avoid_line(ends[0], ends[1]);
        }
        let mut svg = with_hover(*colour, name, &joins);
        for (point, place) in points.iter().zip(places) {
            let hover = format!(
                "{name} {}\n{}: {}\n{}: {}",
                point.label,
                self.x_title,
                figure(point.x),
                self.y_title,
                figure(point.y)
            );
            let whisker = self.whiskers.get(number).map(|ends| {
                let [low, high] = ends.map(|end| frame.place(point.x, end));
                line("interval", low, high)
            });
            labels.avoid_dot(place, radius);
            svg += &with_hover(
                *colour,
                &hover,
                &(whisker.unwrap_or_default() + &dot(&fill, place, radius)),
            );
        }
        svg
    }

    fn draw_limits(&self, frame: &Frame, labels: &mut Labels) -> String {
        // Each limit with the ends of its line. Its name starts at the first.
        let upright = self.x_limit.as_ref().map(|limit| {
            let [x, bottom] = frame.place(limit.value, 0.0);
            (limit, [x, frame.y(1.0) - 9.0], [x, bottom])
        });
        let level = self.y_limit.as_ref().map(|limit| {
            let [left, y] = frame.place(0.0, limit.value);
            (limit, [left, y], [RIGHT, y])
        });
        let mut svg = String::new();
        for (_, from, to) in upright.into_iter().chain(level) {
            svg += &line("limit", from, to);
        }
        // A level line would strike a label out, while an upright one only passes behind it.
        if let Some((_, from, to)) = level {
            labels.avoid_line(from, to);
        }
        for (limit, from, _) in upright.into_iter().chain(level) {
            svg.extend(labels.place_apart("limit-name", &limit.label, from, 1.5));
        }
        svg
    }

    fn draw_values(&self, frame: &Frame, labels: &mut Labels) -> String {
        if !self.is_joined() || self.points().count() > MOST_POINTS_WITH_VALUES {
            return String::new();
        }
        let value = |point: &Point| {
            let [x, y] = frame.place(point.x, point.y);
            labels.place("faint value", &figure(point.y), [x, y], DOT_RADIUS)
        };
        self.points().filter_map(value).collect()
    }

    /// Each line's name beside its last point. A name that has no room there goes into a legend.
    fn draw_names(&self, frame: &Frame, labels: &mut Labels, legend_y: &mut f64) -> String {
        const CLASS: &str = "point-name";
        let is_crowded = self.points().count() > MOST_LABELLED_POINTS
            || (self.is_joined() && self.lines.len() > MOST_LABELLED_LINES);
        let last = |line: &Line| frame.places(line).pop().filter(|_| !is_crowded);
        // The names that can touch their points go first, so that no other takes their room.
        let touching: Vec<Option<String>> = (self.lines.iter().enumerate())
            .map(|(number, line)| labels.place(CLASS, &line.name, last(line)?, self.radius(number)))
            .collect();
        let mut svg = String::new();
        let mut numbered = 0;
        for ((number, line), label) in self.lines.iter().enumerate().zip(touching) {
            let radius = self.radius(number);
            if let Some(label) =
                label.or_else(|| labels.place_apart(CLASS, &line.name, last(line)?, radius))
            {
                svg += &label;
                continue;
            }
            let numeral = (numbered + 1).to_string();
            let point = last(line).filter(|_| !self.is_joined());
            let words = match point.and_then(|point| labels.place(CLASS, &numeral, point, radius)) {
                Some(label) => {
                    svg += &label;
                    numbered += 1;
                    format!("{numeral}: {}", line.name)
                }
                None => line.name.clone(),
            };
            svg += &self.draw_key(number, &words, legend_y);
        }
        svg
    }

    /// Draws one row of the legend below `legend_y`, and moves `legend_y` past that row.
    fn draw_key(&self, number: usize, words: &str, legend_y: &mut f64) -> String {
        let Line { name, colour, .. } = &self.lines[number];
        let (stroke, fill) = self.classes(number);
        *legend_y += LEGEND_ROW;
        let middle = *legend_y - 4.0;
        let mut key = String::from_iter(
            self.is_joined().then(|| line(&stroke, [0.0, middle], [7.0, middle])),
        );
        key += &dot(fill, [3.5, middle], DOT_RADIUS);
        key += &text_lines("", "start", 8.5, legend_y, words);
        with_hover(*colour, name, &key)
    }

    pub fn table(&self) -> Table {
        let mut table = Table::new([
            Column::text(""),
            Column::text(""),
            Column::number(&self.x_title),
            Column::number(&self.y_title),
        ]);
        for line in &self.lines {
            line.points.iter().for_each(|point| {
                table.row([
                    line.name.clone(),
                    point.label.clone(),
                    figure(point.x),
                    figure(point.y),
                ])
            });
        }
        table.without_empty_columns()
    }
}
