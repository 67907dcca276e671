//! The forms of `--via`.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via<'a> {
    /// `adb` or `adb:SERIAL`.
    Android(Option<&'a str>),
    /// `ios` or `ios:NAME`.
    Ios(Option<&'a str>),
    /// Any command that starts a program on the other device.
    Command(&'a str),
}

impl<'a> Via<'a> {
    pub fn parse(typed: &'a str) -> Self {
        let (kind, which) = typed.split_once(':').unwrap_or((typed, ""));
        let which = Some(which.trim()).filter(|which| !which.is_empty());
        match kind.trim().to_lowercase().as_str() {
            "adb" => Self::Android(which),
            "ios" => Self::Ios(which),
            _ => Self::Command(typed),
        }
    }

    /// The value as a result may record it, with nothing that names a phone, a host or a user.
    pub fn shareable(self) -> &'static str {
        match self {
            Self::Android(_) => "adb",
            Self::Ios(_) => "ios",
            Self::Command(_) => "COMMAND",
        }
    }
}
