//! One run of ODM: lays out its project, runs it, and stores what it made.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::ErrorKind::{AlreadyExists, InvalidFilename, InvalidInput, IsADirectory, NotADirectory};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use mesh_command::{Ending, ErrorLog, Event, Input, Launcher, Setup, is_plain};
use mesh_drone_cli::{ODM_STAGE_NOTE, ODM_STAGES, SEED_FILE};
use mesh_protocols::PackId;
use mesh_protocols::pack::{Key, PackBuilder};
use mesh_workload::{Host, TaskError, append_file, node_fault};
use walkdir::WalkDir;
use zip::ZipArchive;

use crate::odm::{Installation, project_name};
use crate::payload::{Content, OdmOutputs, OdmRun, ProjectFile};

const LOG_FILE: &str = "task_output.txt";
const MAX_LOG_BYTES: u64 = 64 << 20;
const MAX_SEED_ENTRIES: usize = 200_000;
const COPY_BYTES: usize = 1 << 20;
const LAY_OUT: &str = "lay out ODM's project";

pub fn run_odm(run: &OdmRun, host: &mut dyn Host) -> Result<OdmOutputs, TaskError> {
    if let Err(cause) = host.enter_record(0) {
        return Ok(OdmOutputs(Err(cause)));
    }
    host.leave_records();
    let odm = Installation::find().ok_or(TaskError::Node("ODM is no longer where MESH_ODM says".into()))?;
    let mut launcher = Launcher::new(None, &Setup::default(), host)?;
    launcher.clean()?;
    let project = launcher.folder.current.join(project_name(run));
    fs::create_dir(&project).map_err(node_fault(LAY_OUT))?;
    for page in &run.files.pages {
        for ProjectFile(key, content) in page.read(host)? {
            write(&project, Path::new(OsStr::from_bytes(key.as_bytes())), &content, host)?;
        }
    }
    if let Some((record, max_bytes)) = &run.seed {
        write(&launcher.folder.spool, Path::new(SEED_FILE), &Content::Stored(record.spans.clone()), host)?;
        unpack(&launcher.folder.spool.join(SEED_FILE), &project, *max_bytes, host)?;
    }
    // A submodel is a record: if it fails it is tried on another node, and then left out without being cached.
    if !run.is_essential {
        host.enter_record(0).map_err(TaskError::Node)?;
    }
    let (ending, last) = follow(&odm, run, &launcher, host)?;
    match ending {
        Ending::Exited(0) => {
            host.leave_records();
            Ok(OdmOutputs(Ok(store(&project, &run.outputs, host)?)))
        }
        Ending::OverMemory(_) | Ending::Signalled(9 | 15) | Ending::Exited(137 | 143) => {
            Err(TaskError::Node(format!(
                "ODM was stopped, most likely for lack of memory ({ending}): lower split"
            )))
        }
        // A faulty installation, Docker's own failures, and an instruction that the CPU lacks.
        Ending::Exited(3 | 125..=127 | 132) => {
            host.leave_records();
            Err(TaskError::Node(format!("ODM cannot run here ({ending}): {last}")))
        }
        _ if run.is_essential => Err(TaskError::Job(format!("ODM failed with {ending}: {last}"))),
        _ => Err(TaskError::Node(format!("ODM failed with {ending}: {last}"))),
    }
}

fn create(folder: &Path, path: &Path) -> Result<File, TaskError> {
    if !is_plain(path) {
        return Err(TaskError::Job(format!("{path:?} would lie outside the project")));
    }
    let whole = folder.join(path);
    let file = fs::create_dir_all(whole.parent().unwrap_or(folder)).and_then(|()| File::create(whole));
    file.map_err(|error| match error.kind() {
        AlreadyExists | NotADirectory | IsADirectory | InvalidFilename | InvalidInput => {
            TaskError::Job(format!("{path:?} cannot be a file of ODM's project ({error}): rename it"))
        }
        _ => node_fault(LAY_OUT)(error),
    })
}

fn write(folder: &Path, path: &Path, content: &Content, host: &mut dyn Host) -> Result<(), TaskError> {
    let mut file = create(folder, path)?;
    content.for_each_piece(host, |bytes, _| file.write_all(bytes).map_err(node_fault(LAY_OUT)))
}

