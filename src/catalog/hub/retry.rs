//! What can go wrong with a request, and how long to wait before the next try.

use crate::support::monitor::Monitor;
use crate::support::text;
use std::error::Error;
use std::fmt;
use std::io::{self, ErrorKind};
use std::time::{Duration, SystemTime};

pub const TRIES: u32 = 6;
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// The limit on all waits of one request together. The hub's rate limits work in windows of five minutes.
const MAX_TOTAL_WAIT: Duration = Duration::from_secs(600);
/// A try that brought this much does not count, so a large file survives many cuts.
const GOOD_PROGRESS_BYTES: u64 = 10_000_000;

pub enum Fault {
    Status {
        status: u16,
        /// The hub's `X-Error-Code`, such as `RevisionNotFound`.
        code: String,
        asked_wait: Option<Duration>,
    },
    Network(String),
    /// Nothing came in the time allowed, after this many new bytes.
    Silence(u64),
    /// The body ended early, after this many new bytes.
    Cut(u64),
    /// No further try would help. It says what to do.
    Lasting(anyhow::Error),
}

impl Fault {
    /// For an error while reading a body, of which `new_bytes` had come.
    pub fn in_body(error: &io::Error, new_bytes: u64) -> Self {
        if is_timeout(error) { Self::Silence(new_bytes) } else { Self::Cut(new_bytes) }
    }

    /// How long to wait after so many failures, or `None` if waiting will not help.
    fn wait(&self, failures: u32) -> Option<Duration> {
        let backoff = Duration::from_secs(1 << (failures - 1)).min(LONGEST_BACKOFF);
        match self {
            Self::Status { status: 408 | 429 | 500 | 502..=504, asked_wait, .. } => {
                Some(asked_wait.unwrap_or(backoff))
            }
            Self::Network(_) | Self::Cut(0) => Some(backoff),
            Self::Silence(_) | Self::Cut(_) => Some(Duration::ZERO),
            Self::Status { .. } | Self::Lasting(_) => None,
        }
    }
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock)
}

/// The wait that the hub asks for: from `RateLimit: "api";r=0;t=55` once nothing remains, or else
/// from `Retry-After`.
fn asked_wait(answer: &ureq::Response) -> Option<Duration> {
    let until_reset = |policy: &str| {
        let field = |name| {
            policy.split(';').find_map(|field| field.trim().strip_prefix(name)?.parse::<u64>().ok())
        };
        // The hub rounds down.
        (field("r=")? == 0).then_some(Duration::from_secs(field("t=")?.saturating_add(1)))
    };
    let retry_after = |value: &str| {
        let until = |time: SystemTime| time.duration_since(SystemTime::now()).unwrap_or_default();
        let until_date = || httpdate::parse_http_date(value).ok().map(until);
        value.parse().map(Duration::from_secs).ok().or_else(until_date)
    };
    let policies = answer.header("ratelimit").filter(|_| answer.status() == 429).unwrap_or("");
    let reset = policies.split(',').filter_map(until_reset).max();
    reset.or_else(|| retry_after(answer.header("retry-after")?))
}

impl From<ureq::Error> for Fault {
    fn from(error: ureq::Error) -> Self {
        let error = match error {
            ureq::Error::Transport(error) => error,
            ureq::Error::Status(status, answer) => {
                let code = answer.header("x-error-code").unwrap_or_default().to_owned();
                return Self::Status { status, code, asked_wait: asked_wait(&answer) };
            }
        };
        if error.source().and_then(|cause| cause.downcast_ref()).is_some_and(is_timeout) {
            return Self::Silence(0);
        }
        // Only the host, since the rest of a URL may hold a password or a signature.
        let host = error.url().and_then(|url| url.host_str()).unwrap_or("the hub");
        let cause = error.source().map_or(error.kind().to_string(), ToString::to_string);
        let failure = format!("cannot reach {host} ({})", text::excerpt(&cause));
        let remedy = match error.kind() {
            ureq::ErrorKind::ProxyUnauthorized => "check the proxy's user and password",
            _ if cause.contains("certificate") => "name your network's authority in SSL_CERT_FILE",
            _ => return Self::Network(failure),
        };
        Self::Lasting(anyhow::anyhow!("{failure}; {remedy}"))
    }
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        Self::Lasting(error)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Status { status: 429, .. } => {
                write!(formatter, "the hub's rate limit is reached (HTTP 429)")
            }
            Self::Status { status, .. } => write!(formatter, "the hub answered HTTP {status}"),
            Self::Network(failure) => write!(formatter, "{failure}"),
            Self::Silence(_) => write!(formatter, "the hub sent nothing in the time allowed"),
            Self::Cut(_) => write!(formatter, "the transfer was cut short"),
            Self::Lasting(error) => write!(formatter, "{error:#}"),
        }
    }
}

