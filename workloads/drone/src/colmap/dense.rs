//! COLMAP's dense step, which needs CUDA.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};

use bytes::Buf;
use image::codecs::jpeg::JpegEncoder;
use mesh_protocols::pack::Record;
use mesh_workload::{Host, TaskError, node_fault};
use nalgebra::Point3;

use super::Colmap;
use crate::photo;

const JPEG_QUALITY: u8 = 95;
/// The caches are in gigabytes, and would otherwise be 32.
const COMMANDS: [&str; 3] = [
    "image_undistorter --image_path images --input_path . --output_path dense --max_image_size 2000",
    "patch_match_stereo --workspace_path dense --PatchMatchStereo.cache_size 4",
    "stereo_fusion --workspace_path dense --output_path fused.ply --StereoFusion.use_cache 1 --StereoFusion.cache_size 4",
];
const PROPERTIES: &str =
    "float x, float y, float z, float nx, float ny, float nz, uchar red, uchar green, uchar blue";
const POINT_BYTES: usize = 27;

pub type Coloured = (Point3<f64>, [u8; 3]);

/// Of the reconstruction in COLMAP's folder, in its own axes. `photos` are by view.
pub fn densify<'a>(
    photos: impl Iterator<Item = (u32, &'a Record)>,
    colmap: &Colmap,
    host: &mut dyn Host,
) -> Result<Result<Vec<Coloured>, String>, TaskError> {
    let action = "write a photo for COLMAP";
    fs::create_dir(colmap.path("images")).map_err(node_fault(action))?;
    for (view, record) in photos {
        let pixels = photo::decode(&record.read(host)?).map_err(TaskError::Node)?;
        let mut jpeg = Vec::new();
        JpegEncoder::new_with_quality(&mut jpeg, JPEG_QUALITY)
            .encode_image(&pixels)
            .map_err(node_fault(action))?;
        fs::write(colmap.path("images").join(colmap.image_name(view)), jpeg).map_err(node_fault(action))?;
        host.show_progress();
    }
    for command in COMMANDS {
        colmap.run(command, host)?;
    }
    let points = File::open(colmap.path("fused.ply")).and_then(|file| read_ply(BufReader::new(file)));
    let points = points.map_err(node_fault("read COLMAP's dense cloud"))?;
    Ok(if points.is_empty() {
        Err("COLMAP's dense step found no points: try --sparse".into())
    } else {
        Ok(points)
    })
}

fn read_ply(mut file: impl BufRead) -> io::Result<Vec<Coloured>> {
    let header = (&mut file).lines().take_while(|line| line.as_ref().is_ok_and(|line| line != "end_header"));
    let header = header.collect::<io::Result<Vec<_>>>()?;
    let after = |start| header.iter().filter_map(move |line| line.strip_prefix(start));
    let is_known =
        after("format ").eq(["binary_little_endian 1.0"]) && after("property ").eq(PROPERTIES.split(", "));
    let count = after("element vertex ").find_map(|count| count.parse::<u64>().ok()).filter(|_| is_known);
    let point = |_| {
        let mut bytes = [0; POINT_BYTES];
        Read::read_exact(&mut file, &mut bytes)?;
        let ([.., red, green, blue], mut numbers) = (bytes, &bytes[..]);
        Ok((Point3::from([(); 3].map(|()| f64::from(numbers.get_f32_le()))), [red, green, blue]))
    };
    (0..count.ok_or(io::Error::other("its layout is not known"))?).map(point).collect()
}
