//! What a run holds its attempts to, besides right answers.

use gpufarm_model::{
    Alarm, Attempt, Breach, Cause, Device, Floor, Health, Limits, Outcome, Remark,
};
use serde::{Deserialize, Serialize};

use crate::Policy;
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
        Policy { severities, wording, .. }: &Policy,
    ) -> Vec<Alarm> {
        if let Some(breach) = device.and_then(|device| self.breach(attempt, device)) {
            let seen = &mut attempt.observation;
            (seen.outcome, seen.cause, seen.message) = (
                Outcome::Fail,
                Some(Cause::OutOfLimit),
                (wording.remark)(Remark::OutOfLimit(&breach)),
            );
        }
        let alarms = Vec::from_iter(
            (telemetry::alarms_in(attempt, &self.limits, expected).into_iter())
                .filter(|it| severities.state(it.code, None) != Health::Healthy)
                .map(|it| Alarm { code: it.code, message: (wording.basis)(&it.basis) }),
        );
        let seen = &mut attempt.observation;
        if let Some(first) = alarms.first().filter(|_| !seen.outcome.is_failure()) {
            seen.message = match seen.outcome {
                Outcome::Error => (wording.remark)(Remark::AlarmAndError {
                    alarm: &first.message,
                    error: &seen.message,
                }),
                _ => first.message.clone(),
            };
            (seen.outcome, seen.cause) = (Outcome::Fail, Some(Cause::Telemetry));
        }
        alarms
    }

    fn breach(&self, attempt: &Attempt, device: &Device) -> Option<Breach> {
        let mut floors = self.floors.iter().filter(|floor| {
            attempt.outcome() == Outcome::Pass
                && floor.applies(device, &attempt.case, &floor.metric)
        });
        floors.find_map(|floor| floor.breach(*attempt.observation.metrics.get(&floor.metric)?))
    }
}
