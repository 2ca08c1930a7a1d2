//! Puts a Python inside an environment, so that nodes need none.
//!
//! It is of the version that uv would use here. The best is one of uv's own, which runs on any Linux. Failing that, this
//! machine's is copied with the libraries that it loads. If no Python here will do, micromamba fetches one.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use walkdir::WalkDir;

use super::conda;
use super::made::Built;
use super::platform::Platform;
use super::tool::{Tool, answer};
use super::uv::PROJECT;
use crate::word;

pub const VERSION_FILE: &str = ".python-version";
const HOME: &str = "python";
/// Links to the libraries of a Python that expects to find them on the machine.
const BORROWED: &str = "python/borrowed";
const PORTABLE_GLIBC: u32 = 17;
const OF_GLIBC: [&str; 7] = ["libc", "libdl", "libm", "libpthread", "libresolv", "librt", "libutil"];
const LEFT_OUT: [&str; 5] = ["EXTERNALLY-MANAGED", "dist-packages", "idlelib", "site-packages", "test"];
const DESCRIBE: &str = "import json, os, sys, sysconfig
real = os.path.realpath
print(json.dumps(dict(version='%d.%d' % sys.version_info[:2], base=real(sys.base_prefix),
    program=real(getattr(sys, '_base_executable', sys.executable)),
    library=real(os.path.dirname(os.__file__)), headers=real(sysconfig.get_config_var('INCLUDEPY')))))";

#[derive(Deserialize)]
struct Python {
    version: String,
    base: PathBuf,
    program: PathBuf,
    library: PathBuf,
    headers: PathBuf,
}

/// `folder` is that of the user's file. Returns the interpreter's path.
pub fn provide(uv: &Tool, folder: &Path, prefix: &Path, tell: &dyn Fn(&str)) -> io::Result<(PathBuf, Built)> {
    let mut find = uv.command(&["python", "find"]);
    find.args(std::env::var_os("UV_PYTHON"))
        .envs(std::env::var_os("VIRTUAL_ENV").map(|path| ("VIRTUAL_ENV", path)));
    let own =
        answer(&mut find).and_then(|path| Python::at(Path::new(OsStr::from_bytes(path.trim_ascii_end()))));
    if let Ok(portable) = Python::portable(uv, own.as_ref().ok()) {
        let program = portable.copy_to(prefix, true)?;
        return Ok((program, Built { glibc: PORTABLE_GLIBC, ..Built::default() }));
    }
    match (own, Tool::micromamba(folder)) {
        (Ok(own), _) => {
            let glibc = Platform::here().glibc;
            tell(&format!(
                "uv could not fetch a Python, so this machine's {} goes along, and nodes need glibc 2.{glibc} or later",
                own.version
            ));
            let variables = vec![("LD_LIBRARY_PATH".into(), word(prefix.join(BORROWED)))];
            Ok((own.copy_to(prefix, false)?, Built { glibc, variables, ..Built::default() }))
        }
        (Err(_), Ok(micromamba)) => {
            let glibc = conda::install_python(&micromamba, &wanted_versions(folder), &prefix.join(HOME))?;
            Ok((prefix.join(HOME).join("bin/python"), Built { glibc, ..Built::default() }))
        }
        (Err(cause), Err(_)) => Err(io::Error::other(format!(
            "uv has no Python for it, and could not fetch one ({cause}): install that Python, or micromamba"
        ))),
    }
}

/// As conda spells them.
fn wanted_versions(folder: &Path) -> String {
    let read = |name| fs::read_to_string(folder.join(name)).unwrap_or_default();
    let pinned = std::env::var("UV_PYTHON").unwrap_or_else(|_| read(VERSION_FILE));
    let mut lines = mesh_bom::strip_all(&pinned).lines().map(str::trim);
    if let Some(version) = lines.find(|line| !line.is_empty() && !line.starts_with('#')) {
        return format!("{version}.*");
    }
    let project = read(PROJECT);
    let range = project
        .lines()
        .find_map(|line| line.trim().strip_prefix("requires-python")?.split(['"', '\'']).nth(1));
    range.unwrap_or("*").replace(' ', "")
}

