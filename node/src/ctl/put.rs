//! Stores files as a pack. Chunks are cut here and only the missing ones are sent, so a second try resumes.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, bail};

use mesh_protocols::pack::PackInfo;
use mesh_protocols::{Chunk, ChunkSink, DataError, PackId};
use mesh_workload::select::{Filter, Selection};

use super::chunks::for_each_batch;
use super::client::{CallError, Client, NoSpace};
use super::contents::{Contents, PackWriter};
use super::parallel::{Feed, for_each_fed};
use super::read_ahead::{ReadAhead, window_of};
use super::stored::{self, is_stored};
use super::text::{byte_bar, bytes, counted, tell};
use super::{s3, sources};
use crate::api::{MAX_KEPT_AT_ONCE, NodeInfo, Pin};

/// Stores the files, or takes the one stored pack, and pins the pack.
pub fn put(
    connect: impl FnOnce() -> anyhow::Result<Client>,
    paths: &[PathBuf],
    name: Option<String>,
    replicas: u8,
    raw: bool,
    filter: &Filter,
) -> anyhow::Result<PackId> {
    let gather = if raw { sources::gather_raw } else { sources::gather };
    let stored = paths.iter().find(|path| is_stored(path));
    if let Some(path) = stored.filter(|_| paths.len() > 1) {
        bail!(
            "{} cannot be put together with other paths: put them apart, and give a job both packs",
            path.display()
        );
    }
    let (locations, paths) = s3::split(if stored.is_some() { Vec::new() } else { paths.to_vec() })?;
    if !locations.is_empty() && !paths.is_empty() {
        bail!("one pack is made of either paths or S3 addresses: put them apart, and give a job both packs");
    }
    let (files, objects) = (gather(&paths, None, filter)?, s3::list(&locations, None, filter)?);
    connect()?.upload(|client| {
        let id = match stored {
            Some(path) => keep(client, path, filter, replicas)?,
            None if objects.is_empty() => store(client, &Contents::of(&files)?, replicas)?,
            None => store(client, &Contents::Objects(&objects), replicas)?,
        };
        client.pin(&Pin { id, name: name.clone(), replicas: Some(replicas) })?;
        Ok(id)
    })
}

/// Part of a pack is copied, so that it gets the id that its files would, and keeps no byte of the others.
fn keep(mut client: &Client, path: &Path, filter: &Filter, replicas: u8) -> anyhow::Result<PackId> {
    let (from, pick) = stored::locate(client, path, filter)?;
    let pack = from
        .pack()
        .with_context(|| format!("{} is not there yet: `meshctl wait` for the job", pick.title))?;
    if pick.is_whole() {
        return top_up(client, pack, replicas, true).map(|()| pack);
    }
    let (uploader, picks) = (client, [(pack, pick)]);
    let mut selection = Selection::open(&mut client, &picks)?;
    let build = |sink: &mut dyn ChunkSink| {
        let mut writer = PackWriter::new(sink, byte_bar("storing", uploader.pack_info(pack)?.bytes));
        while let window @ [_, ..] = &window_of(|| selection.next(&mut client))?[..] {
            let mut chunks = ReadAhead::new(uploader, window.iter().flat_map(|record| &record.spans));
            window.iter().try_for_each(|record| writer.add_record(record, &mut chunks))?;
        }
        writer.finish()
    };
    Ok(send(uploader, replicas, build)?.0.id)
}

pub fn store(client: &Client, contents: &Contents<'_>, replicas: u8) -> anyhow::Result<PackId> {
    check_space(client, contents, replicas)?;
    let (pack, sent) = send(client, replicas, |sink| contents.write_pack(sink, "storing"))?;
    let (count, size) = (counted(pack.records, contents.noun()), bytes(pack.bytes));
    tell(format_args!("stored {count} ({size}), of which {} had to be sent", bytes(sent.min(pack.bytes))));
    Ok(pack.id)
}

