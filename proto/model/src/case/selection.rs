//! From what an operator asked for to the cases that will run.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::bounds::LimitExceeded;
use crate::file::FileError;
use crate::text::nearest_hint;
use crate::{
    Backend, CaseName, CaseSpec, Catalogue, Device, DeviceFilter, Family, ParamError, Params,
    Pattern, Profile, Scope, Seed,
};

const DEFAULT_PROFILE: &str = "quick";
/// Far more than any case needs on a sound GPU, since a false timeout blames good hardware.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProfileSource {
    BuiltIn(String),
    File { name: String, text: String },
}

impl ProfileSource {
    pub fn name(&self) -> &str {
        match self {
            Self::BuiltIn(name) | Self::File { name, .. } => name,
        }
    }

    /// The profile's text, given the built-in profiles as names and texts.
    pub fn text<'a>(&'a self, built_in: &[(&str, &'a str)]) -> Result<&'a str, SelectError> {
        match self {
            Self::File { text, .. } => Ok(text),
            Self::BuiltIn(name) => match built_in.iter().find(|(known, _)| known == name) {
                Some((_, text)) => Ok(text),
                None => {
                    let names: Vec<_> = built_in.iter().map(|&(name, _)| name).collect();
                    let hint = nearest_hint(name, names.iter().copied());
                    Err(SelectError::Profile { name: name.clone(), hint, known: names.join(", ") })
                }
            },
        }
    }
}

/// What to test, and how.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub profile: Option<ProfileSource>,
    /// These narrow the profile. With no profile they pick from the whole catalogue.
    pub suites: Vec<Pattern>,
    pub backend: Option<Backend>,
    /// Devices, each by its id, the start of its id, or its PCI address.
    pub devices: Vec<String>,
    /// Drawn at random if not given.
    pub seed: Option<Seed>,
    pub params: Params,
    pub duration: Option<Duration>,
    pub case_timeout: Option<Duration>,
    /// Tests a GPU even while another process uses it.
    pub force: bool,
    /// Leaves failures and slow figures as they are, instead of running their cases again.
    pub no_triage: bool,
}

/// A selected case with all that planning needs to know of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CaseRequest {
    pub name: CaseName,
    pub scope: Scope,
    #[serde(default)]
    pub max_nodes: Option<u32>,
    pub family: Family,
    /// The values that differ from the case's defaults, or may.
    pub params: Params,
    /// The time that the device may take before it counts as hung.
    pub timeout: Duration,
    pub estimate: Duration,
    /// The time that the parameters tell the case to spend on the device.
    pub dwell: Duration,
    pub required: bool,
    /// Whether it runs again in the later rounds of a run with a duration.
    pub repeat: bool,
    /// It is for the devices that any of these picks. With none, it is for all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub only: Vec<DeviceFilter>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SelectError {
    #[error("there is no profile {name:?}{hint}: give one of {known}, or the path of a file")]
    Profile { name: String, hint: String, known: String },
    #[error("profile {name}: {error}")]
    Malformed { name: String, error: FileError },
    #[error("no suite or case matches {pattern:?}{hint}")]
    Pattern { pattern: String, hint: String },
    #[error("profile {profile} holds none of the cases of {pattern:?}")]
    Nothing { profile: String, pattern: String },
    #[error("no selected case takes the parameter {name:?}{hint}")]
    UnknownParam { name: String, hint: String },
    #[error("no case under {pattern:?} reports {metric:?}{hint}")]
    Metric { pattern: String, metric: String, hint: String },
    #[error("{case}: {error}")]
    BadParam { case: CaseName, error: ParamError },
    #[error(
        "the entry for {devices} sets terms of {case}, which other devices run too: a run has one set \
         of terms for a case, so give each model a profile of its own"
    )]
    MixedTerms { case: CaseName, devices: DeviceFilter },
    #[error("a case timeout under 1s would blame healthy devices: give at least 1s")]
    Timeout,
    #[error(transparent)]
    LimitExceeded(#[from] LimitExceeded),
}