/// Whether this is the link to a borrowed library that the node has too. Its other programs must go on loading its own.
pub fn is_needless_here(link: &Path) -> bool {
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let folders = [&multiarch, multiarch.trim_start_matches("/usr"), "/lib64"];
    link.strip_prefix(BORROWED).is_ok_and(|name| {
        !name.as_os_str().as_bytes().starts_with(b"libpython")
            && folders.iter().any(|folder| Path::new(folder).join(name).is_file())
    })
}

impl Python {
    fn at(program: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&answer(Command::new(program).args(["-I", "-c", DESCRIBE]))?)?)
    }

    /// Making an environment has uv fetch it, if the user's settings allow.
    fn portable(uv: &Tool, like: Option<&Self>) -> io::Result<Self> {
        let (scratch, mut venv) = (tempfile::tempdir()?, uv.command(&["venv", "--managed-python"]));
        venv.args(like.iter().flat_map(|python| ["--python", &python.version]));
        answer(venv.arg(scratch.path()).env("UV_HTTP_RETRIES", "1"))?;
        Self::at(&scratch.path().join("bin/python"))
    }

    fn copy_to(&self, prefix: &Path, is_portable: bool) -> io::Result<PathBuf> {
        let home = prefix.join(HOME);
        let program = home.join(format!("bin/python{}", self.version));
        [home.join("bin"), home.join("lib"), prefix.join(BORROWED)]
            .iter()
            .try_for_each(fs::create_dir_all)?;
        fs::copy(&self.program, &program)?;
        let library = self.library.strip_prefix(&self.base).map_err(|_| {
            io::Error::other(format!("{} cannot be moved: name another in UV_PYTHON", self.program.display()))
        })?;
        copy_folder(&self.library, &home.join(library))?;
        // Packages that come as source are compiled against them.
        copy_folder(&self.headers, &home.join("include").join(self.headers.file_name().unwrap_or_default()))?;
        for (name, path) in self.shared_libraries()? {
            if !is_portable {
                symlink(Path::new("../lib").join(&name), prefix.join(BORROWED).join(&name))?;
            }
            if !is_portable || path.canonicalize()?.starts_with(&self.base) {
                fs::copy(path, home.join("lib").join(name))?;
            }
        }
        Ok(program)
    }

    /// By the names that they are loaded by.
    fn shared_libraries(&self) -> io::Result<BTreeMap<String, PathBuf>> {
        let modules = fs::read_dir(self.library.join("lib-dynload")).into_iter().flatten().flatten();
        // It would bring a window system.
        let modules = modules.filter(|module| !module.file_name().as_bytes().starts_with(b"_tkinter"));
        let mut ldd = Command::new("ldd");
        // It fails for a program that loads nothing, and still lists the others.
        let listed = ldd.arg(&self.program).args(modules.map(|module| module.path())).output();
        let listed = listed.map_err(|error| io::Error::other(format!("cannot run ldd: {error}")))?.stdout;
        let read = |line: &str| {
            let (name, rest) = line.trim().split_once(" => ")?;
            let is_wanted = !name.contains('/') && !OF_GLIBC.contains(&name.split('.').next()?);
            is_wanted.then_some((name.into(), rest.rsplit_once(" (")?.0.into()))
        };
        Ok(String::from_utf8_lossy(&listed).lines().filter_map(read).collect())
    }
}

/// Follows links, and passes over those that lead nowhere.
fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name();
        let is_for_linking = name.as_bytes().ends_with(b".a") || name.as_bytes().starts_with(b"libpython");
        let is_left_out = entry.depth() == 1 && LEFT_OUT.iter().any(|left| name == *left);
        !(is_for_linking || is_left_out || name == "__pycache__")
    };
    for entry in WalkDir::new(from).follow_links(true).into_iter().filter_entry(is_wanted).flatten() {
        let copy = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        if entry.file_type().is_dir() {
            fs::create_dir_all(copy)?
        } else {
            fs::copy(entry.path(), copy).map(drop)?
        }
    }
    Ok(())
}
