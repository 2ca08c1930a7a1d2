//! The list of a result in a folder. It knows files by their bytes, so the folder may be copied or moved.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::bail;
use mesh_command::os_text;
use mesh_protocols::Digest;
use mesh_protocols::chunk::MAX_CHUNK_BYTES;
use mesh_protocols::pack::{Key, Record};
use mesh_workload::records::ERRORS_FILE;
use serde::{Deserialize, Serialize};

use super::folder::{OutFolder, Target};
use super::{LIST, SUCCESS, set_aside_in, tell_changed, tell_set_aside};
use crate::ctl::text::tell;

/// The length and hash of each of a file's parts.
type Parts = Vec<(u32, Digest)>;

#[derive(Serialize, Deserialize)]
struct Line {
    key: Key,
    parts: Parts,
}

pub struct ResultList<'a> {
    folder: &'a OutFolder,
    path: PathBuf,
    /// What earlier results had under this one's keys.
    earlier: BTreeMap<Key, Vec<Parts>>,
    file: File,
    /// The earlier results' lines follow, until all their files have been replaced.
    own_bytes: u64,
    /// Into which folder, the first, and how many.
    set_aside: Option<(String, Key, u64)>,
}

pub fn parts_of(record: &Record) -> Parts {
    record.spans.iter().map(|span| (span.len, span.digest)).collect()
}

pub fn has_part(file: &File, offset: u64, (len, digest): (u32, Digest)) -> bool {
    let mut bytes = vec![0; MAX_CHUNK_BYTES.min(len as usize)];
    file.read_exact_at(&mut bytes, offset).is_ok() && Digest::of(&bytes) == digest
}

pub fn consists_of(file: &File, parts: &Parts) -> bool {
    let (size, mut end) = (parts.iter().map(|&(len, _)| u64::from(len)).sum::<u64>(), 0);
    file.metadata().is_ok_and(|metadata| metadata.len() == size)
        && parts.iter().all(|&part| {
            end += u64::from(part.0);
            has_part(file, end - u64::from(part.0), part)
        })
}

/// What a damaged line names is taken to be the user's.
fn read_lines(list: File) -> impl Iterator<Item = Line> {
    serde_json::Deserializer::from_reader(BufReader::new(list)).into_iter().map_while(Result::ok)
}

/// A job's result would remove what the job reads, if that is of the last result in `out`.
pub fn check_inputs_stay<'a>(out: &Path, inputs: impl Iterator<Item = &'a PathBuf>) -> anyhow::Result<()> {
    let (Ok(list), Ok(root)) = (File::open(out.join(LIST)), out.canonicalize()) else { return Ok(()) };
    let within = inputs.flat_map(|input| input.canonicalize());
    let within =
        BTreeSet::from_iter(within.filter_map(|input| Some(input.strip_prefix(&root).ok()?.to_owned())));
    let is_input = |key: &Key| Path::new(os_text(key)).ancestors().any(|path| within.contains(path));
    match read_lines(list).take_while(|_| !within.is_empty()).find(|line| is_input(&line.key)) {
        Some(Line { key, .. }) => {
            bail!(
                "the result would replace the one in {}, whose {key:?} is an input: choose another --out",
                out.display()
            )
        }
        None => Ok(()),
    }
}

fn write_line(list: &mut impl Write, key: Key, parts: Parts) -> io::Result<()> {
    serde_json::to_writer(&mut *list, &Line { key, parts })?;
    writeln!(list)
}

impl<'a> ResultList<'a> {
    /// Lists the records that `next` gives, and removes the files of earlier results that are not among them.
    pub fn begin(
        folder: &'a OutFolder,
        path: &Path,
        mut next: impl FnMut() -> anyhow::Result<Option<Record>>,
    ) -> anyhow::Result<Self> {
        let (target, mut stale) = (folder.target(&LIST.into())?, BTreeMap::<Key, Vec<Parts>>::new());
        if let Some(list) = target.finished() {
            for Line { key, parts } in read_lines(list) {
                stale.entry(key).or_default().push(parts);
            }
        } else if path.join(ERRORS_FILE).is_file() {
            tell(format_args!(
                "warning: {} has an earlier result but no {LIST}, so its other files stay: remove them",
                path.display()
            ));
        }
        let (mut list, mut earlier) = (BufWriter::new(target.begin()?), BTreeMap::new());
        list.get_ref().set_len(0)?;
        if let Some(versions) = stale.remove(&SUCCESS.into()) {
            remove_if_any(folder, &SUCCESS.into(), &versions)?;
        }
        while let Some(record) = next()? {
            let parts = parts_of(&record);
            if record.key == SUCCESS.into() {
                remove_if_any(folder, &record.key, std::slice::from_ref(&parts))?;
            }
            match stale.remove_entry(&record.key) {
                // The user had this very file first, so no later result may remove it.
                None if record.size() > 0
                    && file_of(folder, &record.key).is_some_and(|file| consists_of(&file, &parts)) =>
                {
                    continue;
                }
                entry => earlier.extend(entry),
            }
            write_line(&mut list, record.key, parts)?;
        }
        let own_bytes = list.stream_position()?;
        for (key, versions) in &earlier {
            versions.iter().try_for_each(|parts| write_line(&mut list, key.clone(), parts.clone()))?;
        }
        for (key, versions) in &stale {
            remove_if_any(folder, key, versions)?;
        }
        let file = list.into_inner()?;
        target.finish()?;
        Ok(Self { folder, path: path.into(), earlier, file, own_bytes, set_aside: None })
    }

    /// Call before `target` is given the new bytes of `key`.
    pub fn make_way(&mut self, key: &Key, target: &Target) -> io::Result<()> {
        let versions = self.earlier.get(key).map_or(&[][..], Vec::as_slice);
        let is_earlier = |file: File| versions.iter().any(|parts| consists_of(&file, parts));
        if !target.is_taken() || target.finished().is_some_and(is_earlier) {
            return Ok(());
        }
        let (place, _, count) = self.set_aside.get_or_insert_with(|| {
            let free = (1..u64::MAX).map(set_aside_in).find(|place| !self.path.join(place).exists());
            (free.unwrap_or_default(), key.clone(), 0)
        });
        target.move_to(&self.folder.target(&key.wrapped(place, ""))?)?;
        *count += 1;
        Ok(())
    }

    /// Call once every file is written.
    pub fn finish(self) -> io::Result<()> {
        self.file.set_len(self.own_bytes)
    }
}

impl Drop for ResultList<'_> {
    fn drop(&mut self) {
        if let Some((place, first, count)) = &self.set_aside {
            tell_set_aside(*count, first, &self.path.join(place).to_string_lossy());
        }
    }
}

fn file_of(folder: &OutFolder, key: &Key) -> Option<File> {
    folder.existing(key)?.finished()
}

/// Removes the file if it is one of these versions.
fn remove_if_any(folder: &OutFolder, key: &Key, versions: &[Parts]) -> io::Result<()> {
    match file_of(folder, key) {
        Some(file) if versions.iter().any(|parts| consists_of(&file, parts)) => return folder.remove(key),
        Some(_) => tell_changed(key),
        None => {}
    }
    Ok(())
}