#[derive(Default)]
struct Choice {
    params: Params,
    timeout: Option<Duration>,
    required: bool,
    repeat: bool,
    /// For each entry that picks it, the entry's devices, and whether it sets any terms.
    entries: Vec<(DeviceFilter, bool)>,
}

impl Choice {
    /// A case has one set of terms in a run, so an entry for some devices may not set them for others.
    fn only(&self, case: &CaseName) -> Result<Vec<DeviceFilter>, SelectError> {
        let all = || self.entries.iter().map(|(devices, _)| devices);
        let oversteps = |(own, has_terms): &&(DeviceFilter, bool)| {
            *has_terms && !own.is_empty() && all().any(|other| other != own)
        };
        if let Some((devices, _)) = self.entries.iter().find(oversteps) {
            return Err(SelectError::MixedTerms { case: case.clone(), devices: devices.clone() });
        }
        Ok(if all().any(DeviceFilter::is_empty) { Vec::new() } else { all().cloned().collect() })
    }
}

impl CaseRequest {
    pub fn is_for(&self, device: &Device) -> bool {
        self.only.is_empty() || self.only.iter().any(|filter| filter.admits(device))
    }

    /// Cases on several nodes run in the first round only.
    pub fn is_in_later_rounds(&self) -> bool {
        self.repeat && !self.scope.is_multi_node()
    }

    /// Whether the coordinator concludes it from rounds of jobs between the nodes.
    pub fn is_surveyed(&self) -> bool {
        self.name.is_fabric() && self.scope.is_multi_node()
    }
}

impl Selection {
    /// The profile in force: the one asked for, or `quick` if nothing at all was.
    pub fn profile_in_force(&self) -> Option<ProfileSource> {
        let default =
            || self.suites.is_empty().then(|| ProfileSource::BuiltIn(DEFAULT_PROFILE.into()));
        self.profile.clone().or_else(default)
    }

    /// The profile and the patterns, as a run is listed.
    pub fn title(&self) -> String {
        let profile = self.profile_in_force().map(|source| source.name().to_owned());
        let patterns = self.suites.iter().map(ToString::to_string);
        profile.into_iter().chain(patterns).collect::<Vec<_>>().join(" ")
    }

    /// Reads the profile in force, given the built-in profiles as names and texts.
    pub fn read_profile(&self, built_in: &[(&str, &str)]) -> Result<Option<Profile>, SelectError> {
        self.check_bounds()?;
        let Some(source) = self.profile_in_force() else { return Ok(None) };
        let profile = Profile::parse(source.text(built_in)?);
        profile
            .map(Some)
            .map_err(|error| SelectError::Malformed { name: source.name().into(), error })
    }

