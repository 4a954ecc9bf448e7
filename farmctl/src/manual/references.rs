//! The parts of pages that are made from the code.

use gpufarm_core::telemetry::{Rule, XIDS, XidRule};
use gpufarm_model::{FindingCode, Gauge, StrEnum};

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
    assert_current("docs/reference/commands.md", &commands::reference());
}

#[test]
fn the_keys_are_current() {
    assert_current("docs/reference/config.md", &keys::reference());
}

#[test]
fn the_api_is_current() {
    assert_current("docs/reference/api.md", &api::reference());
}

#[test]
fn the_finding_codes_are_current() {
    let row = |code: &FindingCode| {
        let (state, remedy) = (code.state().severity_word().into(), code.remedy().to_string());
        [format!("`{code}`"), state, remedy, code.meaning().into()]
    };
    let header = ["Code", "State", "Remedy", "Meaning"];
    assert_current("docs/reference/health.md", &table(header, FindingCode::ALL.iter().map(row)));
}

#[test]
fn the_rules_of_telemetry_are_current() {
    let gauge = |&gauge: &Gauge| {
        [format!("`{gauge}`"), gauge.kind().to_string(), Rule::of(gauge).to_string()]
    };
    let xid = |&(xids, rule, meaning): &(&[u32], XidRule, &str)| {
        let finding = match rule {
            XidRule::Finding(code) => format!("`{code}`"),
            XidRule::Silent => "None".into(),
            XidRule::RecoveryAction => "As `recovery_action`".into(),
            XidRule::NvLink5 => {
                "`link_down` if it is fatal, or `fabric_failed` if the link's other end \
                is at fault. `driver_event` if it is not fatal, or if the host took the link down."
                    .into()
            }
        };
        [Vec::from_iter(xids.iter().map(u32::to_string)).join(", "), meaning.into(), finding]
    };
    let gauges = table(["Gauge", "Kind", "Rule"], Gauge::ALL.iter().map(gauge));
    let xids = table(["Xid", "Meaning", "Finding"], XIDS.iter().map(xid));
    assert_current(
        "docs/reference/telemetry.md",
        &format!("### Gauges\n\n{gauges}\n### Xids\n\n{xids}"),
    );
}
