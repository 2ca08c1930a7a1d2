//! Finds the files below some paths, and gives each its key.

use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use mesh_hadoop::seqfile::{self, SIGNATURE_BYTES};
use mesh_protocols::pack::Key;
use mesh_workload::is_executable;
use mesh_workload::select::Filter;
use walkdir::WalkDir;

use super::out::is_bookkeeping;
use super::text::{counted, tell};

pub struct Source {
    pub key: Key,
    pub path: PathBuf,
    pub size: u64,
    pub is_executable: bool,
    /// How much of the key is of a path that the user gave.
    pub named_bytes: usize,
    /// Set for a SequenceFile that is to be opened: what its records' keys start with.
    pub records_prefix: Option<Key>,
}

/// In key order. `out` is left out if it lies inside a folder, so that a job never reads its last result.
pub fn gather(paths: &[PathBuf], out: Option<&Path>, filter: &Filter) -> anyhow::Result<Vec<Source>> {
    find(paths, (out, filter), true, None)
}

/// Takes SequenceFiles as it takes other files.
pub fn gather_raw(paths: &[PathBuf], out: Option<&Path>, filter: &Filter) -> anyhow::Result<Vec<Source>> {
    find(paths, (out, filter), false, None)
}

/// Keys are paths below the folder that holds them all, so files may share a name. SequenceFiles are refused.
pub fn gather_text(paths: &[PathBuf], out: Option<&Path>, filter: &Filter) -> anyhow::Result<Vec<Source>> {
    let paths = paths.iter().map(|path| placed(path)).collect::<anyhow::Result<Vec<_>>>()?;
    let holds_all = |folder: &&Path| folder.is_dir() && paths.iter().all(|path| path.starts_with(folder));
    let sources =
        find(&paths, (out, filter), true, paths.first().and_then(|path| path.ancestors().find(holds_all)))?;
    if let Some(Source { path, .. }) = sources.iter().find(|source| source.records_prefix.is_some()) {
        bail!(
            "{} is a SequenceFile, but this job reads lines of text: run `exec` on its records instead",
            path.display()
        );
    }
    Ok(sources)
}

/// Free of `..`, but under its own name even if it is a link.
fn placed(path: &Path) -> anyhow::Result<PathBuf> {
    let (absolute, unreadable) = (std::path::absolute(path)?, || unreadable(path));
    Ok(match absolute.parent().zip(absolute.file_name()) {
        Some((folder, name)) => fs::canonicalize(folder).with_context(unreadable)?.join(name),
        None => fs::canonicalize(path).with_context(unreadable)?,
    })
}

fn unreadable(path: &Path) -> String {
    format!("cannot read {} (check the path)", path.display())
}

fn find(
    paths: &[PathBuf],
    (out, filter): (Option<&Path>, &Filter),
    opens: bool,
    root: Option<&Path>,
) -> anyhow::Result<Vec<Source>> {
    let mut found = Vec::new();
    for path in paths {
        let absent =
            || format!("cannot read {} (check the path; a stored pack is pack:NAME)", path.display());
        let metadata = fs::metadata(path).with_context(absent)?;
        found.push((path, metadata));
    }
    let several_folders = found.iter().filter(|(_, metadata)| metadata.is_dir()).count() > 1;
    let out = out.and_then(|out| fs::metadata(out).ok());
    let name = |path: &Path| root.map_or_else(|| own_name(path), |root| Ok(path.strip_prefix(root)?.into()));
    let (mut sources, mut named, mut left_out) = (Vec::new(), Vec::new(), None);
    let mut choose = |files: &mut Vec<Source>| {
        doubt_executables(files);
        left_out = files.extract_if(.., |file| !filter.takes(&file.key)).last().or(left_out.take());
    };
    for (path, metadata) in found {
        if out.as_ref().is_some_and(|out| is_same(out, &metadata)) {
            let inside = path.join("result");
            bail!(
                "{} is both an input and --out: choose another folder, such as {}",
                path.display(),
                inside.display()
            );
        } else if metadata.is_dir() {
            let prefix = if several_folders || root.is_some() { name(path)? } else { PathBuf::new() };
            let mut files = walk(path, &prefix, out.as_ref(), filter)?;
            choose(&mut files);
            if opens {
                // Joining adds the slash, unless there is no prefix.
                open_if_all_are_sequence_files(path, &mut files, &key_of(&prefix.join("")));
            }
            sources.append(&mut files);
        } else if metadata.is_file() {
            let (key, size) = (key_of(&name(path)?), metadata.len());
            let records_prefix = (opens && is_sequence_file(path)).then(Key::default);
            named.push(Source {
                is_executable: is_executable(&metadata),
                named_bytes: key.as_bytes().len(),
                key,
                path: path.clone(),
                size,
                records_prefix,
            });
        } else {
            tell(format_args!("skipped {}: it is not a file or a folder", path.display()));
        }
    }
    choose(&mut named);
    sources.append(&mut named);
    if let Some(file) = left_out.filter(|_| sources.is_empty()) {
        bail!(Filter::took_nothing(&file.key));
    } else if sources.is_empty() && !paths.is_empty() && !filter.is_empty() {
        bail!("the paths given hold no files but those that --exclude leaves out: check both");
    } else if sources.is_empty() && !paths.is_empty() {
        tell("warning: the paths given hold no files");
    }
    sources.sort_by(|left, right| left.key.cmp(&right.key));
    refuse_collisions(&sources.iter().filter(|source| source.records_prefix.is_none()).collect::<Vec<_>>())?;
    Ok(sources)
}