    /// The selected cases, in the catalogue's order but with the node-wide ones last.
    pub fn cases(
        &self,
        profile: Option<&Profile>,
        catalogue: &Catalogue,
    ) -> Result<Vec<CaseRequest>, SelectError> {
        let named = matching(&self.suites, catalogue)?;
        let mut choices = match profile {
            Some(profile) => profile_choices(profile, catalogue)?,
            None => named.iter().map(|case| (&case.name, Choice::default())).collect(),
        };
        let is_outside = |pattern: &&Pattern| {
            !pattern.select(catalogue).iter().any(|case| choices.contains_key(&case.name))
        };
        // Beside other patterns it would be dropped unseen, and yet stand in the verdict's title.
        let outside = self.suites.iter().find(is_outside).map(Pattern::as_str);
        if let Some(pattern) = outside.or(choices.is_empty().then_some("*")) {
            let profile = self.profile_in_force().map(|source| source.name().to_owned());
            return Err(SelectError::Nothing {
                profile: profile.unwrap_or_default(),
                pattern: pattern.into(),
            });
        }
        if !self.suites.is_empty() {
            let named: HashSet<_> = named.iter().map(|case| &case.name).collect();
            choices.retain(|name, _| named.contains(name));
        }
        let mut specs: Vec<_> =
            catalogue.cases.iter().filter(|case| choices.contains_key(&case.name)).collect();
        specs.sort_by_key(|case| case.scope);
        apply_params(&self.params, &specs, &mut choices)?;

        let repeat_all = !choices.values().any(|choice| choice.repeat);
        let request = |spec: &CaseSpec| {
            let choice = choices.remove(&spec.name).unwrap_or_default();
            let resolved = spec.resolve(&choice.params);
            let resolved = resolved
                .map_err(|error| SelectError::BadParam { case: spec.name.clone(), error })?;
            let dwell = spec.dwell(&resolved);
            let timeout = self.case_timeout.or(choice.timeout).unwrap_or(DEFAULT_TIMEOUT);
            if timeout < MIN_TIMEOUT {
                return Err(SelectError::Timeout);
            }
            Ok(CaseRequest {
                name: spec.name.clone(),
                scope: spec.scope,
                max_nodes: spec.max_nodes,
                family: spec.family,
                only: choice.only(&spec.name)?,
                params: choice.params,
                timeout: timeout + dwell,
                estimate: spec.estimate + dwell,
                dwell,
                required: choice.required,
                repeat: choice.repeat || repeat_all,
            })
        };
        specs.into_iter().map(request).collect()
    }
}

type Choices<'a> = HashMap<&'a CaseName, Choice>;

fn profile_choices<'a>(
    profile: &Profile,
    catalogue: &'a Catalogue,
) -> Result<Choices<'a>, SelectError> {
    for floor in &profile.floors {
        let cases = catalogue.cases.iter().filter(|case| floor.cases.names(&case.name));
        let metrics: Vec<_> =
            cases.flat_map(|case| &case.metrics).map(|metric| &*metric.name).collect();
        if !metrics.contains(&&*floor.metric) {
            let (pattern, metric) = (floor.cases.to_string(), floor.metric.clone());
            return Err(SelectError::Metric {
                hint: nearest_hint(&metric, metrics),
                pattern,
                metric,
            });
        }
    }
    let mut choices = Choices::new();
    for entry in &profile.cases {
        let specs = matching(&entry.patterns, catalogue)?;
        for spec in &specs {
            let choice = choices.entry(&spec.name).or_default();
            choice.timeout = entry.timeout.or(choice.timeout);
            choice.required |= entry.required;
            choice.repeat |= entry.repeat;
            let has_terms = !entry.params.0.is_empty() || entry.timeout.is_some() || entry.required;
            choice.entries.push((entry.devices(), has_terms));
        }
        apply_params(&entry.params, &specs, &mut choices)?;
    }
    Ok(choices)
}

/// The cases that any pattern matches. A pattern that matches none is a mistake.
fn matching<'a>(
    patterns: &[Pattern],
    catalogue: &'a Catalogue,
) -> Result<Vec<&'a CaseSpec>, SelectError> {
    let mut cases = Vec::new();
    for pattern in patterns {
        let found = pattern.select(catalogue);
        if found.is_empty() {
            let names = catalogue.cases.iter().map(|case| case.name.as_str());
            let prefixes = names.flat_map(|name| {
                name.match_indices('/').map(|(end, _)| &name[..end]).chain([name])
            });
            let hint = nearest_hint(pattern.as_str(), prefixes.collect::<BTreeSet<_>>());
            return Err(SelectError::Pattern { pattern: pattern.to_string(), hint });
        }
        cases.extend(found);
    }
    Ok(cases)
}

