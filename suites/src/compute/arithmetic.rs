//! The integer, f32 and f64 pipelines. The host runs the same chains as `arithmetic.cl`.

use std::array;

use bytemuck::Pod;
use gpufarm_kernels::{Grid, Program, args, sources};
use rayon::prelude::*;

use super::{DEFAULT_TIME, Load, Rate, groups, load_case, load_program};
use crate::framework::{Case, Random, Result, Trial};

const GROUP: usize = 256;
const GROUPS_PER_UNIT: usize = 8;
/// A work-item computes this many results, from different inputs, in each repetition.
const PIECES: usize = 4;
const RESULTS: usize = PIECES * GROUP;
const CHAINS: usize = 8;
/// The chains are folded into the result this many times, after `STEPS` steps each time.
const FOLDS: usize = 16;
const STEPS: usize = 32;
/// Two for each step.
const FACTORS_PER_ITEM: usize = 2 * FOLDS * STEPS;

/// Where each chain starts: its x and its y.
type Points<N> = [[N; 2]; CHAINS];

pub trait Number: Pod + Send + Sync {
    const NAME: &str;
    const MACRO: &str;
    const OPERATIONS_PER_STEP: usize;
    /// Each work-item's factors start 16 bytes after its neighbour's, so that it reads that many at once.
    const FACTOR_STRIDE: usize = 16 / size_of::<Self>();
    const FACTORS: usize = GROUP * Self::FACTOR_STRIDE + FACTORS_PER_ITEM;

    fn factor(random: &mut Random) -> Self;
    fn point(random: &mut Random) -> [Self; 2];
    fn next_x(a: Self, x: Self, y: Self) -> Self;
    fn next_y(a: Self, x: Self, y: Self) -> Self;
    fn bits(self) -> u32;
}

impl Number for u32 {
    const NAME: &str = "int";
    const MACRO: &str = "INT";
    const OPERATIONS_PER_STEP: usize = 5;

    fn factor(random: &mut Random) -> Self {
        random.u32()
    }

    fn point(random: &mut Random) -> [Self; 2] {
        [random.u32(), random.u32()]
    }

    fn next_x(a: Self, x: Self, y: Self) -> Self {
        a.wrapping_mul(y).wrapping_add(x)
    }

    fn next_y(a: Self, x: Self, y: Self) -> Self {
        y.rotate_left(13) ^ a.wrapping_mul(x)
    }

    fn bits(self) -> u32 {
        self
    }
}

macro_rules! float {
    ($float:ident, $macro:literal, $bits:expr) => {
        impl Number for $float {
            const NAME: &str = stringify!($float);
            const MACRO: &str = $macro;
            const OPERATIONS_PER_STEP: usize = 4;

            /// With such factors a point circles, and drifts outwards by 2^(6 ± 3) in all, far from
            /// overflow. A wider spread drifts faster, and rounding swallows more small errors.
            fn factor(random: &mut Random) -> Self {
                (0.75 + 0.5 * random.u64() as f64 / u64::MAX as f64) as Self
            }

            /// Chains differ in scale so that the exponents' bits switch too.
            fn point(random: &mut Random) -> [Self; 2] {
                let scale = Self::powi(2.0, random.below(64) as i32 - 48);
                [(); 2].map(|()| scale * Self::factor(random))
            }

            fn next_x(a: Self, x: Self, y: Self) -> Self {
                a.mul_add(y, x)
            }

            fn next_y(a: Self, x: Self, y: Self) -> Self {
                (-a).mul_add(x, y)
            }

            fn bits(self) -> u32 {
                $bits(self.to_bits())
            }
        }
    };
}

float!(f32, "F32", |bits| bits);
float!(f64, "F64", |bits: u64| ((bits >> 32) as u32)
    .wrapping_mul(0x9e37_79b1)
    .wrapping_add(bits as u32));

pub fn case<N: Number>() -> Case {
    let about = format!(
        "Chains of {} multiply-adds on every compute unit equal the host's, bit for bit",
        N::NAME
    );
    load_case(&format!("compute/{}", N::NAME), &about, DEFAULT_TIME, Rate::Operations, run::<N>)
        .programs(|_| [program::<N>()])
}

fn program<N: Number>() -> Program {
    load_program()
        .then(sources::ARITHMETIC)
        .define(N::MACRO, 1)
        .define("GROUP", GROUP)
        .define("PIECES", PIECES)
        .define("CHAINS", CHAINS)
        .define("FOLDS", FOLDS)
        .define("STEPS", STEPS)
        .define("FACTORS", N::FACTORS)
        .define("FACTOR_STRIDE", N::FACTOR_STRIDE)
}

