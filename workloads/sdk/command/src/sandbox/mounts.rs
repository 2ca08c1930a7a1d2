//! Hides files under empty mounts, which only the calling thread and its programs see.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::mount::{self, MountFlags, MountPropagationFlags};
use rustix::thread::UnshareFlags;

use super::Bounds;

/// Returns whether this thread may mount.
pub(super) fn enter_namespace() -> bool {
    // SAFETY: only this thread's mounts and current folder part from the others', not its descriptors.
    let parted = unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS | UnshareFlags::NEWNS) };
    let follows_machine = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    parted.and_then(|()| mount::mount_change("/", follows_machine)).is_ok()
}

pub(super) fn hide(hidden: &[PathBuf], Bounds { work, read_only, .. }: &Bounds) -> io::Result<()> {
    let kept = fs::File::open(work)?;
    for path in hidden {
        let holds_work = work.starts_with(path);
        let mounted = match path.is_dir() {
            true => mount::mount("none", path, "tmpfs", MountFlags::empty(), c"size=64k,mode=0700"),
            false => mount::mount_bind("/dev/null", path),
        };
        if holds_work && mounted.is_ok() {
            fs::create_dir_all(work)?;
        }
        match mounted.map_err(io::Error::from).and_then(|()| make_read_only(path)) {
            // Another node has just ended, and removed its folder.
            Err(error) if !holds_work && (error.kind() == ErrorKind::NotFound || !path.exists()) => {}
            other => other?,
        }
    }
    mount::mount_bind(format!("/proc/self/fd/{}", kept.as_raw_fd()), work)?;
    mount::mount_bind(read_only, read_only)?;
    make_read_only(read_only)
}

fn make_read_only(mount: &Path) -> io::Result<()> {
    // In a user namespace these may not be dropped. `statvfs` gives them the same bits.
    let locked = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    let own = MountFlags::from_bits_retain(rustix::fs::statvfs(mount)?.f_flag.bits() as u32) & locked;
    Ok(mount::mount_remount(mount, own | MountFlags::BIND | MountFlags::RDONLY, "")?)
}
