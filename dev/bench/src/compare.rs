//! Our figures, from the very cases that the farm runs, beside the vendor's.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
};

use anyhow::{Result, anyhow, ensure};
use gpufarm_kernels::{Device, Vendor};
use gpufarm_model::{Outcome, Seed};

use crate::{baseline::Baseline, subject::observe};

struct Comparison {
    title: &'static str,
    case: &'static str,
    params: &'static [(&'static str, &'static str)],
    metric: &'static str,
    baseline: Baseline,
    /// The baseline's figure, which is in the metric's unit.
    figure: &'static str,
    /// The unit that is shown, and how many of the metric's make one.
    unit: (&'static str, f64),
}

const CUB: Baseline =
    Baseline { source: include_str!("../baselines/sort.cu"), libraries: &["-lcurand"] };
const CURAND: Baseline =
    Baseline { source: include_str!("../baselines/rng.cu"), libraries: &["-lcurand"] };

const COPY: Baseline = Baseline { source: include_str!("../baselines/copy.cu"), libraries: &[] };
const CUBLAS: Baseline = Baseline {
    source: include_str!("../baselines/gemm.cu"),
    libraries: &["-lcublas", "-lcublasLt"],
};

const SORT: Comparison = Comparison {
    title: "Merge sort, 2^28 keys, against CUB",
    case: "sort/throughput",
    params: &[],
    metric: "keys_per_second",
    baseline: CUB,
    figure: "keys",
    unit: ("G/s", 1e9),
};

const XORWOW: Comparison = Comparison {
    title: "XORWOW, 2^28 values, against cuRAND",
    case: "rng/throughput",
    params: &[],
    metric: "values_per_second",
    baseline: CURAND,
    figure: "xorwow",
    unit: ("G/s", 1e9),
};

/// Within the card, both sides count bytes read plus bytes written.
const fn bandwidth(title: &'static str, case: &'static str) -> Comparison {
    Comparison {
        title,
        case,
        params: &[],
        metric: "bytes_per_second",
        baseline: COPY,
        figure: "copy",
        unit: ("GB/s", 1e9),
    }
}

const SGEMM: Comparison = Comparison {
    title: "Verified f32, against cuBLAS SGEMM",
    case: "compute/f32",
    params: &[("time", "2s")],
    metric: "operations_per_second",
    baseline: CUBLAS,
    figure: "f32",
    unit: ("TFLOP/s", 1e12),
};

const COMPARISONS: &[Comparison] = &[
    SORT,
    Comparison {
        title: "Merge sort, 2^28 pairs, against CUB",
        params: &[("pairs", "1")],
        figure: "pairs",
        ..SORT
    },
    XORWOW,
    Comparison { title: "XORWOW, 2^28 values, against plain writes", figure: "write", ..XORWOW },
    bandwidth("Own address, against a copy", "memory/own-address"),
    bandwidth("Walking ones, against a copy", "memory/walking-ones"),
    bandwidth("Moving inversions, against a copy", "memory/moving-inversions"),
    bandwidth("Random data, against a copy", "memory/random"),
    bandwidth("Block move, against a copy", "memory/block-move"),
    bandwidth("Stride, against a copy", "memory/stride"),
    SGEMM,
    Comparison {
        title: "Verified bf16 products, against cuBLAS",
        case: "compute/full-range/bf16",
        figure: "bf16",
        ..SGEMM
    },
    Comparison {
        title: "Verified FP8 products, against cuBLASLt",
        case: "compute/matrix/fp8-e4m3",
        figure: "fp8",
        ..SGEMM
    },
    Comparison {
        figure: "upload",
        ..bandwidth("Host to device, against cudaMemcpy", "transfer/host-to-device")
    },
    Comparison {
        figure: "download",
        ..bandwidth("Device to host, against cudaMemcpy", "transfer/device-to-host")
    },
];

pub fn run(devices: &[Device], prefixes: &[String]) -> Result<()> {
    let wanted = |row: &&Comparison| {
        prefixes.is_empty() || prefixes.iter().any(|prefix| row.case.starts_with(prefix))
    };
    let rows: Vec<_> = COMPARISONS.iter().filter(wanted).collect();
    ensure!(!rows.is_empty(), "no comparison has a case that starts so");
    let target = devices[0].target();
    ensure!(target.vendor == Vendor::Nvidia, "the baselines need an NVIDIA GPU");
    let figures = measure(rows.iter().map(|row| row.baseline).collect(), &target.architecture)?;

    let backends: String =
        devices.iter().map(|device| format!(" {} |", device.target().backend)).collect();
    println!("\n| | Baseline |{backends}\n|{}", " --- |".repeat(2 + devices.len()));
    for row in rows {
        let (unit, scale) = row.unit;
        let Some(theirs) = figures[&row.baseline].get(row.figure) else {
            println!("| {} | not on this GPU |", row.title);
            continue;
        };
        let mut line = format!("| {} | {:.1} {unit} |", row.title, theirs / scale);
        for device in devices {
            let params = row.params.iter().copied().collect();
            let seen = observe(device, &row.case.parse()?, &params, Seed(1))?;
            // A figure counts only if the answers behind it were right.
            line += &match seen.metrics.get(row.metric).filter(|_| seen.outcome == Outcome::Pass) {
                Some(ours) => format!(" {:.1} {unit}, {:.2}x |", ours / scale, ours / theirs),
                None => format!(" {}: {} |", seen.outcome, seen.message),
            };
        }
        println!("{line}");
    }
    Ok(())
}

/// Compiles the baselines side by side, and then gives each the card to itself.
fn measure(
    baselines: BTreeSet<Baseline>,
    architecture: &str,
) -> Result<BTreeMap<Baseline, BTreeMap<String, f64>>> {
    let built: Vec<_> = thread::scope(|scope| {
        let builds: Vec<_> =
            baselines.iter().map(|baseline| scope.spawn(|| baseline.build(architecture))).collect();
        builds
            .into_iter()
            .map(|build| build.join().map_err(|_| anyhow!("a build panicked"))?)
            .collect::<Result<_>>()
    })?;
    baselines
        .into_iter()
        .zip(built)
        .map(|(baseline, built)| Ok((baseline, built.measure()?)))
        .collect()
}
