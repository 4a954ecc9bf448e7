//! Numbers, text, times and collections.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpufarm_model::{
    Aspect, ByGauge, CaseName, Counter, Counts, DeviceId, Field, FindingCode, Gauge, Group,
    LinkRate, MemberName, NodeName, Params, Pattern, PciAddress, PortName, Remedy, ResultId, RunId,
    Seed, ServiceState, ShardId, SpoolId, Timestamp, WaitKind, hostlist,
};

use super::{Malformed, Wire};

/// No duration is longer, so that adding one to a time cannot overflow.
const CENTURY: Duration = Duration::from_secs(100 * 366 * 86_400);

macro_rules! wire {
    ($($model:ty),+ => $wire:ty, |$value:ident| $to:expr, |$sent:ident| $from:expr) => {$(
        impl Wire<$wire> for $model {
            fn to_wire(self) -> $wire {
                let $value = self;
                $to
            }

            fn from_wire($sent: $wire) -> Result<Self, Malformed> {
                Ok($from)
            }
        }
    )+};
}

pub(super) use wire;

macro_rules! unchanged {
    ($($type:ty),+) => { $(wire!($type => $type, |value| value, |value| value);)+ };
}

unchanged!(bool, u32, u64, f64, String);
wire!(ShardId, SpoolId => u64, |id| id.0, |number| Self(number));
wire!(u8 => u32, |small| small.into(), |number| number.try_into().unwrap_or(u8::MAX));
wire!(LinkRate => u32, |rate| rate.0, |megabits| Self(megabits));
wire!(Params => BTreeMap<String, String>, |params| params.0, |map| Self(map));
wire!(
    NodeName, MemberName, DeviceId, CaseName, RunId, ResultId, Seed, PciAddress, Pattern, Field, Group,
    WaitKind, PortName, ServiceState => String,
    |value| value.to_string(),
    |text| text.parse()?
);
wire!(
    Option<PciAddress> => String,
    |pci| pci.map(|pci| pci.to_string()).unwrap_or_default(),
    |text| (!text.is_empty()).then(|| text.parse()).transpose()?
);
// A later coordinator may have more of these, and its reports must still be readable.
wire!(FindingCode => String, |code| code.to_string(), |text| text.parse().unwrap_or(Self::Unrecognised));
wire!(Remedy => String, |remedy| remedy.to_string(), |text| text.parse().unwrap_or(Self::Watch));

wire!(
    Duration => prost_types::Duration,
    |duration| duration.min(CENTURY).try_into().unwrap_or_default(),
    |duration| {
                let sane = Self::try_from(duration).ok().filter(|&duration| duration <= CENTURY);
        sane.ok_or_else(|| Malformed("a duration is negative, or over a century".into()))?
    }
);
super::nested!(Duration => prost_types::Duration);

wire!(
    Timestamp => prost_types::Timestamp,
    |time| prost_types::Timestamp { seconds: (time.0 / 1000) as i64, nanos: (time.0 % 1000) as i32 * 1_000_000 },
    |time| {
        let millis = time.seconds.saturating_mul(1000).saturating_add(i64::from(time.nanos) / 1_000_000);
        Self(millis.try_into().unwrap_or(0))
    }
);
super::nested!(Timestamp => prost_types::Timestamp);

wire!(
    Counts => BTreeMap<String, u64>,
    |counts| counts.iter().map(|(outcome, count)| (outcome.to_string(), count)).collect(),
    |map| {
        let mut counts = Self::default();
        for (outcome, count) in map {
            counts.add(outcome.parse()?, count);
        }
        counts
    }
);

wire!(
    BTreeSet<NodeName> => Vec<String>,
    |names| (!names.is_empty()).then(|| hostlist::fold(&names)).into_iter().collect(),
    |lists| if lists.is_empty() { Self::new() } else { hostlist::expand(&lists.join(","))? }
);

impl<P, T: Wire<P>> Wire<Option<P>> for Option<T> {
    fn to_wire(self) -> Option<P> {
        self.map(T::to_wire)
    }

    fn from_wire(wire: Option<P>) -> Result<Self, Malformed> {
        wire.map(T::from_wire).transpose()
    }
}

impl<P, T: Wire<P>> Wire<Vec<P>> for Vec<T> {
    fn to_wire(self) -> Vec<P> {
        self.into_iter().map(T::to_wire).collect()
    }

    fn from_wire(wire: Vec<P>) -> Result<Self, Malformed> {
        // `collect` would keep the decoder's spare room, in lists that are held for every node.
        let mut items = Vec::with_capacity(wire.len());
        for item in wire {
            items.push(T::from_wire(item)?);
        }
        Ok(items)
    }
}

impl<P, T: Wire<P>> Wire<BTreeMap<String, P>> for BTreeMap<String, T> {
    fn to_wire(self) -> BTreeMap<String, P> {
        self.into_iter().map(|(key, value)| (key, value.to_wire())).collect()
    }

    fn from_wire(wire: BTreeMap<String, P>) -> Result<Self, Malformed> {
        wire.into_iter().map(|(key, value)| Ok((key, T::from_wire(value)?))).collect()
    }
}

/// Keys that only a later version knows are left out.
macro_rules! keyed_by {
    ($($key:ty),+) => {$(
        impl<P, T: Wire<P>> Wire<BTreeMap<String, P>> for BTreeMap<$key, T> {
            fn to_wire(self) -> BTreeMap<String, P> {
                self.into_iter().map(|(key, value)| (key.to_string(), value.to_wire())).collect()
            }

            fn from_wire(wire: BTreeMap<String, P>) -> Result<Self, Malformed> {
                let known = wire.into_iter().filter_map(|(key, it)| Some((key.parse().ok()?, it)));
                known.map(|(key, value)| Ok((key, T::from_wire(value)?))).collect()
            }
        }
    )+};
}

keyed_by!(Gauge, Counter, Aspect, PciAddress, PortName, NodeName);

wire!(
    ByGauge<f64> => BTreeMap<String, f64>,
    |gauges| gauges.iter().map(|(gauge, &value)| (gauge.to_string(), value)).collect(),
    |map| map.into_iter().filter_map(|(key, value)| Some((key.parse().ok()?, value))).collect()
);
