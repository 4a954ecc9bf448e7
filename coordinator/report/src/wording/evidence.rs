//! What a device's results show, or have yet to show.

use gpufarm_model::text::counted;
use gpufarm_model::{
    Breach, EvidenceBasis, FindingCode, Floor, Slowness, SpeedReference, StandingFailure, WhyOpen,
    format_duration, format_number, format_quantity,
};

use super::finding::{ago, case_name};

pub(super) fn basis(basis: &EvidenceBasis) -> String {
    use EvidenceBasis::*;
    match basis {
        Failed(failure) => failed(failure),
        Slow { case, slowness: it } => format!("{case}: {}", slowness(it)),
        LooksSlow(case) => format!("{case} looks slow, which has not been confirmed"),
        OutOfLimit { case, breach: it } => format!("{case}: {}", breach(it)),
        Stalled { times, window } => {
            let window = format_duration(*window);
            format!("it hung, crashed or was reset on {times} occasions in {window}")
        }
        Cleared { times, window, last } => {
            let (times, window) = (counted(*times, "time"), format_duration(*window));
            format!("it has failed and been cleared {times} in {window}, last of {last}")
        }
        NoQuickPass => "no quick case has passed yet".into(),
        LacksQuickPasses { missing, all, first } => {
            format!("it has yet to pass {missing} of {all} quick cases, such as {first}")
        }
        PassedOnOtherDriver { then, now } => {
            format!("it last passed on driver {then}, and now has {now}")
        }
        PassedInFuture(date) => {
            format!("its last pass is dated {date}, so the coordinator's clock was or is wrong")
        }
        PassedLongAgo { ago: time, freshness } => {
            let (ago, freshness) = (ago(*time), format_duration(*freshness));
            format!("it last passed {ago}, and a pass counts for {freshness}")
        }
        NotAllPassed => "the tests did not all pass".into(),
        OpenCells { count, case, backend, why } => {
            let (cells, why) = (counted(*count, "test"), why_open(*why));
            format!("no pass for {cells}, such as {case} on {backend}, which {why}")
        }
        NoCaseSupported => "it can run none of the required cases".into(),
        ShortLoad { load, required } => {
            let [load, required] = [*load, *required].map(format_duration);
            format!("it was under load for {load} of the required {required}")
        }
        UnknownProfileModel(model) => {
            format!(
                "the profile has cases for the model {model:?}, which no device of the farm has"
            )
        }
        UnknownFloorModel(Floor { model, cases, metric, .. }) => format!(
            "the floor for {metric} of {cases} is for the model {model:?}, which no device of the \
             farm has"
        ),
        NoFloorForUnits { floor: Floor { cases, metric, .. }, units } => {
            format!("no floor for {metric} of {cases} is for its {units} units")
        }
        FloorUnchecked(Floor { cases, metric, .. }) => {
            format!("no {metric} of {cases} is on record, so its floor was not checked")
        }
    }
}

fn failed(failure: &StandingFailure) -> String {
    let did = match failure.code {
        FindingCode::WrongAnswer => "gave a wrong answer",
        FindingCode::Hang => "hung",
        FindingCode::Crash => "crashed",
        _ => "failed",
    };
    let (case, backend) = (case_name(failure.case.as_ref()), failure.backend);
    let mut text = format!("{case} on {backend} {did} {}", ago(failure.ago));
    if !failure.message.is_empty() {
        text += &format!(": {}", failure.message);
    }
    if let Some(params) = &failure.unmet_params {
        text += &format!("; it has passed since, but has yet to with {}", params.join(", "));
    }
    if failure.more_cases > 0 {
        text += &format!(" (and {} likewise)", counted(failure.more_cases, "more case"));
    }
    text
}

pub(super) fn slowness(Slowness { value, unit, share, reference }: &Slowness) -> String {
    let reference = match reference {
        SpeedReference::NominalRate => "the nominal rate",
        SpeedReference::MedianOfPeers(peers) => &format!("the median speed of {peers} peers"),
    };
    format!("{}, at {:.0}% of {reference}", format_quantity(*value, unit), share * 100.0)
}

pub(super) fn breach(Breach { metric, value, bound }: &Breach) -> String {
    let side = if value < bound { "below" } else { "above" };
    let [value, bound] = [*value, *bound].map(format_number);
    format!("{metric} is {value}, {side} the profile's limit of {bound}")
}

fn why_open(why: WhyOpen) -> &'static str {
    match why {
        WhyOpen::NotRun => "has not run",
        WhyOpen::Failed => "failed",
        WhyOpen::Unsupported => "the device does not support",
        WhyOpen::UnsupportedBefore => {
            "has not run on these versions with all of the node's devices"
        }
        WhyOpen::OtherVersions => "passed on another driver or VBIOS",
        WhyOpen::TooOld => "passed too long ago to count, or by a clock that was ahead",
        WhyOpen::TooLight => "passed only with lighter parameters, or in an older version",
    }
}
