//! What the host and a guest say to each other, in lines on the standard streams of ssh or srun.
//!
//! Nothing in it is secret. The guest makes its key in memory, and the host certifies that.

use std::path::PathBuf;
use std::time::Duration;

use gpufarm_model::{NodeName, PortName};
use gpufarm_pki::Issued;
use serde::{Deserialize, Serialize};

use crate::exit::{Failure, Result};
use crate::local::Local;
use crate::ports::PortNames;

/// The host sends an empty line this often.
pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// A guest that hears nothing for this long takes the host for dead, and leaves.
pub const SILENCE: Duration = Duration::from_secs(60);
/// Sets our lines apart from what a login script prints.
const MARK: &str = "gpufarm:";

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FromGuest {
    /// The node lacks this binary. Its script says this, and then reads the binary.
    Binary,
    /// A SubjectPublicKeyInfo, to be answered with an [`Invitation`].
    Key(Vec<u8>),
    Connected,
}

impl FromGuest {
    pub fn line(&self) -> String {
        format!("{MARK}{}\n", serde_json::json!(self))
    }

    pub fn in_line(line: &str) -> Option<Self> {
        serde_json::from_str(line.rsplit_once(MARK)?.1).ok()
    }
}

/// The flags of `farmctl run` that go to each node's agent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AgentFlags {
    pub include_cpu: bool,
    pub ports: Vec<PortName>,
    pub site_tests: Option<PathBuf>,
}

impl AgentFlags {
    pub fn new(local: Local, ports: PortNames) -> Result<Self> {
        let site_tests = local.site.site_tests.map(std::path::absolute).transpose();
        let site_tests = site_tests.map_err(Failure::input)?;
        Ok(Self { include_cpu: local.include_cpu, ports: ports.port_names, site_tests })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Invitation {
    pub node: NodeName,
    /// Where the coordinator may be reached, with commas between.
    pub addresses: String,
    pub flags: AgentFlags,
    pub certificate: Vec<u8>,
    pub trusted: Vec<Vec<u8>>,
}

impl Invitation {
    pub fn issued(&self) -> Issued {
        let trusted = self.trusted.iter().cloned().map(Into::into).collect();
        Issued { certificate: self.certificate.clone().into(), trusted }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_found_behind_what_a_login_script_printed() {
        let line = format!("Welcome! gpufarm: no{}", FromGuest::Key(vec![1]).line());
        assert_eq!(FromGuest::in_line(&line), Some(FromGuest::Key(vec![1])));
        assert_eq!(FromGuest::in_line("gpufarm: a message of the day"), None);
        assert!(include_str!("start.sh").contains(FromGuest::Binary.line().trim()));
    }
}
