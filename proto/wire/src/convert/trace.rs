//! `Trace`, by hand. A map travels as a list of entries, and read as one it needs no tree and no
//! copy of its keys. With the generated type, telemetry was most of the cost of reading a result.

use gpufarm_model::{ByGauge, StrEnum};
use prost::Message;
use prost::bytes::Bytes;

use super::{Malformed, Wire, message};
use crate::pb;

#[derive(Clone, PartialEq, Message)]
pub struct Trace {
    #[prost(uint32, tag = "1")]
    samples: u32,
    #[prost(message, repeated, tag = "2")]
    levels: Vec<Level>,
    #[prost(message, repeated, tag = "3")]
    counters: Vec<Counter>,
    #[prost(message, repeated, tag = "4")]
    flags: Vec<Flag>,
}

message!(gpufarm_model::Trace => Trace { samples, levels, counters, flags });

macro_rules! entry {
    ($entry:ident, $model:ty, #[$encoding:meta] $value:ty) => {
        #[derive(Clone, PartialEq, Message)]
        struct $entry {
            #[prost(bytes = "bytes", tag = "1")]
            key: Bytes,
            #[$encoding]
            value: $value,
        }

        /// Gauges that only a later version knows are left out.
        impl Wire<Vec<$entry>> for ByGauge<$model> {
            fn to_wire(self) -> Vec<$entry> {
                let entries = self.iter().map(|(gauge, value)| $entry {
                    key: gauge.word().into(),
                    value: value.to_wire(),
                });
                entries.collect()
            }

            fn from_wire(entries: Vec<$entry>) -> Result<Self, Malformed> {
                let known = entries.into_iter().filter_map(|it| Some((gauge(&it.key)?, it.value)));
                known.map(|(gauge, value)| Ok((gauge, Wire::from_wire(value)?))).collect()
            }
        }
    };
}

entry!(Level, gpufarm_model::Level, #[prost(message, optional, tag = "2")] Option<pb::Level>);
entry!(
    Counter,
    u64,
    #[prost(uint64, tag = "2")]
    u64
);
entry!(Flag, std::time::Duration, #[prost(message, optional, tag = "2")] Option<prost_types::Duration>);

fn gauge(key: &[u8]) -> Option<gpufarm_model::Gauge> {
    str::from_utf8(key).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::time::Duration;

    use gpufarm_model::Gauge;

    use super::*;

    /// What would have been generated.
    #[derive(PartialEq, Message)]
    struct Maps {
        #[prost(btree_map = "string, message", tag = "2")]
        levels: BTreeMap<String, pb::Level>,
        #[prost(btree_map = "string, uint64", tag = "3")]
        counters: BTreeMap<String, u64>,
        #[prost(btree_map = "string, message", tag = "4")]
        flags: BTreeMap<String, prost_types::Duration>,
    }

    #[test]
    fn it_travels_as_its_maps_would() {
        let mut maps = Maps {
            levels: [("power_w".into(), pb::Level { least: 1.0, mean: 2.0, most: 3.0 })].into(),
            counters: [("ecc_corrected".into(), 0), ("link_errors".into(), 4), ("new".into(), 5)]
                .into(),
            flags: [("mig_on".into(), Duration::ZERO.to_wire())].into(),
        };
        let trace = gpufarm_model::Trace::from_wire(Trace::decode(&*maps.encode_to_vec()).unwrap())
            .unwrap();
        assert_eq!(trace.counters.get(&Gauge::LinkErrors), Some(&4));
        maps.counters.remove("new");
        assert_eq!(Maps::decode(&*Wire::<Trace>::to_wire(trace).encode_to_vec()).unwrap(), maps);
    }
}
