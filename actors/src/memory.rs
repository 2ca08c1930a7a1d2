//! How much memory this process may use.

use std::path::{Path, PathBuf};

use procfs::process::{MountInfo, Process};

/// Of cgroups v2 and v1. Above `memory.high` the kernel slows a process to a crawl.
const LIMIT_FILES: [&str; 3] = ["memory.max", "memory.high", "memory.limit_in_bytes"];

/// The machine's memory, or the lowest limit of this process's cgroup and those above it.
pub fn memory_capacity() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    cgroup_limit().unwrap_or(u64::MAX).min(system.total_memory())
}

fn cgroup_limit() -> Option<u64> {
    let me = Process::myself().ok()?;
    let mounts = me.mountinfo().ok()?.0;
    let limits = me.cgroups().ok()?.into_iter().filter_map(|cgroup| {
        let is_v2 = cgroup.hierarchy == 0;
        (is_v2 || cgroup.controllers.iter().any(|name| name == "memory")).then_some(())?;
        lowest_limit(&mounts, is_v2, Path::new(&cgroup.pathname))
    });
    limits.min()
}

fn lowest_limit(mounts: &[MountInfo], is_v2: bool, cgroup: &Path) -> Option<u64> {
    let is_hierarchy = |mount: &&MountInfo| match mount.fs_type.as_str() {
        "cgroup" => !is_v2 && mount.super_options.contains_key("memory"),
        other => is_v2 && other == "cgroup2",
    };
    // A container has only its own part of the tree mounted.
    let folders = mounts.iter().filter(is_hierarchy).flat_map(|mount| {
        let below = cgroup.strip_prefix(&mount.root).into_iter().flat_map(Path::ancestors);
        below.map(|path| mount.mount_point.join(path))
    });
    let read = |file: PathBuf| std::fs::read_to_string(file).ok()?.trim().parse().ok();
    folders.flat_map(|folder| LIMIT_FILES.map(|name| folder.join(name))).filter_map(read).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_up_counts() {
        let top = tempfile::tempdir().unwrap();
        let files = [
            ("v2/slurm/memory.max", "400\n"),
            ("v2/slurm/job/memory.max", "max\n"),
            ("v2/slurm/job/step/memory.high", "900\n"),
            ("v2/other/memory.max", "1\n"),
            ("v1/memory.limit_in_bytes", "700\n"),
            ("v1/inner/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        for (name, limit) in files {
            std::fs::create_dir_all(top.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(top.path().join(name), limit).unwrap();
        }
        let top = top.path().display();
        let mounts = [
            format!("1 0 0:1 / {top}/v2 rw - cgroup2 cgroup2 rw"),
            format!("2 0 0:2 /docker/a {top}/v1 rw - cgroup cgroup rw,memory"),
        ];
        let mounts = mounts.map(|line| MountInfo::from_line(&line).unwrap());
        let limit = |is_v2, cgroup| lowest_limit(&mounts, is_v2, Path::new(cgroup));
        assert_eq!(
            [limit(true, "/slurm/job/step"), limit(true, "/"), limit(false, "/docker/a/inner")],
            [Some(400), None, Some(700)]
        );
    }
}
