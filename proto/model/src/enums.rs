//! Enums that are written as one word on the command line, in JSON and in the store.

/// An enum whose every variant has one stable word.
pub trait StrEnum: Copy + 'static {
    /// Every variant, in the order of declaration.
    const ALL: &'static [Self];

    fn word(self) -> &'static str;
}

/// Declares a [`StrEnum`] enum, so that `Display`, `FromStr` and serde cannot disagree.
#[macro_export]
macro_rules! str_enum {
    (
        $(#[$meta:meta])*
        pub enum $name:ident as $what:literal {
            $($(#[$variant_meta:meta])* $variant:ident = $word:literal),+ $(,)?
        }
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant),+
        }

        impl $crate::StrEnum for $name {
            const ALL: &'static [Self] = &[$(Self::$variant),+];

            fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad($crate::StrEnum::word(*self))
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                match text {
                    $($word => Ok(Self::$variant),)+
                    $(_ if text.trim().eq_ignore_ascii_case($word) => Ok(Self::$variant),)+
                    _ => {
                        let hint = format!("use one of {}", [$($word),+].join(", "));
                        Err($crate::Invalid::new($what, text, hint))
                    }
                }
            }
        }
    };
}
