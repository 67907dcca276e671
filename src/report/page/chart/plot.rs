//! Points on two axes, joined or not.

use super::axis::Axis;
use super::svg::{COLOURS, dot, line, text, text_lines, with_hover};
use crate::report::{Column, Table};
use crate::support::units::figure;

const LEFT: f64 = 12.0;
const RIGHT: f64 = 95.0;
const HEIGHT: f64 = 222.0;
const LARGEST_RADIUS: f64 = 15.0;
const LEGEND_ROW: f64 = 18.0;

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
    /// Points stand alone, and the diagonal is drawn.
    pub is_scatter: bool,
    /// If there are any, each line is one disc, with an area in proportion to its size here.
    pub sizes: Vec<f64>,
    /// If there are any, each line is one point, with a whisker from the first height here to the second.
    pub whiskers: Vec<[f64; 2]>,
    /// A limit across and one up, each with its label.
    pub limits: [Option<(f64, String)>; 2],
}

impl Plot {
    pub fn draw(&self) -> (String, f64) {
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let [x_limit, y_limit] =
            self.limits.each_ref().map(|limit| limit.as_ref().map(|(value, _)| *value));
        let reach = |own: fn(&Point) -> f64, further: Vec<f64>| {
            let values = points()
                .map(|point| if self.is_scatter { point.x.max(point.y) } else { own(point) });
            Axis::covering(values.chain(further))
        };
        let across = reach(|point| point.x, Vec::from_iter(x_limit));
        let up = reach(
            |point| point.y,
            self.whiskers.iter().map(|[_, high]| *high).chain(y_limit).collect(),
        );
        let mut top = 12.0;
        let mut body = text_lines("faint", "start", 0.0, &mut top, &self.y_title);
        let bottom = top + 18.0 + HEIGHT;
        let x = |share: f64| LEFT + (RIGHT - LEFT) * share;
        let y = |share: f64| bottom - HEIGHT * share;
        let mut legend_y = bottom + 34.0;
        body += &text_lines("faint", "middle", x(0.5), &mut legend_y, &self.x_title);
        for (share, label) in up.ticks() {
            body += &(line("grid", [LEFT, y(share)], [RIGHT, y(share)])
                + &text("faint", "end", LEFT - 1.2, y(share) + 4.0, &label));
        }
        for (share, label) in across.ticks() {
            body += &(line("grid", [x(share), bottom], [x(share), bottom + 5.0])
                + &text("faint", "middle", x(share), bottom + 18.0, &label));
        }
        if self.is_scatter {
            body += &line("guide", [LEFT, bottom], [RIGHT, y(1.0)]);
        }

        if let Some((limit, label)) = &self.limits[0] {
            let at = x(across.share(*limit));
            let (anchor, gap) = if at > x(0.5) { ("end", -1.0) } else { ("start", 1.0) };
            body += &(line("guide", [at, bottom], [at, y(1.0)])
                + &text("faint value", anchor, at + gap, bottom - 5.0, label));
        }
        if let Some((limit, label)) = &self.limits[1] {
            let at = y(up.share(*limit));
            body += &(line("guide", [LEFT, at], [RIGHT, at])
                + &text("faint value", "start", LEFT + 1.0, at - 4.0, label));
        }
        legend_y += 4.0;
        let largest = self.sizes.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        for (number, Line { name, colour, points }) in self.lines.iter().enumerate() {
            // Lines of one colour differ in their dashes and dots.
            let style = self.lines[..number]
                .iter()
                .filter(|earlier| earlier.colour % COLOURS == colour % COLOURS)
                .count();
            let stroke = format!("line d{}", style % 4);
            let fill = if style % 2 == 0 { "mark" } else { "hollow" };
            let places: Vec<_> = points
                .iter()
                .map(|point| [x(across.share(point.x)), y(up.share(point.y))])
                .collect();
            legend_y += LEGEND_ROW;
            let joins = places
                .windows(2)
                .map(|pair| [pair[0], pair[1]])
                .chain([[[0.0, legend_y], [7.0, legend_y]]]);
            let joins: String = joins
                .filter(|_| !self.is_scatter && self.sizes.is_empty() && self.whiskers.is_empty())
                .map(|[from, to]| line(&stroke, from, to))
                .collect();
            let mut key = joins + &dot(fill, [3.5, legend_y], 3.5);
            legend_y += 4.0;
            key += &text_lines("", "start", 8.5, &mut legend_y, name);
            legend_y -= 4.0;
            body += &with_hover(*colour, name, &key);
            for (point, place) in points.iter().zip(&places) {
                let hover = format!(
                    "{name} {}\n{}: {}\n{}: {}",
                    point.label,
                    self.x_title,
                    figure(point.x),
                    self.y_title,
                    figure(point.y)
                );
                let mark = match self.sizes.get(number) {
                    Some(size) => dot(
                        &format!("{fill} disc"),
                        *place,
                        (LARGEST_RADIUS * (size / largest).sqrt()).max(2.0),
                    ),
                    None => dot(fill, *place, if points.len() > 40 { 1.8 } else { 3.5 }),
                };
                let whisker = self.whiskers.get(number).map(|ends| {
                    let [low, high] = ends.map(|end| [place[0], y(up.share(end))]);
                    line("interval", low, high)
                });
                body += &with_hover(*colour, &hover, &(whisker.unwrap_or_default() + &mark));
            }
        }
        (body, legend_y + 12.0)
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