fn check_space(client: &Client, contents: &Contents<'_>, replicas: u8) -> anyhow::Result<()> {
    let storing: Vec<_> = client.nodes()?.into_iter().filter(NodeInfo::stores).collect();
    let copies = storing.len().min(replicas.into()) as u64;
    let free = |node: &NodeInfo| node.free_storage_bytes.unwrap_or(node.storage_bytes);
    // No node takes two copies of a chunk, so its room counts only up to the size of one copy.
    let fits = |size: u64| {
        storing.iter().map(|node| free(node).min(size)).sum::<u64>() >= size.saturating_mul(copies)
    };
    if fits(contents.size()) {
        return Ok(());
    }
    // Much of it may be there already.
    let (_, missing) =
        for_missing_chunks(client, replicas, |_| Ok(()), |sink| contents.write_pack(sink, "measuring"))?;
    if !fits(missing) {
        let room: Vec<_> =
            storing.iter().take(8).map(|node| format!("{} on {}", bytes(free(node)), node.id)).collect();
        let held = storing.iter().find_map(|node| node.upkeep_waiting_for.as_ref());
        bail!(NoSpace(format!(
            "the mesh has no space for {} of {} (free: {}): free some disk, `meshctl rm` some packs and wait up to three --grace periods, add a node, raise a node's --storage, or lower --replicas{}",
            if copies == 1 { "1 copy".into() } else { format!("{copies} copies") },
            bytes(missing),
            room.join(", "),
            held.map(|cause| format!("; meanwhile {cause}")).unwrap_or_default()
        )));
    }
    Ok(())
}

/// Runs `build`, and stores those of its chunks that the mesh lacks. Returns their size too.
pub(super) fn send(
    client: &Client,
    replicas: u8,
    build: impl FnOnce(&mut dyn ChunkSink) -> anyhow::Result<PackInfo>,
) -> anyhow::Result<(PackInfo, u64)> {
    for_missing_chunks(client, replicas, |chunk| client.put_chunk(chunk, replicas), build)
}

/// Runs `build`, and `action` on each of its chunks that the mesh lacks. Returns their size too.
fn for_missing_chunks(
    client: &Client,
    replicas: u8,
    action: impl Fn(&Chunk) -> Result<(), CallError> + Sync,
    build: impl FnOnce(&mut dyn ChunkSink) -> anyhow::Result<PackInfo>,
) -> anyhow::Result<(PackInfo, u64)> {
    let missing_bytes = AtomicU64::new(0);
    let handle = |chunk: Chunk| {
        // The user may delete the files next, so the copies that are there are read.
        if !client.lacking(&[chunk.id()], replicas, true)?.is_empty() {
            missing_bytes.fetch_add(chunk.bytes().len() as u64, Ordering::Relaxed);
            action(&chunk)?;
        }
        Ok(())
    };
    let pack = for_each_fed(handle, |feed| build(&mut ChunkUploader(feed)))?;
    Ok((pack, missing_bytes.into_inner()))
}

struct ChunkUploader<'a>(Feed<'a, Chunk>);

impl ChunkSink for ChunkUploader<'_> {
    fn write(&mut self, chunk: Chunk) -> Result<(), DataError> {
        self.0(chunk)
    }
}

/// Gives each chunk of a stored pack its copies. It may have been put with fewer, or on a smaller mesh. With
/// `verify`, the copies that are there are read.
pub fn top_up(client: &Client, pack: PackId, replicas: u8, verify: bool) -> anyhow::Result<()> {
    let copied_bytes = AtomicU64::new(0);
    let handle = |mut batch: Vec<_>| {
        // A long run of equal bytes repeats one chunk.
        batch.dedup();
        for id in client.lacking(&batch, replicas, verify)? {
            let chunk = Chunk::new(client.chunk(id)?)?;
            copied_bytes.fetch_add(chunk.bytes().len() as u64, Ordering::Relaxed);
            client.put_chunk(&chunk, replicas)?;
        }
        Ok(())
    };
    // Looking a chunk up costs less than a call does, but reading it takes a node's memory.
    for_each_batch(client, pack, "checking copies", if verify { 1 } else { MAX_KEPT_AT_ONCE }, handle)?;
    if let copied @ 1.. = copied_bytes.into_inner() {
        tell(format_args!(
            "copied {} of pack {pack:.12}, which had fewer copies than --replicas",
            bytes(copied)
        ));
    }
    Ok(())
}
