//! Names and numbers that identify things. Each is valid by construction, and is a string in JSON.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize, de};

use crate::text::clip;

/// Text that does not spell the value that was asked for.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a valid {what}: {hint}")]
pub struct Invalid {
    what: &'static str,
    text: String,
    hint: String,
}

impl Invalid {
    pub fn new(what: &'static str, text: &str, hint: impl Into<String>) -> Self {
        let mut text = text.to_owned();
        clip(&mut text, 120);
        Self { what, text, hint: hint.into() }
    }
}

/// Stores a type as the string that `Display` writes and `FromStr` reads.
macro_rules! serde_as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        serde_as_text!(@read $name);
    };
    (@read $name:ident) => {

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($crate::ids::Parser(std::marker::PhantomData))
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Parses a string without a copy of it. Every stored result has several.
pub(crate) struct Parser<T>(pub PhantomData<T>);

impl<T: FromStr<Err: fmt::Display>> de::Visitor<'_> for Parser<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// Declares a name of letters, digits and `$extra`, which is safe in a path, a shell and a page.
macro_rules! name {
    ($(#[$meta:meta])* $name:ident, $what:literal, $extra:literal) => {
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                let allowed = |c: char| c.is_ascii_alphanumeric() || $extra.contains(c);
                let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
                if starts_well && text.len() <= 253 && text.chars().all(allowed) {
                    return Ok(Self(text.into()));
                }
                let hint = concat!(
                    "use up to 253 letters, digits and any of \"", $extra,
                    "\", starting with a letter or digit"
                );
                Err(Invalid::new($what, text, hint))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.0)
            }
        }

        serde_as_text!(@read $name);
    };
}

name!(
    /// The name that an agent gives its node.
    NodeName, "node name", "._-"
);
name!(
    /// One physical device, by the identity of its board. Never an index.
    DeviceId, "device id", "._-"
);
name!(
    /// An RDMA adapter and a port's number, as in `mlx5_0:1`, or an Ethernet interface.
    PortName, "port name", "._-:"
);
name!(
    /// A case, named like a path: `sort/pairs/f32-f64`.
    CaseName, "case name", "._-+/"
);

name!(
    /// Whom a credential is for: a node, a person or a program.
    MemberName, "name", "._-@"
);

impl From<&NodeName> for MemberName {
    fn from(node: &NodeName) -> Self {
        Self(node.0.clone())
    }
}

impl DeviceId {
    /// For a device that has no identity of its own, from a hash of where it is.
    pub fn derived(kind: crate::DeviceKind, hash: &[u8]) -> Self {
        let digits: String = hash.iter().take(6).map(|byte| format!("{byte:02x}")).collect();
        Self(format!("{kind}-{digits}").into())
    }

    pub fn is_derived(&self) -> bool {
        ["cpu-", "gpu-"].iter().any(|kind| self.0.starts_with(kind))
    }
}

impl CaseName {
    /// Stands in for the cases of a node or device that was not there to be planned for.
    pub fn roll_call() -> Self {
        Self("roll-call".into())
    }

    /// Whether a file on the node declares it.
    pub fn is_sites(&self) -> bool {
        self.suite() == "site"
    }

    /// Whether it tests the node around the devices, so that what it finds is no one device's.
    pub fn is_of_node(&self) -> bool {
        self.suite() == "host" || self.is_fabric()
    }

    pub fn is_fabric(&self) -> bool {
        self.suite() == "fabric"
    }

    /// Whether it runs through NCCL or RCCL.
    pub fn is_collective(&self) -> bool {
        self.0.starts_with("fabric/collective/")
    }

    /// The first part of the name.
    pub fn suite(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }
}

macro_rules! number {
    ($(#[$meta:meta])* $name:ident, $what:literal, $prefix:literal, $hint:literal) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                let digits = text.trim().strip_prefix($prefix).unwrap_or(text.trim());
                let number = match digits.strip_prefix("0x") {
                    Some(hex) => u64::from_str_radix(hex, 16),
                    None => digits.parse(),
                };
                number.map(Self).map_err(|_| Invalid::new($what, text, $hint))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, concat!($prefix, "{}"), self.0)
            }
        }

        serde_as_text!($name);
    };
}

number!(
    /// Counts up from 1 within a store.
    RunId, "run id", "", "use a run's number, such as 12"
);
number!(
    /// A result's place in the store's log.
    ResultId, "result id", "res-", "use an id such as res-12"
);
number!(
    /// The one source of a case's inputs.
    Seed, "seed", "", "use a whole number below 2^64, in decimal or as 0x..."
);

impl Seed {
    /// The seed of a long run's `round`. The first round uses the run's own.
    pub fn for_round(self, round: u32) -> Self {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        Self(self.0.wrapping_add(GOLDEN_RATIO.wrapping_mul(round.saturating_sub(1).into())))
    }
}

/// Counts up from a random start, so that work spooled for one farm means nothing to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShardId(pub u64);

/// Drawn at random for each new spool, so that a reimaged node may number its records afresh.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SpoolId(pub u64);

/// A coordinator's turn as the leader of a database that several share. Each is above the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub u64);

impl Epoch {
    /// That of a store which only one coordinator can open.
    pub const UNSHARED: Self = Self(0);

    /// Keeps the later of the two, and says whether a leader in `next` is to be obeyed.
    pub fn move_on_to(&mut self, next: Self) -> bool {
        *self = next.max(*self);
        next == *self || next == Self::UNSHARED
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_refuse_what_a_shell_or_a_path_would_act_on() {
        for bad in ["", "-rf", "..", "a b", "a/b", "a;b", "a\n", "gpu[1]", "é"] {
            assert!(bad.parse::<NodeName>().is_err(), "{bad:?}");
        }
        assert!("gpu-01.rack_2".parse::<NodeName>().is_ok());
    }

    #[test]
    fn numbers_read_as_they_are_written() {
        assert_eq!("0xff".parse(), Ok(Seed(255)));
        assert_eq!(u64::MAX.to_string().parse(), Ok(Seed(u64::MAX)));
        assert_eq!(ResultId(7).to_string().parse(), Ok(ResultId(7)));
        assert!("-1".parse::<Seed>().is_err());
    }

    #[test]
    fn a_deposed_leader_is_not_obeyed_but_a_farm_may_move_to_sled() {
        let mut latest = Epoch::UNSHARED;
        let obeyed = [5, 5, 7, 5, 0, 6, 7].map(|epoch| latest.move_on_to(Epoch(epoch)));
        assert_eq!(obeyed, [true, true, true, false, true, false, true]);
    }

    #[test]
    fn only_later_rounds_change_the_seed() {
        assert_eq!(Seed(5).for_round(1), Seed(5));
        assert_ne!(Seed(5).for_round(2), Seed(5).for_round(3));
    }
}