/// Some file systems mark every file executable. Where all are, only programs count, so that photos give the same pack
/// from any disk.
fn doubt_executables(files: &mut [Source]) {
    let is_program =
        |path: &Path| matches!(start_of(path, 4)[..], [b'#', b'!', ..] | [0x7f, b'E', b'L', b'F']);
    if files.len() > 1 && files.iter().all(|file| file.is_executable) {
        files.iter_mut().for_each(|file| file.is_executable = is_program(&file.path));
    }
}

fn is_same(left: &fs::Metadata, right: &fs::Metadata) -> bool {
    (left.dev(), left.ino()) == (right.dev(), right.ino())
}

fn own_name(path: &Path) -> anyhow::Result<PathBuf> {
    match path.file_name() {
        Some(name) => Ok(name.into()),
        None => Ok(fs::canonicalize(path)?.file_name().unwrap_or_default().into()),
    }
}

fn key_of(path: &Path) -> Key {
    Key::new(path.as_os_str().as_bytes().to_vec())
}

fn walk(
    folder: &Path,
    prefix: &Path,
    out: Option<&fs::Metadata>,
    filter: &Filter,
) -> anyhow::Result<Vec<Source>> {
    let mut sources = Vec::new();
    let entries = WalkDir::new(folder).min_depth(1).into_iter();
    let key_below = |path: &Path| key_of(&prefix.join(path.strip_prefix(folder).unwrap_or(path)));
    let mut entries = entries.filter_entry(|entry| {
        let is_excluded = entry.file_type().is_dir() && filter.excludes_folder(&key_below(entry.path()));
        !is_excluded && !is_bookkeeping(entry.file_name().as_bytes())
    });
    while let Some(entry) = entries.next() {
        let entry = entry
            .map_err(|error| anyhow::anyhow!("{error}: mend the permissions, or leave that folder out"))?;
        let skip = |reason| tell(format_args!("skipped {}: {reason}", entry.path().display()));
        match fs::metadata(entry.path()) {
            Ok(target) if target.is_file() => {
                sources.push(Source {
                    key: key_below(entry.path()),
                    is_executable: is_executable(&target),
                    size: target.len(),
                    named_bytes: prefix.as_os_str().len(),
                    path: entry.into_path(),
                    records_prefix: None,
                });
            }
            _ if !entry.file_type().is_dir() && !filter.takes(&key_below(entry.path())) => {}
            Ok(_) if entry.path_is_symlink() => skip("it is a link, but not to a file"),
            Err(_) if entry.path_is_symlink() => skip("it is a broken link"),
            Ok(target) if out.is_some_and(|out| is_same(out, &target)) => {
                skip("it is the --out folder");
                entries.skip_current_dir();
            }
            Ok(target) if target.is_dir() => {}
            Ok(_) => skip("it is not a file or a folder"),
            Err(error) => bail!("cannot read {}: {error}", entry.path().display()),
        }
    }
    Ok(sources)
}

/// One that cannot be read is reported when it is stored.
fn start_of(path: &Path, len: usize) -> Vec<u8> {
    let mut start = Vec::new();
    drop(fs::File::open(path).and_then(|file| file.take(len as u64).read_to_end(&mut start)));
    start
}

fn is_sequence_file(path: &Path) -> bool {
    seqfile::is_sequence_file(&start_of(path, SIGNATURE_BYTES))
}

/// Takes a folder as the output of a Hadoop job, if it holds nothing else.
fn open_if_all_are_sequence_files(folder: &Path, files: &mut Vec<Source>, prefix: &Key) {
    let is_part = |file: &Source| {
        let mut names = file.key.as_bytes()[prefix.as_bytes().len()..].split(|&byte| byte == b'/');
        let is_hidden = names.any(|name| matches!(name, [b'_' | b'.', ..]));
        let is_map_file_index = file.path.ends_with("index") && file.path.with_file_name("data").is_file();
        !is_hidden && !is_map_file_index
    };
    let parts = || files.iter().filter(|file| is_part(file));
    if parts().next().is_none() || !parts().all(|file| is_sequence_file(&file.path)) {
        // Going by names here spares a folder of photos a second opening of each.
        let is_named_so = |file: &&Source| {
            let name = file.path.file_name().unwrap_or_default().as_bytes();
            name.starts_with(b"part-") || name.ends_with(b".seq")
        };
        if let Some(file) = parts().filter(is_named_so).find(|file| is_sequence_file(&file.path)) {
            tell(format_args!(
                "{} holds other files too, so SequenceFiles such as {} stay unopened: name them to open them",
                folder.display(),
                file.path.display()
            ));
        }
        return;
    }
    let others: Vec<_> = files.extract_if(.., |file| !is_part(file)).collect();
    if let Some(Source { path, .. }) = others.first() {
        let count = counted(others.len() as u64, "files");
        tell(format_args!("skipped {count} that Hadoop does not read as input, such as {}", path.display()));
    }
    files.iter_mut().for_each(|file| file.records_prefix = Some(prefix.clone()));
}

/// Two files may not share a key, nor may one file's key be a folder in another's.
fn refuse_collisions(sorted: &[&Source]) -> anyhow::Result<()> {
    for (index, source) in sorted.iter().enumerate() {
        let (later, as_folder) = (&sorted[index + 1..], source.key.wrapped("", "/"));
        let same = later.first().filter(|next| next.key == source.key);
        let below = later.get(later.partition_point(|other| other.key < as_folder));
        if let Some(other) =
            same.or(below.filter(|other| other.key.as_bytes().starts_with(as_folder.as_bytes())))
        {
            let (first, second) = (source.path.display(), other.path.display());
            bail!(
                "{first} and {second} both need the key {:?}: rename one, or give a folder that holds both",
                source.key
            );
        }
    }
    Ok(())
}
