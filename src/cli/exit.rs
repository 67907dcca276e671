//! The exit statuses.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Success = 0,
    Regression = 1,
    BadInput = 2,
    CaseFailed = 3,
    Inconclusive = 4,
    Interrupted = 130,
}

impl Exit {
    pub fn failed_unless(is_success: bool) -> Self {
        if is_success { Self::Success } else { Self::CaseFailed }
    }
}
