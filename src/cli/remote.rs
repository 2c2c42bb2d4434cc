//! How a client command finds its runtime, or the stored memory to use instead.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use super::validate::parse_seconds;
use crate::scene::Memory;
use crate::{Client, Endpoints, Error, Result, Settings};

/// The flags that select a running runtime.
#[derive(clap::Args)]
pub struct RemoteArgs {
    /// The runtime's name. `ask` and `forget` also take '*' for all [default: the only one running]
    #[arg(long)]
    pub name: Option<String>,
    /// The zenoh endpoint of the runtime or of a router [default: tcp/127.0.0.1:7447]
    #[arg(long, value_name = "ENDPOINT")]
    pub connect: Vec<String>,
    /// How long to wait for the runtime's reply.
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = parse_seconds)]
    pub timeout: Duration,
}

/// The endpoints of a client, which connects and does not listen.
pub fn client_endpoints(connect: Vec<String>, settings: &Settings) -> Endpoints {
    Endpoints { listen: Vec::new(), connect, config: settings.zenoh_config.clone() }
}

impl RemoteArgs {
    pub fn connect(&self, settings: &Settings) -> Result<Client> {
        Client::connect(&client_endpoints(self.connect.clone(), settings))
    }

    /// The stored memories to use instead of a runtime, if `--memory` is given: the one in that folder, and those in
    /// its per-camera subfolders.
    pub fn memory_folders(&self, settings: &Settings) -> Result<Option<Vec<PathBuf>>> {
        let Some(folder) = &settings.memory else { return Ok(None) };
        if self.name.is_some() || !self.connect.is_empty() {
            return Err(Error::Setting("give either --memory, or a runtime's --name or --connect".into()));
        }
        let mut found = Vec::new();
        let mut cause = String::new();
        match std::fs::read_dir(folder) {
            Ok(entries) => found.extend(entries.flatten().map(|entry| entry.path())),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => cause = format!(" that can be read: {error}"),
        }
        found.retain(|subfolder| Memory::is_camera_folder(subfolder));
        if Memory::exists(folder) {
            found.push(folder.clone());
        }
        if found.is_empty() {
            return Err(Error::Setting(format!("{} holds no memory{cause}", folder.display())));
        }
        found.sort();
        Ok(Some(found))
    }
}
