//! Enums for names that other programs may add to.

/// Declares an enum of known names, with `Other` for the rest. In JSON it is the name.
macro_rules! open_enum {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(from = "String", into = "String")]
        #[schemars(inline, with = "String")]
        pub enum $name {
            $($(#[$doc])* $variant,)+
            /// A name that this release does not know.
            Other(String),
        }

        impl $name {
            pub const KNOWN: &[Self] = &[$(Self::$variant),+];

            pub fn name(&self) -> &str {
                match self {
                    $(Self::$variant => $text,)+
                    Self::Other(name) => name,
                }
            }
        }

        impl From<&str> for $name {
            fn from(name: &str) -> Self {
                let known = Self::KNOWN.iter().find(|known| known.name() == name);
                known.cloned().unwrap_or_else(|| Self::Other(name.to_owned()))
            }
        }

        impl From<String> for $name {
            fn from(name: String) -> Self {
                name.as_str().into()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.name().to_owned()
            }
        }

        impl std::str::FromStr for $name {
            type Err = std::convert::Infallible;

            fn from_str(name: &str) -> std::result::Result<Self, Self::Err> {
                Ok(name.into())
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str(self.name())
            }
        }
    };
}
pub(crate) use open_enum;
