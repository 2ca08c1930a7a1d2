//! Has GDAL interpret a LAS file's GeoTIFF keys, by wrapping them in a TIFF of one pixel.

use std::sync::atomic::{AtomicU64, Ordering};

use gdal::spatial_ref::SpatialRef;
use gdal::{Dataset, DatasetOptions, vsi};
use mesh_lidar::CrsRecords;

const ASCII: u16 = 2;
const SHORT: u16 = 3;
const DOUBLE: u16 = 12;
/// Width, height, bits, photometry, the strip's place, and its size. The pixel is the file's first byte.
const PIXEL_TAGS: [(u16, u16); 6] = [(256, 1), (257, 1), (258, 8), (262, 1), (273, 1), (279, 1)];
const VERTICAL_UNITS_KEY: u16 = 4099;

pub fn interpret(records: &CrsRecords) -> Option<SpatialRef> {
    static FILES: AtomicU64 = AtomicU64::new(0);
    let keys = keys(records);
    if keys.is_empty() {
        return None;
    }
    let path = format!("/vsimem/keys-{}.tif", FILES.fetch_add(1, Ordering::Relaxed));
    vsi::create_mem_file(&path, wrap(&keys, records)).ok()?;
    let options = DatasetOptions {
        allowed_drivers: Some(&["GTiff"]),
        sibling_files: Some(&[]),
        ..DatasetOptions::default()
    };
    let system = Dataset::open_ex(&path, options).and_then(|dataset| dataset.spatial_ref());
    vsi::unlink_mem_file(&path).ok()?;
    system.ok()
}

/// In metres. GDAL passes this key over where a vertical system's code implies another unit.
pub fn height_unit(records: &CrsRecords) -> Option<f64> {
    match keys(records).into_iter().find(|key| key[0] == VERTICAL_UNITS_KEY)?[3] {
        9001 => Some(1.0),
        9002 => Some(0.3048),
        9003 => Some(1200.0 / 3937.0),
        _ => None,
    }
}

/// Each is an id, a place, a count and a value. Writers pad the list with zeros, which GDAL takes for damage.
fn keys(records: &CrsRecords) -> Vec<[u16; 4]> {
    let words = |key: &[u8]| [0, 2, 4, 6].map(|at| u16::from_le_bytes([key[at], key[at + 1]]));
    let mut entries = records.key_directory.chunks_exact(8).map(words);
    let count = entries.next().map_or(0, |head| head[3]);
    entries.take(count.into()).filter(|key| key[0] != 0).collect()
}

fn wrap(keys: &[[u16; 4]], records: &CrsRecords) -> Vec<u8> {
    let directory = [[1, 1, 0, keys.len() as u16]]
        .iter()
        .chain(keys)
        .flatten()
        .flat_map(|word| word.to_le_bytes())
        .collect();
    // LAS ends each text with a NUL, and GeoTIFF with a bar.
    let text =
        records.key_text.iter().map(|&byte| if byte == 0 { b'|' } else { byte }).chain(*b"||||\0").collect();
    let doubles = [&records.key_doubles[..], &[0; 8]].concat();
    let mut tags = Vec::from_iter(PIXEL_TAGS.map(|(tag, value)| (tag, SHORT, 1, u32::from(value))));
    let mut file = b"II*\0\0\0\0\0".to_vec();
    for (tag, kind, item_bytes, bytes) in
        [(34735, SHORT, 2, directory), (34736, DOUBLE, 8, doubles), (34737, ASCII, 1, text)]
    {
        tags.push((tag, kind, (bytes.len() / item_bytes) as u32, file.len() as u32));
        file.extend(bytes);
        file.resize(file.len().next_multiple_of(8), 0);
    }
    let directory_at = file.len() as u32;
    file[4..8].copy_from_slice(&directory_at.to_le_bytes());
    file.extend((tags.len() as u16).to_le_bytes());
    for (tag, kind, count, value) in tags {
        file.extend(
            [&tag.to_le_bytes()[..], &kind.to_le_bytes(), &count.to_le_bytes(), &value.to_le_bytes()]
                .concat(),
        );
    }
    file.extend([0; 4]);
    file
}
