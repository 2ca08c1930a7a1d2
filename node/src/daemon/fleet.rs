//! The `[fleet]` table of the configuration, and the commands that it stands for.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use bytesize::ByteSize;
use mesh_actors::Provider;
use mesh_protocols::autoscale::{Growth, ProviderCall, Size};
use serde::{Deserialize, Serialize};

use super::options::{Options, exact_bytes};
use crate::units;

pub const DEFAULT_IDLE: Duration = Duration::from_secs(300);
const DEFAULT_PATIENCE: Duration = Duration::from_secs(15);
const DEFAULT_BOOT_TIME: Duration = Duration::from_secs(600);
const MAX_MACHINES: u16 = 1000;
const MAX_SIZES: usize = 32;
const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Fleet {
    provider: Option<BuiltIn>,
    start: Option<String>,
    stop: Option<String>,
    list: Option<String>,
    #[serde(alias = "max_machines")]
    max_machines: u16,
    #[serde(
        default,
        serialize_with = "humantime_serde::serialize",
        deserialize_with = "units::optional_time"
    )]
    idle: Option<Duration>,
    #[serde(
        default,
        serialize_with = "humantime_serde::serialize",
        deserialize_with = "units::optional_time"
    )]
    patience: Option<Duration>,
    #[serde(
        alias = "boot_time",
        default,
        serialize_with = "humantime_serde::serialize",
        deserialize_with = "units::optional_time"
    )]
    boot_time: Option<Duration>,
    #[serde(alias = "sizes", default)]
    size: Vec<MachineSize>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum BuiltIn {
    Local,
    Slurm,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct MachineSize {
    name: String,
    slots: u16,
    #[serde(serialize_with = "exact_bytes")]
    memory: Option<ByteSize>,
    #[serde(default)]
    gpus: u16,
    #[serde(alias = "labels", default)]
    label: BTreeMap<String, String>,
    /// Only the provider reads it.
    #[serde(default)]
    options: String,
}

impl Fleet {
    pub fn check(&self) -> anyhow::Result<()> {
        let commands = [&self.start, &self.stop, &self.list].into_iter().flatten().count();
        ensure!(
            commands == if self.provider.is_some() { 0 } else { 3 },
            "[fleet] needs either a provider, or all of start, stop and list"
        );
        ensure!(self.max_machines <= MAX_MACHINES, "[fleet] max-machines may be at most {MAX_MACHINES}");
        ensure!(
            (1..=MAX_SIZES).contains(&self.size.len()),
            "[fleet] needs from 1 to {MAX_SIZES} of [[fleet.size]]"
        );
        for (key, span) in [("idle", self.idle), ("patience", self.patience), ("boot-time", self.boot_time)] {
            units::check_span(&format!("[fleet] {key}"), span)?;
        }
        let mut names = BTreeSet::new();
        for size in &self.size {
            let name = &size.name;
            if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !names.insert(name) {
                bail!("each [[fleet.size]] needs a name of its own, of up to {MAX_NAME_BYTES} bytes");
            }
            ensure!(
                size.slots > 0 && size.memory.is_some(),
                "the size {name:?} needs its slots and its memory"
            );
            let label = size.label.iter().map(|(key, value)| format!("{key}={value}")).collect();
            let node = Options { slots: Some(size.slots), memory: size.memory, label, ..Options::default() };
            node.check().map_err(|error| error.context(format!("the size {name:?}")))?;
        }
        Ok(())
    }

    pub fn growth(&self) -> Growth {
        let size = |MachineSize { name, slots, memory, gpus, label, .. }: MachineSize| Size {
            name,
            slots,
            memory_bytes: memory.map_or(0, |size| size.as_u64()),
            gpus,
            labels: label,
        };
        Growth {
            max_machines: self.max_machines,
            sizes: self.size.iter().cloned().map(size).collect(),
            patience: self.patience.unwrap_or(DEFAULT_PATIENCE),
            boot_time: self.boot_time.unwrap_or(DEFAULT_BOOT_TIME),
        }
    }

    /// Everything reaches a command in variables, so that nothing is ever taken for shell code.
    pub fn provider(self, program: PathBuf, listen: SocketAddr) -> Provider {
        Arc::new(move |provider_call| {
            let mut command = self.command(provider_call);
            command
                .env("MESH_PROGRAM", &program)
                .env("MESH_LISTEN", SocketAddr::new(listen.ip(), 0).to_string());
            command.env_remove("MESH_JOIN").env_remove("MESH_DIR");
            match provider_call {
                ProviderCall::List { prefix } => command.env("MESH_PREFIX", prefix),
                ProviderCall::Stop { name } => command.env("MESH_MACHINE", name),
                ProviderCall::Start { name, size, ticket } => {
                    command.env("MESH_JOIN", ticket.to_string()).envs(self.variables(name, size))
                }
            };
            command
        })
    }

    fn command(&self, provider_call: &ProviderCall) -> Command {
        let (verb, own) = match provider_call {
            ProviderCall::List { .. } => ("list", &self.list),
            ProviderCall::Start { .. } => ("start", &self.start),
            ProviderCall::Stop { .. } => ("stop", &self.stop),
        };
        let script = match self.provider {
            Some(BuiltIn::Local) => include_str!("../../../configs/providers/local"),
            Some(BuiltIn::Slurm) => include_str!("../../../configs/providers/slurm"),
            None => own.as_deref().unwrap_or_default(),
        };
        let mut command = Command::new("sh");
        command.env_remove(super::options::SETTLED);
        command.args(["-c", script, "provider", verb]);
        command
    }

    fn variables(&self, machine: &str, size: &Size) -> [(&'static str, String); 7] {
        let idle = humantime::format_duration(self.idle.unwrap_or(DEFAULT_IDLE)).to_string();
        let config = serde_json::json!({
            "rented": machine,
            "idle": idle,
            "slots": size.slots,
            "memory": size.memory_bytes,
            "gpus": size.gpus,
            "label": size.labels,
        });
        let options = self.size.iter().find(|own| own.name == size.name).map(|own| own.options.clone());
        [
            ("MESH_MACHINE", machine.into()),
            ("MESH_CONFIG", toml::to_string(&config).unwrap_or_default()),
            ("MESH_SIZE", size.name.clone()),
            ("MESH_SLOTS", size.slots.to_string()),
            ("MESH_MEMORY_MIB", size.memory_bytes.div_ceil(1 << 20).to_string()),
            ("MESH_GPUS", size.gpus.to_string()),
            ("MESH_OPTIONS", options.unwrap_or_default()),
        ]
    }
}
