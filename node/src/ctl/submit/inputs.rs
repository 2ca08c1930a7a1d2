//! A job's INPUTs: what is stored, files to store, and files and objects that the nodes read in place.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use mesh_in_place::file_original;
use mesh_protocols::job::DerivedAs;
use mesh_protocols::pack::{Key, LinkBuilder, Original};
use mesh_protocols::{ChunkSink, PackId};
use mesh_workload::select::Filter;

use crate::api::Submission;
use crate::ctl::arguments::SubmitOptions;
use crate::ctl::client::Client;
use crate::ctl::contents::{Contents, unreadable};
use crate::ctl::sources::{self, Source};
use crate::ctl::stored::{self, Part, is_stored};
use crate::ctl::text::{bytes, counted, tell};
use crate::ctl::{put, s3};

pub struct Inputs {
    stored: Vec<PathBuf>,
    /// `None` if no path was given.
    files: Option<Vec<Source>>,
    /// The files as they were when found, if they are not to be stored.
    shared: Option<Vec<(Key, Original)>>,
    objects: Vec<(Key, Original)>,
    named_in_s3: Vec<Key>,
}

/// Call within an upload.
pub fn add_stored(client: &Client, job: &mut Submission, parts: &[Part]) -> anyhow::Result<()> {
    let (whole, others): (Vec<_>, _) =
        parts.iter().cloned().partition(|(from, pick)| from.pack().is_some() && pick.is_whole());
    let mut packs = whole.into_iter().map(|part| vec![part]).chain([others]);
    packs.try_for_each(|parts| stored::add_to(client, job, DerivedAs::Input, parts))
}

impl Inputs {
    pub fn find(
        given: &[PathBuf],
        options: &SubmitOptions,
        reads_text: bool,
        out: Option<&Path>,
    ) -> anyhow::Result<Self> {
        let (stored, others): (Vec<_>, _) = given.iter().cloned().partition(|input| is_stored(input));
        let (locations, paths) = s3::split(others)?;
        let gather = match (options.raw, reads_text) {
            (true, _) => sources::gather_raw,
            (false, true) => sources::gather_text,
            (false, false) => sources::gather,
        };
        let files = (!paths.is_empty()).then(|| gather(&paths, out, &options.filter)).transpose()?;
        let shared =
            files.as_ref().filter(|_| options.shared).map(|files| files.iter().map(in_place).collect());
        let objects =
            s3::list(&locations, out.map(s3::location).transpose()?.flatten().as_ref(), &options.filter)?;
        if let Some((key, _)) =
            objects.iter().find(|(key, _)| !options.raw && key.as_bytes().ends_with(b".seq"))
        {
            tell(format_args!(
                "SequenceFiles in S3, such as {key}, stay unopened: download them to open them"
            ));
        }
        let named_in_s3 = locations.iter().map(|location| location.name().into()).collect();
        Ok(Self { stored, files, shared: shared.transpose()?, objects, named_in_s3 })
    }

    /// The keys of the files and folders that were given, some many times.
    pub fn named(&self) -> impl Iterator<Item = Key> {
        let of_files = self.files.iter().flatten().map(|file| &file.key.as_bytes()[..file.named_bytes]);
        of_files.map(|key| Key::new(key.to_vec())).chain(self.named_in_s3.iter().cloned())
    }

    pub fn locate_stored(&self, client: &Client, filter: &Filter) -> anyhow::Result<Vec<Part>> {
        self.stored.iter().map(|path| stored::locate(client, path, filter)).collect()
    }

    /// Returns the packs that it makes.
    pub fn store(&self, client: &Client, replicas: u8) -> anyhow::Result<Vec<PackId>> {
        let of_files = match (&self.shared, &self.files) {
            (Some(originals), _) => Some(link(client, originals, "files", replicas)?),
            (None, Some(files)) => Some(put::store(client, &Contents::of(files)?, replicas)?),
            (None, None) => None,
        };
        let of_objects = (!self.objects.is_empty()).then(|| link(client, &self.objects, "objects", replicas));
        Ok(of_files.into_iter().chain(of_objects.transpose()?).collect())
    }

    /// A task notices only a change that comes before its reading.
    pub fn tell_of_changes(&self) {
        let pairs = self.files.iter().flatten().zip(self.shared.iter().flatten());
        let mut changed =
            pairs.filter(|(file, (_, then))| file_original(&file.path).ok().as_ref() != Some(then));
        if let Some((first, _)) = changed.next() {
            let (count, path) = (counted(1 + changed.count() as u64, "files"), first.path.display());
            tell(format_args!("warning: {count} changed while the job ran, such as {path}: submit it again"));
        }
    }
}

fn in_place(file: &Source) -> anyhow::Result<(Key, Original)> {
    if file.records_prefix.is_some() {
        bail!(
            "{} is a SequenceFile, whose records must be stored: leave out --shared, or add --raw",
            file.path.display()
        );
    }
    Ok((file.key.clone(), file_original(&file.path).with_context(|| unreadable(&file.path))?))
}

fn link(client: &Client, originals: &[(Key, Original)], noun: &str, replicas: u8) -> anyhow::Result<PackId> {
    let build = |sink: &mut dyn ChunkSink| {
        let mut pack = LinkBuilder::default();
        originals.iter().try_for_each(|(key, original)| pack.add(sink, key, original))?;
        Ok(pack.finish(sink)?)
    };
    let (pack, _) = put::send(client, replicas, build)?;
    tell(format_args!(
        "listed {} ({}), which the nodes read in place",
        counted(pack.records, noun),
        bytes(pack.bytes)
    ));
    Ok(pack.id)
}
