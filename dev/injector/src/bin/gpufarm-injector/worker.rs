//! The child process, in which the rewriting library has taken NVRTC's place.

use std::{
    collections::BTreeMap,
    env,
    fs::File,
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use gpufarm_injector::nvrtc::Settings;
use gpufarm_kernels::Backend;
use gpufarm_model::{CaseName, Observation, ProfileSource, Seed, Selection};
use gpufarm_suites::{Capture, Request};
use serde::{Deserialize, Serialize};

/// A case this long is compiled in its turn, without the defects that have been caught. A planted
/// defect slows its SM, and so would cost the others some of the case's work, as no real one does.
const LONG_CASE: Duration = Duration::from_secs(1);

/// A line of the worker's standard output.
#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "all but the first are large")]
pub enum Message {
    /// The worker has the GPU to itself.
    Started,
    Ran(CaseResult),
}

#[derive(Serialize, Deserialize)]
pub struct CaseResult {
    pub case: CaseName,
    /// The time that the cases before it took.
    pub started_seconds: f64,
    pub observation: Observation,
}

impl CaseResult {
    /// The SMs that it names, each with the seconds from the start of the first case to its first wrong result.
    pub fn named_sms(&self) -> BTreeMap<u32, f64> {
        let named = |(name, value): (&String, &String)| {
            let seconds: f64 = value.strip_prefix("after ")?.strip_suffix(" s")?.parse().ok()?;
            Some((name.strip_prefix("wrong_unit.")?.parse().ok()?, self.started_seconds + seconds))
        };
        self.observation.details.iter().filter_map(named).collect()
    }
}

/// Runs the profile's compute cases, or as many as it takes to name every defect's SM.
pub fn run(profile: &str, seed: u64) -> Result<()> {
    let selection =
        Selection { profile: Some(ProfileSource::BuiltIn(profile.into())), ..Selection::default() };
    let profile = selection.read_profile(gpufarm_suites::PROFILES)?;
    let mut cases = selection.cases(profile.as_ref(), &gpufarm_suites::catalogue())?;
    cases.retain(|case| case.name.suite() == "compute");

    let device = gpufarm_kernels::open(Backend::Hip, 0, None)?;
    let compiler = &device.info().compiler;
    ensure!(compiler == "NVRTC 0.0", "{compiler} was loaded instead of the injector");
    let short = cases.iter().filter(|case| case.dwell < LONG_CASE);
    gpufarm_suites::prepare(&device, short.map(|case| &case.name));
    let turn = File::create(env::temp_dir().join("gpufarm-injector.lock"))?;
    turn.lock()?;
    println!("{}", serde_json::to_string(&Message::Started)?);

    let mut uncaught = Settings::from_environment()?;
    let (is_control, mut started_seconds) = (uncaught.defects.is_empty(), 0.0);
    for case in cases {
        gpufarm_suites::prepare(&device, [&case.name]);
        let began = Instant::now();
        let mut report = gpufarm_suites::run(&Request {
            case: &case.name,
            devices: slice::from_ref(&device),
            seed: Seed(seed),
            params: &case.params,
            on_phase: Arc::new(drop),
            stdout: &Capture::start()?,
            network: &Default::default(),
        });
        let observation = report.observations.pop().context("the case gave no observation")?;
        let result = CaseResult { case: case.name, started_seconds, observation };
        started_seconds += began.elapsed().as_secs_f64();
        let named = result.named_sms();
        uncaught.defects.retain(|defect| !named.contains_key(&defect.sm));
        uncaught.save(&Settings::file()?)?;
        println!("{}", serde_json::to_string(&Message::Ran(result))?);
        if report.broken || (uncaught.defects.is_empty() && !is_control) {
            break;
        }
    }
    Ok(())
}
