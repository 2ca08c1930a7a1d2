//! The last merge: writes the result, and settles who has a path that several commands wrote.
//!
//! A pack is written in key order, and `errors.jsonl` sorts before what it reports on, so the parts are read more than once.

use std::collections::{BTreeMap, BTreeSet};

use mesh_protocols::job::Finish;
use mesh_protocols::pack::{Key, PackBuilder};
use mesh_protocols::{Blob, ChunkSource, DataError};
use mesh_workload::records::{ERRORS_FILE, MergedParts, Part, error_line, narrow};
use mesh_workload::{Host, TaskError};
use serde::Serialize;

use crate::batch_output::{Failed, Kind, Tag, Unrun, add_to_result};
use crate::capture::Tails;
use crate::index::{Entry, INDEX_FORMAT, line};
use crate::paths::{Claims, below};
use crate::relocate::Relocated;
use crate::round::{KEPT, PASSED};
use crate::{BY_RECORD, CONFLICTS, FAILED, FILES, INDEX, JOURNAL, STDERR, STDOUT};

/// Those that every result has.
const FIXED_FILES: u64 = 4;

/// A line of `errors.jsonl`. A rerun puts the record's output back at `stdout_at`.
#[derive(Serialize)]
struct Line<'a> {
    key: &'a Key,
    error: &'a str,
    status: Option<i32>,
    tries: u32,
    number: u64,
    stdout_at: u64,
    #[serde(flatten)]
    tails: Option<Box<Tails>>,
}

fn is_below(key: &Key, folder: &str) -> bool {
    key.as_bytes().starts_with(folder.as_bytes())
}

/// For a job that is still running.
pub fn so_far(fragments: Vec<Blob>, host: &mut dyn Host) -> Result<Finish, TaskError> {
    collect(&narrow::<Tag>(fragments, host)?, None, host)
}

/// Their `stdout_at` is not yet known.
pub fn failures_in(fragment: Blob, source: &mut dyn ChunkSource) -> Result<Vec<u8>, DataError> {
    let ((mut parts, _), mut lines, mut tails) =
        (MergedParts::<Tag>::open(source, &[fragment])?, Vec::new(), None);
    while let Some(part) = parts.next(source)? {
        match part.tag.kind {
            Kind::Tails(said) => tails = Some(said),
            Kind::Failed(record) => lines.extend(failure_line(&record, 0, tails.take())),
            _ => {}
        }
    }
    Ok(lines)
}

/// There is no `checksum` if the fragments do not account for every record.
pub fn collect(fragments: &[Blob], checksum: Option<u64>, host: &mut dyn Host) -> Result<Finish, TaskError> {
    let (mut parts, mut counts) = MergedParts::<Tag>::open(host, fragments)?;
    let Relocated { contested, by_record, entries, failed } = Relocated::find(fragments, &counts, host)?;
    let (mut pack, mut index) = (PackBuilder::default(), Vec::from_iter(entries.iter().flat_map(line)));
    if let Some(Entry::File { made: Some(path), .. }) = entries.first() {
        host.note(&format!(
            "several commands wrote one path, such as {path:?}, so each has its own in {BY_RECORD}"
        ));
        counts.tallies.insert("by-record files".into(), entries.len() as u64);
    }
    let mut next = parts.next(host)?;
    while let Some(Part { key, tag, body }) = next.take_if(|part| part.key == JOURNAL.into()) {
        add_to_result(&mut pack, &key, (&tag.kind, body), host)?;
        next = parts.next(host)?;
    }
    by_record.append_to(&mut pack, host)?;
    let (failed_records, unrun) = write_reports(&mut pack, &mut index, (fragments, &contested), host)?;
    failed.append_to(&mut pack, host)?;
    let records = [PASSED, KEPT]
        .iter()
        .filter_map(|&name| counts.tallies.get(name))
        .copied()
        .fold(unrun, u64::saturating_add);
    let failure = host.attempt().stop;
    index.extend(line(&match checksum {
        None => Entry::Stopped { stopped_after: records },
        Some(checksum) => {
            Entry::Total { format: INDEX_FORMAT, records, checksum: format!("{checksum:016x}") }
        }
    }));
    let (mut claims, mut is_beaten) = (Claims::default(), false);
    let mut fixed = [(INDEX, &index[..]), (STDERR, &[]), (STDOUT, &[])]
        .map(|(name, bytes)| (Key::from(name), bytes))
        .into_iter()
        .peekable();
    while let Some(Part { key, tag, body }) = next {
        next = parts.next(host)?;
        if key.as_bytes() < FILES.as_bytes() {
            continue;
        }
        match tag.kind {
            Kind::Opens(_) => is_beaten = claims.claim(&key, &()).is_some(),
            Kind::Made(_) => is_beaten = contested.contains(&key),
            _ => {}
        }
        while let Some((name, bytes)) = fixed.next_if(|(name, _)| *name <= key) {
            pack.append(host, &name, bytes)?;
        }
        if !(is_beaten && is_below(&key, FILES)) {
            add_to_result(&mut pack, &key, (&tag.kind, body), host)?;
        }
    }
    fixed.try_for_each(|(name, bytes)| pack.append(host, &name, bytes))?;
    let result = pack.finish(host)?;
    if result.bytes == index.len() as u64 && result.records == FIXED_FILES && records > 0 && failure.is_none()
    {
        host.note("the commands printed nothing and gave no file, so the result is empty");
    }
    Ok(Finish { result, failed_records, tallies: counts.tallies, failure })
}

