//! One training step of an attention block, which the host repeats bit for bit. See `training.cl`.
//!
//! Every device is held to the same bits, so the operators' digests agree between any two that pass.

use std::array;

use gpufarm_kernels::{Program, Target, sources};

use super::{
    expected::Expected,
    isa::Isa,
    vote::{self, Description, Layout, Session, Step, Trace, Workload, derive_key, fold, scramble},
};
use crate::framework::{Case, Result, Trial};

const SIDE: usize = 16;
const ELEMENTS: usize = SIDE * SIDE;
/// In the order in which they run. These are also their names in the kernel.
const OPERATORS: [&str; 19] = [
    "EMBEDDING",
    "NORMALISATION",
    "QUERY",
    "KEY",
    "VALUE",
    "SCORES",
    "SOFTMAX",
    "ATTENTION",
    "LOSS_GRADIENT",
    "VALUE_GRADIENT",
    "SOFTMAX_GRADIENT",
    "SCORES_GRADIENT",
    "QUERY_GRADIENT",
    "KEY_GRADIENT",
    "WEIGHT_GRADIENT",
    "NORMALISATION_GRADIENT",
    "EMBEDDING_GRADIENT",
    "SCATTER",
    "ADAM",
];
const LAYOUT: Layout = Layout {
    group: ELEMENTS,
    channels: OPERATORS.len(),
    traced_items: ELEMENTS,
    trace_words: OPERATORS.len(),
};
/// The products of two tensors in a step, which are nearly all of its work.
const PRODUCTS: usize = 13;

pub fn case() -> Case {
    let about = "A small transformer's training step equals the host's, operator by operator";
    vote::case("training", about, "500ms", run).programs(|target| [program(target)])
}

fn program(target: &Target) -> Program {
    let program =
        LAYOUT.define(Isa::of(target).program().then(sources::TRAINING)).define("SIDE", SIDE);
    OPERATORS
        .into_iter()
        .enumerate()
        .fold(program, |program, (channel, name)| program.define(name, channel))
}

fn run(trial: &mut Trial<'_>) -> Result {
    let kernel = trial.device.kernel(&program(trial.target()), "training")?;
    let mut session = Session::new(trial, Box::new(Training), kernel, None)?;
    let first = session.start(trial, 1)?;
    let first = session.wait(trial, first)?;
    if let Some(words) = first.agreed_trace() {
        for (channel, name) in OPERATORS.into_iter().enumerate() {
            let digest = words[channel..].iter().step_by(OPERATORS.len()).copied().fold(0, fold);
            trial.detail(&format!("digest.{}", name.to_lowercase()), format_args!("{digest:08x}"));
        }
    }
    match session.judge(trial, &first) {
        Ok(()) => vote::sustain(trial, &mut session),
        stopped => session.conclude(trial, stopped),
    }
}

struct Training;

impl Workload for Training {
    fn layout(&self) -> Layout {
        LAYOUT
    }

    fn operations(&self) -> usize {
        PRODUCTS * 2 * SIDE * ELEMENTS
    }

    fn steps(&self, trace: Trace<'_>) -> Vec<Step> {
        let tensors = &step(derive_key(trace.key, trace.round));
        let steps = trace.items(LAYOUT).flat_map(|(item, words)| {
            words.iter().enumerate().map(move |(index, &actual)| {
                let expected =
                    Expected::exactly(tensors[index][item / SIDE][item % SIDE].to_bits());
                Step {
                    item,
                    index,
                    channel: Some(index),
                    expected,
                    actual: actual.into(),
                    bytes: 4,
                }
            })
        });
        steps.collect()
    }

    fn describe(&self, _: Trace<'_>, step: &Step) -> Description {
        let operation = format!(
            "{}[{}][{}]",
            self.channel_name(step.index),
            step.item / SIDE,
            step.item % SIDE
        );
        Description { operation, details: Vec::new() }
    }

    fn channel_name(&self, channel: usize) -> String {
        OPERATORS[channel].to_lowercase()
    }
}

type Tensor = [[f32; SIDE]; SIDE];

fn tensor(element: impl Fn(usize, usize) -> f32) -> Tensor {
    array::from_fn(|row| array::from_fn(|column| element(row, column)))
}

fn inner(a: &[f32; SIDE], b: &[f32; SIDE]) -> f32 {
    a.iter().zip(b).fold(0.0, |sum, (a, &b)| a.mul_add(b, sum))
}

fn transposed(a: &Tensor) -> Tensor {
    tensor(|row, column| a[column][row])
}

fn times_transposed(a: &Tensor, b: &Tensor) -> Tensor {
    tensor(|row, column| inner(&a[row], &b[column]))
}

fn times(a: &Tensor, b: &Tensor) -> Tensor {
    times_transposed(a, &transposed(b))
}

