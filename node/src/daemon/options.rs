//! The daemon's settings, from its flags, its configuration file and its last start, in that order.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use bytesize::ByteSize;
use clap::Parser;
use mesh_drone_cli::EngineChoice;
use mesh_protocols::Pace;
use mesh_protocols::version::Versions;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::fleet::Fleet;
use super::logging::LogFormat;
use crate::units;

/// A webhook's address may hold a secret, so the options are not passed on the command line.
pub const SETTLED: &str = "MESH_SETTLED";
const MAX_SLOTS: u16 = 4096;
/// Addresses and labels travel in gossip.
pub const MAX_ADDRESSES: usize = 8;
const MAX_LABELS: usize = 32;
const MAX_TEXT_BYTES: usize = 128;

/// Makes this machine a node of a compute mesh with no master.
///
/// With an empty data folder it founds a new mesh, or joins the one that --join names. Flags are remembered, so
/// later starts need only the data folder.
#[derive(Parser)]
#[command(name = "meshd", version)]
pub struct Arguments {
    #[command(flatten)]
    pub options: Options,
    /// A TOML file with a key for each flag
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The options of a daemon that starts again in place, as JSON; its configuration file may be gone
    #[arg(long, hide = true, env = SETTLED)]
    pub settled: Option<String>,
    /// Skips syncs, and deletes the data folder and exits when standard input closes
    #[arg(long, hide = true, requires = "data_dir")]
    pub temporary: bool,
}

