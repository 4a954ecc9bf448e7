//! The folder in which a node declares the site's own tests.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use gpufarm_model::Catalogue;
use gpufarm_site::SiteTest;

use crate::config::Context;
use crate::exit::{Failure, Result};
use crate::input::read_text;

const USUAL_FOLDER: &str = "/etc/gpufarm/site-tests";
const LARGEST_FILE: u64 = 16 << 10;

#[derive(Debug, Default, Args)]
pub struct SiteTests {
    /// The folder whose NAME.toml files declare the tests site/NAME [default: /etc/gpufarm/site-tests]
    #[arg(long, value_name = "DIR", env = "FARM_SITE_TESTS")]
    site_tests: Option<PathBuf>,
}

impl SiteTests {
    /// All the cases that this node can run, and those of them that are the site's.
    pub fn load(self, context: &Context) -> Result<(Catalogue, Vec<SiteTest>)> {
        let usual = || Some(PathBuf::from(USUAL_FOLDER)).filter(|folder| folder.exists());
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
    // Editors and copying tools leave hidden files beside the real ones.
    let is_shown = |path: &Path| {
        !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    paths.retain(|path| {
        is_shown(path) && path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"))
    });
    paths.sort();
    paths.iter().map(|path| read_test(path, folder)).collect()
}

fn read_test(path: &Path, folder: &Path) -> Result<SiteTest> {
    let refuse = |why: &dyn std::fmt::Display| Failure::input(format!("{}: {why}", path.display()));
    let is_open =
        |path: &&Path| fs::metadata(path).is_ok_and(|own| own.permissions().mode() & 0o002 != 0);
    if let Some(open) = [path, folder].into_iter().find(is_open) {
        let cure =
            format!("any user could make the agent run anything: chmod o-w {}", open.display());
        return Err(refuse(&cure));
    }
    let name = format!("site/{}", path.file_stem().unwrap_or_default().display());
    let name = name.parse().map_err(|error| refuse(&error))?;
    SiteTest::parse(name, &read_text(path, "site test", LARGEST_FILE)?).map_err(|why| refuse(&why))
}
