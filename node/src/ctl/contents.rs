//! Reads the sources of a pack into it, in key order.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Context;
use indicatif::ProgressBar;
use mesh_in_place::Reader;
use mesh_protocols::pack::{Key, LinkReader, Original, PackBuilder, PackInfo, Record};
use mesh_protocols::{ChunkSink, ChunkSource};

use super::seqfiles::SortedRecords;
use super::sources::Source;
use super::text::byte_bar;

/// Small enough to stay in a core's cache.
const READ_BYTES: usize = 128 << 10;
const OBJECTS_FORESEEN: usize = 1024;

pub enum Contents<'a> {
    Files(&'a [Source]),
    /// Some of the sources are SequenceFiles.
    Records(SortedRecords<'a>),
    Objects(&'a [(Key, Original)]),
}

impl<'a> Contents<'a> {
    pub fn of(sources: &'a [Source]) -> anyhow::Result<Self> {
        if sources.iter().any(|source| source.records_prefix.is_some()) {
            SortedRecords::of(sources).map(Self::Records)
        } else {
            Ok(Self::Files(sources))
        }
    }

    pub fn noun(&self) -> &'static str {
        match self {
            Self::Files(_) => "files",
            Self::Records(_) => "records",
            Self::Objects(_) => "objects",
        }
    }

    /// Values that are still compressed count as they are.
    pub fn size(&self) -> u64 {
        match self {
            Self::Files(files) => files.iter().map(|file| file.size).sum(),
            Self::Records(records) => records.size(),
            Self::Objects(objects) => objects.iter().map(|(_, original)| original.size()).sum(),
        }
    }

    pub fn write_pack(&self, sink: &mut dyn ChunkSink, verb: &'static str) -> anyhow::Result<PackInfo> {
        let mut pack = PackWriter::new(sink, byte_bar(verb, self.size()));
        match self {
            Self::Files(files) => files.iter().try_for_each(|file| pack.add_source(&file.key, file))?,
            Self::Records(records) => records.write(&mut pack)?,
            Self::Objects(objects) => pack.add_objects(objects)?,
        }
        pack.finish()
    }
}

pub struct PackWriter<'a> {
    builder: PackBuilder,
    sink: &'a mut dyn ChunkSink,
    buffer: Vec<u8>,
    bar: ProgressBar,
}

impl<'a> PackWriter<'a> {
    pub fn new(sink: &'a mut dyn ChunkSink, bar: ProgressBar) -> Self {
        Self { builder: PackBuilder::default(), sink, buffer: vec![0; READ_BYTES], bar }
    }

    pub fn finish(self) -> anyhow::Result<PackInfo> {
        Ok(self.builder.finish(self.sink)?)
    }

    pub fn add_file(&mut self, key: &Key, path: &Path) -> anyhow::Result<()> {
        let unreadable = || unreadable(path);
        self.add(key, File::open(path).with_context(unreadable)?, unreadable)
    }

    pub fn add_source(&mut self, key: &Key, file: &Source) -> anyhow::Result<()> {
        self.add_file(key, &file.path)?;
        if file.is_executable {
            self.builder.mark_executable();
        }
        Ok(())
    }

    pub fn add_record(&mut self, record: &Record, chunks: &mut dyn ChunkSource) -> anyhow::Result<()> {
        for span in &record.spans {
            self.builder.append(self.sink, &record.key, &span.read(chunks)?)?;
            self.bar.inc(span.len.into());
        }
        if record.is_executable {
            self.builder.mark_executable();
        }
        Ok(())
    }

    fn add_objects(&mut self, objects: &[(Key, Original)]) -> anyhow::Result<()> {
        let mut reader = Reader::default();
        for batch in objects.chunks(OBJECTS_FORESEEN) {
            reader.foresee(batch.iter().flat_map(|(_, original)| original.links()).collect());
            for (key, link) in
                batch.iter().flat_map(|(key, original)| original.links().map(move |link| (key, link)))
            {
                self.builder.append(self.sink, key, &reader.read(&link)?)?;
                self.bar.inc(link.len.into());
            }
        }
        Ok(())
    }

    pub fn add(
        &mut self,
        key: &Key,
        mut value: impl Read,
        unreadable: impl Fn() -> String,
    ) -> anyhow::Result<()> {
        loop {
            let len = value.read(&mut self.buffer).with_context(&unreadable)?;
            self.builder.append(self.sink, key, &self.buffer[..len])?;
            if len == 0 {
                return Ok(());
            }
            self.bar.inc(len as u64);
        }
    }
}

pub fn unreadable(path: &Path) -> String {
    format!("cannot read {} (mend or remove it, and run the command again)", path.display())
}
