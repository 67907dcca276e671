//! Points on two axes, joined or not.

use super::axis::Axis;
use super::svg::{COLOURS, dot, line, text, with_hover, wrapped};
use crate::report::{Column, Table};
use crate::support::units::figure;

const LEFT: f64 = 10.0;
const RIGHT: f64 = 96.0;
const TOP: f64 = 28.0;
const BOTTOM: f64 = 250.0;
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
}

impl Plot {
    pub fn draw(&self) -> (String, f64) {
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let reach = |own: fn(&Point) -> f64| {
            Axis::covering(
                points()
                    .map(|point| if self.is_scatter { point.x.max(point.y) } else { own(point) }),
            )
        };
        let (across, up) = (reach(|point| point.x), reach(|point| point.y));
        let (x, y) = (
            |share: f64| LEFT + (RIGHT - LEFT) * share,
            |share: f64| BOTTOM - (BOTTOM - TOP) * share,
        );
        let mut body = text("faint", "start", 0.0, 12.0, &self.y_title)
            + &text("faint", "middle", x(0.5), BOTTOM + 34.0, &self.x_title);
        for (share, label) in up.ticks() {
            body += &(line("grid", [LEFT, y(share)], [RIGHT, y(share)])
                + &text("faint", "end", LEFT - 1.2, y(share) + 4.0, &label));
        }
        for (share, label) in across.ticks() {
            body += &(line("grid", [x(share), BOTTOM], [x(share), BOTTOM + 5.0])
                + &text("faint", "middle", x(share), BOTTOM + 18.0, &label));
        }
        if self.is_scatter {
            body += &line("guide", [LEFT, BOTTOM], [RIGHT, TOP]);
        }

        let mut legend_y = BOTTOM + 38.0;
        for (number, Line { name, colour, points }) in self.lines.iter().enumerate() {
            // Lines of one colour differ in their dashes and dots.
            let style = self.lines[..number]
                .iter()
                .filter(|earlier| earlier.colour % COLOURS == colour % COLOURS)
                .count();
            let (stroke, fill) =
                (format!("line d{}", style % 4), if style % 2 == 0 { "mark" } else { "hollow" });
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
                .filter(|_| !self.is_scatter)
                .map(|[from, to]| line(&stroke, from, to))
                .collect();
            let mut key = joins + &dot(fill, [3.5, legend_y], 3.5);
            for (row, part) in wrapped(name).into_iter().enumerate() {
                legend_y += 14.0 * row as f64;
                key += &text("", "start", 8.5, legend_y + 4.0, part);
            }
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
                body += &with_hover(
                    *colour,
                    &hover,
                    &dot(fill, *place, if points.len() > 40 { 1.8 } else { 3.5 }),
                );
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
