//! Writes records below one folder, and nowhere else.
//!
//! Each part of a key is opened from the folder before it, without following links. A record is written under
//! another name and renamed when whole, so a file with its final name is never partial.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;

use mesh_command::{os_text, word};
use mesh_protocols::Digest;
use mesh_protocols::pack::Key;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, mkdirat, openat, renameat, statat, unlinkat};
use rustix::io::Errno;

pub struct OutFolder(OwnedFd);

/// A record's file, in a folder that exists.
pub struct Target {
    folder: OwnedFd,
    name: Vec<u8>,
}

impl OutFolder {
    pub fn create(path: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(path)?;
        rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?;
        Ok(Self(File::open(path)?.into()))
    }

    pub fn target(&self, key: &Key) -> io::Result<Target> {
        self.reach(key, true)
    }

    /// Makes no folder.
    pub fn existing(&self, key: &Key) -> Option<Target> {
        self.reach(key, false).ok()
    }

    /// Removes the file, and the folders that are then empty.
    pub fn remove(&self, key: &Key) -> io::Result<()> {
        let file = self.reach(key, false)?;
        unlinkat(&file.folder, &file.name[..], AtFlags::empty())?;
        self.remove_empty_above(key);
        Ok(())
    }

    pub fn remove_empty_above(&self, key: &Key) {
        let above = Path::new(os_text(key)).ancestors().skip(1).map_while(|path| self.existing(&word(path)));
        for Target { folder, name } in above {
            if unlinkat(folder, &name[..], AtFlags::REMOVEDIR).is_err() {
                break;
            }
        }
    }

    fn reach(&self, key: &Key, makes_folders: bool) -> io::Result<Target> {
        let parts: Vec<_> = key.as_bytes().split(|&byte| byte == b'/').collect();
        let is_plain = |part: &&[u8]| !matches!(*part, b"" | b"." | b"..") && !part.contains(&0);
        let Some((name, folders)) = parts.split_last().filter(|_| parts.iter().all(is_plain)) else {
            return Err(io::Error::new(ErrorKind::InvalidInput, "the key is not a plain relative path"));
        };
        let mut folder = self.0.try_clone()?;
        for &part in folders {
            match if makes_folders { mkdirat(&folder, part, Mode::from_raw_mode(0o777)) } else { Ok(()) } {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            folder = openat(&folder, part, flags, Mode::empty()).map_err(|error| match error {
                Errno::LOOP | Errno::NOTDIR => {
                    io::Error::other("a link or a file is where its folder belongs")
                }
                other => other.into(),
            })?;
        }
        Ok(Target { folder, name: name.to_vec() })
    }
}

impl Target {
    /// The file that already has the name, if it is a plain one.
    pub fn finished(&self) -> Option<File> {
        self.open(&self.name, OFlags::RDONLY).ok()
    }

    /// Whether finishing would replace something.
    pub fn is_taken(&self) -> bool {
        let found = statat(&self.folder, &self.name[..], AtFlags::SYMLINK_NOFOLLOW);
        found.is_ok_and(|found| !FileType::from_raw_mode(found.st_mode).is_dir())
    }

    pub fn move_to(&self, other: &Self) -> io::Result<()> {
        Ok(renameat(&self.folder, &self.name[..], &other.folder, &other.name[..])?)
    }

    /// What an interrupted write left.
    pub fn unfinished(&self) -> Option<File> {
        self.open(self.unfinished_name().as_bytes(), OFlags::RDONLY).ok()
    }

    pub fn begin(&self) -> io::Result<File> {
        self.open(self.unfinished_name().as_bytes(), OFlags::WRONLY | OFlags::CREATE)
    }

    pub fn finish(&self) -> io::Result<()> {
        let renamed = renameat(&self.folder, self.unfinished_name(), &self.folder, &self.name[..]);
        if renamed.is_err() {
            // The name is at fault, so there is nothing to resume.
            let _ = unlinkat(&self.folder, self.unfinished_name(), AtFlags::empty());
        }
        Ok(renamed?)
    }

    fn unfinished_name(&self) -> String {
        format!(".meshctl-{:.16}.partial", Digest::of(&self.name))
    }

    fn open(&self, name: &[u8], flags: OFlags) -> io::Result<File> {
        // Opening a FIFO would otherwise block.
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(openat(&self.folder, name, flags, Mode::from_raw_mode(0o666))?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a plain file")) }
    }
}
