//! Writes LAS and LAZ files, for tests.

use std::io::{Cursor, Write};

use laz::{LasZipCompressor, LazVlrBuilder};

use crate::Point;
use crate::las::{FIRST_EXTENDED_FORMAT, RECORD_BYTES};

/// Coordinates are kept to a hundredth.
const SCALE: f64 = 0.01;

#[derive(Clone, Debug, Default)]
pub struct Recipe {
    pub format: u8,
    /// Makes it a LAZ file.
    pub chunk_points: Option<u32>,
    pub wkt: String,
    /// GeoTIFF keys with their values.
    pub keys: Vec<(u16, u16)>,
}

/// A single return with no class.
pub fn point(x: f64, y: f64, z: f64) -> Point {
    Point { x, y, z, class: 0, is_withheld: false, is_first: true, is_last: true }
}

impl Recipe {
    /// Where the header has its count of points.
    pub fn count_offset(&self) -> usize {
        if self.format >= FIRST_EXTENDED_FORMAT { 247 } else { 107 }
    }

    pub fn write(&self, points: &[Point]) -> Vec<u8> {
        let vlr = self.chunk_points.map(|size| {
            LazVlrBuilder::default()
                .with_point_format(self.format, 0)
                .expect("the format exists")
                .with_fixed_chunk_size(size)
                .build()
        });
        let mut records = Vec::new();
        if !self.wkt.is_empty() {
            records.push(("LASF_Projection", 2112u16, self.wkt.as_bytes().to_vec()));
        }
        if !self.keys.is_empty() {
            let words = [1, 1, 0, self.keys.len() as u16]
                .into_iter()
                .chain(self.keys.iter().flat_map(|&(key, value)| [key, 0, 1, value]));
            records.push(("LASF_Projection", 34735, words.flat_map(u16::to_le_bytes).collect()));
        }
        if let Some(vlr) = &vlr {
            let mut body = Vec::new();
            vlr.write_to(&mut body).expect("memory takes it");
            records.push(("laszip encoded", 22204, body));
        }
        let mut file = self.header(points);
        put(&mut file, 100, &(records.len() as u32).to_le_bytes());
        for (owner, id, body) in records {
            let mut head = [0; 54];
            put(&mut head, 2, owner.as_bytes());
            put(&mut head, 18, &[id, body.len() as u16].map(u16::to_le_bytes).concat());
            file.extend(head.into_iter().chain(body));
        }
        let start = file.len() as u32;
        put(&mut file, 96, &start.to_le_bytes());
        let data = Vec::from_iter(points.iter().flat_map(|point| self.record(point)));
        let mut file = Cursor::new(file);
        file.set_position(start.into());
        match vlr {
            None => file.write_all(&data),
            Some(vlr) => {
                let mut compressor = LasZipCompressor::new(&mut file, vlr).expect("the items exist");
                compressor.compress_many(&data).and_then(|()| compressor.done())
            }
        }
        .expect("memory takes it");
        file.into_inner()
    }

    fn header(&self, points: &[Point]) -> Vec<u8> {
        let (minor, len) = if self.format >= FIRST_EXTENDED_FORMAT { (4, 375u16) } else { (3, 235) };
        let mut header = vec![0; len.into()];
        put(&mut header, 0, b"LASF");
        put(&mut header, 24, &[1, minor]);
        put(&mut header, 94, &len.to_le_bytes());
        header[104] = self.format | if self.chunk_points.is_some() { 0x80 } else { 0 };
        header[105] = RECORD_BYTES[usize::from(self.format)] as u8;
        put(&mut header, self.count_offset(), &(points.len() as u32).to_le_bytes());
        for axis in 0..3 {
            let values = || points.iter().map(|point| [point.x, point.y, point.z][axis]);
            let bounds = [values().fold(f64::MIN, f64::max), values().fold(f64::MAX, f64::min)];
            put(&mut header, 131 + 8 * axis, &SCALE.to_le_bytes());
            put(&mut header, 179 + 16 * axis, &bounds.map(f64::to_le_bytes).concat());
        }
        header
    }

    fn record(&self, point: &Point) -> Vec<u8> {
        let mut record = vec![0; RECORD_BYTES[usize::from(self.format)]];
        put(
            &mut record,
            0,
            &[point.x, point.y, point.z].map(|value| ((value / SCALE).round() as i32).to_le_bytes()).concat(),
        );
        let number = if point.is_first { 1 } else { 2 };
        let (returns, withheld) = (number + u8::from(!point.is_last), u8::from(point.is_withheld));
        if self.format >= FIRST_EXTENDED_FORMAT {
            put(&mut record, 14, &[number | returns << 4, withheld << 2, point.class]);
        } else {
            put(&mut record, 14, &[number | returns << 3, point.class | withheld << 7]);
        }
        record
    }
}

fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..at + value.len()].copy_from_slice(value);
}
