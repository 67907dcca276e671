//! Finds tests as the rows of Markdown and CSV tables.

use super::log::Log;
use super::row::{Found, Row, decimal};
use super::settings;
use anyhow::{Context, Result, ensure};
use regex::Regex;
use std::sync::LazyLock;

/// A table that was copied from a web page or a spreadsheet has tabs.
const DELIMITERS: [char; 4] = ['|', ',', ';', '\t'];
const MOST_COLUMNS: usize = 200;
const MOST_NAME_BYTES: usize = 100;

struct Header {
    delimiter: char,
    names: Vec<String>,
    /// Whether each line ends with a bar, and has another before its first cell.
    is_framed: bool,
    is_markdown: bool,
}

/// Adds the table rows in `source` to `found`, and returns what the other lines say.
pub fn read_rows(source: &str, found: &mut Found) -> Result<Log> {
    static BUILD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\bbuild: (\w{1,40}) \(\d+\)$").expect("a fixed pattern"));
    let mut log = Log::default();
    let mut header = None::<Header>;
    let mut unbuilt = found.rows.len();
    for (number, whole_line) in (1..).zip(source.lines()) {
        let line = whole_line.trim();
        if let Some(new) = Header::of(whole_line) {
            header = Some(new);
        } else if let Some(build) = BUILD.captures(line) {
            for row in &mut found.rows[unbuilt..] {
                row.fields.entry("build_commit".to_owned()).or_insert_with(|| build[1].to_owned());
            }
            unbuilt = found.rows.len();
            log.end_run();
        } else if is_rule(line) {
            continue;
        } else if let Some(mut row) = header.as_ref().and_then(|header| header.row(whole_line)) {
            row.iter_mut().filter(|row| row.is_markdown).for_each(|row| log.complete(row));
            found.add(number, row)?;
        } else {
            log.read(number, line);
        }
    }
    Ok(log)
}

/// Whether `line` is the rule of dashes under a header.
fn is_rule(line: &str) -> bool {
    let cells = inside_frame(line).unwrap_or(line);
    cells.contains("--") && cells.chars().all(|mark| "|-: \t".contains(mark))
}

/// A cell without the marks that people add for emphasis.
fn plain(cell: &str) -> &str {
    cell.trim().trim_matches(['*', '`']).trim()
}

/// The text between a line's first bar and its last. A quote mark or a timestamp may come before
/// it.
fn inside_frame(line: &str) -> Option<&str> {
    line.trim_end().split_once('|')?.1.strip_suffix('|')
}

impl Header {
    fn of(line: &str) -> Option<Self> {
        let line = line.to_lowercase();
        let line = Some(&*line).filter(|line| line.contains("t/s") || line.contains("n_gen"))?;
        DELIMITERS.into_iter().find_map(|delimiter| {
            let inside = inside_frame(line).filter(|_| delimiter == '|');
            let cells = inside.unwrap_or(line).split(delimiter).take(MOST_COLUMNS);
            let names: Vec<&str> = cells.map(|cell| plain(cell).trim_matches('"')).collect();
            let is_markdown = names.contains(&"test") && names.contains(&"t/s");
            let is_csv = names.contains(&"n_prompt") && names.contains(&"n_gen");
            let field = |name: &&str| match *name {
                _ if name.len() > MOST_NAME_BYTES => String::new(),
                _ if !is_markdown => name.to_string(),
                "model" => "model_type".to_owned(),
                "backend" => "backends".to_owned(),
                "threads" => "n_threads".to_owned(),
                "ngl" => "n_gpu_layers".to_owned(),
                _ => settings::field_of_column(name).to_owned(),
            };
            (is_markdown || is_csv).then(|| Self {
                delimiter,
                names: names.iter().map(field).collect(),
                is_framed: inside.is_some(),
                is_markdown,
            })
        })
    }

    /// Parses a line as a row of this table. `None` if the line is not meant as a row.
    fn row(&self, line: &str) -> Option<Result<Row>> {
        let delimiters = line.matches(self.delimiter).count();
        let has_own_mark = line.trim_start().starts_with(if self.is_framed { '|' } else { '"' });
        let has_most_cells = 2 * delimiters > self.names.len() + usize::from(self.is_framed) * 4;
        let is_blank = !line.contains(|mark: char| mark.is_alphanumeric());
        let is_log = line.split(self.delimiter).next().is_some_and(|start| start.contains(": "));
        if is_blank || !(has_own_mark || (has_most_cells && !is_log)) {
            return None;
        }
        Some(self.cells(line).and_then(|cells| {
            let named = self.names.iter().cloned().zip(cells).filter(|(name, _)| !name.is_empty());
            let row =
                Row { fields: named.collect(), is_markdown: self.is_markdown, ..Row::default() };
            if self.is_markdown { with_figures(row) } else { Ok(row) }
        }))
    }

    fn cells(&self, line: &str) -> Result<Vec<String>> {
        let mut cells: Vec<String> = if self.delimiter == '|' {
            let inside = if self.is_framed { inside_frame(line) } else { Some(line) };
            inside.context("is cut short")?.split('|').map(str::to_owned).collect()
        } else {
            let mut reader = csv::ReaderBuilder::new();
            reader.has_headers(false).delimiter(self.delimiter as u8);
            let record = reader.from_reader(line.as_bytes()).into_records().next();
            record
                .context("is empty")?
                .context("is not valid CSV")?
                .iter()
                .map(str::to_owned)
                .collect()
        };
        // llama-bench does not escape the bars in the patterns of -ot.
        let patterns = self.names.iter().position(|name| name == "tensor_buft_overrides");
        let surplus = cells.len().saturating_sub(self.names.len());
        if let Some(place) = patterns.filter(|_| self.delimiter == '|' && surplus > 0) {
            let whole = cells.drain(place..=place + surplus).collect::<Vec<_>>().join("|");
            cells.insert(place, whole);
        }
        ensure!(
            cells.len() == self.names.len(),
            "has {} cells under a header of {}",
            cells.len(),
            self.names.len()
        );
        Ok(cells.iter().map(|cell| plain(cell).to_owned()).collect())
    }
}

/// Turns the cells that are written for people into the numbers that the other formats have.
fn with_figures(mut row: Row) -> Result<Row> {
    /// A mean and its standard deviation. The sign between them is `±`, or whatever another code
    /// page has made of it.
    static RATE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^([\d.,]+)(?:[^\d.,]*[^\d.,\s][^\d.,]*([\d.,]+))?$").expect("a fixed pattern")
    });
    let rate = row.text("t/s").and_then(|text| RATE.captures(text));
    let rate = rate.ok_or_else(|| row.wrong("t/s", "a rate such as 12.34 ± 0.56"))?;
    let mut figures = vec![("avg_ts", rate[1].to_owned())];
    figures.extend(rate.get(2).map(|sd| ("stddev_ts", sd.as_str().to_owned())));
    for (column, field) in [("size", "model_size"), ("params", "model_n_params")] {
        let amount = row.text(column).and_then(amount);
        figures.extend(amount.map(|amount| (field, amount.round().to_string())));
    }
    row.fields.extend(figures.into_iter().map(|(name, text)| (name.to_owned(), text)));
    Ok(row)
}

/// Reads `85.77 MiB` or `1.24 B`.
fn amount(text: &str) -> Option<f64> {
    const UNITS: [(&str, f64); 4] =
        [("MiB", 1024.0 * 1024.0), ("GiB", 1024.0 * 1024.0 * 1024.0), ("M", 1e6), ("B", 1e9)];
    UNITS.iter().find_map(|(unit, size)| Some(decimal(text.strip_suffix(unit)?.trim())? * size))
}
