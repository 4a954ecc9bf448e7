//! `postgres://` URLs, with libpq's parameters for TLS.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use super::causes;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Those that tokio-postgres lacks, or reads otherwise than libpq does.
const TLS_PARAMETERS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

/// A PostgreSQL database, and how to reach it.
#[derive(Debug, Clone)]
pub struct Database {
    pub(super) config: Config,
    tls: BTreeMap<&'static str, String>,
}

impl Database {
    /// For a URL that has none.
    pub fn or_password(mut self, password: Option<String>) -> Self {
        if let Some(password) = password.filter(|_| self.config.get_password().is_none()) {
            self.config.password(password);
        }
        self
    }

    /// The server's certificate and its name are always checked. The files are read at each call.
    pub(super) fn tls(&self) -> Result<ClientConfig> {
        let unusable = |name: &str, why: &dyn fmt::Display| {
            Error::Url(format!(
                "{name}={}: {why}; give a PEM file that this user can read",
                self.tls[name]
            ))
        };
        let certificates = |name| {
            let all = CertificateDer::pem_file_iter(&self.tls[name]).and_then(Iterator::collect);
            let all: Vec<_> = all.map_err(|error| unusable(name, &error))?;
            Some(all)
                .filter(|all| !all.is_empty())
                .ok_or_else(|| unusable(name, &"it holds no certificate"))
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match self.tls.get("sslrootcert").map(String::as_str) {
            _ if self.config.get_ssl_mode() == SslMode::Disable => Vec::new(),
            None | Some("system") => rustls_native_certs::load_native_certs().certs,
            Some(_) => certificates("sslrootcert")?,
        });
        let builder = ClientConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ))
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::Url(error.to_string()))?
        .with_root_certificates(roots);
        let Some(key) = self.tls.get("sslkey") else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_file(Path::new(key))
            .map_err(|error| unusable("sslkey", &error))?;
        builder
            .with_client_auth_cert(certificates("sslcert")?, key)
            .map_err(|error| unusable("sslkey", &error))
    }
}

fn is_local(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local)
        && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

/// No error repeats the URL, which may hold a password.
impl FromStr for Database {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let refuse = |why: &str| {
            Error::Url(format!("{why}; write it as in postgres://gpufarm@db.example.com/gpufarm"))
        };
        let url = url.trim();
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(refuse("it is no PostgreSQL URL, and a folder is given with --data"));
        }
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        let authority = place.split('/').nth(2).unwrap_or_default();
        if url.matches('@').count() > usize::from(authority.contains('@')) {
            return Err(refuse("in a user's name or a password, @ is %40, / is %2F and ? is %3F"));
        }
        let (mut tls, mut others) = (BTreeMap::new(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            match TLS_PARAMETERS.into_iter().find(|&own| own == name) {
                Some(name) => {
                    _ = tls.insert(name, percent_decode_str(value).decode_utf8_lossy().into_owned())
                }
                None => others.push(pair),
            }
        }
        let mut config: Config = format!("{place}?{}", others.join("&"))
            .parse()
            .map_err(|error| refuse(&causes(&error)))?;
        if config.get_hosts().is_empty() || config.get_user().is_none() {
            return Err(refuse("it must name a user and a host"));
        }
        if tls.contains_key("sslcert") != tls.contains_key("sslkey") {
            return Err(refuse("sslcert and sslkey go together"));
        }
        config.ssl_mode(match tls.get("sslmode").map(String::as_str) {
            None if tls.is_empty() && is_local(&config) => SslMode::Disable,
            Some("disable") => SslMode::Disable,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err(refuse("sslmode is verify-full or disable")),
        });
        // Of several hosts, only the primary will do.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_application_name().is_none() {
            config.application_name("gpufarm");
        }
        Ok(Self { config, tls })
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        };
        let hosts: Vec<_> = self.config.get_hosts().iter().map(name).collect();
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, "the database {database} on {}", hosts.join(" or "))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_a_local_server_goes_without_tls_unasked() {
        for (url, mode) in [
            ("postgres://u@localhost/d", SslMode::Disable),
            ("postgres://u@[::1]:5433/d", SslMode::Disable),
            ("postgres://u@%2Frun%2Fpostgresql/d", SslMode::Disable),
            ("postgres://u@127.0.0.1/d?sslrootcert=ca.pem", SslMode::Require),
            ("postgres://u@localhost,db/d", SslMode::Require),
            ("postgres://u@localhost/d?hostaddr=192.0.2.1", SslMode::Require),
            ("postgresql://u@db/d?sslmode=verify-full&connect_timeout=3", SslMode::Require),
            ("postgres://u@db/d?sslmode=disable", SslMode::Disable),
        ] {
            assert_eq!(url.parse::<Database>().unwrap().config.get_ssl_mode(), mode, "{url}");
        }
        assert!("postgres://u@db/d?sslmode=prefer".parse::<Database>().is_err());
    }

    proptest! {
        #[test]
        fn no_url_panics_or_shows_its_password(
            odd in "[@/?:%&=, é]{0,2}",
            rest in "(db|db:1|\\[::1\\]|)(/farm)?(\\?(ssl[a-z]{3,4}|x|port)=[a-z%]{0,5})?",
        ) {
            let shown = match format!("postgres://user:hunter{odd}hunter@{rest}").parse::<Database>() {
                Ok(database) => format!("{database} {database:?}"),
                Err(error) => error.to_string(),
            };
            prop_assert!(!shown.contains("hunter"), "{shown}");
        }
    }
}
