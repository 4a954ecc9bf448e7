//! Why a call to a coordinator failed.

use std::error::Error;
use std::fmt::Display;
use std::io;

use gpufarm_model::text::printable;
use tonic::{Code, Status};

use crate::Malformed;

#[derive(Debug, Clone, thiserror::Error)]
pub enum ClientError {
    #[error(
        "cannot reach the coordinator at {address} ({cause}): start `farmctl coordinator` there, with a --listen that this host can reach, or name another with --coordinator, FARM_COORDINATOR or `coordinator` in the config file"
    )]
    Unreachable { address: String, cause: String },
    /// One end would not have the other's certificate.
    #[error("no secure connection to {address}: {cause}")]
    Untrusted { address: String, cause: String },
    /// The request, or the caller's own files, were at fault.
    #[error("{0}")]
    BadInput(String),
    /// The caller has no certificate, or one that is no longer honoured.
    #[error("the coordinator refused: {0}")]
    Unauthenticated(String),
    #[error("the coordinator refused: {0}")]
    Refused(String),
    #[error(
        "the coordinator's answer makes no sense ({0}): use the same version of farmctl as it does"
    )]
    Malformed(#[from] Malformed),
}

impl ClientError {
    pub fn new(address: impl Display, status: &Status) -> Self {
        let message = printable(status.message()).into_owned();
        match status.code() {
            Code::InvalidArgument | Code::NotFound => Self::BadInput(message),
            // How gRPC refuses a message that is over the bound.
            Code::OutOfRange => Self::BadInput(format!("{message}: ask for less at a time")),
            Code::Unauthenticated => Self::Unauthenticated(message),
            Code::Unavailable
            | Code::Unknown
            | Code::Cancelled
            | Code::DeadlineExceeded
            | Code::Internal => match status.source() {
                Some(cause) => Self::of_transport(address, cause),
                None => Self::unreachable(address, message),
            },
            Code::Unimplemented => {
                Self::Refused("it is too old for this, or is no gpufarm coordinator".into())
            }
            _ => Self::Refused(message),
        }
    }

    pub(crate) fn unreachable(address: impl Display, cause: impl Display) -> Self {
        Self::Unreachable { address: address.to_string(), cause: cause.to_string() }
    }

    /// Our own error, if the transport has only wrapped one, and else its root cause.
    pub(crate) fn of_transport(address: impl Display, error: &(dyn Error + 'static)) -> Self {
        let causes = || std::iter::successors(Some(error), |&error| error.source());
        let own = causes().find_map(|cause| cause.downcast_ref::<Self>()).cloned();
        let root = causes().last().unwrap_or(error);
        own.unwrap_or_else(|| match root.downcast_ref().map(io::Error::kind) {
            // rustls words this for programmers, with a link to its manual.
            Some(io::ErrorKind::UnexpectedEof) => Self::unreachable(address, "it hung up"),
            _ => Self::unreachable(address, root),
        })
    }
}

impl From<gpufarm_pki::Error> for ClientError {
    fn from(error: gpufarm_pki::Error) -> Self {
        Self::BadInput(error.to_string())
    }
}
