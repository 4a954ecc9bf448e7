//! The flags that say where a coordinator's store is.

use std::path::PathBuf;

use clap::Args;
use gpufarm_store::{Database, Location};

use crate::config::{ServerConfig, check_data_folder, data_folder};
use crate::exit::{Failure, Result};

#[derive(Debug, Args)]
pub struct StoreArgs {
    /// Where the store is kept [default: $FARM_DEFAULT_DATA, or ~/.local/share/gpufarm/farm]
    #[arg(long, value_name = "DIR", env = "FARM_DATA")]
    pub data: Option<PathBuf>,
    /// Keeps the store in PostgreSQL instead, as in postgres://gpufarm@db/gpufarm. The password may
    /// be in PGPASSWORD
    // Text, since clap would repeat a bad value, password and all.
    #[arg(long, value_name = "URL", env = "FARM_STORE", hide_env_values = true)]
    pub store: Option<String>,
}

impl StoreArgs {
    pub fn location(&self, config: &ServerConfig) -> Result<Location> {
        let Some(url) = self.store.as_ref().or(config.store.as_ref()).filter(|url| !url.is_empty())
        else {
            return data_folder(self.data.clone(), config.data.as_deref(), "farm")
                .map(Location::Folder);
        };
        let database = url.parse::<Database>()?.or_password(std::env::var("PGPASSWORD").ok());
        if let Some(data) = &self.data {
            check_data_folder(data)?;
            let source = if self.store.is_some() {
                "--store or FARM_STORE"
            } else {
                "the config file's `store`"
            };
            return Err(Failure::input(format!(
                "there are two stores: --data or FARM_DATA names the folder {}, and {source} names \
                 {database}. Leave the folder out to use the database, or add --store '' to use the folder",
                data.display()
            )));
        }
        Ok(Location::Database(Box::new(database)))
    }
}
