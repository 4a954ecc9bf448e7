//! A case as its suite declares it.

use std::time::Duration;

use gpufarm_kernels::{Program, Target};
use gpufarm_model::{Better, CaseSpec, Family, MetricSpec, ParamSpec, Scope};

use super::{Result, Trial};

type Body = dyn Fn(&mut [Trial<'_>]) -> Result + Send + Sync;
type Programs = dyn Fn(&Target) -> Vec<Program> + Send + Sync;
type Has = dyn Fn(&Target) -> bool + Send + Sync;

pub struct Case {
    spec: CaseSpec,
    pub(super) body: Box<Body>,
    programs: Box<Programs>,
    needs: Vec<(&'static str, Box<Has>)>,
}

impl Case {
    /// A conformance case for one device. `about` says in one line what it checks.
    pub fn new(
        name: &str,
        about: &str,
        body: impl Fn(&mut Trial<'_>) -> Result + Send + Sync + 'static,
    ) -> Self {
        let mut case = Self::node_wide(name, about, move |trials| {
            trials.iter_mut().for_each(|trial| _ = trial.attempt(&body));
            Ok(())
        });
        case.spec.scope = Scope::Device;
        case
    }

    /// A conformance case that drives all of a node's devices. It does each device's part in
    /// [`Trial::attempt`]; what it returns applies to all of them.
    pub fn node_wide(
        name: &str,
        about: &str,
        body: impl Fn(&mut [Trial<'_>]) -> Result + Send + Sync + 'static,
    ) -> Self {
        let spec = CaseSpec {
            max_nodes: None,
            name: name.parse().expect("a case's name is a path of lower-case words"),
            about: about.to_owned(),
            version: 1,
            scope: Scope::Node,
            family: Family::Conformance,
            estimate: Duration::from_millis(50),
            params: Vec::new(),
            metrics: Vec::new(),
        };
        Self { spec, body: Box::new(body), programs: Box::new(|_| Vec::new()), needs: Vec::new() }
    }

    /// The programs that the body uses, so that they can be compiled ahead of it.
    pub fn programs<P: IntoIterator<Item = Program>>(
        mut self,
        programs: impl Fn(&Target) -> P + Send + Sync + 'static,
    ) -> Self {
        self.programs = Box::new(move |target| programs(target).into_iter().collect());
        self
    }

    /// A feature without which the case is `unsupported`, and nothing is compiled for it.
    pub fn needs(
        mut self,
        feature: &'static str,
        has: impl Fn(&Target) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.needs.push((feature, Box::new(has)));
        self
    }

    /// The case tests the board and not the runtime, so one back end is enough.
    pub fn hardware(mut self) -> Self {
        self.spec.family = Family::Hardware;
        self
    }

    /// The case takes other nodes too. The coordinator chooses them, round by round.
    pub fn across_nodes(mut self, scope: Scope) -> Self {
        self.spec.scope = scope;
        self
    }

    /// Raise it whenever the case's kernels or checks change. Passes of earlier versions then stop
    /// counting for qualification.
    pub fn version(mut self, version: u32) -> Self {
        self.spec.version = version;
        self
    }

    pub fn param(mut self, param: ParamSpec) -> Self {
        self.spec.params.push(param);
        self
    }

    pub fn metric(mut self, name: &str, unit: &str, better: Better) -> Self {
        self.spec.metrics.push(MetricSpec::new(name, unit, better));
        self
    }

    /// Roughly how long it takes on a GPU, apart from its duration parameters.
    pub fn estimate(mut self, estimate: Duration) -> Self {
        self.spec.estimate = estimate;
        self
    }

    pub fn spec(&self) -> &CaseSpec {
        &self.spec
    }

    pub fn programs_for(&self, target: &Target) -> Vec<Program> {
        if self.lacking(target).is_some() { Vec::new() } else { (self.programs)(target) }
    }

    pub(super) fn lacking(&self, target: &Target) -> Option<&'static str> {
        self.needs.iter().find(|(_, has)| !has(target)).map(|&(feature, _)| feature)
    }
}
