//! Reads files on a disk that every node mounts.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use bytes::Bytes;
use mesh_protocols::DataError;
use mesh_protocols::pack::{Key, Link, Original};

/// The file as it is now. Links are kept as they are, since they may lead to other mount points on other nodes.
pub fn file_original(path: &Path) -> io::Result<Original> {
    Ok(describe(&std::path::absolute(path)?, &path.metadata()?))
}

/// Microseconds, because SMB shows a coarser time than its server's own disk.
fn describe(path: &Path, metadata: &Metadata) -> Original {
    let modified_us = metadata.mtime().saturating_mul(1_000_000).saturating_add(metadata.mtime_nsec() / 1000);
    Original::File { path: Key::new(path.as_os_str().as_bytes().to_vec()), size: metadata.len(), modified_us }
}

pub(crate) fn read(path: &Key, link: &Link, forbidden: Option<&Path>) -> Result<Bytes, DataError> {
    let path = Path::new(OsStr::from_bytes(path.as_bytes()));
    let bad = |how: &str| DataError::Invalid(format!("{} {how}", path.display()));
    let is_same = |metadata: Metadata| metadata.is_file() && describe(path, &metadata) == link.original;
    let read = || {
        if let Some(folder) = forbidden
            && path.canonicalize()?.starts_with(folder.canonicalize()?)
        {
            return Ok(Err(bad("lies in the node's own data folder")));
        }
        // Opening a pipe would never end.
        let file = is_same(path.metadata()?).then(|| File::open(path)).transpose()?;
        let mut bytes = vec![0; link.len as usize];
        let filled = file.as_ref().map(|file| file.read_exact_at(&mut bytes, link.offset));
        match file.zip(filled) {
            Some((file, filled)) if is_same(file.metadata()?) => filled.map(|()| Ok(bytes.into())),
            _ => Ok(Err(bad("has changed since the job was submitted"))),
        }
    };
    read().unwrap_or_else(|error: io::Error| {
        let folder = path.parent().unwrap_or(path);
        // A mount point with nothing on it is empty.
        let has_folder = folder.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        Err(match error.kind() {
            ErrorKind::NotFound if has_folder => bad("has been removed since the job was submitted"),
            ErrorKind::PermissionDenied if has_folder => bad("may not be read by the user that runs meshd"),
            _ => DataError::Unavailable(format!(
                "cannot read in {} ({error}): mount it at that path on every node, or leave out --shared",
                folder.display()
            )),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_the_files_fault_and_a_missing_mount_the_nodes() {
        let folder = tempfile::tempdir().unwrap();
        let [path, other] = ["a", "b"].map(|name| folder.path().join(name));
        [&path, &other].iter().for_each(|path| std::fs::write(path, "abcdef").unwrap());
        let link = Link { original: file_original(&path).unwrap(), offset: 2, len: 3 };
        let key = Key::new(path.as_os_str().as_bytes().to_vec());
        let fault = |forbidden| match read(&key, &link, forbidden) {
            Err(DataError::Invalid(cause)) => cause,
            other => panic!("{other:?}"),
        };
        assert_eq!(read(&key, &link, None).unwrap(), "cde");
        assert!(fault(Some(folder.path())).contains("data folder"));
        File::open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        assert!(fault(None).contains("has changed"));
        std::fs::remove_file(&path).unwrap();
        assert!(fault(None).contains("has been removed"));
        std::fs::remove_file(&other).unwrap();
        assert!(
            matches!(read(&key, &link, None), Err(DataError::Unavailable(cause)) if cause.contains("mount it"))
        );
    }
}
