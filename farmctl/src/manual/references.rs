//! The parts of pages that are made from the code.

use gpufarm_model::{FindingCode, Worded};

use super::*;

const BEGIN: &str = "<!-- Made from the code by `make manual`, from here to the end. -->\n";

#[track_caller]
fn assert_current(page: &str, reference: &str) {
    let old = read(page);
    let (written, _) = old.split_once(BEGIN).expect("the line that marks the generated part");
    let new = format!("{written}{BEGIN}\n{}\n", reference.trim());
    if std::env::var_os("REWRITE_MANUAL").is_some() {
        return fs::write(Path::new(ROOT).join(page), new).unwrap();
    }
    assert!(old == new, "{page} is stale: `make manual` rewrites it");
}

#[test]
fn the_commands_are_current() {
    assert_current("docs/commands.md", &commands::reference());
}

#[test]
fn the_keys_are_current() {
    assert_current("docs/config.md", &keys::reference());
}

#[test]
fn the_api_is_current() {
    assert_current("docs/api.md", &api::reference());
}

#[test]
fn the_finding_codes_are_current() {
    let row = |code: &FindingCode| {
        let (state, remedy) = (code.state().to_string(), code.remedy().to_string());
        [format!("`{code}`"), state, remedy, code.meaning().into()]
    };
    let header = ["Code", "State", "Remedy", "Meaning"];
    assert_current("docs/health.md", &table(header, FindingCode::ALL.iter().map(row)));
}
