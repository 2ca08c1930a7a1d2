//! Finds the server that a folder is mounted from.

use std::path::Path;

use procfs::process::{MountInfo, Process};

/// Several machines can mount these, and their sources name no host.
const CLUSTER_TYPES: [&str; 12] = [
    "9p",
    "afs",
    "beegfs",
    "ceph",
    "fuse.ceph-fuse",
    "fuse.juicefs",
    "gfs2",
    "gpfs",
    "ocfs2",
    "panfs",
    "virtiofs",
    "wekafs",
];

pub fn of(folder: &Path) -> Option<String> {
    among(Process::myself().ok()?.mountinfo().ok()?.0, &folder.canonicalize().ok()?)
}

fn among(mounts: Vec<MountInfo>, folder: &Path) -> Option<String> {
    // Of two mounts at one place, the later hides the earlier.
    let below = mounts.into_iter().filter(|mount| folder.starts_with(&mount.mount_point));
    let mount = below.max_by_key(|mount| mount.mount_point.components().count())?;
    let source = mount.mount_source?;
    if CLUSTER_TYPES.contains(&mount.fs_type.as_str()) {
        return Some(format!("{source} ({})", mount.fs_type));
    }
    // NFS, Lustre and sshfs write HOST:PATH, and SMB //HOST/SHARE.
    let host = match source.strip_prefix("//") {
        Some(share) => share.split('/').next()?,
        None => source.rsplit_once(':').filter(|_| !source.starts_with('/'))?.0,
    };
    // One server may have several names.
    let address = mount.super_options.get("addr").cloned().flatten();
    Some(address.unwrap_or_else(|| {
        host.rsplit('@').next().filter(|_| mount.fs_type != "lustre").unwrap_or(host).into()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_mount_names_the_server() {
        let mounts = [
            "1 0 8:1 / / rw - ext4 /dev/disk/by-path/pci-0000:00:1f.2 rw",
            "2 1 0:40 / /home rw - nfs4 nas:/export/home rw,vers=4.2,addr=10.0.0.5",
            "3 2 0:41 / /home/fast rw - tmpfs tmpfs rw",
            "4 1 0:42 / /share rw - cifs //files/lab rw",
            "5 1 0:43 / /remote rw - fuse.sshfs user@box:data rw",
            "6 1 0:44 / /scratch rw - lustre 10.0.0.9@tcp:/fs rw",
            "7 1 0:45 / /users rw - gpfs gpfs0 rw",
        ];
        let server =
            |path| among(mounts.map(|line| MountInfo::from_line(line).unwrap()).into(), Path::new(path));
        let paths =
            ["/var/lib/meshd", "/home/a", "/home/fast/a", "/share/a", "/remote", "/scratch/a", "/users/a"];
        assert_eq!(
            paths.map(server).each_ref().map(Option::as_deref),
            [
                None,
                Some("10.0.0.5"),
                None,
                Some("files"),
                Some("box"),
                Some("10.0.0.9@tcp"),
                Some("gpfs0 (gpfs)")
            ]
        );
    }
}
