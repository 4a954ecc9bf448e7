//! Keys, certificates and join tokens, the folder that holds them, and the TLS settings that use
//! them. Who is let in is not decided here, but by the coordinator's rules.

mod authority;
mod certificate;
mod folder;
mod secret;
pub mod tls;

use std::path::PathBuf;

pub use authority::{Authority, CertificateSubject, LIFETIME, Validity};
pub use certificate::Certificate;
pub use folder::{Credentials, Folder, Issued, Key};
pub use secret::{JoinToken, Secret, digest};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path}: {source}")]
    Read { path: PathBuf, source: std::io::Error },
    #[error("cannot write {path}: {source}")]
    Write { path: PathBuf, source: std::io::Error },
    #[error("{path} will not do: {why}")]
    Unusable { path: PathBuf, why: String },
    #[error("the certificate {0}")]
    Certificate(String),
    #[error("cannot make a key or a certificate: {0}")]
    Making(String),
    /// It does not repeat the text, which may be most of a secret.
    #[error("the join token is cut short or mistyped: copy all that `farmctl pki token` printed")]
    Token,
}

impl From<rcgen::Error> for Error {
    fn from(error: rcgen::Error) -> Self {
        Self::Making(error.to_string())
    }
}
