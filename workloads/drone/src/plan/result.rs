//! Stores the result's files with its errors, or an archive of them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use mesh_drone_cli::{ARCHIVE_FILE, HOLES_NOTE, IMAGES_FILE};
use mesh_protocols::PackId;
use mesh_protocols::job::{Finish, Output};
use mesh_protocols::pack::{Key, PackBuilder, PackCursor};
use mesh_workload::records::{ERRORS_FILE, error_line};
use mesh_workload::{Host, TaskError};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::Planner;
use crate::model::Omission;
use crate::payload::Content;

const MAX_NAMED_HOLES: usize = 12;

pub type Files = BTreeMap<Key, Content>;

impl Planner<'_> {
    pub(super) fn files_of(&mut self, pack: PackId) -> Result<Files, TaskError> {
        let (mut cursor, mut files) = (PackCursor::open(self.host, pack)?, Files::new());
        while let Some(record) = cursor.next(self.host)? {
            files.insert(record.key, Content::Stored(record.spans));
        }
        Ok(files)
    }

    /// The result then holds only the errors.
    pub(super) fn fail(self, cause: &str) -> Result<Output, TaskError> {
        let failure = self.with_example(cause);
        self.store(BTreeMap::new(), Some(failure))
    }

    fn with_example(&self, cause: &str) -> String {
        match self.omissions.last() {
            Some(Omission(key, example)) => format!("{cause}; {key:?}: {example}"),
            None => cause.into(),
        }
    }

    /// Why a map of only so many photos is no success.
    pub(super) fn shortfall(&self, mapped: u64) -> Option<String> {
        let photos = self.facts.photos;
        (2 * mapped < photos)
            .then(|| format!("only {mapped} of the {photos} photos can be mapped, which is under half"))
    }

    /// Submodels and files come before photos, as their loss is greater.
    fn note_holes(&mut self) {
        let mut names = Vec::from_iter(self.omissions.iter().map(|Omission(key, _)| key.to_string()));
        names.sort_by_key(|name| !name.starts_with("submodel_") && !name.starts_with("odm_"));
        let more = match names.len().saturating_sub(MAX_NAMED_HOLES) {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        names.truncate(MAX_NAMED_HOLES);
        self.host.note(&format!("{HOLES_NOTE}{}{more}; {ERRORS_FILE} says why", names.join(", ")));
    }

    pub(super) fn store(mut self, mut files: Files, failure: Option<String>) -> Result<Output, TaskError> {
        let failure = failure.or_else(|| Some(self.with_example(&self.shortfall(self.facts.mapped)?)));
        self.omissions.sort_by(|one, other| one.0.cmp(&other.0));
        if failure.is_none() && !self.omissions.is_empty() {
            self.note_holes();
        }
        let errors = self.omissions.iter().flat_map(|Omission(key, cause)| error_line(key, cause));
        files.insert(ERRORS_FILE.into(), Content::Text(errors.collect()));
        let mut pack = PackBuilder::default();
        if let Some(delivery) = self.params.delivery.as_ref().filter(|_| failure.is_none()) {
            let is_wanted = |key: &Key| {
                let path = Path::new(OsStr::from_bytes(key.as_bytes()));
                delivery.outputs.is_empty() || delivery.outputs.iter().any(|output| path.starts_with(output))
            };
            archive(files.iter().filter(|(key, _)| is_wanted(key)), &mut pack, self.host)?;
            files.retain(|key, _| [ERRORS_FILE, IMAGES_FILE].map(Key::from).contains(key));
        }
        for (key, content) in files {
            content.for_each_piece(self.host, |bytes, host| Ok(pack.append(host, &key, bytes)?))?;
        }
        let facts = &self.facts;
        let tallies =
            [("photos", facts.mapped), ("points", facts.points), ("submodels", facts.submodels.into())];
        let tallies =
            tallies.into_iter().filter(|&(_, count)| count > 0).map(|(name, count)| (name.into(), count));
        let (result, failed_records) = (pack.finish(self.host)?, self.omissions.len() as u64);
        Ok(Output::Finish(Box::new(Finish { result, failed_records, tallies: tallies.collect(), failure })))
    }
}

/// Holds what the archive's writer has written, until the pack takes it.
struct SharedBuffer<'a>(&'a RefCell<Vec<u8>>);

impl Write for SharedBuffer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Uncompressed, as most of a map is compressed already, and it then shares its chunks with the files that tasks stored.
fn archive<'a>(
    files: impl Iterator<Item = (&'a Key, &'a Content)>,
    pack: &mut PackBuilder,
    host: &mut dyn Host,
) -> Result<(), TaskError> {
    let (written, name) = (RefCell::default(), Key::from(ARCHIVE_FILE));
    let fault = |error: io::Error| TaskError::Job(format!("cannot write {ARCHIVE_FILE}: {error}"));
    let mut zip = ZipWriter::new_stream(SharedBuffer(&written));
    for (key, content) in files {
        let options = SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored);
        zip.start_file(key, options.large_file(content.size() >= u32::MAX.into()))
            .map_err(|error| fault(error.into()))?;
        content.for_each_piece(host, |bytes, host| {
            zip.write_all(bytes).map_err(fault)?;
            Ok(pack.append(host, &name, &written.take())?)
        })?;
    }
    zip.finish().map_err(|error| fault(error.into()))?;
    Ok(pack.append(host, &name, &written.take())?)
}