/// Links are not made, and sizes are counted as they come, since an archive may lie about them.
fn unpack(seed: &Path, project: &Path, max_bytes: u64, host: &mut dyn Host) -> Result<(), TaskError> {
    let bad =
        |cause: &dyn std::fmt::Display| TaskError::Job(format!("{SEED_FILE} cannot be unpacked: {cause}"));
    let mut archive =
        ZipArchive::new(File::open(seed).map_err(node_fault(LAY_OUT))?).map_err(|error| bad(&error))?;
    if archive.len() > MAX_SEED_ENTRIES {
        return Err(bad(&format!("it has over {MAX_SEED_ENTRIES} entries")));
    }
    let (mut room, mut bytes) = (max_bytes, vec![0; COPY_BYTES]);
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(|error| bad(&error))?;
        if entry.is_dir() {
            continue;
        }
        let name = PathBuf::from(OsStr::from_bytes(entry.name_raw()));
        if entry.is_symlink() || !is_plain(&name) {
            return Err(bad(&format!("{name:?} is a link, or would lie outside the project")));
        }
        let mut file = create(project, &name)?;
        while let len @ 1.. = entry.read(&mut bytes).map_err(|error| bad(&error))? {
            let over = || {
                bad(&format!("it holds over {max_bytes} bytes (for a NodeODM task, --nodeodm-max-archive)"))
            };
            room = room.checked_sub(len as u64).ok_or_else(over)?;
            file.write_all(&bytes[..len]).map_err(node_fault(LAY_OUT))?;
            host.show_progress();
        }
    }
    Ok(())
}

/// Returns its last error too, or else its last line.
fn follow(
    odm: &Installation,
    run: &OdmRun,
    launcher: &Launcher,
    host: &mut dyn Host,
) -> Result<(Ending, String), TaskError> {
    let (folder, fault) = (&launcher.folder.current, node_fault("keep ODM's log"));
    let (words, env) = odm.invocation(run, folder, host.attempt().cores.max(1), &launcher.gpus());
    let input = if matches!(odm, Installation::Image(_)) { Input::Fed } else { Input::Nothing };
    let mut process = launcher.start(&words, &env, input).map_err(TaskError::Node)?;
    let (mut file, mut log) =
        (create(&folder.join(project_name(run)), Path::new(LOG_FILE))?, ErrorLog::new(run.label.clone()));
    let (mut room, mut colours) = (MAX_LOG_BYTES, anstream::adapter::StripBytes::new());
    let ending = loop {
        match process.next(host)? {
            Event::Output(bytes) | Event::Errors(bytes) => {
                let plain = Vec::from_iter(colours.strip_next(bytes)).concat();
                file.write_all(&plain[..plain.len().min(room as usize)]).map_err(&fault)?;
                room = room.saturating_sub(plain.len() as u64);
                log.add(&plain, host);
                let text = String::from_utf8_lossy(if run.is_essential { &plain } else { &[] });
                let begun =
                    ODM_STAGES.iter().filter(|(stage, _)| text.contains(&format!("Running {stage} stage")));
                begun.for_each(|(stage, _)| host.note(&format!("{ODM_STAGE_NOTE}{stage}")));
            }
            Event::Ended(ending) => break ending,
            Event::Hungry | Event::Tick => {}
        }
    };
    let said = log.finish(host);
    let last = said.lines().rfind(|line| line.starts_with("[ERROR]")).or(said.lines().next_back());
    Ok((ending, last.unwrap_or_default().trim().into()))
}

/// Links are left out, as the worker can read what ODM cannot.
fn store(project: &Path, outputs: &[String], host: &mut dyn Host) -> Result<PackId, TaskError> {
    let (action, mut files) = ("read ODM's results", BTreeMap::new());
    for entry in WalkDir::new(project).follow_root_links(false) {
        let entry = entry.map_err(node_fault(action))?;
        let path = entry.path().strip_prefix(project).unwrap_or(entry.path());
        if entry.file_type().is_file() && outputs.iter().any(|output| path.starts_with(output)) {
            files.insert(Key::new(path.as_os_str().as_bytes().to_vec()), entry.into_path());
        }
    }
    let mut pack = PackBuilder::default();
    for (key, path) in files {
        append_file(&mut pack, &key, File::open(path).map_err(node_fault(action))?, host)?;
    }
    Ok(pack.finish(host)?.id)
}
