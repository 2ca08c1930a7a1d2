//! An environment on the submitter, made once and kept in the user's cache.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Once;

use mesh_protocols::Digest;
use mesh_protocols::pack::Key;
use mesh_workload::{Cli, CliError, Prepared};

use super::image::{self, CONTENTS, LISTING, Variables};
use super::installed::FOLDER;
use super::packages::{self, Package};
use super::platform::Platform;
use super::shelf::{Held, Shelf, Turn};
use super::tool::{Tool, answer};
use super::{conda, sources, uv};
use crate::word;

/// Raised whenever the images in users' caches will no longer do.
const FORMAT: u32 = 1;
/// For each of the user's files, the local packages that its environment last held.
const SOURCES: &str = "sources";
/// Marks an image that lacks its project, so that every job says so.
const UNBUILT: &str = "unbuilt";

pub struct Environment(Held);

/// What an installer has left in the prefix.
#[derive(Default)]
pub(super) struct Built {
    /// As in [`Platform`].
    pub glibc: u32,
    pub variables: Variables,
    /// The folder of a project of which it has only the dependencies.
    pub unbuilt_project: Option<PathBuf>,
}

struct Request {
    file: PathBuf,
    is_conda: bool,
}

impl Environment {
    /// That of the job's flags, if they name one. It takes a while unless it was made before, and then it `tell`s so.
    pub fn of(prepared: &Prepared, tell: &dyn Fn(&str)) -> Result<Option<Self>, CliError> {
        let Some(file) = prepared.conda.as_ref().or(prepared.requirements.as_ref()) else { return Ok(None) };
        let made = std::path::absolute(file)
            .and_then(|file| Request { file, is_conda: prepared.conda.is_some() }.find_or_make(tell));
        let failed =
            |cause| CliError::File(format!("cannot make the environment of {}: {cause}", file.display()));
        let held = made.map_err(failed)?;
        if held.folder.join(UNBUILT).exists() {
            tell(
                "warning: the project itself did not build, so commands have only its dependencies: `uv build` says why",
            );
        }
        Ok(Some(Self(held)))
    }

    /// The records of its pack.
    pub fn files(&self) -> [(&'static str, PathBuf); 2] {
        [CONTENTS, LISTING].map(|name| (name, self.0.folder.join(name)))
    }

    /// A file that is kept with it, for the caller's own use.
    pub fn note(&self) -> PathBuf {
        self.0.folder.join("note")
    }
}

impl Request {
    fn find_or_make(&self, tell: &dyn Fn(&str)) -> io::Result<Held> {
        let cache = Cli::cache_folder().ok_or_else(|| io::Error::other("set HOME or XDG_CACHE_HOME"))?;
        let in_cache = |error| io::Error::other(format!("cannot use {}: {error}", cache.display()));
        let shelf = Shelf::new(&cache.join(FOLDER)).map_err(in_cache)?;
        // Machines of several kinds may share a home.
        let request = (FORMAT, self.is_conda, Platform::here(), sources::of_request(&self.file));
        let name = |local: &[Key]| {
            format!("{:.32}", Digest::of_value("image", &(&request, sources::of_local_packages(local))))
        };
        let list = shelf.folder.join(SOURCES).join(Digest::of_value(SOURCES, &word(&self.file)).to_string());
        let find = || {
            let local = serde_json::from_slice::<Vec<Key>>(&fs::read(&list).unwrap_or_default());
            shelf.hold(&name(&local.unwrap_or_default()))
        };
        if let Some(held) = find() {
            return Ok(held);
        }
        let folder = self.file.parent().unwrap_or(&self.file);
        let tool = if self.is_conda { Tool::micromamba(folder) } else { Tool::uv(folder) };
        let (tool, waiting) = (tool.map_err(io::Error::other)?, Once::new());
        let meanwhile = || waiting.call_once(|| tell("waiting for another meshctl to make its environment"));
        let turn = shelf.await_turn(meanwhile).map_err(in_cache)?;
        if let Some(held) = find() {
            return Ok(held);
        }
        tell(&format!("making the environment of {}, which later jobs will reuse", self.file.display()));
        let (local, bytes) = self.make(&tool, &turn, tell)?;
        fs::create_dir_all(shelf.folder.join(SOURCES))?;
        fs::write(&list, serde_json::to_vec(&local)?)?;
        turn.make_room(bytes)?;
        let name = name(&local);
        shelf.hold(&name).map_or_else(|| turn.finish(&name, bytes), Ok)
    }

    /// Returns the sources of its local packages, and its size.
    fn make(&self, tool: &Tool, turn: &Turn<'_>, tell: &dyn Fn(&str)) -> io::Result<(Vec<Key>, u64)> {
        let prefix = image::long_prefix(&turn.unfinished);
        let Built { glibc, mut variables, unbuilt_project } = match self.is_conda {
            true => conda::install(tool, &self.file, &prefix)?,
            false => uv::install(tool, &self.file, &prefix, tell)?,
        };
        let packages = packages::find(&prefix);
        packages.iter().try_for_each(Package::forget_origin)?;
        // Commands cannot save bytecode, so each would compile all that it imports. Some files never compile.
        let mut python = Command::new(prefix.join("bin/python"));
        let _ = answer(python.args(["-I", "-m", "compileall", "-qq", "-j0"]).arg(&prefix));
        variables.push(("PYTHONNOUSERSITE".into(), "1".into()));
        let platform =
            Platform { glibc: packages.iter().map(Package::glibc).fold(glibc, u32::max), ..Platform::here() };
        let bytes = image::write(&prefix, platform, variables, &turn.unfinished)?;
        mesh_cleanup::remove(&prefix)?;
        unbuilt_project.iter().try_for_each(|_| fs::write(turn.unfinished.join(UNBUILT), ""))?;
        Ok((packages.iter().filter_map(Package::source).chain(unbuilt_project).map(word).collect(), bytes))
    }
}