/// Gives each parameter to the cases that take it. One that none takes is a mistake.
fn apply_params<'a>(
    params: &Params,
    specs: &[&'a CaseSpec],
    choices: &mut Choices<'a>,
) -> Result<(), SelectError> {
    for (name, value) in params.iter() {
        let mut takers = specs.iter().filter(|spec| spec.param(name).is_some()).peekable();
        if takers.peek().is_none() {
            let known = specs.iter().flat_map(|spec| &spec.params).map(|param| &*param.name);
            let hint = nearest_hint(name, known);
            return Err(SelectError::UnknownParam { name: name.into(), hint });
        }
        for spec in takers {
            choices.entry(&spec.name).or_default().params.0.insert(name.into(), value.into());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ParamKind, ParamSpec};

    const BUILT_IN: [(&str, &str); 1] =
        [("quick", "[[cases]]\nmatch = ['printf', 'rng/poisson/1']\nparams = { time = '5s' }")];

    fn select(selection: &Selection) -> Result<Vec<CaseRequest>, String> {
        let spec = |name: &str| CaseSpec {
            max_nodes: None,
            name: name.parse().unwrap(),
            about: String::new(),
            version: 1,
            scope: if name.starts_with("printf") { Scope::Node } else { Scope::Device },
            family: Family::Conformance,
            estimate: Duration::ZERO,
            params: vec![ParamSpec::new("time", ParamKind::Duration, "1s", "")],
            metrics: vec![],
        };
        let names = ["printf/multi-device", "sort/keys/u8", "rng/poisson/1", "rng/poisson/100"];
        let catalogue = Catalogue { cases: names.map(spec).into() };
        let profile = selection.read_profile(&BUILT_IN).map_err(|error| error.to_string())?;
        selection.cases(profile.as_ref(), &catalogue).map_err(|error| error.to_string())
    }

    fn suites(patterns: &[&str]) -> Selection {
        let suites = patterns.iter().map(|pattern| pattern.parse().unwrap()).collect();
        Selection { suites, ..Selection::default() }
    }

    fn profile(name: &str) -> Option<ProfileSource> {
        Some(ProfileSource::BuiltIn(name.into()))
    }

    #[test]
    fn picks_by_profile_suite_prefix_name_and_glob() {
        for (selection, picked) in [
            (suites(&[]), "rng/poisson/1 printf/multi-device"),
            (suites(&["rng"]), "rng/poisson/1 rng/poisson/100"),
            (suites(&["rng/poisson/1"]), "rng/poisson/1"),
            (suites(&["*/u8", "sort/k"]), "sort/keys/u8"),
            (Selection { profile: profile("quick"), ..suites(&["rng"]) }, "rng/poisson/1"),
        ] {
            let names: Vec<_> =
                select(&selection).unwrap().iter().map(|c| c.name.to_string()).collect();
            assert_eq!(names.join(" "), picked);
        }
    }

    #[test]
    fn a_flag_beats_the_profile_and_a_duration_extends_the_timeout() {
        let params = Params::from_iter([("time", "1h")]);
        let cases = select(&Selection { params, ..suites(&[]) }).unwrap();
        assert_eq!(cases[0].timeout, Duration::from_secs(3600) + DEFAULT_TIMEOUT);
    }

    #[test]
    fn mistakes_name_the_nearest() {
        let param =
            |name, value| Selection { params: Params::from_iter([(name, value)]), ..suites(&[]) };
        for (selection, told) in [
            (suites(&["rng", "srot"]), "nearest is \"sort\""),
            (Selection { profile: profile("quik"), ..suites(&[]) }, "nearest is \"quick\""),
            (Selection { profile: profile("quick"), ..suites(&["sort"]) }, "holds none"),
            (Selection { profile: profile("quick"), ..suites(&["rng", "sort"]) }, "of \"sort\""),
            (param("tiem", "1s"), "nearest is \"time\""),
            (param("time", "soon"), "must be a duration"),
        ] {
            let error = select(&selection).unwrap_err();
            assert!(error.contains(told), "{error}");
        }
    }
}
