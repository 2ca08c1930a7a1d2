//! How users name stored files: `pack:NAME/FOLDER` and `job:ID/FOLDER`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

#[derive(Clone, Copy, Debug)]
pub struct Address<'a> {
    pub is_job: bool,
    /// A pack's name or id, or a job's id.
    pub name: &'a str,
    /// It may be empty, or a file.
    pub folder: &'a Path,
}

impl<'a> Address<'a> {
    pub fn parse(path: &'a Path) -> Option<Self> {
        let mut parts = path.as_os_str().as_bytes().splitn(2, |&byte| byte == b'/');
        let (kind, name) = str::from_utf8(parts.next()?).ok()?.split_once(':')?;
        let folder = Path::new(OsStr::from_bytes(parts.next().unwrap_or_default()));
        ["job", "pack"].contains(&kind).then_some(Self { is_job: kind == "job", name, folder })
    }

    /// What it is called when it is shipped.
    pub fn path(self) -> &'a Path {
        if self.folder.file_name().is_some() { self.folder } else { Path::new(self.name) }
    }
}
