//! Installs a conda environment, through micromamba.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::image::Variables;
use super::made::Built;
use super::packages::{self, Package};
use super::platform::glibc_in;
use super::tool::{Tool, answer};
use crate::word;

const CREATE: [&str; 3] = ["create", "--yes", "--no-allow-softlinks"];
const RECORDS: &str = "conda-meta";
const PLAIN_PATH: &str = "/usr/bin:/bin";
/// Activation leaves these too, but they tell of the submitter's shell.
const PASSING: [&str; 10] = [
    "CONDA_PROMPT_MODIFIER",
    "CONDA_SHLVL",
    "HOME",
    "LC_ALL",
    "MAMBA_EXE",
    "MAMBA_ROOT_PREFIX",
    "OLDPWD",
    "PWD",
    "SHLVL",
    "_",
];

pub fn install(micromamba: &Tool, file: &Path, prefix: &Path) -> io::Result<Built> {
    let scratch = tempfile::tempdir()?;
    // Its reader of YAML takes a byte order mark and CRLF, but that of lists does not.
    let list = scratch.path().join("packages.txt");
    let is_list = file.extension().is_none_or(|ending| ending != "yml" && ending != "yaml");
    if is_list {
        fs::write(&list, mesh_bom::strip_all(&fs::read_to_string(file)?).replace("\r\n", "\n"))?;
    }
    let mut create = micromamba.command(&CREATE);
    create.arg("--prefix").arg(prefix).arg("--file").arg(if is_list { &list } else { file });
    // Otherwise pip would leave out what the user has installed at home.
    micromamba.run(create.env("PYTHONNOUSERSITE", "1").env_remove("PYTHONPATH")).map_err(io::Error::other)?;
    let packages = packages::find(prefix);
    for source in packages.iter().filter_map(Package::editable_source) {
        let mut pip = micromamba.command(&["run", "--prefix"]);
        pip.arg(prefix)
            .args(["python", "-m", "pip", "install", "--no-deps", "--force-reinstall"])
            .arg(source);
        micromamba.run(&mut pip).map_err(io::Error::other)?;
    }
    let variables = activate(micromamba, prefix, scratch.path())?;
    Ok(Built { glibc: forget_origins(prefix)?, variables, ..Built::default() })
}

/// Returns the glibc that it needs.
pub fn install_python(micromamba: &Tool, versions: &str, prefix: &Path) -> io::Result<u32> {
    let mut create = micromamba.command(&CREATE);
    create.args(["--channel", "conda-forge", &format!("python {versions}"), "--prefix"]).arg(prefix);
    micromamba.run(&mut create).map_err(io::Error::other)?;
    forget_origins(prefix)
}

/// Packages set variables, such as `GDAL_DATA`, by scripts. Those run once, with nothing of the user's to pass on.
fn activate(micromamba: &Tool, prefix: &Path, home: &Path) -> io::Result<Variables> {
    let mut run = micromamba.command(&["run", "--prefix"]);
    // The scripts may print.
    run.arg(prefix).args(["/bin/sh", "-c", "/usr/bin/env -0 >\"$HOME/variables\""]);
    answer(run.env_clear().env("PATH", PLAIN_PATH).env("HOME", home))?;
    let (listed, mut variables) = (fs::read(home.join("variables"))?, Variables::new());
    for line in listed.split(|&byte| byte == 0) {
        let mut parts = line.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let (Some(name), Some(value)) = (parts.next(), parts.next()) else { continue };
        if name == "PATH" {
            let own = std::env::split_paths(value).filter(|folder| folder.starts_with(prefix));
            variables.push((word(name), word(std::env::join_paths(own).map_err(io::Error::other)?)));
        } else if PASSING.iter().all(|passing| name != *passing) {
            variables.push((word(name), word(value)));
        }
    }
    variables.sort();
    Ok(variables)
}

/// Removes the records of packages, whose addresses may hold tokens. Returns the glibc that they ask for.
fn forget_origins(prefix: &Path) -> io::Result<u32> {
    let (records, mut glibc) = (prefix.join(RECORDS), None);
    for entry in fs::read_dir(&records)? {
        let record: serde_json::Value =
            serde_json::from_slice(&fs::read(entry?.path()).unwrap_or_default()).unwrap_or_default();
        let needs = record["depends"].as_array().into_iter().flatten();
        glibc = glibc.max(needs.filter_map(|need| glibc_in(need.as_str()?, "__glibc >=2.")).max());
    }
    mesh_cleanup::remove(&records)?;
    // Programs tell a conda environment by it.
    fs::create_dir(&records).and_then(|()| fs::write(records.join("history"), ""))?;
    Ok(glibc.unwrap_or(0))
}