fn exponential(x: f32) -> f32 {
    let y = x.max(-16.0) / 32.0;
    let series = [1.0 / 6.0, 0.5, 1.0, 1.0]
        .into_iter()
        .fold(1.0 / 24.0, |sum: f32, term| sum.mul_add(y, term));
    (0..5).fold(series, |power, _| power * power)
}

fn inverse_root(x: f32) -> f32 {
    let guess = f32::from_bits(0x5f40_0000 - (x.to_bits() >> 1));
    (0..4).fold(guess, |y, _| y * (-0.5 * x * y).mul_add(y, 1.5))
}

/// A position attends to itself and to those before it.
fn causal_softmax(scores: &Tensor) -> Tensor {
    array::from_fn(|row| {
        let seen = &scores[row][..=row];
        let highest = seen.iter().copied().fold(f32::MIN, f32::max);
        let root = inverse_root(
            seen.iter().fold(0.0, |total, score| total + exponential(score - highest)),
        );
        array::from_fn(|column| {
            seen.get(column).map_or(0.0, |score| exponential(score - highest) * (root * root))
        })
    })
}

/// The result of each operator.
fn step(key: u32) -> [Tensor; OPERATORS.len()] {
    let [table, target, momentum, variance, weights @ ..]: [Tensor; 7] = array::from_fn(|stream| {
        let bits = |index: usize| scramble(key.wrapping_add((stream * ELEMENTS + index) as u32));
        tensor(|row, column| (bits(row * SIDE + column) as i32 >> 8) as f32 / (1 << 23) as f32)
    });
    let weights = weights.map(|weights| tensor(|row, column| 0.5 * weights[row][column]));
    let tokens: [usize; SIDE] =
        array::from_fn(|position| (scramble((!key).wrapping_add(position as u32)) >> 28) as usize);
    let share = 1.0 / SIDE as f32;

    let embedding = tokens.map(|token| table[token]);
    let scales = embedding.map(|row| inverse_root(inner(&row, &row).mul_add(share, 1.0 / 65536.0)));
    let normalised = tensor(|row, column| embedding[row][column] * scales[row]);
    let [query, keys, value] = weights.map(|weights| times(&normalised, &weights));
    let scores = times_transposed(&query, &keys).map(|row| row.map(|score| 0.25 * score));
    let softmax = causal_softmax(&scores);
    let mixed = times(&softmax, &value);
    let attention = tensor(|row, column| mixed[row][column] + embedding[row][column]);

    let d_loss = tensor(|row, column| attention[row][column] - target[row][column]);
    let d_value = times(&transposed(&softmax), &d_loss);
    let d_softmax = times_transposed(&d_loss, &value);
    let d_scores = tensor(|row, column| {
        0.25 * softmax[row][column]
            * (d_softmax[row][column] - inner(&softmax[row], &d_softmax[row]))
    });
    let (d_query, d_keys) = (times(&d_scores, &keys), times(&transposed(&d_scores), &query));
    let d_weights = times(&transposed(&normalised), &d_query);
    let [x, y, z] =
        [0, 1, 2].map(|part| times_transposed([&d_query, &d_keys, &d_value][part], &weights[part]));
    let d_normalised = tensor(|row, column| x[row][column] + y[row][column] + z[row][column]);
    let d_embedding = tensor(|row, column| {
        let along = inner(&d_normalised[row], &normalised[row]) * share;
        let across = (-along).mul_add(normalised[row][column], d_normalised[row][column]);
        scales[row].mul_add(across, d_loss[row][column])
    });
    let scatter = tensor(|token, column| {
        let positions = (0..SIDE).filter(|&position| tokens[position] == token);
        positions.fold(0.0, |sum, position| sum + d_embedding[position][column])
    });
    let adam = tensor(|row, column| {
        let gradient = scatter[row][column];
        let momentum = 0.125f32.mul_add(gradient, 0.875 * momentum[row][column]);
        let variance = (gradient / 128.0).mul_add(gradient, 1.5 + variance[row][column]);
        (-momentum / 16.0).mul_add(inverse_root(variance), table[row][column])
    });
    [
        embedding,
        normalised,
        query,
        keys,
        value,
        scores,
        softmax,
        attention,
        d_loss,
        d_value,
        d_softmax,
        d_scores,
        d_query,
        d_keys,
        d_weights,
        d_normalised,
        d_embedding,
        scatter,
        adam,
    ]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// Devices differ on denormals and on NaNs, so either could fail a sound one.
        #[test]
        fn every_value_is_zero_or_far_from_the_ends_of_the_range(key: u32) {
            for &value in step(key).as_flattened().as_flattened() {
                prop_assert!(value == 0.0 || (1e-25..1e6).contains(&value.abs()), "{value}");
            }
        }

        #[test]
        fn each_row_of_the_softmax_adds_up_to_one(key: u32) {
            let softmax = step(key)[OPERATORS.iter().position(|&name| name == "SOFTMAX").unwrap()];
            prop_assert!(softmax.iter().all(|row| (row.iter().sum::<f32>() - 1.0).abs() < 1e-5));
        }
    }
}