#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Options {
    /// Where the node keeps everything [default: ~/.local/share/meshd]
    #[arg(long, value_name = "DIR", env = "MESH_DIR")]
    #[serde(alias = "data_dir", skip_serializing)]
    pub data_dir: Option<PathBuf>,
    /// The ticket that `meshctl invite` printed on a member; the variable never shows in `ps`
    #[arg(long, value_name = "TICKET", env = "MESH_JOIN", hide_env_values = true)]
    #[serde(skip_serializing)]
    pub join: Option<String>,
    /// The one port that other nodes must reach; 0 picks a free one [default: 0.0.0.0:7400]
    #[arg(long, value_name = "IP:PORT", value_parser = socket_address)]
    pub listen: Option<SocketAddr>,
    /// Where the HTTP API listens [default: 127.0.0.1:7401]
    #[arg(long, value_name = "IP:PORT", value_parser = socket_address)]
    pub api: Option<SocketAddr>,
    /// How other nodes reach this one, if not at its interfaces' addresses; may repeat
    #[arg(long, value_name = "HOST:PORT")]
    #[serde(deserialize_with = "texts")]
    pub advertise: Vec<String>,
    /// How many tasks run at once; 0 makes a node that only stores [default: the number of cores]
    #[arg(long, value_name = "N")]
    pub slots: Option<u16>,
    /// How many GPUs users' commands can ask for [default: all that the NVIDIA driver lists]
    #[arg(long, value_name = "N")]
    pub gpus: Option<u16>,
    /// The most replicas to keep, such as 500GB; 0 makes a node that only computes [default: 80% of the disk]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    #[serde(serialize_with = "exact_bytes")]
    pub storage: Option<ByteSize>,
    /// The most fetched chunks to keep [default: 5% of the disk, up to 20GiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    #[serde(serialize_with = "exact_bytes")]
    pub cache: Option<ByteSize>,
    /// The most memory that its tasks may use together [default: 90% of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    #[serde(serialize_with = "exact_bytes")]
    pub memory: Option<ByteSize>,
    /// Describes the node, for jobs that ask for a label; may repeat
    #[arg(long, value_name = "KEY=VALUE")]
    #[serde(alias = "labels", deserialize_with = "texts")]
    pub label: Vec<String>,
    /// How to write the log [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    #[serde(alias = "log_format")]
    pub log_format: Option<LogFormat>,
    /// A PEM certificate and its chain, with which --api and --nodeodm speak TLS; or off
    #[arg(long, value_name = "FILE", value_parser = whole_path, help_heading = "Access")]
    #[serde(alias = "tls_cert")]
    pub tls_cert: Option<String>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", value_parser = whole_path, help_heading = "Access")]
    #[serde(alias = "tls_key")]
    pub tls_key: Option<String>,
    /// Let the daemon's group read api.json, and so use the mesh [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Access")]
    #[serde(alias = "group_access")]
    pub group_access: Option<bool>,
    /// The name under which the mesh started this machine; the node keeps no replicas, and ends itself
    #[arg(long, value_name = "NAME", help_heading = "Rented machines")]
    pub rented: Option<String>,
    /// How long a rented node stays while it is idle or cut off [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = units::time, help_heading = "Rented machines")]
    #[serde(serialize_with = "humantime_serde::serialize", deserialize_with = "units::optional_time")]
    pub idle: Option<Duration>,
    #[arg(skip)]
    pub fleet: Option<Fleet>,
    /// How long a node is dead before its copies are made again elsewhere [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = units::time, help_heading = "Repair and clean-up")]
    #[serde(
        alias = "repair_delay",
        serialize_with = "humantime_serde::serialize",
        deserialize_with = "units::optional_time"
    )]
    pub repair_delay: Option<Duration>,
    /// The most to copy in a second, when repairing or rebalancing [default: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size, help_heading = "Repair and clean-up")]
    #[serde(alias = "repair_rate", serialize_with = "exact_bytes")]
    pub repair_rate: Option<ByteSize>,
    /// The most to read in a second, when looking for rot; 0 never looks [default: 4MiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size, help_heading = "Repair and clean-up")]
    #[serde(alias = "scrub_rate", serialize_with = "exact_bytes")]
    pub scrub_rate: Option<ByteSize>,
    /// The least time that data stays after it was stored, if nothing pins it [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = units::time, help_heading = "Repair and clean-up")]
    #[serde(serialize_with = "humantime_serde::serialize", deserialize_with = "units::optional_time")]
    pub grace: Option<Duration>,
    /// How long a node is dead before the others free removed data without its word [default: 12h]
    #[arg(long, value_name = "TIME", value_parser = units::time, help_heading = "Repair and clean-up")]
    #[serde(serialize_with = "humantime_serde::serialize", deserialize_with = "units::optional_time")]
    pub absence: Option<Duration>,
    /// How long ended jobs, their results and logs, and cached results stay [default: 7d]
    #[arg(long, value_name = "TIME", value_parser = units::time, help_heading = "Repair and clean-up")]
    #[serde(serialize_with = "humantime_serde::serialize", deserialize_with = "units::optional_time")]
    pub retention: Option<Duration>,
    /// Speak no newer version of the protocol, so that an upgrade can be undone [default: 0, the newest]
    #[arg(long, value_name = "N", help_heading = "Repair and clean-up")]
    pub protocol: Option<u8>,
    /// Where to serve the NodeODM API, for WebODM and pyodm; or off [default: off]
    #[arg(long, value_name = "IP:PORT", help_heading = "NodeODM")]
    pub nodeodm: Option<String>,
    /// What maps its tasks [default: auto]
    #[arg(long, value_name = "ENGINE", ignore_case = true, help_heading = "NodeODM")]
    #[serde(alias = "nodeodm_engine")]
    pub nodeodm_engine: Option<EngineChoice>,
    /// How many of its tasks run at once in the whole mesh [default: the number of nodes with the engine]
    #[arg(long, value_name = "N", help_heading = "NodeODM")]
    #[serde(alias = "nodeodm_parallel")]
    pub nodeodm_parallel: Option<NonZeroU16>,
    /// The most of any one node's slots that one of its tasks takes
    #[arg(long, value_name = "N", help_heading = "NodeODM")]
    #[serde(alias = "nodeodm_cores")]
    pub nodeodm_cores: Option<NonZeroU16>,
    /// The memory that a task needs for each photo of a submodel [default: by the engine]
    #[arg(long, value_name = "SIZE", value_parser = units::size, help_heading = "NodeODM")]
    #[serde(alias = "nodeodm_photo_memory", serialize_with = "exact_bytes")]
    pub nodeodm_photo_memory: Option<ByteSize>,
    /// How many nodes keep a copy of each task [default: 2, or 1 while only one storing node is up]
    #[arg(long, value_name = "N", help_heading = "NodeODM")]
    #[serde(alias = "nodeodm_replicas")]
    pub nodeodm_replicas: Option<u8>,
    /// Told of every task's end, beside the task's own webhook; or off
    #[arg(long, value_name = "URL", help_heading = "NodeODM")]
    #[serde(alias = "nodeodm_webhook")]
    pub nodeodm_webhook: Option<String>,
    /// Copy each finished task's all.zip to UUID/all.zip there; or off
    #[arg(long, value_name = "s3://BUCKET/PREFIX", help_heading = "NodeODM")]
    #[serde(alias = "nodeodm_s3")]
    pub nodeodm_s3: Option<String>,
    /// A network that webhooks and zipurl may reach; may repeat [default: all but loopback and link-local ones]
    #[arg(long, value_name = "CIDR", help_heading = "NodeODM")]
    #[serde(alias = "nodeodm_allow", deserialize_with = "texts")]
    pub nodeodm_allow: Vec<String>,
    /// The most that a zip archive may hold, packed or unpacked [default: 64GiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size, help_heading = "NodeODM")]
    #[serde(alias = "nodeodm_max_archive", serialize_with = "exact_bytes")]
    pub nodeodm_max_archive: Option<ByteSize>,
}

