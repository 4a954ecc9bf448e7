//! The flags that say where a coordinator's store is.

use std::path::PathBuf;

use clap::Args;
use gpufarm_store::{Database, Location};

use crate::config::{ServerConfig, data_folder};
use crate::exit::Result;

#[derive(Debug, Args)]
pub struct Place {
    /// Where the store is kept [default: ~/.local/share/gpufarm/farm]
    #[arg(long, value_name = "DIR", env = "FARM_DATA")]
    pub data: Option<PathBuf>,
    /// Keeps the store in PostgreSQL instead, as in postgres://gpufarm@db/gpufarm. The password may
    /// be in PGPASSWORD
    // Text, since clap would repeat a bad value, password and all.
    #[arg(long, value_name = "URL", env = "FARM_STORE", hide_env_values = true)]
    pub store: Option<String>,
}

impl Place {
    pub fn folder(&self, config: &ServerConfig) -> Result<PathBuf> {
        data_folder(self.data.clone().or_else(|| config.data.clone()), "farm")
    }

    pub fn location(&self, config: &ServerConfig) -> Result<Location> {
        let Some(url) = self.store.as_ref().or(config.store.as_ref()).filter(|url| !url.is_empty())
        else {
            return self.folder(config).map(Location::Folder);
        };
        let database = url.parse::<Database>()?.or_password(std::env::var("PGPASSWORD").ok());
        Ok(Location::Database(Box::new(database)))
    }
}
