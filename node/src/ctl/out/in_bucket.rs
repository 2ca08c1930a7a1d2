//! The list of a result in S3. It knows objects by their ETags.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use mesh_in_place::{Bucket, S3Error};
use mesh_protocols::pack::{Key, Object};
use serde::{Deserialize, Serialize};

use super::{LIST, SUCCESS, Worth, set_aside_in, tell_changed, tell_removed, tell_set_aside};
use crate::ctl::parallel::for_each_fed;

#[derive(Serialize, Deserialize)]
struct Line {
    key: Key,
    /// `None` while it is being written.
    etag: Option<String>,
    worth: Worth,
}

fn objects(bucket: &Bucket) -> Result<BTreeMap<Key, Object>, S3Error> {
    let listed = bucket.list_if_allowed()?.into_iter();
    Ok(listed.filter_map(|(key, original)| Some((key, original.object()?.clone()))).collect())
}

/// Clears the way for a result with these keys.
pub fn begin(bucket: &Bucket, keys: &BTreeSet<Key>, worth: Worth) -> anyhow::Result<()> {
    let mut objects = objects(bucket)?;
    let list = objects.remove(&LIST.into()).map(|list| bucket.read(&list)).transpose()?.unwrap_or_default();
    let lines = serde_json::Deserializer::from_slice(&list).into_iter().map_while(Result::ok);
    let earlier = BTreeMap::from_iter(lines.map(|line: Line| (line.key.clone(), line)));
    if objects.get(&SUCCESS.into()).is_some_and(|mark| mark.size == 0) && keys.contains(&SUCCESS.into()) {
        objects.remove(&SUCCESS.into());
        bucket.remove(&SUCCESS.into())?;
    }
    let (mut stale, mut in_the_way) = (Vec::new(), Vec::new());
    for (key, object) in &objects {
        let is_intact = earlier.get(key).map(|line| line.etag.is_none() || line.etag == object.etag);
        if is_intact == Some(true) && worth.spares(earlier[key].worth) {
            in_the_way.push(key);
        }
        match (keys.contains(key), is_intact) {
            (true, None | Some(false)) => in_the_way.push(key),
            (false, Some(true)) => stale.push(key),
            (false, Some(false)) => tell_changed(key),
            _ => {}
        }
    }
    if let Some(first) = in_the_way.first() {
        let is_free = |place: &String| {
            let next = objects.range(Key::from(&place[..])..).next();
            next.is_none_or(|(key, _)| !key.as_bytes().starts_with(place.as_bytes()))
        };
        let place = (1..u64::MAX).map(set_aside_in).find(is_free).unwrap_or_default();
        let copy = |key: &Key| Ok(bucket.copy(key, &key.wrapped(&place, ""))?);
        for_each_fed(copy, |feed| Ok(in_the_way.iter().copied().try_for_each(feed)?))?;
        tell_set_aside(in_the_way.len() as u64, first, &place);
    }
    tell_removed(&Vec::from_iter(stale.iter().copied().filter(|key| !worth.spares(earlier[key].worth))));
    for_each_fed(|key| Ok(bucket.remove(key)?), |feed| Ok(stale.into_iter().try_for_each(feed)?))?;
    write_list(bucket, keys, worth, &BTreeMap::new())
}

/// Call once the objects are written, so that later changes to them show.
pub fn finish(bucket: &Bucket, keys: &BTreeSet<Key>, worth: Worth) -> anyhow::Result<()> {
    write_list(bucket, keys, worth, &objects(bucket)?)
}

fn write_list(
    bucket: &Bucket,
    keys: &BTreeSet<Key>,
    worth: Worth,
    objects: &BTreeMap<Key, Object>,
) -> anyhow::Result<()> {
    let mut list = Vec::new();
    for key in keys {
        let etag = objects.get(key).and_then(|object| object.etag.clone());
        serde_json::to_writer(&mut list, &Line { key: key.clone(), etag, worth })?;
        list.push(b'\n');
    }
    let (size, mut whole) = (list.len() as u64, Some(Bytes::from(list)));
    bucket.write(&LIST.into(), size, || Ok(whole.take()))
}