/// Flags are remembered, so there has to be a way to take one back.
pub fn unless_off(text: Option<&str>) -> Option<&str> {
    text.filter(|text| !text.is_empty() && !text.eq_ignore_ascii_case("off"))
}

fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "give an IP address in numbers, and a port, as in 127.0.0.1:7400")
}

/// The next start may be in another folder.
fn whole_path(text: &str) -> std::io::Result<String> {
    unless_off(Some(text))
        .map_or(Ok(text.into()), |path| Ok(std::path::absolute(path)?.to_string_lossy().into()))
}

/// `ByteSize` would round.
pub fn exact_bytes<S: Serializer>(size: &Option<ByteSize>, serializer: S) -> Result<S::Ok, S::Error> {
    size.map(|size| size.as_u64()).serialize(serializer)
}

fn texts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a string, a list of strings or a table of strings")]
    enum Texts {
        One(String),
        Many(Vec<String>),
        Table(BTreeMap<String, String>),
    }
    Ok(match Texts::deserialize(deserializer)? {
        Texts::One(text) => vec![text],
        Texts::Many(texts) => texts,
        Texts::Table(table) => table.into_iter().map(|(key, value)| format!("{key}={value}")).collect(),
    })
}

impl Arguments {
    /// The flags, over the configuration file.
    pub fn settle(&self) -> anyhow::Result<Options> {
        let below = match (&self.config, &self.settled) {
            (Some(path), _) => Options::read(path)?,
            (None, Some(json)) => serde_json::from_str(json)?,
            (None, None) => Options::default(),
        };
        let options = self.options.clone().or(below);
        options.check().map(|()| options)
    }
}

impl Options {
    fn read(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
        // The parser's own report quotes the line, which may hold the ticket.
        toml::from_str(&text).map_err(|error| {
            let line = error
                .span()
                .map_or(1, |span| 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count());
            anyhow::anyhow!("{}, line {line}: {}", path.display(), error.message().replace('\n', "; "))
        })
    }

    pub fn or(self, fallback: Self) -> Self {
        let either = |own: Vec<String>, other| if own.is_empty() { other } else { own };
        Self {
            data_dir: self.data_dir.or(fallback.data_dir),
            join: self.join.filter(|ticket| !ticket.is_empty()).or(fallback.join),
            listen: self.listen.or(fallback.listen),
            api: self.api.or(fallback.api),
            advertise: either(self.advertise, fallback.advertise),
            slots: self.slots.or(fallback.slots),
            gpus: self.gpus.or(fallback.gpus),
            storage: self.storage.or(fallback.storage),
            cache: self.cache.or(fallback.cache),
            memory: self.memory.or(fallback.memory),
            label: either(self.label, fallback.label),
            log_format: self.log_format.or(fallback.log_format),
            tls_cert: self.tls_cert.or(fallback.tls_cert),
            tls_key: self.tls_key.or(fallback.tls_key),
            group_access: self.group_access.or(fallback.group_access),
            rented: self.rented.or(fallback.rented),
            idle: self.idle.or(fallback.idle),
            fleet: self.fleet.or(fallback.fleet),
            repair_delay: self.repair_delay.or(fallback.repair_delay),
            repair_rate: self.repair_rate.or(fallback.repair_rate),
            scrub_rate: self.scrub_rate.or(fallback.scrub_rate),
            grace: self.grace.or(fallback.grace),
            absence: self.absence.or(fallback.absence),
            retention: self.retention.or(fallback.retention),
            protocol: self.protocol.or(fallback.protocol),
            nodeodm: self.nodeodm.or(fallback.nodeodm),
            nodeodm_engine: self.nodeodm_engine.or(fallback.nodeodm_engine),
            nodeodm_parallel: self.nodeodm_parallel.or(fallback.nodeodm_parallel),
            nodeodm_replicas: self.nodeodm_replicas.or(fallback.nodeodm_replicas),
            nodeodm_cores: self.nodeodm_cores.or(fallback.nodeodm_cores),
            nodeodm_photo_memory: self.nodeodm_photo_memory.or(fallback.nodeodm_photo_memory),
            nodeodm_webhook: self.nodeodm_webhook.or(fallback.nodeodm_webhook),
            nodeodm_s3: self.nodeodm_s3.or(fallback.nodeodm_s3),
            nodeodm_max_archive: self.nodeodm_max_archive.or(fallback.nodeodm_max_archive),
            nodeodm_allow: either(self.nodeodm_allow, fallback.nodeodm_allow),
        }
    }

