//! `-archives`: shipped as they are, and unpacked where tasks run, which keeps their links and permissions.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use mesh_command::{Folder, Setup, is_plain};
use mesh_hadoop::Codec;
use mesh_workload::{CliError, Prepared, TaskError, node_fault};
use serde::{Deserialize, Serialize};

/// Among the shipped files, and in the spool.
const FOLDER: &str = ".archives";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Archive {
    /// Of the folder that programs see.
    name: PathBuf,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Zip,
    Tar,
    Tgz,
}

impl Archive {
    pub fn ship(prepared: &mut Prepared, source: &Path, name: &Path) -> Result<Self, CliError> {
        let kinds = [
            (".zip", Kind::Zip),
            (".jar", Kind::Zip),
            (".tar", Kind::Tar),
            (".tgz", Kind::Tgz),
            (".tar.gz", Kind::Tgz),
        ];
        let spelling = source.to_string_lossy().to_lowercase();
        let Some((_, kind)) = kinds.into_iter().find(|(ending, _)| spelling.ends_with(ending)) else {
            let source = source.display();
            return Err(CliError::Usage(format!(
                "{source} is no .zip, .jar, .tar, .tgz or .tar.gz: use -files"
            )));
        };
        if !is_one_name(name) || name.to_str().is_none() {
            return Err(CliError::Usage(format!("an archive cannot be named {name:?}: give a plain name")));
        }
        Setup::ship_as(prepared, source, &Path::new(FOLDER).join(name))?;
        Ok(Self { name: name.into(), kind })
    }

    pub fn unpack(&self, folder: &Folder) -> Result<(), TaskError> {
        if !is_one_name(&self.name) {
            return Err(TaskError::Job(format!("the archive {:?} has no plain name", self.name)));
        }
        self.extract(folder).map_err(|error| {
            let cause = format!("cannot unpack the archive {}: {error}", self.name.display());
            match error.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => TaskError::Node(cause),
                _ => TaskError::Job(cause),
            }
        })
    }

    /// Cleaning the folder removes the link.
    pub fn link(&self, folder: &Folder) -> Result<(), TaskError> {
        let link = folder.current.join(&self.name);
        let _ = fs::remove_file(&link);
        std::os::unix::fs::symlink(self.unpacked(folder), link).map_err(node_fault("link an archive"))
    }

    fn extract(&self, folder: &Folder) -> io::Result<()> {
        let file = BufReader::new(File::open(folder.current.join(FOLDER).join(&self.name))?);
        let target = self.unpacked(folder);
        fs::create_dir_all(&target)?;
        match self.kind {
            Kind::Zip => Ok(zip::ZipArchive::new(file)?.extract(target)?),
            Kind::Tar => tar::Archive::new(file).unpack(target),
            Kind::Tgz => tar::Archive::new(Codec::Gzip.reader(file)?).unpack(target),
        }
    }

    fn unpacked(&self, folder: &Folder) -> PathBuf {
        folder.spool.join(FOLDER).join(&self.name)
    }
}

fn is_one_name(name: &Path) -> bool {
    is_plain(name) && name.components().count() == 1
}