fn run<N: Number>(trial: &mut Trial<'_>) -> Result {
    let factors: Vec<_> = (0..N::FACTORS).map(|_| N::factor(&mut trial.random)).collect();
    let inputs: Vec<_> = (0..RESULTS).map(|_| points::<N>(&mut trial.random)).collect();
    let result_at =
        |(index, points)| result(&factors[index % GROUP * N::FACTOR_STRIDE..], points, |_, x| x);
    let expected: Vec<_> = inputs.par_iter().enumerate().map(result_at).collect();
    let row = |row| inputs.iter().map(move |points| points.as_flattened()[row]);
    let rows: Vec<N> = (0..2 * CHAINS).flat_map(row).collect();

    let factors = trial.input("factors", &factors)?;
    let (rows, results) = (trial.input("inputs", &rows)?, trial.input("expected", &expected)?);
    Load {
        kernel: &trial.device.kernel(&program::<N>(), "arithmetic")?,
        grid: Grid::groups(groups(trial, GROUPS_PER_UNIT), GROUP),
        args: args![&factors, &rows, &results],
        expected: &expected,
        name_result: &|index| format!("work-item {}, piece {}", index % GROUP, index / GROUP),
        work: (Rate::Operations, RESULTS * CHAINS * FOLDS * STEPS * N::OPERATIONS_PER_STEP),
    }
    .sustain(trial)
}

fn points<N: Number>(random: &mut Random) -> Points<N> {
    array::from_fn(|_| N::point(random))
}

/// `observe` is given each step's number and its first chain's new x, and returns what to go on with.
fn result<N: Number>(
    factors: &[N],
    points: &Points<N>,
    mut observe: impl FnMut(usize, N) -> N,
) -> u32 {
    let (mut xs, mut ys) = (points.map(|[x, _]| x), points.map(|[_, y]| y));
    let absorb = |result: u32, chains: [N; CHAINS]| {
        let add = |result: u32, x: &N| result.wrapping_mul(0x0100_0193).wrapping_add(x.bits());
        chains.iter().fold(result, add).rotate_left(11)
    };
    (0..FOLDS).fold(0, |result, fold| {
        for step in fold * STEPS..(fold + 1) * STEPS {
            xs = array::from_fn(|chain| N::next_x(factors[2 * step], xs[chain], ys[chain]));
            xs[0] = observe(step, xs[0]);
            ys = array::from_fn(|chain| N::next_y(factors[2 * step + 1], xs[chain], ys[chain]));
        }
        absorb(absorb(result, xs), ys)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn draw<N: Number>(random: &mut Random) -> ([N; FACTORS_PER_ITEM], Points<N>) {
        (array::from_fn(|_| N::factor(random)), points(random))
    }

    /// The share of single errors, each in a random step, that change the result.
    fn caught<N: Number>(spoil: impl Fn(N) -> N) -> f64 {
        const TRIALS: usize = 2000;
        let mut random = Random::new(0, "errors");
        let changes_result = |_: &usize| {
            let ((factors, points), bad_step) = (draw(&mut random), random.below(FOLDS * STEPS));
            result(&factors, &points, |_, x| x)
                != result(&factors, &points, |step, x| if step == bad_step { spoil(x) } else { x })
        };
        (0..TRIALS).filter(changes_result).count() as f64 / TRIALS as f64
    }

    #[test]
    fn a_single_wrong_bit_reaches_the_result() {
        let flip = |bit: u32| caught(|x: f32| f32::from_bits(x.to_bits() ^ 1 << bit));
        assert!(flip(0) > 0.6, "rounding swallows too many errors in the last place");
        assert!(flip(8) > 0.99);
        assert_eq!([12, 22, 23, 31].map(flip), [1.0; 4]);
        assert_eq!([0, 31].map(|bit| caught(|x: u32| x ^ 1 << bit)), [1.0; 2]);
    }

    proptest! {
        /// Devices differ on denormal numbers and on NaNs, so either could fail a sound one.
        #[test]
        fn floats_stay_normal_and_bounded(seed: u64) {
            let (factors, points) = draw::<f32>(&mut Random::new(seed, ""));
            result(&factors, &points, |_, x| {
                assert!(!x.is_subnormal() && x.abs() < 2f32.powi(50), "{x}");
                x
            });
        }
    }
}
