//! The paths by which work-items exchange data. See `exchange_lanes.cl` and `exchange_memory.cl`.

use std::{array, iter};

use gpufarm_kernels::{Target, sources};

use super::{
    Family,
    operation::{Inputs, Operation, hip, operation, ptx},
};
use crate::compute::{
    expected::Expected,
    isa::{self, HOPPER, Isa},
    vote::{GOLDEN_RATIO, fold},
};

/// With the kernel's other registers, most of the 64 that a work-item of the largest group can have.
pub const HELD_WORDS: usize = 36;

/// The steps of an operation that makes many between two barriers.
pub const BURST: usize = 48;

const MEMORY: Family =
    Family { sources: &[sources::EXCHANGE_MEMORY], sets: 1, local_words: 4, ..Family::DEFAULT };

pub const FAMILIES: &[Family] = &[
    Family {
        name: "exchange/lanes",
        about: "Shuffles, votes and sums across the lanes of a wave",
        needs: "wave operations that this back end can reach",
        sources: &[sources::EXCHANGE_LANES],
        operations: LANES,
        ..Family::DEFAULT
    },
    Family {
        name: "exchange/local",
        about: "Messages through local memory, as words, vectors and matrix tiles",
        operations: &[
            operation("local_vector", "a", partners_message),
            operation("local_scalar", "a", partners_message),
            operation("load_matrix", "a", load_matrix).only(hip_ptx::<80>),
            operation("store_matrix", "a", store_matrix).only(hip_ptx::<90>),
            operation("transpose_matrix", "a", |x| x.integer(|a, _, _| digest(message(next(a)))))
                .only(hip_ptx::<90>),
            operation("barrier_count", "a", |x| {
                Expected::exactly((0..x.group).map(|item| (x.a_of)(item) >> 31).sum::<u32>())
            })
            .only(hip_ptx::<80>),
        ],
        ..MEMORY
    },
    Family {
        name: "exchange/atomics",
        about: "Atomic operations on local and global memory",
        operations: ATOMICS,
        global_words: 1,
        ..MEMORY
    },
    Family {
        name: "exchange/caches",
        about: "Messages through the caches, the constant cache and the register file",
        operations: &[
            operation("global_vector", "a", |x| {
                let sent = iter::once(partners_a(x)).chain(burst(partners_a(x))).take(4);
                Expected::exactly(fold(
                    digest_of_messages(sent),
                    digest(message((x.a_of)(x.item ^ 1))),
                ))
            }),
            operation("constant_load", "a", |x| {
                x.integer(|a, _, _| a ^ ((x.uniform >> 24 ^ a & 1) + 1).wrapping_mul(GOLDEN_RATIO))
            }),
            operation("registers", "a", |x| x.integer(|a, _, _| registers(a))),
            operation("private_array", "a", |x| {
                x.integer(|a, _, _| burst(a).take(16).fold(0, fold))
            })
            .only(ptx::<80>),
        ],
        global_words: 32,
        ..MEMORY
    },
    Family {
        name: "exchange/copies",
        about: "Asynchronous, bulk and tensor copies between global and local memory",
        time: "2s",
        needs: "asynchronous copies that this back end can reach",
        sources: &[sources::EXCHANGE_MEMORY, sources::EXCHANGE_BARRIER, sources::EXCHANGE_COPIES],
        operations: COPIES,
        // The last word of each work-item makes room for the tensor map.
        global_words: 5,
        ..MEMORY
    },
    Family {
        name: "exchange/cluster",
        about: "Messages through the local memory of another compute unit",
        time: "2s",
        needs: "clusters that this back end can reach",
        sources: &[sources::EXCHANGE_MEMORY, sources::EXCHANGE_BARRIER, sources::EXCHANGE_CLUSTER],
        operations: &[
            operation("cluster_store_burst", "a", |x| {
                Expected::exactly(digest_of_messages(burst((x.a_of)(x.item ^ 1)).take(BURST / 4)))
            })
            .counting(BURST / 4)
            .only(ptx::<90>),
            operation("cluster_store", "a", partners_message).only(ptx::<90>),
            operation("cluster_async_store", "a", partners_message).only(ptx::<90>),
        ],
        ..MEMORY
    },
];

const LANES: &[Operation] = &[
    operation("shuffle", "ab", |x| shuffle(x, |_| Some(x.operands[1] as usize % lanes(x))))
        .only(has_waves),
    operation("shuffle_xor", "a", |x| shuffle(x, |lane| Some(lane ^ 21))).only(has_waves),
    operation("shuffle_down", "a", |x| shuffle(x, |lane| Some(lane + 3))).only(has_waves),
    operation("shuffle_up", "a", |x| shuffle(x, |lane| lane.checked_sub(6))).only(has_waves),
    operation("ballot", "a", |x| {
        let votes = wave(x).into_iter().rfold(0, |votes, a| votes << 1 | u64::from(a >> 31));
        Expected::exactly((votes as u32).wrapping_add(((votes >> 32) as u32).wrapping_mul(3)))
    })
    .only(has_waves),
    operation("vote_any", "ab", |x| {
        x.integer(|a, b, _| if wave(x).iter().any(|&a| a < 0x0600_0000) { b } else { a })
    })
    .only(has_waves),
    operation("wave_sum", "a", |x| {
        Expected::exactly(wave(x).into_iter().fold(0, u32::wrapping_add))
    })
    .only(ptx::<80>),
];

