//! Secrets that people carry. None has `Display`, and `Debug` hides them, so none is logged by a slip.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::SHA256;
use aws_lc_rs::rand::{SystemRandom, generate};
use gpufarm_model::SecretHash;

use crate::{Error, Result};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn digest(bytes: impl AsRef<[u8]>) -> SecretHash {
    SecretHash(hex(aws_lc_rs::digest::digest(&SHA256, bytes.as_ref()).as_ref()))
}

pub(crate) fn random() -> Result<[u8; 16]> {
    let bytes = generate(&SystemRandom::new());
    Ok(bytes.map_err(|_| Error::Making("the system has no random numbers".into()))?.expose())
}

/// 128 random bits, which no search can find from their digest, so that needs no salt.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn generate() -> Result<Self> {
        Ok(Self(hex(&random()?)))
    }

    pub fn digest(&self) -> SecretHash {
        digest(&self.0)
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

/// Shows a coordinator that its holder may enrol, and its holder which coordinator to trust.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JoinToken {
    pub id: String,
    pub secret: Secret,
    /// Of the CA that the coordinator's certificate must chain to.
    pub pin: SecretHash,
}

impl JoinToken {
    pub const PREFIX: &str = "gpufarm1-";

    pub fn generate(pin: SecretHash) -> Result<Self> {
        Ok(Self { id: hex(&random()?[..6]), secret: Secret::generate()?, pin })
    }

    pub fn reveal(&self) -> String {
        format!("{}{}-{}-{}", Self::PREFIX, self.id, self.secret.reveal(), self.pin.0)
    }
}

impl FromStr for JoinToken {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.trim().strip_prefix(Self::PREFIX).ok_or(Error::Token)?.splitn(3, '-');
        let mut part = |length| {
            let is_digit = |c| matches!(c, '0'..='9' | 'a'..='f');
            let part = parts.next().filter(|p| p.len() == length && p.chars().all(is_digit));
            part.map(str::to_owned).ok_or(Error::Token)
        };
        Ok(Self { id: part(12)?, secret: Secret(part(32)?), pin: SecretHash(part(64)?) })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_token_reads_back_whole_or_not_at_all_and_never_shows_its_secret() {
        let token = JoinToken::generate(digest("ca")).unwrap();
        let text = token.reveal();
        assert_eq!(format!(" {text}\r\n").parse::<JoinToken>().unwrap(), token);
        assert!((0..text.len()).all(|end| text[..end].parse::<JoinToken>().is_err()));
        assert!(!format!("{token:?}").contains(token.secret.reveal()));
    }

    proptest! {
        #[test]
        fn a_token_that_is_taken_was_spelt_so(at in 0..119_usize, slip: char) {
            let mut text = JoinToken::generate(digest("ca")).unwrap().reveal();
            text.replace_range(at..=at, &slip.to_string());
            if let Ok(token) = text.parse::<JoinToken>() {
                prop_assert_eq!(token.reveal(), text);
            }
        }
    }
}
