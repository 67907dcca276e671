//! Numbers as people read and type them. Nothing here depends on the locale.

use std::time::Duration;

/// Decimal units, as model hubs show them.
pub fn bytes(count: u64) -> String {
    match count as f64 {
        size if size >= 999.5e6 => format!("{:.2} GB", size / 1e9),
        size if size >= 999.5e3 => format!("{:.0} MB", size / 1e6),
        size if size >= 1e3 => format!("{:.0} kB", size / 1e3),
        _ => format!("{count} B"),
    }
}

/// At least three significant digits, without an exponent.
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
    fn durations_take_units_or_seconds() {
        assert_eq!(parse_duration("1.5"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse_duration("2m"), Ok(Duration::from_secs(120)));
        for bad in ["-1", "soon", "1e18", "nan"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }
}
