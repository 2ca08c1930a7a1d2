//! Writes `part-00000` onwards into packs, and joins the tasks' packs into the result.

use std::collections::BTreeMap;
use std::io::{self, Write};

use flate2::write::{GzEncoder, ZlibEncoder};
use mesh_protocols::pack::{Key, PackBuilder, PackCursor, PackInfo, Record};
use mesh_workload::{Host, TaskError};

use crate::input::append_line;
use crate::settings::{Compression, Settings};

const SUCCESS: &str = "_SUCCESS";
const BLOCK_BYTES: usize = 256 << 10;

/// The parts that one task writes, in order.
pub struct Parts<'a> {
    settings: &'a Settings,
    packs: Vec<PackInfo>,
    pack: PackBuilder,
    /// The last file of `pack`.
    last: Option<Key>,
    name: Key,
    unwritten: Vec<u8>,
    encoder: Encoder,
    lines_before_part: u64,
    pub lines: u64,
}

enum Encoder {
    Plain,
    Gzip(GzEncoder<Vec<u8>>),
    Deflate(ZlibEncoder<Vec<u8>>),
}

impl<'a> Parts<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self {
            settings,
            packs: Vec::new(),
            pack: PackBuilder::default(),
            last: None,
            name: Key::default(),
            unwritten: Vec::new(),
            encoder: Encoder::Plain,
            lines_before_part: 0,
            lines: 0,
        }
    }

    pub fn begin(&mut self, number: u32, host: &mut dyn Host) -> Result<(), TaskError> {
        // A job with one part then has its whole result in one pack, and needs no merge.
        if number == 0 {
            self.name = SUCCESS.into();
            self.append(&[], host)?;
        }
        let level = flate2::Compression::default();
        let (extension, encoder) = match self.settings.compression {
            Compression::None => ("", Encoder::Plain),
            Compression::Gzip => (".gz", Encoder::Gzip(GzEncoder::new(Vec::new(), level))),
            Compression::Deflate => (".deflate", Encoder::Deflate(ZlibEncoder::new(Vec::new(), level))),
        };
        (self.name, self.encoder) = (Key::new(format!("part-{number:05}{extension}")), encoder);
        self.lines_before_part = self.lines;
        Ok(())
    }

    pub fn push(&mut self, record: (&[u8], &[u8]), host: &mut dyn Host) -> Result<(), TaskError> {
        append_line(&mut self.unwritten, record, &self.settings.output_separator);
        self.lines += 1;
        if self.unwritten.len() >= BLOCK_BYTES { self.write_block(false, host) } else { Ok(()) }
    }

    pub fn end(&mut self, host: &mut dyn Host) -> Result<(), TaskError> {
        let is_left_out = self.settings.params.lazy_output && self.lines == self.lines_before_part;
        if is_left_out { Ok(()) } else { self.write_block(true, host) }
    }

    pub fn finish(mut self, host: &mut dyn Host) -> Result<Vec<PackInfo>, TaskError> {
        if self.last.is_some() {
            self.packs.push(self.pack.finish(host)?);
        }
        Ok(self.packs)
    }

    fn write_block(&mut self, is_last: bool, host: &mut dyn Host) -> Result<(), TaskError> {
        let block = std::mem::replace(&mut self.unwritten, Vec::with_capacity(2 * BLOCK_BYTES));
        let encoded = self.encoder.encode(block, is_last);
        self.append(
            &encoded.map_err(|error| TaskError::Node(format!("cannot compress a part: {error}")))?,
            host,
        )
    }

    fn append(&mut self, bytes: &[u8], host: &mut dyn Host) -> Result<(), TaskError> {
        // `part-100000` sorts before `part-99999`.
        if self.last.replace(self.name.clone()).is_some_and(|last| last > self.name) {
            self.packs.push(std::mem::take(&mut self.pack).finish(host)?);
        }
        Ok(self.pack.append(host, &self.name, bytes)?)
    }
}

impl Encoder {
    fn encode(&mut self, block: Vec<u8>, is_last: bool) -> io::Result<Vec<u8>> {
        let encoded = match self {
            Self::Plain => return Ok(block),
            Self::Gzip(encoder) => {
                encoder.write_all(&block)?;
                is_last.then(|| encoder.try_finish()).transpose()?;
                encoder.get_mut()
            }
            Self::Deflate(encoder) => {
                encoder.write_all(&block)?;
                is_last.then(|| encoder.try_finish()).transpose()?;
                encoder.get_mut()
            }
        };
        Ok(std::mem::take(encoded))
    }
}

/// Big files are cut where they were before, so only small ones take more room.
pub fn join(packs: &[PackInfo], is_complete: bool, host: &mut dyn Host) -> Result<PackInfo, TaskError> {
    let mut files = BTreeMap::<Key, Record>::new();
    for pack in packs {
        let mut cursor = PackCursor::open(host, pack.id)?;
        while let Some(file) = cursor.next(host)? {
            let identity = file.identity();
            if let Some(other) =
                files.insert(file.key.clone(), file).filter(|other| other.identity() != identity)
            {
                return Err(TaskError::Job(format!(
                    "two tasks wrote different files named {}: put $mapreduce_task_id in the name",
                    other.key
                )));
            }
        }
    }
    if is_complete {
        files.entry(SUCCESS.into()).or_insert_with_key(|key| Record::new(key.clone(), Vec::new()));
    } else {
        files.remove(&Key::from(SUCCESS));
    }
    let mut result = PackBuilder::default();
    for (name, file) in files {
        result.append(host, &name, &[])?;
        for span in file.spans {
            let bytes = span.read(host)?;
            result.append(host, &name, &bytes)?;
        }
    }
    Ok(result.finish(host)?)
}
