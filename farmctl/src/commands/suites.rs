use clap::Args;
use gpufarm_model::{Pattern, Profile, Selection};
use gpufarm_report::suites;
use gpufarm_suites::PROFILES;

use crate::config::Context;
use crate::exit::{Exit, Result};
use crate::output::Output;
use crate::select;
use crate::site::SiteTests;

/// List the cases, with what each checks and the parameters that it takes
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  farmctl suites --profile quick")]
pub struct Suites {
    /// Only the cases of this profile
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<String>,
    /// Only the cases that match
    #[arg(long, value_name = "PATTERN", num_args = 1.., value_delimiter = ',')]
    suite: Vec<Pattern>,
    #[command(flatten)]
    site: SiteTests,
    #[command(flatten)]
    output: Output,
}

impl Suites {
    pub async fn run(self, context: &Context) -> Result {
        let (catalogue, _) = self.site.load(context)?;
        let mut cases: Vec<_> = catalogue.cases.iter().collect();
        if self.profile.is_some() || !self.suite.is_empty() {
            let profile = self.profile.as_deref().map(select::profile).transpose()?;
            let selection = Selection { profile, suites: self.suite, ..Selection::default() };
            let picked = selection.cases(selection.read_profile(PROFILES)?.as_ref(), &catalogue)?;
            cases.retain(|case| picked.iter().any(|picked| picked.name == case.name));
        }
        let describe = |&(name, text)| (name, Profile::parse(text).unwrap_or_default().about);
        let profiles: Vec<_> = PROFILES.iter().map(describe).collect();
        self.output.show(|| suites::json(&cases, &profiles), || suites::text(&cases, &profiles))?;
        Ok(Exit::Pass)
    }
}
