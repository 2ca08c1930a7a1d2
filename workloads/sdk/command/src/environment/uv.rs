//! Installs a requirements file or a Python project, through uv.

use std::fs;
use std::io;
use std::path::Path;
use std::process::Command;

use super::interpreter;
use super::made::Built;
use super::packages::{self, Package};
use super::tool::{Tool, answer};
use crate::word;

pub const PROJECT: &str = "pyproject.toml";
pub const LOCK: &str = "uv.lock";

pub fn install(uv: &Tool, file: &Path, prefix: &Path, tell: &dyn Fn(&str)) -> io::Result<Built> {
    let folder = file.parent().unwrap_or(file);
    let (base, mut built) = interpreter::provide(uv, folder, prefix, tell)?;
    answer(uv.command(&["venv", "--allow-existing", "--no-project", "--python"]).arg(&base).arg(prefix))?;
    let run = |command: &mut Command| uv.run(command).map_err(io::Error::other);
    let pip_install = || {
        let mut command = uv.command(&["pip", "install", "--python"]);
        command.arg(prefix.join("bin/python"));
        command
    };
    let is_project = file.ends_with(PROJECT) || file.ends_with(LOCK);
    if is_project && folder.join(LOCK).exists() {
        // Neither changes the lock. The second refuses one that the project has outgrown.
        let lock = if file.ends_with(LOCK) { "--frozen" } else { "--locked" };
        let mut sync = uv.command(&["sync", lock, "--no-dev", "--no-editable", "--no-install-project"]);
        run(sync.arg("--python").arg(&base).env("UV_PROJECT_ENVIRONMENT", prefix))?;
    } else {
        run(pip_install().arg("--requirement").arg(file))?;
    }
    // uv may have taken an earlier build from its cache, and an editable one only points to its source.
    for source in packages::find(prefix).iter().filter_map(Package::source).filter(|path| path.is_dir()) {
        run(pip_install().args(["--no-deps", "--reinstall"]).arg(source))?;
    }
    let is_package =
        fs::read_to_string(folder.join(PROJECT)).is_ok_and(|text| text.contains("[build-system]"));
    // Many a folder of scripts has a build system that was never tried.
    if is_project && is_package && run(pip_install().args(["--no-deps", "--reinstall", "."])).is_err() {
        built.unbuilt_project = Some(folder.into());
    }
    built.variables.extend([("PATH".into(), word(prefix.join("bin"))), ("VIRTUAL_ENV".into(), word(prefix))]);
    Ok(built)
}
