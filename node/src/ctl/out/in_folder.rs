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
use super::{LIST, SUCCESS, Worth, set_aside_in, tell_changed, tell_removed, tell_set_aside};
use crate::ctl::text::tell;

/// The length and hash of each of a file's parts.
type Parts = Vec<(u32, Digest)>;

#[derive(Serialize, Deserialize)]
struct Line {
    key: Key,
    parts: Parts,
    worth: Worth,
}

pub struct ResultList<'a> {
    /// What earlier results had under this one's keys.
    earlier: BTreeMap<Key, Vec<Line>>,
    file: File,
    /// The earlier results' lines follow, until all their files have been replaced.
    own_bytes: u64,
    aside: SetAside<'a>,
}

/// Files that are moved out of a result's way. The user is told of them at the end.
struct SetAside<'a> {
    folder: &'a OutFolder,
    path: PathBuf,
    /// Into which folder, the first, and how many.
    moved: Option<(String, Key, u64)>,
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

pub fn has_result(out: &Path) -> bool {
    out.join(LIST).exists()
}

/// A retry puts new output at recorded places in these files.
pub fn check_output_intact(result: &Path) -> anyhow::Result<()> {
    let Ok(list) = File::open(result.join(LIST)) else { return Ok(()) };
    let is_output = |line: &Line| matches!(line.key.as_bytes(), b"stdout" | b"stdout.unmerged");
    for Line { key, parts, .. } in read_lines(list).filter(is_output) {
        let path = result.join(os_text(&key));
        if File::open(&path).is_ok_and(|file| !consists_of(&file, &parts)) {
            bail!("{} has been changed: retry by the job's id, or submit the job afresh", path.display());
        }
    }
    Ok(())
}

fn write_line(list: &mut impl Write, line: &Line) -> io::Result<()> {
    serde_json::to_writer(&mut *list, line)?;
    writeln!(list)
}

fn is_any(file: &File, versions: &[Line]) -> bool {
    versions.iter().any(|line| consists_of(file, &line.parts))
}

/// What earlier results put in the folder.
fn read_earlier(list: &Target, path: &Path) -> BTreeMap<Key, Vec<Line>> {
    let mut earlier = BTreeMap::<Key, Vec<Line>>::new();
    if let Some(list) = list.finished() {
        read_lines(list).for_each(|line| earlier.entry(line.key.clone()).or_default().push(line));
    } else if path.join(ERRORS_FILE).is_file() {
        tell(format_args!(
            "warning: {} has an earlier result but no {LIST}, so its other files stay: remove them",
            path.display()
        ));
    }
    earlier
}

impl<'a> ResultList<'a> {
    /// Lists the records that `next` gives, and clears away the files of earlier results that are not among them.
    pub fn begin(
        folder: &'a OutFolder,
        path: &Path,
        worth: Worth,
        mut next: impl FnMut() -> anyhow::Result<Option<Record>>,
    ) -> anyhow::Result<Self> {
        let (target, mut aside) =
            (folder.target(&LIST.into())?, SetAside { folder, path: path.into(), moved: None });
        let mut stale = read_earlier(&target, path);
        let holds = |key: &Key, versions: &[Line]| file_of(folder, key).map(|file| is_any(&file, versions));
        let remove_mark = || match file_of(folder, &SUCCESS.into()) {
            Some(file) if consists_of(&file, &Parts::new()) => folder.remove(&SUCCESS.into()),
            _ => Ok(()),
        };
        if stale.remove(&SUCCESS.into()).is_some() {
            remove_mark()?;
        }
        for (key, versions) in stale.extract_if(.., |_, versions| worth.spares(versions[0].worth)) {
            if holds(&key, &versions) == Some(true) {
                aside.take(&key)?;
            }
        }
        let (mut list, mut earlier) = (BufWriter::new(target.begin()?), BTreeMap::new());
        list.get_ref().set_len(0)?;
        while let Some(record) = next()? {
            let line = Line { parts: parts_of(&record), key: record.key, worth };
            if line.key == SUCCESS.into() {
                remove_mark()?;
            }
            let is_there = || file_of(folder, &line.key).is_some_and(|file| consists_of(&file, &line.parts));
            match stale.remove_entry(&line.key) {
                // The user had this very file first, so no later result may remove it.
                None if !line.parts.is_empty() && is_there() => continue,
                entry => earlier.extend(entry),
            }
            write_line(&mut list, &line)?;
        }
        let own_bytes = list.stream_position()?;
        earlier.values().flatten().try_for_each(|line| write_line(&mut list, line))?;
        let mut removed = Vec::new();
        for (key, versions) in &stale {
            match holds(key, versions) {
                Some(true) => removed.push(folder.remove(key).map(|()| key)?),
                Some(false) => tell_changed(key),
                None => {}
            }
        }
        tell_removed(&removed);
        let file = list.into_inner()?;
        target.finish()?;
        Ok(Self { earlier, file, own_bytes, aside })
    }

    /// Call before `target` is given the new bytes of `key`.
    pub fn make_way(&mut self, key: &Key, target: &Target) -> io::Result<()> {
        let versions = self.earlier.get(key).map_or(&[][..], Vec::as_slice);
        if !target.is_taken() || target.finished().is_some_and(|file| is_any(&file, versions)) {
            return Ok(());
        }
        self.aside.keep(key, target)
    }

    /// Call once every file is written.
    pub fn finish(self) -> io::Result<()> {
        self.file.set_len(self.own_bytes)
    }
}

impl SetAside<'_> {
    fn keep(&mut self, key: &Key, target: &Target) -> io::Result<()> {
        let (place, _, count) = self.moved.get_or_insert_with(|| {
            let free = (1..u64::MAX).map(set_aside_in).find(|place| !self.path.join(place).exists());
            (free.unwrap_or_default(), key.clone(), 0)
        });
        target.move_to(&self.folder.target(&key.wrapped(place, ""))?)?;
        *count += 1;
        Ok(())
    }

    /// Leaves no empty folder behind.
    fn take(&mut self, key: &Key) -> io::Result<()> {
        self.keep(key, &self.folder.target(key)?)?;
        self.folder.remove_empty_above(key);
        Ok(())
    }
}

impl Drop for SetAside<'_> {
    fn drop(&mut self) {
        if let Some((place, first, count)) = &self.moved {
            tell_set_aside(*count, first, &self.path.join(place).to_string_lossy());
        }
    }
}

fn file_of(folder: &OutFolder, key: &Key) -> Option<File> {
    folder.existing(key)?.finished()
}
