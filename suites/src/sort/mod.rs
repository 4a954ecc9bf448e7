//! A stable merge sort. It exercises local memory, barriers, divergent branches, accesses of
//! every width and, in `sort/throughput`, gigabytes of device memory.

mod exact;
mod merge;
mod throughput;
mod types;

use std::time::Duration;

use gpufarm_model::{Better, ParamKind, ParamSpec};

use crate::framework::Case;
pub use merge::{Arrays, MergeSort, Tuning};
pub use types::{Element, Scalar, Types};

const ASCENDING: bool = false;
const DESCENDING: bool = true;

const TYPES: [(Element, Element, bool); 14] = {
    use Scalar::{Bf16, F16, F32, F64, I8, I16, I32, U8, U16, U64};
    [
        (Element::one(U16), Element::one(I32), ASCENDING),
        (Element::one(I8), Element::two(F32), ASCENDING),
        (Element::one(I32), Element::one(I32), ASCENDING),
        (Element::two(I32), Element::two(I32), ASCENDING),
        (Element::one(U64), Element::one(U64), ASCENDING),
        (Element::one(F32), Element::one(F64), ASCENDING),
        (Element::one(I8), Element::one(I8), ASCENDING),
        (Element::one(U8), Element::one(U8), ASCENDING),
        (Element::one(F16), Element::one(F16), ASCENDING),
        (Element::one(Bf16), Element::one(Bf16), ASCENDING),
        (Element::one(I32), Element::one(F32), DESCENDING),
        (Element::one(I16), Element::two(I32), ASCENDING),
        (Element::one(F64), Element::two(F64), ASCENDING),
        (Element::two(F32), Element::two(F64), ASCENDING),
    ]
};

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (kind, pairs) in [("keys", false), ("pairs", true)] {
        for (key, value, descending) in TYPES {
            let name =
                format!("sort/{kind}/{key}-{value}{}", if descending { "-descending" } else { "" });
            let about = format!("Sorted {kind} of many sizes equal the host's stable sort");
            let types = Types { key, value: pairs.then_some(value), descending };
            let seeds = "How many sets of inputs to sort";
            let largest =
                ParamSpec::new("largest", ParamKind::Count, "2^20", "Skips the sizes above this");
            cases.push(
                Case::new(&name, &about, move |trial| exact::run(trial, types))
                    .version(2)
                    .param(largest.between("10", "2^20"))
                    .needs("f64", move |target| target.f64 || !types.uses_f64())
                    .programs(move |target| {
                        [MergeSort::program(types, Tuning::QuickToCompile, target)]
                    })
                    .param(
                        ParamSpec::new("seeds", ParamKind::Count, "1", seeds).between("1", "100"),
                    ),
            );
        }
    }
    let keys = "How many keys to sort; a small device or a CPU does fewer";
    let pairs = "1 gives each key a 32-bit value";
    cases.push(
        Case::new(
            "sort/throughput",
            "Sorts u32 keys at full speed, and checks each",
            throughput::run,
        )
        .version(2)
        .programs(|target| [false, true].map(|pairs| throughput::program(pairs, target)))
        .param(ParamSpec::new("keys", ParamKind::Count, "2^28", keys).between("1", "2^30"))
        .param(ParamSpec::new("pairs", ParamKind::Count, "0", pairs).between("0", "1"))
        .metric("keys", "keys", Better::Neither)
        .metric("keys_per_second", "keys/s", Better::Higher)
        .estimate(Duration::from_millis(500)),
    );
    cases
}
