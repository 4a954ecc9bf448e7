//! Conversions between the model and the generated types.

mod access;
mod agent;
mod case;
mod fabric;
mod fleet;
mod host;
mod node;
mod operator;
mod scalar;
pub mod trace;

/// A message that does not say what its type promises.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(String);

impl From<gpufarm_model::Invalid> for Malformed {
    fn from(invalid: gpufarm_model::Invalid) -> Self {
        Self(invalid.to_string())
    }
}

impl From<Malformed> for tonic::Status {
    fn from(malformed: Malformed) -> Self {
        Self::invalid_argument(malformed.0)
    }
}

/// A type of the model that travels as `P`.
pub trait Wire<P>: Sized {
    fn to_wire(self) -> P;

    fn from_wire(wire: P) -> Result<Self, Malformed>;
}

/// Converts a message field by field. A field that either side lacks does not compile. A field is
/// named twice where its names differ, the model's first. A `local` field does not travel.
macro_rules! message {
    ($model:ty => $wire:ty { $($field:ident $(= $other:ident)?),* $(,)? } $(local $local:ident)?) => {
        message!(@pairs $model, $wire, [$($local)?], $(($field, $($other)? $field))*);
    };
    (@pairs $model:ty, $wire:ty, [$($local:ident)?], $(($field:ident, $on_wire:ident $($unused:ident)?))*) => {
        impl $crate::Wire<$wire> for $model {
            fn to_wire(self) -> $wire {
                type Message = $wire;
                Message { $($on_wire: $crate::Wire::to_wire(self.$field)),* }
            }

            fn from_wire(wire: $wire) -> Result<Self, $crate::Malformed> {
                Ok(Self {
                    $($field: $crate::Wire::from_wire(wire.$on_wire)?,)*
                    $($local: Default::default())?
                })
            }
        }

        $crate::convert::nested!($model => $wire);
    };
}

/// Lets a message be a field of another. Left unset, it reads as an empty message.
macro_rules! nested {
    ($model:ty => $wire:ty) => {
        impl $crate::Wire<Option<$wire>> for $model {
            fn to_wire(self) -> Option<$wire> {
                Some($crate::Wire::<$wire>::to_wire(self))
            }

            fn from_wire(wire: Option<$wire>) -> Result<Self, $crate::Malformed> {
                $crate::Wire::<$wire>::from_wire(wire.unwrap_or_default())
            }
        }
    };
}

/// Converts an enum. A variant is named twice where its names differ.
macro_rules! enumeration {
    ($model:ty => $wire:ty { $($variant:ident $(= $other:ident)?),+ } $(else $default:ident)?) => {
        impl $crate::Wire<i32> for $model {
            fn to_wire(self) -> i32 {
                match self {
                    $(Self::$variant => enumeration!(@number $wire, $($other)? $variant)),+
                }
            }

            fn from_wire(number: i32) -> Result<Self, $crate::Malformed> {
                $(if number == 0 { return Ok(Self::$default) })?
                let mut all = <Self as gpufarm_model::StrEnum>::ALL.iter().copied();
                all.find(|variant| $crate::Wire::<i32>::to_wire(*variant) == number).ok_or_else(|| {
                    let name = stringify!($model);
                    $crate::convert::Malformed(format!("{name} is unset, or unknown ({number})"))
                })
            }
        }
    };
    (@number $wire:ty, $variant:ident $($unused:ident)?) => { <$wire>::$variant as i32 };
}

use {enumeration, message, nested};
