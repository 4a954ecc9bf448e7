//! A site's own severities for finding codes and Xids: the `[severity]` table of its config file.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::str_enum;
use crate::text::nearest_hint;
use crate::{FindingCode, Health, RawFinding, StrEnum};

const XID_PREFIX: &str = "xid_";

str_enum! {
    pub enum Severity as "severity" {
        /// Shows in reports, and changes no state, verdict or exit code.
        Notice = "notice",
        Degraded = "degraded",
        Unhealthy = "unhealthy",
    }
}

impl From<Severity> for Health {
    fn from(severity: Severity) -> Self {
        match severity {
            Severity::Notice => Self::Healthy,
            Severity::Degraded => Self::Degraded,
            Severity::Unhealthy => Self::Unhealthy,
        }
    }
}

impl Health {
    /// The word for a finding of this state.
    pub fn severity_word(self) -> &'static str {
        if self == Self::Healthy { Severity::Notice.word() } else { self.word() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct Severities {
    codes: BTreeMap<FindingCode, Severity>,
    xids: BTreeMap<u32, Severity>,
}

impl Severities {
    pub fn names_xid(&self, xid: u32) -> bool {
        self.xids.contains_key(&xid)
    }

    /// The state that a finding has at this site. An Xid's severity ranks above its code's.
    pub fn state(&self, code: FindingCode, xid: Option<u32>) -> Health {
        let own = xid.and_then(|xid| self.xids.get(&xid)).or_else(|| self.codes.get(&code));
        own.map_or(code.state(), |&severity| severity.into())
    }

    /// Gives a new finding the site's severity.
    pub fn apply(&self, finding: RawFinding, xid: Option<u32>) -> RawFinding {
        RawFinding { state: self.state(finding.code, xid), ..finding }
    }
}

/// Lowering one of these would pass a device that has not earned it.
fn is_fixed(code: FindingCode) -> bool {
    use FindingCode::*;
    match code {
        WrongAnswer | BadLink | OutOfLimit => true,
        TelemetryMissing | FabricNotReady => false,
        _ => code.state() == Health::Unknown,
    }
}

impl TryFrom<BTreeMap<String, String>> for Severities {
    type Error = String;

    fn try_from(table: BTreeMap<String, String>) -> Result<Self, String> {
        let mut severities = Self::default();
        for (key, value) in table {
            let severity = value.parse().map_err(|error| format!("{key}: {error}"))?;
            let lowercase = key.to_lowercase();
            let xid = lowercase.strip_prefix(XID_PREFIX).and_then(|number| number.parse().ok());
            let earlier = match (xid, key.parse()) {
                (Some(xid), _) => severities.xids.insert(xid, severity),
                (None, Ok(code)) if is_fixed(code) => {
                    return Err(format!(
                        "the severity of {code} is fixed, since a pass must be earned: remove \
                         the key, and waive the finding for a device instead"
                    ));
                }
                (None, Ok(code)) => severities.codes.insert(code, severity),
                (None, Err(_)) => {
                    let hint = nearest_hint(&key, FindingCode::ALL.iter().map(|code| code.word()));
                    return Err(format!(
                        "{key:?} is no finding code{hint}: name a code, or an Xid as in xid_63"
                    ));
                }
            };
            if earlier.is_some() {
                return Err(format!("{key} is given twice: keep one of them"));
            }
        }
        Ok(severities)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::file::parse_toml;

    #[test]
    fn an_xid_ranks_above_its_code() {
        let site: Severities = parse_toml("needs_reset = 'degraded'\nxid_109 = 'notice'").unwrap();
        let finding = |code| RawFinding::new(code, crate::NodeBasis::Logged("Xid".into()));
        let apply = |xid| site.apply(finding(FindingCode::NeedsReset), Some(xid));
        assert_eq!([109, 119].map(|xid| apply(xid).state), [Health::Healthy, Health::Degraded]);
        assert_eq!(site.apply(finding(FindingCode::Hang), None), finding(FindingCode::Hang));
    }

    #[test]
    fn each_slip_is_named() {
        for (text, told) in [
            ("ecc_of = 'notice'", "nearest is \"ecc_off\""),
            ("xid63 = 'notice'", "as in xid_63"),
            ("ecc_off = 'warning'", "use one of notice, degraded, unhealthy"),
            ("untested = 'notice'", "a pass must be earned"),
            ("wrong_answer = 'degraded'", "a pass must be earned"),
            ("xid_63 = 'notice'\nXID_63 = 'degraded'", "given twice"),
        ] {
            let error = parse_toml::<Severities>(text).unwrap_err().to_string();
            assert!(error.contains(told), "{error}");
        }
    }
}