const ATOMICS: &[Operation] = &[
    operation("local_atomic_add", "a", add_twice),
    operation("local_atomic_maximum", "a", |x| {
        x.integer(|a, _, _| fold(partners_a(x), a.max(partners_a(x))))
    }),
    operation("global_atomic_add", "a", add_twice),
    operation("global_atomic_compare_exchange", "a", |x| {
        x.integer(|a, _, _| fold(a ^ partners_a(x), !partners_a(x)))
    }),
    operation("local_atomic_add_burst", "a", add_burst).counting(BURST),
    operation("global_atomic_add_burst", "a", add_burst).counting(BURST),
    operation("global_atomic_xor_burst", "a", xor_burst).counting(BURST),
    operation("global_atomic_add_f32", "a", |x| {
        let [a, b] = [x.words()[0], partners_a(x)].map(f32::from_bits);
        // These atomics flush denormals.
        let is_specified = [a, b, a + b].iter().all(|number| number.is_normal());
        if is_specified { Expected::exactly((a + b).to_bits()) } else { Expected::ANY }
    })
    .only(hip_ptx::<80>),
];

const COPIES: &[Operation] = &[
    operation("async_copy", "a", |x| {
        let senders = (1..=BURST).map(|step| (x.item + 34 * step) % x.group);
        Expected::exactly(digest_of_messages(senders.map(x.a_of)))
    })
    .counting(BURST)
    .only(hip_ptx::<80>),
    operation("bulk_load", "a", partners_message).only(ptx::<90>),
    operation("tensor_load", "a", partners_message).only(is_hopper),
    operation("tensor_store", "a", |x| {
        Expected::exactly(digest(message(partners_a(x).wrapping_mul(GOLDEN_RATIO))))
    })
    .only(is_hopper),
    operation("tensor_reduce", "a", |x| {
        let a = partners_a(x);
        Expected::exactly(digest(message(a.wrapping_mul(GOLDEN_RATIO).wrapping_add(!a))))
    })
    .only(is_hopper),
];

fn has_waves(target: &Target) -> bool {
    ptx::<80>(target) || (hip(target) && target.architecture.starts_with("gfx"))
}

fn hip_ptx<const CAPABILITY: u32>(target: &Target) -> bool {
    hip(target) && ptx::<CAPABILITY>(target)
}

fn is_hopper(target: &Target) -> bool {
    Isa::of(target) == HOPPER
}

fn lanes(inputs: &Inputs<'_>) -> usize {
    isa::lanes(inputs.target).unwrap_or(1)
}

/// The `a` of each lane of the work-item's wave.
fn wave(inputs: &Inputs<'_>) -> Vec<u32> {
    let first = inputs.item - inputs.item % lanes(inputs);
    (first..first + lanes(inputs)).map(inputs.a_of).collect()
}

/// A lane whose source lies outside the wave keeps its own value.
fn shuffle(inputs: &Inputs<'_>, source: impl Fn(usize) -> Option<usize>) -> Expected {
    let (wave, lane) = (wave(inputs), inputs.item % lanes(inputs));
    Expected::exactly(*source(lane).and_then(|source| wave.get(source)).unwrap_or(&wave[lane]))
}

fn partners_a(inputs: &Inputs<'_>) -> u32 {
    (inputs.a_of)(inputs.item ^ (inputs.group / 2 + 5))
}

fn message(a: u32) -> [u32; 4] {
    [1, 0x2c1b_3c6d, 0x297a_2d39, 0xd251_1f53].map(|factor| a.wrapping_mul(factor))
}

fn digest(words: [u32; 4]) -> u32 {
    words.into_iter().fold(0, fold)
}

fn next(word: u32) -> u32 {
    word.rotate_left(7).wrapping_mul(GOLDEN_RATIO)
}

/// The words that follow `a`.
fn burst(a: u32) -> impl Iterator<Item = u32> {
    iter::successors(Some(next(a)), |&word| Some(next(word))).take(BURST)
}

fn digest_of_messages(words: impl Iterator<Item = u32>) -> u32 {
    words.map(message).map(digest).fold(0, fold)
}

fn add_burst(inputs: &Inputs<'_>) -> Expected {
    inputs.integer(|a, _, _| burst(partners_a(inputs)).fold(a, u32::wrapping_add))
}

/// The work-item sees each value of its partner's cell, and then the last of its own.
fn xor_burst(inputs: &Inputs<'_>) -> Expected {
    let (own, partners) = (inputs.words()[0], partners_a(inputs));
    let (seen, _) =
        burst(own).fold((0, partners), |(seen, cell), word| (fold(seen, cell), cell ^ word));
    Expected::exactly(fold(seen, burst(partners).fold(own, |cell, word| cell ^ word)))
}

fn partners_message(inputs: &Inputs<'_>) -> Expected {
    Expected::exactly(digest(message(partners_a(inputs))))
}

/// Lane `8 * matrix + row` holds a row in memory, and lane `4 * row + column` a word of each matrix.
fn load_matrix(inputs: &Inputs<'_>) -> Expected {
    let (wave, lane) = (wave(inputs), inputs.item % 32);
    Expected::exactly(digest(array::from_fn(|matrix| {
        message(wave[8 * matrix + lane / 4])[lane % 4]
    })))
}

fn store_matrix(inputs: &Inputs<'_>) -> Expected {
    let (wave, lane) = (wave(inputs), inputs.item % 32);
    Expected::exactly(digest(array::from_fn(|column| {
        message(wave[4 * (lane % 8) + column])[lane / 8]
    })))
}

fn add_twice(inputs: &Inputs<'_>) -> Expected {
    let added =
        partners_a(inputs).wrapping_mul(GOLDEN_RATIO).wrapping_add(!(inputs.a_of)(inputs.item ^ 1));
    inputs.integer(|a, _, _| a.wrapping_add(added))
}

fn registers(mut a: u32) -> u32 {
    let held = [(); HELD_WORDS].map(|()| {
        a = a.wrapping_mul(a).wrapping_add(a.rotate_left(9));
        a
    });
    held.into_iter().rfold(0, fold)
}
