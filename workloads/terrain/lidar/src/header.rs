//! The header of a LAS or LAZ file, and its variable-length records.

use std::ops::Range;

use crate::las::Records;
use crate::{CrsRecords, File, Result, Rules, bad, cut_short, damaged, field, read_range};

const LEAST_HEADER_BYTES: u64 = 227;
const HEADER_BYTES_1_3: u64 = 235;
const HEADER_BYTES_1_4: u64 = 375;
/// Any further records are not searched for a CRS.
const MAX_RECORDS: u32 = 4096;
const MAX_CRS_BYTES: u64 = u16::MAX as u64;

pub(crate) struct Header {
    pub records: Records,
    pub claimed_points: u64,
    /// The least and greatest x, y and z.
    pub claimed_bounds: [(f64, f64); 3],
    /// From the first point to whatever follows the last.
    pub data: Range<u64>,
    pub file_size: u64,
    pub crs: CrsRecords,
    pub laszip: Option<Vec<u8>>,
}

impl Header {
    pub fn read(file: &mut dyn File, file_size: u64) -> Result<Self> {
        let mut bytes = read_range(file, 0..file_size.min(HEADER_BYTES_1_4))?;
        bytes.resize(HEADER_BYTES_1_4 as usize, 0);
        let u16_at = |at| u16::from_le_bytes(field(&bytes, at));
        let u32_at = |at| u32::from_le_bytes(field(&bytes, at));
        let f64_at = |at| f64::from_le_bytes(field(&bytes, at));
        let (major, minor, header_bytes, start) =
            (bytes[24], bytes[25], u64::from(u16_at(94)), u64::from(u32_at(96)));
        if file_size < LEAST_HEADER_BYTES.max(start) {
            return Err(cut_short("within its header"));
        } else if major != 1 || minor > 4 {
            return Err(bad(format!("it is LAS {major}.{minor}, and only 1.0 to 1.4 are read: convert it")));
        } else if header_bytes < LEAST_HEADER_BYTES || start < header_bytes {
            return Err(damaged("its header has impossible sizes"));
        }
        // Zero stands for a field that the version lacks.
        let u64_at = |at, since: u8, needs| {
            if minor >= since && header_bytes >= needs { u64::from_le_bytes(field(&bytes, at)) } else { 0 }
        };
        let (waveforms, extended) = (u64_at(227, 3, HEADER_BYTES_1_3), u64_at(235, 4, HEADER_BYTES_1_4));
        let extended = Some(extended).filter(|&at| at >= start && u32_at(243) > 0);
        let waveforms = Some(waveforms).filter(|&at| at > start);
        let claimed_points = Some(u64_at(247, 4, HEADER_BYTES_1_4)).filter(|&points| points > 0);
        let axes = |at: usize| [0, 8, 16].map(|axis| f64_at(at + axis));
        let mut header = Self {
            // The two top bits mark compression.
            records: Records::new(bytes[104] & 0x3f, u16_at(105), axes(131), axes(155))?,
            claimed_points: claimed_points.unwrap_or(u32_at(107).into()),
            claimed_bounds: [179, 195, 211].map(|at| (f64_at(at + 8), f64_at(at))),
            data: start..[extended, waveforms].into_iter().flatten().fold(file_size, u64::min),
            file_size,
            crs: CrsRecords::default(),
            laszip: None,
        };
        header.read_records(file, header_bytes..start, u32_at(100), false)?;
        if let Some(at) = extended {
            header.read_records(file, at..file_size, u32_at(243), true)?;
        }
        if bytes[104] & 0xc0 == 0 {
            // Decompressing a file may leave the record behind.
            header.laszip = None;
        } else if header.laszip.is_none() {
            return Err(damaged("it is compressed but has no LASzip record"));
        }
        Ok(header)
    }

    fn read_records(
        &mut self,
        file: &mut dyn File,
        mut room: Range<u64>,
        count: u32,
        is_extended: bool,
    ) -> Result<()> {
        let head_bytes = if is_extended { 60 } else { 54 };
        for _ in 0..count.min(MAX_RECORDS) {
            let body_start = room.start.saturating_add(head_bytes);
            if body_start > room.end {
                // The missing record may have been the CRS. Among plain records, it is the count that is wrong.
                return if is_extended { Err(cut_short("before its extended records")) } else { Ok(()) };
            }
            let head = read_range(file, room.start..body_start)?;
            let len = if is_extended {
                u64::from_le_bytes(field(&head, 20))
            } else {
                u16::from_le_bytes(field(&head, 20)).into()
            };
            room.start = body_start.saturating_add(len);
            let mut body = || {
                if len > MAX_CRS_BYTES {
                    Err(damaged("its CRS record is too long"))
                } else {
                    read_range(file, body_start..room.start)
                }
            };
            match (until_nul(&head[2..18]), u16::from_le_bytes(field(&head, 18))) {
                (b"LASF_Projection", 2112) => {
                    self.crs.wkt = String::from_utf8_lossy(until_nul(&body()?)).trim().into()
                }
                (b"LASF_Projection", 34735) => self.crs.key_directory = body()?,
                (b"LASF_Projection", 34736) => self.crs.key_doubles = body()?,
                (b"LASF_Projection", 34737) => self.crs.key_text = body()?,
                (b"laszip encoded", 22204) => self.laszip = Some(body()?),
                _ => {}
            }
        }
        Ok(())
    }

    /// For a file that turns out to hold `points`. Returns a warning if it says otherwise.
    pub fn check_count(&self, points: u64, rules: Rules) -> Result<Option<String>> {
        let claimed = self.claimed_points;
        if points < claimed && rules == Rules::Strict {
            return Err(cut_short(&format!(
                "after {points} of the {claimed} points that its header promises"
            )));
        }
        Ok((points != claimed)
            .then(|| format!("its header says {claimed} points, but it holds {points}, which are used")))
    }
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
