//! Numbers as people read and type them. Nothing here depends on the locale.

use std::ops::RangeInclusive;
use std::time::Duration;

/// A size in decimal units, as model hubs show it.
pub fn bytes(count: u64) -> String {
    match count as f64 {
        size if size >= 999.5e6 => format!("{:.2} GB", size / 1e9),
        size if size >= 999.5e3 => format!("{:.0} MB", size / 1e6),
        size if size >= 1e3 => format!("{:.0} kB", size / 1e3),
        _ => format!("{count} B"),
    }
}

/// A number with at least three significant digits, and no exponent.
pub fn figure(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 99.95 => 0,
        size if size >= 9.995 => 1,
        size if size >= 0.9995 => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

/// "1 case", "2 cases".
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A share as a percentage, with a decimal only where it is not whole.
pub fn percent(share: f64) -> String {
    format!("{}%", (1e3 * share).round() / 10.0)
}

/// Reads a percentage of at most 100 as a share.
pub fn parse_share(text: &str) -> Result<f64, String> {
    let share = parse_percent(text)?;
    if share <= 1.0 { Ok(share) } else { Err("give a percentage from 0% to 100%".to_owned()) }
}

pub fn signed_percent(share: f64) -> String {
    format!("{:+.1}%", 100.0 * share)
}

pub fn parse_positive(text: &str) -> Result<f64, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number > 0.0)
        .ok_or_else(|| "give a number above 0, with a dot for decimals".to_owned())
}

/// Reads `5%` or `5` as 0.05. A bare `0.05` could mean either, so it is refused.
pub fn parse_percent(text: &str) -> Result<f64, String> {
    match text.trim().trim_end_matches('%').trim().parse::<f64>() {
        Ok(number) if number > 0.0 && number < 1.0 && !text.contains('%') => {
            Err(format!("write {}% or {number}%, whichever you mean", 100.0 * number))
        }
        Ok(number) if number >= 0.0 && number.is_finite() => Ok(number / 100.0),
        _ => Err("give a percentage, such as 5% or 2.5%".to_owned()),
    }
}

/// Reads `800MB`, `1.5 GB` or `2GiB`.
pub fn parse_bytes(text: &str) -> Result<f64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [
        ("b", 1.0),
        ("kb", 1e3),
        ("mb", 1e6),
        ("m", 1e6),
        ("gb", 1e9),
        ("g", 1e9),
        ("kib", 1024.0),
        ("mib", 1024f64.powi(2)),
        ("gib", 1024f64.powi(3)),
    ];
    let unit = units.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
    unit.zip(parse_positive(number).ok())
        .map(|((_, bytes), number)| bytes * number)
        .ok_or_else(|| "give a size with its unit, such as 800MB or 2GiB".to_owned())
}

/// Like [`parse_duration`], but a bare number is milliseconds, as in the tables.
pub fn parse_milliseconds(text: &str) -> Result<f64, String> {
    parse_positive(text).or_else(|_| parse_duration(text).map(|time| 1e3 * time.as_secs_f64()))
}

/// Reads `15s`, `500ms` or `2m`; a bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration
        .filter(|duration| *duration <= YEAR)
        .ok_or_else(|| "give a time of at most a year, such as 500ms, 15s or 2m".to_owned())
}

/// Reads a whole number within `range`.
pub fn parse_count(text: &str, range: RangeInclusive<usize>) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| range.contains(count));
    count.ok_or_else(|| format!("give a whole number from {} to {}", range.start(), range.end()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!(
            [1234.4, 99.96, 12.5, 1.0, 0.25].map(figure),
            ["1234", "100", "12.5", "1.00", "0.250"]
        );
        assert_eq!([12, 695_751_488, 999_999_999].map(bytes), ["12 B", "696 MB", "1.00 GB"]);
    }

    #[test]
    fn limits_are_read_with_their_units() {
        assert_eq!(["5%", "5", "0.5%"].map(parse_percent), [Ok(0.05), Ok(0.05), Ok(0.005)]);
        assert!(["0.05", "-1%", "5,5%"].iter().all(|text| parse_percent(text).is_err()));
        assert_eq!(["1.5 GB", "2mib"].map(parse_bytes), [Ok(1.5e9), Ok(2_097_152.0)]);
        assert_eq!(["300", "2s"].map(parse_milliseconds), [Ok(300.0), Ok(2000.0)]);
    }

    #[test]
    fn durations_take_units_or_seconds() {
        assert_eq!(parse_duration("1.5"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse_duration("2m"), Ok(Duration::from_secs(120)));
        for bad in ["-1", "soon", "1e18", "nan"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }
}
