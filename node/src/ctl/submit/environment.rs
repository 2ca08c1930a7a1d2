//! Stores a job's environment, unless an earlier job still keeps it in the mesh.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use mesh_command::Environment;
use mesh_protocols::membership::MemberState;
use mesh_protocols::{JobId, NodeId, PackId};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::shipping::ShippedFiles;
use crate::api::{DEFAULT_REPLICAS, NodeInfo, Submission};
use crate::ctl::client::Client;

/// The last time that all of its chunks were checked.
#[derive(Serialize, Deserialize)]
struct Stored {
    pack: PackId,
    /// A job pins its packs for as long as the mesh remembers it.
    job: JobId,
    replicas: u8,
    /// Once one of these is gone, chunks may be too.
    nodes: BTreeSet<NodeId>,
}

/// Call within an upload.
pub fn store_for(environment: &Environment, client: &Client, job: &mut Submission) -> anyhow::Result<()> {
    let replicas = job.replicas.unwrap_or(DEFAULT_REPLICAS);
    let is_storing = |node: &NodeInfo| node.stores() && node.state != MemberState::Dead;
    let nodes = BTreeSet::from_iter(client.nodes()?.into_iter().filter(is_storing).map(|node| node.id));
    let earlier = serde_json::from_slice::<Stored>(&fs::read(environment.note()).unwrap_or_default()).ok();
    let is_kept = |stored: &Stored| {
        stored.replicas >= replicas
            && stored.nodes.is_subset(&nodes)
            && client.status(stored.job, Duration::ZERO).is_ok()
    };
    let pack = match earlier.filter(is_kept) {
        Some(stored) => stored.pack,
        None => {
            let mut files = ShippedFiles::default();
            environment
                .files()
                .iter()
                .try_for_each(|(name, path)| files.add_path(Path::new(name), path, None))?;
            let pack = files.store(client, replicas)?.context("the environment has no files")?;
            let job =
                *job.id.get_or_insert(JobId(getrandom::u64().map_err(anyhow::Error::msg)?.to_le_bytes()));
            // Without it, the next job only takes longer.
            let _ = fs::write(environment.note(), json!(Stored { pack, job, replicas, nodes }).to_string());
            pack
        }
    };
    job.params["setup"]["environment"] = json!(pack);
    if !job.packs.contains(&pack) {
        job.packs.push(pack);
    }
    Ok(())
}
