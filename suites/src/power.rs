//! A checked load that all of a node's GPUs start and stop together, so that their steps in current add up.

use std::{
    thread,
    time::{Duration, Instant},
};

use gpufarm_model::{Better, ParamKind, ParamSpec};

use crate::{
    compute::{load, matrix::HOTTEST, vote::Session},
    framework::{Case, Result, Trial},
};

pub fn cases() -> Vec<Case> {
    let about = "The hottest matrix load, in pulses that are in phase on all of a node's GPUs";
    let hertz = ParamSpec::new("hertz", ParamKind::Number, "5", "Pulses a second");
    let duty = ParamSpec::new("duty", ParamKind::Number, "0.5", "The share of the time under load");
    let pulse = Case::node_wide("power/pulse", about, run)
        .hardware()
        .param(ParamSpec::new("time", ParamKind::Duration, "10s", "How long to keep pulsing"))
        .param(hertz.between("0.5", "100"))
        .param(duty.between("0.1", "0.9"))
        .metric("hertz", "Hz", Better::Neither)
        .metric("duty", "ratio", Better::Neither)
        .metric("units", "units", Better::Neither)
        .programs(|target| HOTTEST.program(target));
    vec![pulse]
}

/// One device's part.
struct Pulser {
    session: Session,
    /// As many as should fill a pulse.
    rounds: u32,
    busy: Duration,
}

fn run(trials: &mut [Trial<'_>]) -> Result {
    let Some(params) = trials.first().map(|trial| trial.params) else { return Ok(()) };
    let (time, period) =
        (params.duration("time")?, Duration::from_secs_f64(params.number("hertz")?.recip()));
    let width = period.mul_f64(params.number("duty")?);
    let mut pulsers = Vec::new();
    for trial in trials {
        let session = trial.attempt(|trial| HOTTEST.session(trial));
        pulsers.extend(
            session.map(|session| (trial, Pulser { session, rounds: 1, busy: Duration::ZERO })),
        );
    }

    let (began, mut pulses) = (Instant::now(), 0);
    loop {
        let next_pulse = Instant::now() + period;
        pulse(&mut pulsers, width);
        pulses += 1;
        thread::sleep(next_pulse.saturating_duration_since(Instant::now()));
        let has_failed = pulsers
            .iter()
            .any(|(trial, pulser)| pulser.session.has_failed_for(trial, Duration::ZERO));
        let needs_more = pulsers
            .iter()
            .any(|(trial, pulser)| pulses < load::fewest_launches(trial, pulser.session.units()));
        if has_failed || (began.elapsed() >= time && !needs_more) {
            break;
        }
    }

    let elapsed = began.elapsed();
    for (trial, Pulser { mut session, busy, .. }) in pulsers {
        trial.metric("hertz", f64::from(pulses) / elapsed.as_secs_f64());
        trial.metric("duty", busy.div_duration_f64(elapsed));
        trial.attempt(|trial| session.conclude(trial, Ok(())));
    }
    Ok(())
}

/// Starts every device before it waits for any.
fn pulse(pulsers: &mut [(&mut Trial<'_>, Pulser)], width: Duration) {
    let start = |(trial, pulser): &mut (&mut Trial<'_>, Pulser)| {
        trial.attempt(|trial| pulser.session.start(trial, pulser.rounds))
    };
    let launches: Vec<_> = pulsers.iter_mut().map(start).collect();
    for ((trial, pulser), running) in pulsers.iter_mut().zip(launches) {
        let Some(running) = running else { continue };
        trial.attempt(|trial| {
            let finished = pulser.session.wait(trial, running)?;
            pulser.rounds = load::next_repetitions(finished.rounds(), finished.took, width);
            pulser.busy += finished.took;
            pulser.session.judge(trial, &finished)
        });
    }
}
