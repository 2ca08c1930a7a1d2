//! S3 as a source of input and as `--out`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::bail;
use bytes::Bytes;
use mesh_in_place::{Bucket, Location, S3Error};
use mesh_protocols::PackId;
use mesh_protocols::pack::{Key, Original, PackCursor};
use mesh_workload::select::Filter;

use super::client::Client;
use super::out::{SUCCESS, Worth, in_bucket, is_bookkeeping};
use super::parallel::for_each_fed;
use super::read_ahead::{ReadAhead, next_window};
use super::text::{byte_bar, tell};

/// Records up to this size are sent several at once.
const SMALL_BYTES: u64 = 8 << 20;

pub fn location(path: &Path) -> Result<Option<Location>, S3Error> {
    path.to_str().and_then(Location::parse).transpose()
}

/// Parts the S3 addresses from the paths.
pub fn split(inputs: Vec<PathBuf>) -> Result<(Vec<Location>, Vec<PathBuf>), S3Error> {
    let (mut locations, mut paths) = (Vec::new(), Vec::new());
    for input in inputs {
        match location(&input)? {
            Some(location) => locations.push(location),
            None => paths.push(input),
        }
    }
    Ok((locations, paths))
}

/// In key order, and keyed as files would be. What lies in `out` is left out.
pub fn list(
    locations: &[Location],
    out: Option<&Location>,
    filter: &Filter,
) -> anyhow::Result<Vec<(Key, Original)>> {
    let (mut objects, mut folders) = (Vec::new(), Vec::new());
    for location in locations {
        if out == Some(location) {
            bail!("{location} is both an input and --out: choose another prefix");
        }
        let bucket = Bucket::open(location.clone())?;
        let (mut listed, refusal) = match bucket.list() {
            // One object can be read without listing.
            Err(refusal @ S3Error::Denied(_)) => (Vec::new(), Some(refusal)),
            listed => (listed?, None),
        };
        listed.retain(|(key, _)| !is_bookkeeping(key.as_bytes()));
        listed.retain(|(_, original)| !out.is_some_and(|out| out.holds(original) && location.contains(out)));
        if !listed.is_empty() {
            folders.push((format!("{}/", location.name()), listed));
        } else if let Some(object) = bucket.object().map_err(|error| refusal.clone().unwrap_or(error))? {
            objects.push((location.name().into(), object));
        } else if let Some(refusal) = refusal {
            bail!(refusal);
        } else {
            bail!("{location} holds no objects: check it, and end it with a whole folder's or object's name");
        }
    }
    let are_several = folders.len() > 1;
    for (name, listed) in folders {
        let prefix = if are_several { &name[..] } else { "" };
        objects.extend(listed.into_iter().map(|(key, original)| (key.wrapped(prefix, ""), original)));
    }
    filter.apply(&mut objects, |(key, _)| key).map_err(anyhow::Error::msg)?;
    objects.sort_by(|(left, _): &(Key, _), (right, _)| left.cmp(right));
    if let Some([(key, _), _]) = objects.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        bail!("two objects both need the key {key:?}: give a prefix that holds both");
    }
    Ok(objects)
}

/// Returns how many records could not be written.
pub fn upload(mut client: &Client, pack: PackId, worth: Option<Worth>, out: Location) -> anyhow::Result<u64> {
    let bar = byte_bar("sending", client.pack_info(pack)?.bytes);
    let (bucket, failures) = (Bucket::open(out)?, AtomicU64::new(0));
    let (mut keys, mut mark) = (BTreeSet::new(), None);
    if let Some(worth) = worth {
        let mut cursor = PackCursor::open(&mut client, pack)?;
        while let Some(record) = cursor.next(&mut client)? {
            keys.insert(record.key);
        }
        in_bucket::begin(&bucket, &keys, worth)?;
    }
    let write = |key: &Key, size, next: &mut dyn FnMut() -> anyhow::Result<Option<Bytes>>| {
        let counted = || Ok(next()?.inspect(|bytes| bar.inc(bytes.len() as u64)));
        bucket.write(key, size, counted).or_else(|error: anyhow::Error| {
            // A fault of one name spares the others.
            let Some(S3Error::Object(cause)) = error.downcast_ref() else { return Err(error) };
            bar.suspend(|| tell(format_args!("cannot write {key:?}: {cause}")));
            failures.fetch_add(1, Ordering::Relaxed);
            Ok(())
        })
    };
    let write_small = |(key, bytes): (Key, Bytes)| {
        let (size, mut whole) = (bytes.len() as u64, Some(bytes));
        write(&key, size, &mut || Ok(whole.take()))
    };
    for_each_fed(write_small, |feed| {
        let mut cursor = PackCursor::open(&mut client, pack)?;
        while let window @ [_, ..] = &next_window(client, &mut cursor)?[..] {
            let mut chunks = ReadAhead::new(client, window.iter().flat_map(|record| &record.spans));
            for record in window {
                if record.size() <= SMALL_BYTES {
                    let whole = (record.key.clone(), record.read(&mut chunks)?);
                    if record.key == SUCCESS.into() {
                        mark = Some(whole)
                    } else {
                        feed(whole)?
                    }
                    continue;
                }
                let mut spans = record.spans.iter();
                write(&record.key, record.size(), &mut || {
                    Ok(spans.next().map(|span| span.read(&mut chunks)).transpose()?)
                })?;
            }
        }
        Ok(())
    })?;
    if let Some(worth) = worth {
        in_bucket::finish(&bucket, &keys, worth)?;
    }
    mark.filter(|_| failures.load(Ordering::Relaxed) == 0).map(write_small).transpose()?;
    Ok(failures.into_inner())
}
