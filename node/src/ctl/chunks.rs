//! Visits every chunk of a stored pack.

use std::collections::BTreeSet;

use mesh_protocols::chunk::read_value;
use mesh_protocols::pack::Manifest;
use mesh_protocols::{ChunkId, PackId};

use super::client::Client;
use super::parallel::for_each_fed;
use super::text::byte_bar;

pub fn for_each_chunk(
    client: &Client,
    pack: PackId,
    verb: &'static str,
    visit: impl Fn(ChunkId) -> anyhow::Result<()> + Sync,
) -> anyhow::Result<()> {
    for_each_batch(client, pack, verb, 1, |batch| batch.into_iter().try_for_each(&visit))
}

/// Runs `visit` on several at once. A manifest chunk is visited before it is read, as reading one mends it.
pub fn for_each_batch(
    mut client: &Client,
    pack: PackId,
    verb: &'static str,
    max_batch: usize,
    visit: impl Fn(Vec<ChunkId>) -> anyhow::Result<()> + Sync,
) -> anyhow::Result<()> {
    let bar = byte_bar(verb, 0);
    for_each_fed(&visit, |feed| {
        let (mut unread, mut seen) = (vec![pack.root()], BTreeSet::new());
        while let Some(id) = unread.pop() {
            visit(vec![id])?;
            let manifest: Manifest = read_value(&mut client, id)?;
            if id == pack.root() {
                bar.set_length(manifest.info(pack).bytes);
            }
            let (nodes, data) = manifest.references();
            unread.extend(nodes.into_iter().map(|node| node.id).filter(|&id| seen.insert(id)));
            for batch in data.chunks(max_batch) {
                feed(batch.iter().map(|chunk| chunk.id).collect())?;
                bar.inc(batch.iter().map(|chunk| u64::from(chunk.size)).sum());
            }
        }
        Ok(())
    })
}