    pub fn check(&self) -> anyhow::Result<()> {
        if self.slots > Some(MAX_SLOTS) {
            bail!("--slots may be at most {MAX_SLOTS}");
        }
        if self.advertise.len() > MAX_ADDRESSES || self.label.len() > MAX_LABELS {
            bail!("give at most {MAX_ADDRESSES} of --advertise and {MAX_LABELS} of --label");
        }
        if let Some(text) = self.advertise.iter().chain(&self.label).find(|text| text.len() > MAX_TEXT_BYTES)
        {
            bail!("{text:?} is over the limit of {MAX_TEXT_BYTES} bytes for an address or a label");
        }
        let is_address = |text: &str| {
            text.rsplit_once(':')
                .is_some_and(|(host, port)| !host.is_empty() && port.parse().is_ok_and(|port: u16| port > 0))
        };
        if let Some(text) = self.advertise.iter().find(|text| !is_address(text)) {
            bail!("--advertise takes HOST:PORT, not {text:?}");
        }
        if let Some(text) =
            self.label.iter().find(|text| text.split_once('=').is_none_or(|(key, _)| key.is_empty()))
        {
            bail!("--label takes KEY=VALUE, not {text:?}");
        }
        if let Some(size) = self.memory.filter(|&size| size < units::MIN_MEMORY) {
            bail!("--memory is only {size}: add a unit, as in 16GB");
        }
        super::nodeodm::Settings::of(self)?;
        units::check_span("--idle", self.idle)?;
        self.fleet.as_ref().map(Fleet::check).transpose()?;
        if self.rented.is_some() && (self.fleet.is_some() || self.storage > Some(ByteSize(0))) {
            bail!("a rented node keeps no replicas and starts no machines: leave out --storage and [fleet]");
        }
        self.check_repair()
    }

    /// The certificate and the key.
    pub fn tls_files(&self) -> anyhow::Result<Option<[PathBuf; 2]>> {
        match [&self.tls_cert, &self.tls_key].map(|path| unless_off(path.as_deref())) {
            [Some(certificate), Some(key)] => Ok(Some([certificate.into(), key.into()])),
            [None, key] if key.is_none() || self.tls_cert.is_some() => Ok(None),
            _ => bail!("give both --tls-cert and --tls-key"),
        }
    }

    fn check_repair(&self) -> anyhow::Result<()> {
        units::check_span("--repair-delay", self.repair_delay)?;
        units::check_span("--grace", self.grace)?;
        units::check_span("--absence", self.absence)?;
        units::check_span("--retention", self.retention)?;
        if self.repair_rate.is_some_and(|rate| rate < ByteSize::kib(64)) {
            bail!("--repair-rate must be at least 64KiB");
        }
        let known = Versions::SUPPORTED;
        if let Some(version) =
            self.pinned_protocol().filter(|version| !(known.oldest..=known.newest).contains(version))
        {
            bail!("--protocol is {version}, but this meshd speaks {known}");
        }
        Ok(())
    }

    pub fn pinned_protocol(&self) -> Option<u8> {
        self.protocol.filter(|&version| version != 0)
    }

    pub fn pace(&self) -> Pace {
        let usual = Pace::default();
        Pace {
            repair_delay: self.repair_delay.unwrap_or(usual.repair_delay),
            grace: self.grace.unwrap_or(usual.grace),
            absence: self.absence.unwrap_or(usual.absence),
            retention: self.retention.unwrap_or(usual.retention),
            repair_bytes_per_second: self
                .repair_rate
                .map_or(usual.repair_bytes_per_second, |rate| rate.as_u64()),
            scrub_bytes_per_second: self
                .scrub_rate
                .map_or(usual.scrub_bytes_per_second, |rate| rate.as_u64()),
            ..usual
        }
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        self.label
            .iter()
            .filter_map(|label| label.split_once('='))
            .map(|(key, value)| (key.into(), value.into()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_configuration_is_valid_and_is_remembered_exactly() {
        let example = include_str!("../../../configs/meshd.toml").lines();
        let settings =
            example.filter_map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')));
        let options: Options = toml::from_str(&Vec::from_iter(settings).join("\n")).unwrap();
        options.check().unwrap();
        let remembered: Options = serde_json::from_str(&serde_json::to_string(&options).unwrap()).unwrap();
        assert_eq!((remembered.storage, remembered.slots), (Some(ByteSize::gb(500)), Some(8)));
        assert_eq!(remembered.labels(), BTreeMap::from([("room".into(), "basement".into())]));
        assert_eq!(remembered.fleet.unwrap().growth().sizes[0].memory_bytes, 16 << 30);
    }
}
