//! A Poisson law as tables of integers. In floating point, one ulp could change an outcome.

/// The 2^32 possible draws, shared out among the outcomes `least..`.
pub struct Poisson {
    pub min: u32,
    shares: Vec<u64>,
}

const DRAWS: u64 = 1 << 32;

impl Poisson {
    pub fn new(lambda: f64) -> Self {
        // Relative to the mode, since e^-λ underflows. Beyond this reach no outcome gets a draw.
        let (mode, reach) = (lambda as usize, (8.0 * lambda.sqrt()) as usize + 16);
        let mut weights = vec![0.0; mode + reach];
        weights[mode] = 1.0;
        for k in mode + 1..weights.len() {
            weights[k] = weights[k - 1] * lambda / k as f64;
        }
        for k in (mode.saturating_sub(reach)..mode).rev() {
            weights[k] = weights[k + 1] * (k + 1) as f64 / lambda;
        }
        let scale = DRAWS as f64 / weights.iter().sum::<f64>();
        let mut shares: Vec<_> = weights.iter().map(|weight| (weight * scale) as u64).collect();
        shares[mode] += DRAWS - shares.iter().sum::<u64>();

        let min = shares.iter().take_while(|&&share| share == 0).count() as u32;
        shares.retain(|&share| share > 0);
        Self { min, shares }
    }

    pub fn outcomes(&self) -> u32 {
        self.shares.len() as u32
    }

    /// For inversion: the greatest draw that gives each outcome.
    pub fn ceilings(&self) -> Vec<u32> {
        let accumulate = |sum: &mut u64, share: &u64| {
            *sum += share;
            Some((*sum - 1) as u32)
        };
        self.shares.iter().scan(0, accumulate).collect()
    }

    /// Vose's alias table: each column's threshold, and the outcome that fills the rest of it.
    pub fn columns(&self) -> Vec<[u32; 2]> {
        let count = self.shares.len();
        let mut heights: Vec<_> = self.shares.iter().map(|share| share * count as u64).collect();
        let (mut short, mut tall): (Vec<_>, Vec<_>) = (0..count).partition(|&i| heights[i] < DRAWS);
        let mut columns: Vec<_> = (0..count as u32).map(|own| [0, own]).collect();
        while let (Some(taker), Some(&giver)) = (short.pop(), tall.last()) {
            columns[taker] = [heights[taker] as u32, giver as u32];
            heights[giver] -= DRAWS - heights[taker];
            if heights[giver] < DRAWS {
                short.extend(tall.pop());
            }
        }
        columns
    }
}

pub fn invert(draw: u32, ceilings: &[u32]) -> u32 {
    ceilings.partition_point(|&ceiling| ceiling < draw) as u32
}

pub fn alias(draw: u32, columns: &[[u32; 2]]) -> u32 {
    let scaled = u64::from(draw) * columns.len() as u64;
    let (column, height) = ((scaled >> 32) as u32, scaled as u32);
    let [threshold, other] = columns[column as usize];
    if height < threshold { column } else { other }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rng::LAMBDAS;

    #[test]
    fn the_shares_have_the_laws_mean_and_variance() {
        for lambda in LAMBDAS {
            let law = Poisson::new(lambda);
            let moment = |power| -> f64 {
                let term = |(k, &share)| (f64::from(k) - lambda).powi(power) * share as f64;
                (law.min..).zip(&law.shares).map(term).sum::<f64>() / DRAWS as f64
            };
            assert!(moment(1).abs() < 1e-5, "{lambda}");
            assert!((moment(2) / lambda - 1.0).abs() < 1e-5, "{lambda}");
            assert_eq!(law.ceilings().last(), Some(&u32::MAX));
        }
    }

    #[test]
    fn the_alias_table_gives_each_outcome_exactly_its_share() {
        for law in LAMBDAS.map(Poisson::new) {
            let mut heights = vec![0; law.shares.len()];
            for (own, [threshold, other]) in law.columns().into_iter().enumerate() {
                heights[own] += u64::from(threshold);
                heights[other as usize] += DRAWS - u64::from(threshold);
            }
            let scaled = law.shares.iter().map(|share| share * u64::from(law.outcomes()));
            assert_eq!(heights, scaled.collect::<Vec<_>>());
        }
    }
}
