//! Plain point records.

use std::io::SeekFrom;

use serde::{Deserialize, Deserializer, Serialize};

use crate::header::Header;
use crate::{Batch, File, Layout, Point, Result, Rules, Section, bad, cut_short, damaged, even_cuts, field};

/// By point format. Extra bytes may follow.
pub(crate) const RECORD_BYTES: [usize; 11] = [20, 28, 26, 34, 57, 63, 30, 36, 38, 59, 67];
pub(crate) const FIRST_EXTENDED_FORMAT: u8 = 6;
const BUFFER_BYTES: usize = 128 << 10;
/// So many records of zeros are what an interrupted download leaves.
const BLANK_RUN: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Records {
    pub(crate) is_extended: bool,
    #[serde(deserialize_with = "record_len")]
    pub(crate) len: usize,
    pub(crate) scales: [f64; 3],
    offsets: [f64; 3],
}

/// A task's layout comes from a peer.
fn record_len<'de, D: Deserializer<'de>>(deserializer: D) -> std::result::Result<usize, D::Error> {
    let len = Some(usize::from(u16::deserialize(deserializer)?)).filter(|&len| len >= RECORD_BYTES[0]);
    len.ok_or_else(|| serde::de::Error::custom("a record is too short to hold a point"))
}

impl Records {
    pub(crate) fn new(format: u8, len: u16, scales: [f64; 3], offsets: [f64; 3]) -> Result<Self> {
        let Some(&least) = RECORD_BYTES.get(usize::from(format)) else {
            return Err(bad(format!("its point format is {format}, and only 0 to 10 are read: convert it")));
        };
        if usize::from(len) < least {
            return Err(damaged(format!("{len} bytes cannot hold a point of format {format}")));
        } else if !scales.iter().all(|scale| scale.is_normal())
            || !offsets.iter().all(|offset| offset.is_finite())
        {
            return Err(damaged("its header has an impossible scale or offset"));
        }
        Ok(Self { is_extended: format >= FIRST_EXTENDED_FORMAT, len: len.into(), scales, offsets })
    }

    #[inline]
    pub(crate) fn decode(&self, record: &[u8]) -> Point {
        let record: [u8; 17] = field(record, 0);
        let along = |axis: usize| {
            f64::from(i32::from_le_bytes(field(&record, 4 * axis))) * self.scales[axis] + self.offsets[axis]
        };
        let (number, returns, class, is_withheld) = if self.is_extended {
            (record[14] & 0xf, record[14] >> 4, record[16], record[15] & 4 != 0)
        } else {
            (record[14] & 7, (record[14] >> 3) & 7, record[15] & 0x1f, record[15] & 0x80 != 0)
        };
        Point {
            x: along(0),
            y: along(1),
            z: along(2),
            class,
            is_withheld,
            is_first: number <= 1,
            is_last: number == 0 || number >= returns,
        }
    }

    pub(crate) fn read(&self, file: &mut dyn File, section: &Section, batch: &mut Batch<'_>) -> Result<()> {
        file.seek(SeekFrom::Start(section.bytes.start))?;
        let mut buffer = vec![0; BUFFER_BYTES];
        for run in even_cuts(section.points, (BUFFER_BYTES / self.len) as u64) {
            let records = &mut buffer[..(run.end - run.start) as usize * self.len];
            file.read_exact(records)?;
            if records
                .rchunks_exact(BLANK_RUN * self.len)
                .next()
                .is_some_and(|end| end.iter().all(|&byte| byte == 0))
            {
                return Err(damaged("it has zeros in place of points"));
            }
            records.chunks_exact(self.len).try_for_each(|record| batch.push(self.decode(record)))?;
        }
        Ok(())
    }
}

pub(crate) fn cut(
    header: &Header,
    section_points: u64,
    rules: Rules,
) -> Result<(Layout, Vec<Section>, Option<String>)> {
    let (len, bytes) = (header.records.len as u64, header.data.end - header.data.start);
    let (room, claimed) = (bytes / len, header.claimed_points);
    let points = if bytes.is_multiple_of(len) && (room > 0 || claimed == 0) {
        room
    } else if claimed > room {
        return Err(cut_short(&format!("within point {} of {claimed}", room + 1)));
    } else if claimed == 0 {
        room
    } else {
        // What follows is not whole points.
        claimed
    };
    let place = |point| header.data.start + point * len;
    let sections = even_cuts(points, section_points).map(|run| Section {
        points: run.end - run.start,
        bytes: place(run.start)..place(run.end),
        chunks: Vec::new(),
    });
    Ok((Layout::Las(header.records.clone()), sections.collect(), header.check_count(points, rules)?))
}
