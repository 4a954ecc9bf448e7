//! The table of what was caught. A defect counts as caught when a result names its SM.

use std::{collections::BTreeSet, fmt};

use gpufarm_injector::{
    defect::Defect,
    kinds::{self, KINDS, Kind},
};
use gpufarm_model::{Cause, Outcome};

use crate::{run::Run, worker::CaseResult};

pub struct Report<'a> {
    /// The first has no defect.
    pub runs: &'a [Run],
    pub verbose: bool,
}

struct Fate<'a> {
    defect: &'a Defect,
    /// The first result that names its SM, and the seconds to that.
    catch: Option<(&'a CaseResult, f64)>,
}

fn fates(run: &Run) -> impl Iterator<Item = Fate<'_>> {
    run.defects.iter().map(|defect| {
        let catch = run
            .results
            .iter()
            .find_map(|result| Some((result, *result.named_sms().get(&defect.sm)?)));
        Fate { defect, catch }
    })
}

fn sound_sms_named(run: &Run) -> BTreeSet<u32> {
    let named = run.results.iter().flat_map(|result| result.named_sms().into_keys());
    named.filter(|&sm| run.defects.iter().all(|defect| defect.sm != sm)).collect()
}

fn row<'a>(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    fates: impl Iterator<Item = &'a Fate<'a>>,
) -> fmt::Result {
    let seconds: Vec<_> = fates.map(|fate| fate.catch.map(|(_, seconds)| seconds)).collect();
    let mut caught: Vec<_> = seconds.iter().flatten().copied().collect();
    caught.sort_by(f64::total_cmp);
    let times = caught
        .last()
        .map_or("-".into(), |last| format!("{:.2} s; {last:.2} s", caught[caught.len() / 2]));
    writeln!(f, "| {title} | {} | {} | {times} |", caught.len(), seconds.len() - caught.len())
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fates: Vec<_> = self.runs.iter().flat_map(fates).collect();
        writeln!(
            f,
            "\n| | Caught | Missed | Time to detection: median; longest |\n| --- | --- | --- | --- |"
        )?;
        let unit_of = |fate: &Fate<'_>| Kind::named(&fate.defect.kind).map(|kind| kind.unit);
        for kinds in KINDS.chunk_by(|kind, next| kind.unit == next.unit) {
            row(
                f,
                kinds[0].unit,
                fates.iter().filter(|fate| unit_of(fate) == Some(kinds[0].unit)),
            )?;
        }
        row(f, "In one lane", fates.iter().filter(|fate| fate.defect.lane.is_some()))?;
        row(f, "In all lanes", fates.iter().filter(|fate| fate.defect.lane.is_none()))?;
        row(f, "**All**", fates.iter())?;

        let (drawn, executed) = (kinds::of_training_step().count(), kinds::training_step().len());
        writeln!(
            f,
            "\nDefects can be planted in {drawn} of the training step's {executed} kinds of instruction."
        )?;
        writeln!(
            f,
            "Sound SMs named: {}",
            self.runs.iter().map(|run| sound_sms_named(run).len()).sum::<usize>()
        )?;
        let control =
            if self.runs.first().is_some_and(Run::passed) { "passed" } else { "DID NOT PASS" };
        writeln!(f, "The run with no defect {control}.")?;

        for (number, run) in self.runs.iter().enumerate() {
            run.death.iter().try_for_each(|death| writeln!(f, "Run {number}: {death}"))?;
            for result @ CaseResult { case, observation, .. } in &run.results {
                let is_fine = matches!(observation.outcome, Outcome::Pass | Outcome::Unsupported);
                let names_sms =
                    observation.cause == Some(Cause::WrongAnswer) && !result.named_sms().is_empty();
                if !is_fine && (!names_sms || run.defects.is_empty()) {
                    writeln!(
                        f,
                        "Run {number}, {case}: {}: {}",
                        observation.outcome, observation.message
                    )?;
                }
            }
        }
        for Fate { defect, catch } in &fates {
            match catch {
                None => writeln!(f, "Missed: {defect}")?,
                Some((result, seconds)) if self.verbose => {
                    writeln!(f, "Caught by {} after {seconds:.2} s: {defect}", result.case)?;
                    let prefix = format!("unit {},", defect.sm);
                    let mut own = result
                        .observation
                        .mismatches
                        .first
                        .iter()
                        .filter(|mismatch| mismatch.at.starts_with(&prefix));
                    own.try_for_each(|mismatch| writeln!(f, "    {mismatch}"))?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use gpufarm_injector::defect::{Effect, Trigger};
    use gpufarm_model::Observation;

    use super::*;

    #[test]
    fn a_failure_that_names_another_sm_catches_nothing() {
        let defect = |sm| Defect {
            sm,
            kind: "FFMA".into(),
            effect: Effect::Zero,
            lane: None,
            trigger: Trigger::Always,
        };
        let mut observation = Observation::fail(Cause::WrongAnswer, "wrong");
        observation
            .details
            .extend([3, 5].map(|sm| (format!("wrong_unit.{sm}"), "after 0.500 s".into())));
        let result =
            CaseResult { case: "compute/f32".parse().unwrap(), started_seconds: 1.0, observation };
        let runs =
            &[Run { defects: vec![defect(3), defect(4)], results: vec![result], death: None }];
        let text = Report { runs, verbose: false }.to_string();
        for line in
            ["| **All** | 1 | 1 | 1.50 s; 1.50 s |", "Sound SMs named: 1", "Missed: FFMA on SM 4"]
        {
            assert!(text.contains(line), "{text}");
        }
    }
}
