//! Finds what programs must not touch: the data folders and secret files of the machine's nodes.
//!
//! Each node lists its secret files in its data folder, and links to that folder from its user's registry.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use mesh_protocols::Digest;
use rustix::process::geteuid;

/// The packaged service's data folder.
pub const SERVICE_DIR: &str = "/var/lib/meshd";
/// Beside the usual data folder, it has one for each further machine that shares the home folder.
pub const HOSTS_FOLDER: &str = "meshd-hosts";
const SERVICE_CONFIG_DIR: &str = "/etc/meshd";
/// Every node of a user finds these, whatever its environment is, and they outlast a reboot.
const REGISTRIES: &str = "/var/tmp";
const REGISTRY_PREFIX: &str = "meshd-nodes-";
/// In every registered data folder, so a later folder at its path is not taken for one. A zero byte ends each path.
const SECRET_FILES: &str = "secret-files";

/// Where a user's node keeps its data unless it is told: the one in force comes first.
pub fn default_data_dirs() -> impl Iterator<Item = PathBuf> {
    let chosen = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let usual = std::env::home_dir().map(|home| home.join(".local/share"));
    chosen.into_iter().chain(usual).map(|data_home| data_home.join("meshd"))
}

fn own_registry() -> PathBuf {
    Path::new(REGISTRIES).join(format!("{REGISTRY_PREFIX}{}", geteuid().as_raw()))
}

/// Files of earlier starts stay listed for as long as they exist.
pub fn list_secret_files(data_dir: &Path, files: &[PathBuf]) -> io::Result<()> {
    let known = secret_files(data_dir);
    let mut all =
        Vec::from_iter(files.iter().chain(&known).flat_map(fs::canonicalize).filter(|path| path.is_file()));
    all.sort();
    all.dedup();
    if all == known {
        return Ok(());
    }
    let bytes = all.iter().flat_map(|path| [path.as_os_str().as_bytes(), &[0]].concat());
    fs::write(data_dir.join(SECRET_FILES), Vec::from_iter(bytes))
}

fn secret_files(data_dir: &Path) -> Vec<PathBuf> {
    let list = fs::read(data_dir.join(SECRET_FILES)).unwrap_or_default();
    let paths = list.split(|&byte| byte == 0).filter(|path| !path.is_empty());
    paths.map(|path| OsStr::from_bytes(path).into()).collect()
}

/// Has the machine's other nodes hide this one's files. Call it daily, as systems clear old files from there.
pub fn register(data_dir: &Path) -> io::Result<()> {
    let (registry, data_dir) = (own_registry(), data_dir.canonicalize()?);
    DirBuilder::new().recursive(true).mode(0o700).create(&registry)?;
    if registry.symlink_metadata()?.uid() != geteuid().as_raw() {
        return Err(io::Error::other(format!("{} belongs to another user", registry.display())));
    }
    fs::File::options().append(true).create(true).open(data_dir.join(SECRET_FILES))?;
    entries(&registry).filter(|link| is_dangling(link)).for_each(|link| drop(fs::remove_file(link)));
    let link = registry.join(format!("{:.16}", Digest::of(data_dir.as_os_str().as_bytes())));
    let fresh = link.with_extension("new");
    drop(fs::remove_file(&fresh));
    symlink(&data_dir, &fresh).and_then(|()| fs::rename(fresh, link))
}

fn is_dangling(link: &Path) -> bool {
    link.join(SECRET_FILES).metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

pub(super) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub(super) struct Private {
    /// Free of links, and none within another.
    pub paths: Vec<PathBuf>,
    /// One of these changes when the paths may have.
    pub watched: Vec<PathBuf>,
}

impl Private {
    pub fn find(own: &Path) -> Self {
        // Permissions keep all but root from other users' nodes.
        let is_registry = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_bytes().starts_with(REGISTRY_PREFIX.as_bytes()))
        };
        let mut watched = match geteuid().is_root() {
            true => Vec::from_iter(entries(REGISTRIES.as_ref()).filter(is_registry)),
            false => vec![own_registry()],
        };
        // Nobody can have another's files hidden.
        let owner = |path: &Path| path.metadata().ok().map(|file| file.uid());
        let mut paths = vec![own.to_owned(), SERVICE_DIR.into(), SERVICE_CONFIG_DIR.into()];
        paths.extend(default_data_dirs().flat_map(|usual| [usual.with_file_name(HOSTS_FOLDER), usual]));
        paths.extend(secret_files(own));
        for registry in &watched {
            let links = entries(registry).filter(|link| !is_dangling(link));
            let named = links.flat_map(|link| [secret_files(&link), vec![link]].concat());
            let user = owner(registry);
            paths.extend(named.filter(|path| user == Some(geteuid().as_raw()) || owner(path) == user));
        }
        let mut paths =
            Vec::from_iter(paths.iter().flat_map(fs::canonicalize).filter(|path| path.parent().is_some()));
        paths.sort();
        paths.dedup_by(|later, earlier| later.starts_with(earlier));
        // An editor replaces a file, and its cover goes with the old one.
        watched.extend(paths.iter().filter(|path| path.is_file()).cloned());
        Self { paths, watched }
    }
}
