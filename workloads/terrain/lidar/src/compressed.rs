//! LAZ and COPC, cut by the chunk table.
//!
//! The format has no checksum. But a sound chunk's points use up exactly its bytes, which shows most damage.

use std::io::Cursor;

use laz::laszip::ChunkTable;
use laz::record::{LayeredPointRecordDecompressor, RecordDecompressor, SequentialPointRecordDecompressor};
use laz::{DecompressionSelection, LazItemType, LazVlr};
use serde::{Deserialize, Serialize};

use crate::header::Header;
use crate::las::Records;
use crate::{Batch, File, Layout, Point, Result, Rules, Section, bad, cut_short, damaged, field, read_range};

/// The first LASzip's, which has no chunks.
const POINTWISE_COMPRESSOR: u16 = 1;
const MAX_CHUNK_BYTES: u64 = 512 << 20;
const MAX_CHUNKS: u64 = 1 << 24;
const MAX_SECTION_CHUNKS: usize = 4096;
/// A chunk whose count is in doubt is held until that is settled. The count of a bigger one is believed.
const MAX_HELD_POINTS: u64 = 1 << 20;
/// More than the table's entry for a chunk can take.
const ENTRY_BYTES: u64 = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coding {
    records: Records,
    laszip: Vec<u8>,
    claimed_bounds: [(f64, f64); 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Chunk {
    bytes: u64,
    points: u64,
    /// Only the header says how many points the last chunk of an older format has.
    is_doubtful: bool,
}

pub(crate) fn cut(
    file: &mut dyn File,
    header: &Header,
    laszip: &[u8],
    section_points: u64,
    rules: Rules,
) -> Result<(Layout, Vec<Section>, Option<String>)> {
    let coding = Coding {
        records: header.records.clone(),
        laszip: laszip.to_vec(),
        claimed_bounds: header.claimed_bounds,
    };
    let (vlr, data) = (coding.vlr()?, &header.data);
    let (mut at, chunks) = if data.is_empty() && header.claimed_points == 0 {
        (data.start, Vec::new())
    } else if u16::from_le_bytes(field(laszip, 0)) == POINTWISE_COMPRESSOR {
        (
            data.start,
            vec![Chunk { bytes: data.end - data.start, points: header.claimed_points, is_doubtful: true }],
        )
    } else {
        (data.start + 8, read_table(file, header, &vlr)?)
    };
    let (mut sections, mut points) = (Vec::<Section>::new(), 0u64);
    for chunk in chunks {
        let bytes = at..at + chunk.bytes;
        at = bytes.end;
        if chunk.bytes > MAX_CHUNK_BYTES {
            return Err(bad(
                "it has over 512 MiB in one compressed chunk: compress it again with a current LASzip",
            ));
        }
        let is_empty =
            if chunk.is_doubtful { chunk.bytes < header.records.len as u64 } else { chunk.points == 0 };
        if is_empty {
            continue;
        }
        points = points.saturating_add(chunk.points);
        match sections.last_mut() {
            Some(last)
                if last.points < section_points
                    && last.chunks.len() < MAX_SECTION_CHUNKS
                    && last.bytes.end == bytes.start =>
            {
                (last.bytes.end, last.points) = (bytes.end, last.points.saturating_add(chunk.points));
                last.chunks.push(chunk);
            }
            _ => sections.push(Section { points: chunk.points, bytes, chunks: vec![chunk] }),
        }
    }
    let is_known = sections.last().and_then(|last| last.chunks.last()).is_none_or(|last| !last.is_doubtful);
    Ok((Layout::Laz(coding), sections, header.check_count(points, rules)?.filter(|_| is_known)))
}

fn read_table(file: &mut dyn File, header: &Header, vlr: &LazVlr) -> Result<Vec<Chunk>> {
    let (first, size) = (header.data.start + 8, header.file_size);
    let mut read_offset =
        |end: u64| Ok::<_, crate::Error>(u64::from_le_bytes(field(&read_range(file, end - 8..end)?, 0)));
    // A writer that cannot seek puts the offset at the end.
    let offset = match read_offset(first)? {
        u64::MAX => read_offset(size)?,
        offset => offset,
    };
    if offset < first || offset > size - 8 {
        return Err(cut_short("before its chunk table"));
    }
    let count = u64::from(u32::from_le_bytes(field(&read_range(file, offset..offset + 8)?, 4)));
    if count > MAX_CHUNKS.min(offset - first + 1) {
        return Err(damaged(format!("its table lists {count} chunks")));
    }
    let table = read_range(file, offset..size.min(offset + (count + 2) * ENTRY_BYTES))?;
    let is_variable = vlr.uses_variable_size_chunks();
    let table = ChunkTable::read(&mut Cursor::new(table), is_variable)
        .map_err(|_| cut_short("within its chunk table"))?;
    let points = |listed: u64| if is_variable { u64::from(listed as u32) } else { vlr.chunk_size().into() };
    let mut chunks = Vec::from_iter(table.as_ref().iter().map(|entry| Chunk {
        bytes: u64::from(entry.byte_count as u32),
        points: points(entry.point_count),
        is_doubtful: false,
    }));
    let end = first + chunks.iter().map(|chunk| chunk.bytes).sum::<u64>();
    if end > offset {
        return Err(damaged("its chunks overrun their table"));
    }
    if let Some(last) = chunks.last_mut().filter(|_| !is_variable) {
        let len = header.records.len as u64;
        if header.records.is_extended && last.bytes >= len + 4 {
            let at = end - last.bytes + len;
            last.points = u32::from_le_bytes(field(&read_range(file, at..at + 4)?, 0)).into();
        } else {
            let rest = header.claimed_points.saturating_sub((count - 1) * last.points);
            (last.points, last.is_doubtful) = (rest.min(last.points), true);
        }
    }
    Ok(chunks)
}

impl Coding {
    fn vlr(&self) -> Result<LazVlr> {
        let vlr = LazVlr::from_buffer(&self.laszip).map_err(unknown_compression)?;
        // The library trusts each item to have its kind's size.
        let is_sound = |item: &laz::LazItem| item.size() > 0 && item.size() == item_bytes(item.item_type());
        let first = if self.records.is_extended { LazItemType::Point14 } else { LazItemType::Point10 };
        let bytes: usize = vlr.items().iter().map(|item| usize::from(item.size())).sum();
        if vlr.items().first().is_some_and(|item| item.item_type() == first)
            && vlr.items().iter().all(is_sound)
            && bytes == self.records.len
            && vlr.chunk_size() > 0
        {
            Ok(vlr)
        } else {
            Err(damaged("its LASzip record does not fit its point format"))
        }
    }

    pub(crate) fn read(
        &self,
        file: &mut dyn File,
        section: &Section,
        rules: Rules,
        batch: &mut Batch<'_>,
    ) -> Result<()> {
        let (vlr, mut at) = (self.vlr()?, section.bytes.start);
        for &chunk in &section.chunks {
            let bytes = read_range(file, at..at + chunk.bytes)?;
            let is_sound = if self.records.is_extended {
                self.read_layered(&vlr, &bytes, chunk, batch)?
            } else if chunk.is_doubtful && chunk.points <= MAX_HELD_POINTS {
                self.read_doubtful(&vlr, &bytes, chunk, rules, batch)?
            } else {
                let mut decoder = sequential_decoder(&vlr, &bytes)?;
                self.decode(&mut decoder, chunk.points, batch)? && decoder.get().is_empty()
            };
            if !is_sound {
                return Err(damaged(format!("the compressed points from byte {at} on do not decode")));
            }
            at += chunk.bytes;
        }
        Ok(())
    }

    fn read_layered(&self, vlr: &LazVlr, bytes: &[u8], chunk: Chunk, batch: &mut Batch<'_>) -> Result<bool> {
        // The first point is followed by the count, the size of each layer, and the layers.
        let layers: usize = vlr.items().iter().map(|item| item_layers(item.item_type())).sum();
        let (count_at, layers_at) = (self.records.len, self.records.len + 4 + 4 * layers);
        let Some(words) = bytes.get(count_at..layers_at) else { return Ok(false) };
        let mut words = words.chunks_exact(4).map(|word| u64::from(u32::from_le_bytes(field(word, 0))));
        if words.next() != Some(chunk.points) || layers_at as u64 + words.sum::<u64>() != chunk.bytes {
            return Ok(false);
        }
        let mut decoder = LayeredPointRecordDecompressor::new(Cursor::new(bytes));
        decoder.set_fields_from(vlr.items()).map_err(unknown_compression)?;
        decoder.set_selection(
            DecompressionSelection::base().decompress_z().decompress_classification().decompress_flags(),
        );
        self.decode(&mut decoder, chunk.points, batch)
    }

    /// If the header's count does not use up the bytes, the points that do are taken, provided that they keep to the
    /// header's bounds. Those of a damaged chunk would wander off.
    fn read_doubtful(
        &self,
        vlr: &LazVlr,
        bytes: &[u8],
        chunk: Chunk,
        rules: Rules,
        batch: &mut Batch<'_>,
    ) -> Result<bool> {
        let mut decoder = sequential_decoder(vlr, bytes)?;
        let (mut record, mut points, mut enough) = (vec![0; self.records.len], Vec::new(), None);
        let mut is_as_claimed = false;
        while !is_as_claimed
            && (points.len() as u64) < MAX_HELD_POINTS
            && decoder.decompress_next(&mut record).is_ok()
        {
            points.push(self.records.decode(&record));
            if decoder.get().is_empty() {
                enough.get_or_insert(points.len());
                is_as_claimed = points.len() as u64 == chunk.points;
            }
        }
        if !is_as_claimed {
            points.truncate(enough.unwrap_or(0));
            if points.is_empty() || !points.iter().all(|point| self.keeps_to_bounds(point)) {
                return Ok(false);
            } else if (points.len() as u64) < chunk.points && rules == Rules::Strict {
                return Err(cut_short("before all the points that its header promises"));
            }
        }
        points.into_iter().try_for_each(|point| batch.push(point))?;
        Ok(true)
    }

    fn keeps_to_bounds(&self, point: &Point) -> bool {
        let mut axes =
            [point.x, point.y, point.z].into_iter().zip(self.claimed_bounds).zip(self.records.scales);
        axes.all(|((value, (least, most)), step)| (least - step.abs()..=most + step.abs()).contains(&value))
    }

    fn decode<R>(
        &self,
        decoder: &mut dyn RecordDecompressor<R>,
        points: u64,
        batch: &mut Batch<'_>,
    ) -> Result<bool> {
        let mut record = vec![0; self.records.len];
        for _ in 0..points {
            if decoder.decompress_next(&mut record).is_err() {
                return Ok(false);
            }
            batch.push(self.records.decode(&record))?;
        }
        Ok(true)
    }
}

fn sequential_decoder<'a>(
    vlr: &LazVlr,
    bytes: &'a [u8],
) -> Result<SequentialPointRecordDecompressor<'a, &'a [u8]>> {
    let mut decoder = SequentialPointRecordDecompressor::new(bytes);
    decoder.set_fields_from(vlr.items()).map_err(unknown_compression)?;
    Ok(decoder)
}

fn unknown_compression(error: laz::LasZipError) -> crate::Error {
    bad(format!("its kind of LAZ is not read ({error}): decompress it, or compress it again with LASzip"))
}

fn item_bytes(kind: LazItemType) -> u16 {
    match kind {
        LazItemType::Byte(count) | LazItemType::Byte14(count) => count,
        LazItemType::Point10 => 20,
        LazItemType::Point14 => 30,
        LazItemType::GpsTime | LazItemType::RGBNIR14 => 8,
        LazItemType::RGB12 | LazItemType::RGB14 => 6,
        LazItemType::WavePacket13 | LazItemType::WavePacket14 => 29,
    }
}

fn item_layers(kind: LazItemType) -> usize {
    match kind {
        LazItemType::Point14 => 9,
        LazItemType::RGBNIR14 => 2,
        LazItemType::Byte14(count) => count.into(),
        _ => 1,
    }
}
