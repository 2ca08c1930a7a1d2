//! Finds and checks the cascade that `--cascade` names.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use mesh_haar::{Cascade, CascadeError};
use mesh_workload::CliError;

const OPENCV_DATA_FOLDERS: [&str; 4] =
    ["/usr/share/opencv4", "/usr/local/share/opencv4", "/usr/share/opencv", "/usr/share/OpenCV"];

/// Reads the file `given`, or else the shipped cascade of that name.
pub fn read_cascade(given: &Path) -> Result<Vec<u8>, CliError> {
    let unreadable = |path: &Path, error| {
        CliError::File(format!("cannot read the cascade {path:?}: {error}; give --cascade a readable file"))
    };
    if !given.exists() || given.is_dir() {
        // Parsing takes as long as searching a photo, so OpenCV's own files are checked by the plan alone.
        let path = find_shipped(given)?;
        return read_bounded(&path).map_err(|error| unreadable(&path, error));
    }
    let file = read_bounded(given).map_err(|error| unreadable(given, error))?;
    match Cascade::parse(&file) {
        Ok(_) | Err(CascadeError::Unsupported(_)) => Ok(file),
        Err(error) => Err(CliError::File(format!(
            "{given:?} is {error}; give --cascade an OpenCV cascade file, or leave it out to find faces"
        ))),
    }
}

/// Reads at most one byte more than a cascade may have, which the parser then refuses.
fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(Cascade::MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn find_shipped(given: &Path) -> Result<PathBuf, CliError> {
    let shipped = shipped_cascades();
    if let Some(path) = shipped.iter().find(|path| short_name(path) == short_name(given))
        && given.components().count() == 1
    {
        return Ok(path.clone());
    }
    let names: BTreeSet<&str> = shipped.iter().map(|path| short_name(path)).collect();
    Err(CliError::File(if names.is_empty() {
        format!("there is no cascade {given:?}: install the package opencv-data, or give --cascade a file")
    } else {
        let names = Vec::from_iter(names).join(", ");
        format!("there is no cascade {given:?}: give --cascade a file, or one of {names}")
    }))
}

fn shipped_cascades() -> Vec<PathBuf> {
    OPENCV_DATA_FOLDERS
        .iter()
        .flat_map(|data| ["haarcascades", "lbpcascades"].map(|kind| Path::new(data).join(kind)))
        .flat_map(|folder| folder.read_dir().into_iter().flatten().flatten())
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "xml"))
        .collect()
}

/// `eye` for `haarcascade_eye.xml`. LBP cascades keep their prefix, as some share a name with a Haar one.
pub fn short_name(path: &Path) -> &str {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let name = name.strip_suffix(".xml").unwrap_or(name);
    name.strip_prefix("haarcascade_").unwrap_or(name)
}
