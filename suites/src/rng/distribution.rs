//! Draws from a distribution, each compared with the host's own.

use std::f64::consts::TAU;

use gpufarm_kernels::{Arg, Grid, args};

use super::{
    GROUP, GROUPS, State, initialise,
    poisson::{self, Poisson},
    program,
};
use crate::framework::{Check, Result, Trial};

const VALUES: usize = 8192;
const GENERATORS: usize = GROUPS * GROUP;
const MU: f32 = 1.6;
const SIGMA: f32 = 0.25;
/// Relative, for values above 1. It allows for each runtime's own logarithm, sine and cosine.
const TOLERANCE: f64 = 1e-4;
/// The one seed that statistical bounds apply to. On others, they would fail now and then.
const FIXED_SEED: u64 = 0;

#[derive(Clone, Copy)]
pub enum Distribution {
    Raw,
    Uniform,
    Normal,
    LogNormal,
    Poisson(f64),
    Discrete(f64),
}

impl Distribution {
    pub fn run(self, trial: &mut Trial<'_>) -> Result {
        let values = self.draw_and_compare(trial, FIXED_SEED)?;
        self.check_statistics(&mut trial.check, &values);
        self.draw_and_compare(trial, trial.seed).map(drop)
    }

    fn kernel_and_offset(self) -> (&'static str, u64) {
        match self {
            Self::Raw => ("draw_raw", 123),
            Self::Uniform => ("draw_uniform", 234),
            Self::Normal => ("draw_normal", 345),
            Self::LogNormal => ("draw_log_normal", 456),
            Self::Poisson(_) => ("draw_poisson", 234),
            Self::Discrete(_) => ("draw_discrete", 234),
        }
    }

    /// Gives the device's values as numbers, with raw ones scaled to 0..1.
    fn draw_and_compare(self, trial: &mut Trial<'_>, seed: u64) -> Result<Vec<f64>> {
        let offset = self.kernel_and_offset().1;
        let mut hosts: Vec<_> =
            State::series(seed, 0, offset).take(GENERATORS).map(Generator::new).collect();
        let name = format!("seed {seed}, values");
        let mut exactly = |check: &mut Check, actual: &[u32], draw: &dyn Fn(&mut State) -> u32| {
            let expected = (0..VALUES).map(|index| draw(&mut hosts[index % GENERATORS].state));
            check.all_equal(&name, &expected.collect::<Vec<_>>(), actual);
        };
        let float = |bits: u32| f64::from(f32::from_bits(bits));

        match self {
            Self::Raw => {
                let actual = self.draw(trial, seed, &[])?;
                exactly(&mut trial.check, &actual, &State::raw);
                Ok(actual.into_iter().map(|raw| f64::from(raw) / f64::from(u32::MAX)).collect())
            }
            Self::Uniform => {
                let actual = self.draw(trial, seed, &[])?;
                exactly(&mut trial.check, &actual, &|state| state.uniform().to_bits());
                Ok(actual.into_iter().map(float).collect())
            }
            Self::Poisson(lambda) | Self::Discrete(lambda) => {
                let law = Poisson::new(lambda);
                let (ceilings, columns) = (law.ceilings(), law.columns());
                let by_alias = matches!(self, Self::Discrete(_));
                let table = if by_alias { columns.as_flattened() } else { &ceilings };
                let table = trial.input("table", table)?;
                let actual = self.draw(trial, seed, args![&table, law.outcomes(), law.min])?;
                exactly(&mut trial.check, &actual, &|state| match by_alias {
                    true => law.min + poisson::alias(state.raw(), &columns),
                    false => law.min + poisson::invert(state.raw(), &ceilings),
                });
                Ok(actual.into_iter().map(f64::from).collect())
            }
            Self::Normal | Self::LogNormal => {
                let is_log = matches!(self, Self::LogNormal);
                let parameters: &[Arg<'_>] = if is_log { args![MU, SIGMA] } else { &[] };
                let actual: Vec<_> =
                    self.draw(trial, seed, parameters)?.into_iter().map(float).collect();
                for (index, &actual) in actual.iter().enumerate() {
                    let normal = hosts[index % GENERATORS].normal(index);
                    let log_normal = (f64::from(MU) + f64::from(SIGMA) * normal).exp();
                    let expected = if is_log { log_normal } else { normal };
                    let tolerance = TOLERANCE * expected.abs().max(1.0);
                    trial.check.near(format_args!("{name}[{index}]"), expected, tolerance, actual);
                }
                Ok(actual)
            }
        }
    }

    fn draw(self, trial: &mut Trial<'_>, seed: u64, parameters: &[Arg<'_>]) -> Result<Vec<u32>> {
        let (kernel, offset) = self.kernel_and_offset();
        let kernel = trial.device.kernel(&program(), kernel)?;
        let states = initialise(trial, GROUPS, seed, 0, offset)?;
        let values = trial.output("values", VALUES)?;
        let args = [args![&states, &values, VALUES as u32], parameters].concat();
        trial.launch(&kernel, Grid::groups(GROUPS, GROUP), &args)?;
        states.check_guards(&mut trial.check)?;
        values.read(&mut trial.check)
    }

    fn check_statistics(self, check: &mut Check, values: &[f64]) {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count;
        match self {
            Self::Raw | Self::Uniform => check.near("mean", 0.5, 0.1, mean),
            Self::Normal => {
                check.near("mean", 0.0, 0.2, mean);
                check.near("variance", 1.0, 0.2, variance);
            }
            Self::LogNormal => {
                let sigma_squared = (variance / (mean * mean)).ln_1p();
                let (mu, sigma) = (f64::from(MU), f64::from(SIGMA));
                check.near("mu", mu, 0.2 * mu, mean.ln() - sigma_squared / 2.0);
                check.near("sigma", sigma, 0.2 * sigma, sigma_squared.sqrt());
            }
            Self::Poisson(lambda) | Self::Discrete(lambda) => {
                let tolerance = (lambda / 10.0).max(1.0);
                check.near("mean", lambda, tolerance, mean);
                check.near("variance", lambda, tolerance, variance);
            }
        }
    }
}

/// The host's generator, which keeps its spare normal value in full precision.
struct Generator {
    state: State,
    spare: Option<f64>,
}

impl Generator {
    fn new(state: State) -> Self {
        Self { state, spare: None }
    }

    fn pair(&mut self) -> (f64, f64) {
        let radius = (-2.0 * f64::from(self.state.uniform()).ln()).sqrt();
        let (sin, cos) = (TAU * f64::from(self.state.uniform())).sin_cos();
        (radius * sin, radius * cos)
    }

    fn normal(&mut self, index: usize) -> f64 {
        match index % 3 {
            0 => self.pair().0,
            1 => self.pair().1,
            _ => self.spare.take().unwrap_or_else(|| {
                let (first, second) = self.pair();
                self.spare = Some(second);
                first
            }),
        }
    }
}
