//! `--merge`: one command over the collected result.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};

use mesh_command::{Folder, Given, Launcher, os_text, word};
use mesh_protocols::codec::{self, Format};
use mesh_protocols::job::{Finish, Stage, StageKind, TableWriter, Task};
use mesh_protocols::pack::{Key, PackBuilder, PackCursor, PackInfo, Record};
use mesh_protocols::{Blob, Digest, PackId};
use mesh_workload::records::write_finish;
use mesh_workload::{AttemptReport, Computation, Host, TaskError, append_file, is_executable, node_fault};
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

use crate::batch_output::MARKS_EXECUTABLES_FROM;
use crate::capture::{Capture, Fault};
use crate::index::{Entry, line};
use crate::mapper::summary;
use crate::params::Params;
use crate::paths::{Tree, below, path_of};
use crate::{BY_RECORD, FILES, INDEX, STDOUT, UNMERGED, command};

/// The stage's state, and the start of its task's payload. No format's version byte is a letter.
pub const MARK: &[u8] = b"merge";
const LABEL: &str = "--merge";

#[derive(Serialize, Deserialize)]
struct Collected(Finish);

impl Format for Collected {
    const NAME: &'static str = "the input of a merge command";
}

/// A draft.
#[derive(Serialize, Deserialize)]
struct Tries(u32);

impl Format for Tries {
    const NAME: &'static str = "the tries of a merge command";
}

pub fn stage(collected: Finish, host: &mut dyn Host) -> Result<Stage, TaskError> {
    // The election then prefers a node that holds much of it.
    let stdout = PackCursor::find(host, collected.result.id, &STDOUT.into())?;
    let inputs = stdout.iter().flat_map(|record| &record.spans).take(16).map(|span| span.chunk).collect();
    let (cost, payload) = (collected.result.bytes, [MARK, &codec::encode(&Collected(collected))].concat());
    let mut table = TableWriter::default();
    table.push(
        host,
        Task { identity: Digest::of(&payload), inputs, payload: payload.into(), cost, records: 0 },
    )?;
    Ok(Stage::new(StageKind::Merge, table.finish(host)?, 0, MARK.into()))
}

/// If the command keeps failing, the job fails with the collected output as its result.
pub fn run(
    job: &Computation,
    params: &Params,
    payload: &[u8],
    host: &mut dyn Host,
) -> Result<Blob, TaskError> {
    let Collected(mut finish) = codec::decode(payload)?;
    if let Some(cause) = host.attempt().stop {
        return Ok(write_finish(host, Finish { failure: Some(cause), ..finish })?);
    }
    let tries = 1 + host
        .attempt()
        .earlier
        .map(|draft| draft.decode(host))
        .transpose()?
        .map_or(0, |Tries(tries)| tries);
    let launcher = Launcher::new(job.files, &params.setup, host)?;
    let (folder, mut cursor) = (&launcher.folder, PackCursor::open(host, finish.result.id)?);
    folder.create_folder(Path::new(FILES)).map_err(node_fault("write out the result"))?;
    let (mut given, mut tree) = (Given::default(), Tree::default());
    while let Some(record) = cursor.next(host)? {
        command::write_record(folder, &path_of(&record.key), &record, &mut given, host)?;
        tree.take(&record.key);
    }
    let script = params.merge.as_ref().map(os_text).unwrap_or_default();
    let words = [launcher.shell().into(), "-c".into(), script.into()];
    let input = command::file_input(folder, Path::new(STDOUT))?;
    // It handles all records, so the limits on one do not apply.
    let mut capture = Capture::new(folder, params.max_output_bytes.saturating_add(finish.result.bytes));
    let mut report = AttemptReport { is_final: true, ..AttemptReport::default() };
    let ran = command::run(
        &launcher,
        None,
        (&words, &[], input),
        LABEL.into(),
        (&mut capture, &mut |_| Ok(())),
        host,
    )
    .and_then(|()| capture.find_files(folder, params.collects.then_some(&given)))
    .and_then(|()| place_files(&capture, folder, tree));
    match ran.and_then(|files| overlay(job, finish.result.id, capture.stdout, files, host)) {
        Ok(result) => {
            finish.result = result;
            (report.passed, report.mended) = (1, (tries > 1).into());
        }
        Err(Fault::Task(error)) => return Err(error),
        Err(Fault::Stopped) => unreachable!("nothing looks for a stop meanwhile"),
        Err(Fault::Record(failure)) => {
            report.error = summary(&LABEL.into(), &failure.error);
            if tries <= params.setup.retries && !failure.is_hopeless {
                host.report_attempt(AttemptReport { failing: 1, is_final: false, ..report });
                return Ok(Blob::Inline(codec::encode(&Tries(tries)).into()));
            }
            (report.given_up, finish.failure) = (1, Some(report.error.clone()));
        }
    }
    host.report_attempt(report);
    Ok(write_finish(host, finish)?)
}

/// Gives each of the command's files its key. `tree` has those of the collected result.
fn place_files(capture: &Capture, folder: &Folder, mut tree: Tree) -> Result<BTreeMap<Key, PathBuf>, Fault> {
    let mut files = BTreeMap::new();
    for path in &capture.files {
        let key = word(path).wrapped(FILES, "");
        if !tree.take(&key) {
            return Err(Fault::because(format!("it and a command both wrote {key:?}: choose another name")));
        }
        files.insert(key, folder.out.join(path));
    }
    for path in BTreeSet::from_iter(&capture.made) {
        let name = below(&word(path), FILES).unwrap_or_else(|| word(path));
        let key = Some(name.wrapped(FILES, "")).filter(|key| tree.take(key));
        let key = key.unwrap_or_else(|| tree.take_in_folder_of(BY_RECORD, &LABEL.into(), &name));
        files.insert(key, folder.current.join(path));
    }
    Ok(files)
}

/// The collected result with the command's output in the place of `stdout`, and its files among the others.
fn overlay(
    job: &Computation,
    collected: PackId,
    mut stdout: SpooledTempFile,
    mut files: BTreeMap<Key, PathBuf>,
    host: &mut dyn Host,
) -> Result<PackInfo, Fault> {
    let fault = node_fault("read the merge command's output");
    stdout.rewind().map_err(&fault)?;
    let (mut pack, mut cursor) = (PackBuilder::default(), PackCursor::open(host, collected)?);
    while let Some(Record { mut key, spans, is_executable: was_executable }) = cursor.next(host)? {
        while let Some(file) = files.first_entry().filter(|file| *file.key() <= key) {
            let (name, path) = file.remove_entry();
            let file = File::open(path).map_err(&fault)?;
            append_file(&mut pack, &name, &file, host)?;
            if job.version >= MARKS_EXECUTABLES_FROM && is_executable(&file.metadata().map_err(&fault)?) {
                pack.mark_executable();
            }
        }
        if key == STDOUT.into() {
            append_file(&mut pack, &key, &mut stdout, host)?;
            key = UNMERGED.into();
        }
        for span in spans {
            let bytes = span.read(host)?;
            pack.append(host, &key, &bytes)?;
        }
        if was_executable {
            pack.mark_executable();
        }
        if key == INDEX.into() {
            pack.append(host, &key, &line(&Entry::Unmerged { stdout: UNMERGED.into() }))?;
        }
    }
    Ok(pack.finish(host)?)
}