/// Calls `attempt` until it succeeds, fails for good, or has had its tries.
pub fn with_retries<T>(
    tries: u32,
    monitor: &Monitor,
    mut attempt: impl FnMut() -> Result<T, Fault>,
) -> Result<T, Fault> {
    let mut failures = 0;
    let mut waited = Duration::ZERO;
    loop {
        let fault = match attempt() {
            Ok(value) => return Ok(value),
            Err(fault) => fault,
        };
        failures = match fault {
            Fault::Cut(GOOD_PROGRESS_BYTES..) | Fault::Silence(GOOD_PROGRESS_BYTES..) => 1,
            _ => failures + 1,
        };
        let Some(wait) = fault.wait(failures) else { return Err(fault) };
        waited = waited.saturating_add(wait);
        if failures >= tries || waited > MAX_TOTAL_WAIT {
            return Err(fault);
        }
        let when =
            if wait.is_zero() { String::new() } else { format!(" in {}", in_whole_seconds(wait)) };
        monitor.note(format!("Trying again{when} ({} of {tries}): {fault}", failures + 1));
        monitor.pause(wait)?;
    }
}

pub fn in_whole_seconds(wait: Duration) -> String {
    let seconds = wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0));
    humantime::format_duration(Duration::from_secs(seconds)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(status: u16, headers: &str) -> Fault {
        let answer = format!("HTTP/1.1 {status} X\r\n{headers}\r\n\r\n").parse().unwrap();
        ureq::Error::Status(status, answer).into()
    }

    #[test]
    fn the_wait_is_the_one_asked_for_or_else_doubles() {
        for (status, headers, failures, seconds) in [
            (429, "RateLimit: \"api\";r=0;t=55\r\nRetry-After: 3", 1, Some(56)),
            (429, "RateLimit: \"a\";r=9;t=200, \"b\"; r=0; t=20", 1, Some(21)),
            (429, "RateLimit: \"api\";r=4;t=55\r\nRetry-After: 3", 1, Some(3)),
            (503, "RateLimit: \"api\";r=0;t=55", 3, Some(4)),
            (503, "Retry-After: Sun, 06 Nov 1994 08:49:37 GMT", 1, Some(0)),
            (502, "Retry-After: soon", 5, Some(8)),
            (404, "Retry-After: 3", 1, None),
        ] {
            let wait = fault(status, headers).wait(failures);
            assert_eq!(wait, seconds.map(Duration::from_secs), "{status} {headers}");
        }
    }

    #[test]
    fn tries_are_bounded_unless_they_make_good_progress() {
        let tries_made = |fault: &dyn Fn() -> Fault| {
            let mut count = 0;
            let attempt = || {
                count += 1;
                if count < 20 { Err(fault()) } else { Ok(()) }
            };
            with_retries(TRIES, &Monitor::default(), attempt).ok();
            count
        };
        assert_eq!(tries_made(&|| Fault::Cut(1000)), TRIES);
        assert_eq!(tries_made(&|| Fault::Cut(GOOD_PROGRESS_BYTES)), 20);
        assert_eq!(tries_made(&|| Fault::Silence(GOOD_PROGRESS_BYTES)), 20);
        assert_eq!(tries_made(&|| fault(429, &format!("Retry-After: {}", u64::MAX))), 1);
    }
}
