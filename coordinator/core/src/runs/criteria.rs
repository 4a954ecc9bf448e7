//! What a run holds its attempts to, besides right answers.

use gpufarm_model::{Alarm, Attempt, Cause, Device, Floor, Health, Limits, Outcome, Severities};
use serde::{Deserialize, Serialize};

use crate::telemetry::{self, Expected};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Criteria {
    pub limits: Limits,
    pub floors: Vec<Floor>,
}

impl Criteria {
    /// Fails an attempt whose figures or telemetry fall short, and returns the alarms in the latter.
    pub fn judge(
        &self,
        attempt: &mut Attempt,
        device: Option<&Device>,
        expected: &Expected,
        site: &Severities,
    ) -> Vec<Alarm> {
        if let Some(message) = device.and_then(|device| self.breach(attempt, device)) {
            let seen = &mut attempt.observation;
            (seen.outcome, seen.cause, seen.message) =
                (Outcome::Fail, Some(Cause::OutOfLimit), message);
        }
        let mut alarms = telemetry::alarms_in(attempt, &self.limits, expected);
        alarms.retain(|alarm| site.state(alarm.code, None) != Health::Healthy);
        let seen = &mut attempt.observation;
        if let Some(first) = alarms.first().filter(|_| !seen.outcome.is_failure()) {
            seen.message = match seen.outcome {
                Outcome::Error => {
                    format!("{}; the case itself had an error: {}", first.message, seen.message)
                }
                _ => first.message.clone(),
            };
            (seen.outcome, seen.cause) = (Outcome::Fail, Some(Cause::Telemetry));
        }
        alarms
    }

    fn breach(&self, attempt: &Attempt, device: &Device) -> Option<String> {
        let mut floors = self.floors.iter().filter(|floor| {
            attempt.outcome() == Outcome::Pass
                && floor.applies(device, &attempt.case, &floor.metric)
        });
        floors.find_map(|floor| floor.breach(*attempt.observation.metrics.get(&floor.metric)?))
    }
}
