//! The folder in which a node declares the site's own tests.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use gpufarm_model::Catalogue;
use gpufarm_site::SiteTest;

use crate::config::Context;
use crate::exit::{Failure, Result};
use crate::input::read_text;
use crate::trust::{check_command, check_path};

const USUAL_FOLDER: &str = "/etc/gpufarm/site-tests";
const MAX_FILE_BYTES: u64 = 16 << 10;

#[derive(Debug, Default, Args)]
pub struct SiteTests {
    /// The folder whose NAME.toml files declare the tests site/NAME [default: /etc/gpufarm/site-tests]
    #[arg(long, value_name = "DIR", env = "FARM_SITE_TESTS")]
    pub site_tests: Option<PathBuf>,
}

impl SiteTests {
    /// All the cases that this node can run, and those of them that are the site's.
    pub fn load(self, context: &Context) -> Result<(Catalogue, Vec<SiteTest>)> {
        let usual = || Some(PathBuf::from(USUAL_FOLDER)).filter(|folder| folder.exists());
        if self.site_tests.is_none() && context.agent.site_tests.is_some() {
            context.check_trusted("site_tests", &[])?;
        }
        let folder = self.site_tests.or_else(|| context.agent.site_tests.clone()).or_else(usual);
        let tests = folder.as_deref().map(read_folder).transpose()?.unwrap_or_default();
        let mut catalogue = gpufarm_suites::catalogue();
        catalogue.cases.extend(tests.iter().map(SiteTest::spec));
        Ok((catalogue, tests))
    }
}

fn read_folder(folder: &Path) -> Result<Vec<SiteTest>> {
    let entries = fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(|error| {
        Failure::input(format!("cannot read the site's tests in {}: {error}", folder.display()))
    })?;
    check_path(folder).map_err(Failure::input)?;
    // Editors and copying tools leave hidden files beside the real ones.
    let is_shown = |path: &Path| {
        !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    paths.retain(|path| {
        is_shown(path) && path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"))
    });
    paths.sort();
    paths.iter().map(|path| read_test(path)).collect()
}

fn read_test(path: &Path) -> Result<SiteTest> {
    let refuse = |why: &dyn std::fmt::Display| Failure::input(format!("{}: {why}", path.display()));
    check_path(path).map_err(|why| refuse(&why))?;
    let name = format!("site/{}", path.file_stem().unwrap_or_default().display());
    let name = name.parse().map_err(|error| refuse(&error))?;
    let test = SiteTest::parse(name, &read_text(path, "site test", MAX_FILE_BYTES)?)
        .map_err(|why| refuse(&why))?;
    // A group's leader and its other members may have different commands.
    for rank in [0, 1].into_iter().filter(|&rank| test.has_command(rank)) {
        check_command(&test.command(rank, |_| "0".into())).map_err(|why| refuse(&why))?;
    }
    Ok(test)
}
