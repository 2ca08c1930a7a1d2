//! The daemon's `--nodeodm` flags, checked.

use std::net::SocketAddr;
use std::num::NonZeroU16;

use anyhow::{Context, anyhow, ensure};
use mesh_drone_cli::{Engine, EngineChoice, Preferences};
use mesh_in_place::Location;
use mesh_protocols::job::MAX_REPLICAS;
use mesh_workload::Machine;

use super::outbound::Reach;
use crate::daemon::options::{Options, unless_off};

const MAX_ARCHIVE_BYTES: u64 = 64 << 30;
const MEBIBYTE: u64 = 1 << 20;

pub struct Settings {
    pub address: Option<SocketAddr>,
    engine: EngineChoice,
    parallel: Option<NonZeroU16>,
    cores: Option<NonZeroU16>,
    photo_memory: Option<u64>,
    pub(super) replicas: Option<u8>,
    pub(super) webhook: Option<String>,
    pub(super) s3: Option<String>,
    pub(super) reach: Reach,
    pub(super) max_archive_bytes: u64,
}

impl Settings {
    pub fn of(options: &Options) -> anyhow::Result<Self> {
        let address = |text: &str| {
            text.parse().ok().with_context(|| format!("--nodeodm takes IP:PORT or off, not {text:?}"))
        };
        let reach =
            Reach::parse(&options.nodeodm_allow).map_err(|cause| anyhow!("--nodeodm-allow {cause}"))?;
        let webhook =
            |text| reach.of_operator().check(text).map_err(|cause| anyhow!("--nodeodm-webhook {cause}"));
        let bucket = |text| {
            let location = Location::parse(text).context("--nodeodm-s3 takes s3://BUCKET/PREFIX or off")?;
            anyhow::Ok(location.context("--nodeodm-s3")?.to_string())
        };
        ensure!(
            options.nodeodm_replicas.is_none_or(|count| (1..=MAX_REPLICAS).contains(&count)),
            "--nodeodm-replicas must be from 1 to {MAX_REPLICAS}"
        );
        Ok(Self {
            address: unless_off(options.nodeodm.as_deref()).map(address).transpose()?,
            engine: options.nodeodm_engine.unwrap_or_default(),
            parallel: options.nodeodm_parallel,
            replicas: options.nodeodm_replicas,
            cores: options.nodeodm_cores,
            photo_memory: options.nodeodm_photo_memory.map(|size| size.as_u64()),
            webhook: unless_off(options.nodeodm_webhook.as_deref()).map(webhook).transpose()?,
            s3: unless_off(options.nodeodm_s3.as_deref()).map(bucket).transpose()?,
            max_archive_bytes: options.nodeodm_max_archive.map_or(MAX_ARCHIVE_BYTES, |size| size.as_u64()),
            reach,
        })
    }

    pub(super) fn preferences(&self) -> Preferences {
        Preferences { engine: self.engine, cores: self.cores.map(u16::from), ..Preferences::default() }
    }

    pub(super) fn width(&self, engine: Engine, machines: &[Machine]) -> u16 {
        self.parallel
            .map_or_else(|| engine.hosts(machines).count().clamp(1, u16::MAX.into()) as u16, u16::from)
    }

    /// For a submodel of this many photos. ODM's figure follows the table in its manual.
    pub(super) fn memory_bytes(&self, engine: Engine, photos: u64) -> u64 {
        let (least, each) = match engine {
            Engine::Colmap => (512, 2),
            Engine::Odm => (2048, 48),
        };
        self.photo_memory.map_or((least + each * photos) * MEBIBYTE, |each| each.saturating_mul(photos))
    }
}
