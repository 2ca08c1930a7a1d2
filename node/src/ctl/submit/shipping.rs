//! Stores the files that travel with a job, byte for byte.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use mesh_command::Environment;
use mesh_protocols::pack::Key;
use mesh_protocols::{ChunkSink, PackId};
use mesh_workload::Prepared;
use walkdir::WalkDir;

use super::environment;
use crate::api::{DEFAULT_REPLICAS, Submission};
use crate::ctl::client::Client;
use crate::ctl::contents::PackWriter;
use crate::ctl::put;
use crate::ctl::stored::{StoredFiles, is_stored};
use crate::ctl::text::{byte_bar, tell};

enum Content {
    Bytes(Bytes),
    File(PathBuf),
}

#[derive(Default)]
pub struct ShippedFiles {
    pub stored: StoredFiles,
    files: BTreeMap<Key, Content>,
    bytes: u64,
    environment: Option<Environment>,
}

impl ShippedFiles {
    /// `out` is left out. The job's environment is made now, if it is new.
    pub fn of(prepared: &mut Prepared, out: Option<&Path>) -> anyhow::Result<Self> {
        let mut files = Self::default();
        std::mem::take(&mut prepared.files)
            .into_iter()
            .for_each(|(name, bytes)| files.add_bytes(name, bytes));
        prepared.shipped.iter().try_for_each(|(name, source)| files.add_path(name, source, out))?;
        files.environment = Environment::of(prepared, &|line| tell(line))?;
        Ok(files)
    }

    /// Call within an upload.
    pub fn store_for(&self, client: &Client, job: &mut Submission) -> anyhow::Result<()> {
        job.files = self.store(client, job.replicas.unwrap_or(DEFAULT_REPLICAS))?;
        self.stored.add_to(client, job)?;
        self.environment.iter().try_for_each(|made| environment::store_for(made, client, job))
    }

    pub fn add_bytes(&mut self, name: &str, bytes: Bytes) {
        self.bytes += bytes.len() as u64;
        self.files.insert(name.into(), Content::Bytes(bytes));
    }

    /// Follows links, since a model's folder is often made of them. `out` is left out.
    pub fn add_path(&mut self, name: &Path, source: &Path, out: Option<&Path>) -> anyhow::Result<()> {
        if is_stored(source) {
            self.stored.0.push((name.into(), source.into()));
            return Ok(());
        }
        let out = out.and_then(|out| out.canonicalize().ok());
        let entries = WalkDir::new(source).follow_links(true).into_iter();
        for entry in entries.filter_entry(|entry| entry.depth() == 0 || Some(entry.path()) != out.as_deref())
        {
            match entry {
                Ok(entry) if entry.file_type().is_file() => {
                    let key: PathBuf = name.join(entry.path().strip_prefix(source)?).components().collect();
                    self.bytes += entry.metadata()?.len();
                    self.files
                        .insert(Key::new(key.into_os_string().into_vec()), Content::File(entry.into_path()));
                }
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => {
                    tell(format_args!("skipped {}: it is not a file or a folder", entry.path().display()))
                }
                Err(error) if error.path().is_some_and(Path::is_symlink) => {
                    tell(format_args!("skipped a link: {error}"))
                }
                Err(error) => anyhow::bail!("{error}: mend the permissions, or leave it out"),
            }
        }
        Ok(())
    }

    pub fn store(&self, client: &Client, replicas: u8) -> anyhow::Result<Option<PackId>> {
        if self.files.is_empty() {
            return Ok(None);
        }
        let build = |sink: &mut dyn ChunkSink| {
            let mut pack = PackWriter::new(sink, byte_bar("shipping", self.bytes));
            for (key, content) in &self.files {
                match content {
                    Content::Bytes(bytes) => pack.add(key, &bytes[..], String::new)?,
                    Content::File(path) => pack.add_file(key, path)?,
                }
            }
            pack.finish()
        };
        Ok(Some(put::send(client, replicas, build)?.0.id))
    }
}
