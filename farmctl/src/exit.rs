//! Exit codes, and the errors that lead to them.

use std::fmt::Display;
use std::process::ExitCode;

use gpufarm_model::{SelectError, Verdict};
use gpufarm_report::text::safe;
use gpufarm_wire::ClientError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Pass = 0,
    /// Only ever a verdict on the devices, so that a script may drain a node on it.
    Fail = 1,
    BadInput = 2,
    Incomplete = 3,
    Coordinator = 4,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl From<Option<Verdict>> for Exit {
    fn from(verdict: Option<Verdict>) -> Self {
        match verdict {
            Some(Verdict::Pass) => Self::Pass,
            Some(Verdict::Fail) => Self::Fail,
            Some(Verdict::Incomplete) | None => Self::Incomplete,
        }
    }
}

pub type Result<T = Exit> = std::result::Result<T, Failure>;

/// Why a command could not do its job.
#[derive(Debug)]
pub struct Failure {
    exit: Exit,
    message: String,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, message: message.to_string() }
    }

    pub fn input(message: impl Display) -> Self {
        Self::new(Exit::BadInput, message)
    }

    pub fn unwritable(path: &std::path::Path, error: std::io::Error) -> Self {
        Self::input(format!("cannot write {}: {error}", path.display()))
    }

    pub fn report(self) -> Exit {
        crate::output::note(format!("error: {}", safe(&self.message)));
        self.exit
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        let exit = if matches!(error, ClientError::BadInput(_)) {
            Exit::BadInput
        } else {
            Exit::Coordinator
        };
        Self::new(exit, error)
    }
}

impl From<gpufarm_pki::Error> for Failure {
    fn from(error: gpufarm_pki::Error) -> Self {
        Self::input(error)
    }
}

impl From<SelectError> for Failure {
    fn from(error: SelectError) -> Self {
        Self::input(gpufarm_report::wording::selection(&error))
    }
}

impl From<gpufarm_store::Error> for Failure {
    fn from(error: gpufarm_store::Error) -> Self {
        Self::input(error)
    }
}

impl From<gpufarm_server::Error> for Failure {
    fn from(error: gpufarm_server::Error) -> Self {
        Self::new(Exit::Coordinator, error)
    }
}

impl From<gpufarm_daemon::Error> for Failure {
    fn from(error: gpufarm_daemon::Error) -> Self {
        match error {
            gpufarm_daemon::Error::Admission(error) => error.into(),
            gpufarm_daemon::Error::Refused(_) => Self::new(Exit::Coordinator, error),
            _ => Self::input(error),
        }
    }
}