/// Writes the files that lost their paths, and then `errors.jsonl`. Returns how many lines that has, and how many
/// records have failed or not been run.
fn write_reports(
    pack: &mut PackBuilder,
    index: &mut Vec<u8>,
    (fragments, contested): (&[Blob], &BTreeSet<Key>),
    host: &mut dyn Host,
) -> Result<(u64, u64), DataError> {
    let ((mut parts, _), errors) = (MergedParts::<Tag>::open(host, fragments)?, Key::from(ERRORS_FILE));
    let (mut claims, mut conflicts, mut set_aside, mut aside, mut unrun) =
        (Claims::default(), BTreeMap::new(), 0u64, None, Vec::new());
    let (mut listed, mut lines, mut failures, mut stdout_at, mut tails) = (Vec::new(), 0, 0, 0, None);
    while let Some(Part { key, tag, body }) = parts.next(host)? {
        match tag.kind.clone() {
            _ if key == errors => {
                lines += u64::from(matches!(tag.kind, Kind::Listed));
                listed.extend(body.read(host)?);
                continue;
            }
            _ if is_below(&key, FAILED) => continue,
            Kind::Made(owner) => {
                let entry = Entry::File { made: below(&key, FILES), path: key.clone(), key: owner };
                index.extend(if contested.contains(&key) { Vec::new() } else { line(&entry) });
                aside = None;
            }
            Kind::Opens(owner) if is_below(&key, CONFLICTS) => {
                index.extend(line(&Entry::File { path: key.clone(), key: owner, made: None }));
                let number = key.to_string().split('/').nth(1).and_then(|number| number.parse().ok());
                (set_aside, aside) = (number.unwrap_or(0).max(set_aside), Some(key));
            }
            Kind::Opens(owner) => {
                aside = claims.claim(&key, &owner).map(|(taken, winner)| {
                    set_aside = set_aside.saturating_add(1);
                    let path = below(&key, FILES).unwrap_or_default();
                    let aside = path.wrapped(&format!("{CONFLICTS}{set_aside:09}/"), "");
                    let error = format!(
                        "it wrote {key:?}, but record {winner:?} wrote {taken:?}; its copy is {aside:?}"
                    );
                    conflicts.entry(owner.clone()).or_insert(error);
                    aside
                });
                index.extend(line(&Entry::File {
                    path: aside.clone().unwrap_or(key),
                    key: owner,
                    made: None,
                }));
            }
            Kind::Unrun(next) => {
                failures += next.count;
                add_unrun(&mut unrun, *next, stdout_at);
                continue;
            }
            Kind::Tails(said) => {
                tails = Some(said);
                continue;
            }
            Kind::Failed(record) => {
                pack.append(host, &errors, &failure_line(&record, stdout_at, tails.take()))?;
                (lines, failures) = (lines + 1, failures + 1);
                continue;
            }
            _ if key.as_bytes() >= STDERR.as_bytes() => {
                stdout_at += if key.as_bytes() == STDOUT.as_bytes() { body.size() } else { 0 };
                continue;
            }
            _ => {}
        }
        if let Some(aside) = &aside {
            add_to_result(pack, aside, (&tag.kind, body), host)?;
        }
    }
    pack.append(host, &errors, &listed)?;
    lines += conflicts.len() as u64;
    conflicts
        .into_iter()
        .try_for_each(|(key, error)| pack.append(host, &errors, &error_line(&key, &error)))?;
    index.extend(unrun.into_iter().flat_map(|(unrun, stdout_at)| line(&Entry::Unrun { unrun, stdout_at })));
    Ok((lines, failures))
}

fn add_unrun(unrun: &mut Vec<(Unrun, u64)>, next: Unrun, stdout_at: u64) {
    let apart = match unrun.last_mut().filter(|(_, at)| *at == stdout_at) {
        Some((last, _)) => last.extend(next),
        None => Some(next),
    };
    unrun.extend(apart.map(|next| (next, stdout_at)));
}

fn failure_line(record: &Failed, stdout_at: u64, tails: Option<Box<Tails>>) -> Vec<u8> {
    let &Failed { ref key, number, ref failure, tries } = record;
    line(&Line { key, error: &failure.error, status: failure.status, tries, number, stdout_at, tails })
}
