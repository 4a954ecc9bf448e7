//! Whether a figure is far behind its peers', by median and median absolute deviation. Neither is
//! moved by the slow devices that are being looked for.

use gpufarm_model::{Better, DeviceKind, Limits};
use serde::{Deserialize, Serialize};

/// Makes the median absolute deviation of a normal distribution its standard deviation.
const MAD_TO_SIGMA: f64 = 1.4826;
const SIGMAS: f64 = 4.0;
/// However widely the peers scatter, half their speed is slow.
const WIDEST_GAP: f64 = 0.5;

/// No profile may compare fewer.
const MIN_PEERS: u32 = 3;

/// What the peers measured. It is the whole farm's, so it holds no profile's limits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Baseline {
    pub peers: u32,
    /// Unset while the peers are too few for any profile.
    pub median: Option<f64>,
    /// The share of the median's speed by which sound peers may trail it.
    #[serde(default)]
    scatter: f64,
    /// What the board's specification promises. It holds with no peers, or if they are all slow.
    pub nominal: Option<f64>,
}

fn median(values: &mut [f64]) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

impl Baseline {
    pub fn of(mut values: Vec<f64>, kind: DeviceKind) -> Self {
        let peers = values.len() as u32;
        if peers < MIN_PEERS {
            return Self { peers, median: None, scatter: 0.0, nominal: None };
        }
        let middle = median(&mut values);
        values.iter_mut().for_each(|value| *value = (*value - middle).abs());
        let scatter = SIGMAS * MAD_TO_SIGMA * median(&mut values) / middle;
        // A CPU device shares its cores with all else on its host.
        let gap = if kind == DeviceKind::Cpu { WIDEST_GAP } else { scatter.min(WIDEST_GAP) };
        Self { peers, median: (middle > 0.0).then_some(middle), scatter: gap, nominal: None }
    }

    pub fn with_nominal(self, nominal: Option<f64>) -> Self {
        Self { nominal, ..self }
    }

    /// The median, if there are as many peers as the limits ask for.
    pub fn median_under(&self, limits: &Limits) -> Option<f64> {
        self.median.filter(|_| self.peers >= limits.peer_group)
    }

    /// The speed that `value` shows, as a share of the median's.
    pub fn relative(&self, value: f64, better: Better) -> Option<f64> {
        match better {
            Better::Higher => Some(value / self.median?),
            Better::Lower => Some(self.median? / value),
            Better::Neither => None,
        }
    }

    pub fn is_below_nominal(&self, value: f64) -> bool {
        self.nominal.is_some_and(|nominal| value < nominal * (1.0 - WIDEST_GAP))
    }

    pub fn is_outlier(&self, value: f64, better: Better, limits: &Limits) -> bool {
        let gap = self.scatter.max(limits.peer_gap);
        let trails_peers = self.median_under(limits).is_some()
            && self.relative(value, better).is_some_and(|relative| relative < 1.0 - gap);
        trails_peers || self.is_below_nominal(value)
    }

    /// Whether a run with these limits may declare the figure sound. A lenient run settles nothing
    /// that the default limits would doubt.
    pub fn is_typical(&self, value: f64, better: Better, limits: &Limits) -> bool {
        ![limits, &Limits::default()].iter().any(|limits| self.is_outlier(value, better, limits))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outliers(values: &[f64], better: Better) -> Vec<f64> {
        let baseline = Baseline::of(values.to_vec(), DeviceKind::Gpu);
        values
            .iter()
            .copied()
            .filter(|&value| baseline.is_outlier(value, better, &Limits::default()))
            .collect()
    }

    #[test]
    fn slow_takes_enough_peers_and_a_gap_beyond_their_scatter() {
        use Better::*;
        for (values, better, slow) in [
            (&[90.0, 91.0, 89.0, 90.0, 92.0, 88.0, 90.0, 30.0][..], Higher, &[30.0][..]),
            (&[60.0, 120.0, 90.0, 75.0, 110.0, 95.0, 100.0, 30.0], Higher, &[30.0]),
            (&[100.0, 100.0, 100.0, 100.0, 92.0], Higher, &[]),
            (&[100.0, 100.0, 100.0, 100.0, 150.0], Higher, &[]),
            (&[100.0, 100.0, 100.0, 100.0, 150.0], Lower, &[150.0]),
            (&[80.0, 120.0, 90.0, 110.0, 100.0, 75.0], Higher, &[]),
            (&[100.0, 100.0, 100.0, 10.0], Higher, &[]),
            (&[0.0; 8], Higher, &[]),
        ] {
            assert_eq!(outliers(values, better), slow, "{values:?}");
        }
    }

    #[test]
    fn a_cpu_device_is_slow_only_below_half_speed() {
        let baseline = Baseline::of(vec![100.0; 8], DeviceKind::Cpu);
        assert_eq!(
            [60.0, 33.0].map(|value| baseline.is_outlier(
                value,
                Better::Higher,
                &Limits::default()
            )),
            [false, true]
        );
    }

    /// Each of 10,000 devices has 25 figures with 2% noise, and every hundredth is 15% slow. A
    /// device is flagged when a figure is an outlier and stays one in two repeats.
    #[test]
    fn a_large_fleet_has_few_false_flags_and_few_misses() {
        const DEVICES: usize = 10_000;
        const SWEEPS: usize = 10;
        let mut random = fastrand::Rng::with_seed(1);
        let mut noise = || {
            let (radius, angle) = (1.0 - random.f64(), random.f64() * std::f64::consts::TAU);
            1.0 + 0.02 * (-2.0 * radius.ln()).sqrt() * angle.cos()
        };
        let is_slow = |device: usize| device.is_multiple_of(100);
        // Noise that is part of the device, as from its silicon, does not average out in a repeat.
        for noise_is_the_devices_own in [false, true] {
            let (mut false_flags, mut caught, mut chances) = (0, 0, 0);
            for _ in 0..SWEEPS * 25 {
                let speed = |device| if is_slow(device) { 0.85 } else { 1.0 };
                let values: Vec<_> = (0..DEVICES).map(|device| speed(device) * noise()).collect();
                let baseline = Baseline::of(values.clone(), DeviceKind::Gpu);
                for (device, value) in values.into_iter().enumerate() {
                    let behind =
                        |value| baseline.is_outlier(value, Better::Higher, &Limits::default());
                    let mut repeat = || noise_is_the_devices_own || behind(speed(device) * noise());
                    let flagged = usize::from(behind(value) && repeat() && repeat());
                    if is_slow(device) {
                        (caught, chances) = (caught + flagged, chances + 1);
                    } else {
                        false_flags += flagged;
                    }
                }
            }
            println!("{false_flags} false flags in {SWEEPS} sweeps; caught {caught} of {chances}");
            assert!(false_flags < SWEEPS, "{false_flags} false flags in {SWEEPS} sweeps");
            assert!(caught * 100 >= chances * 99, "caught {caught} of {chances} by one figure");
        }
    }
}
