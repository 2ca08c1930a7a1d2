//! The usual tool: OpenCV decodes and detects, on one thread.

use std::io::Write;
use std::path::PathBuf;

use opencv::core::{Mat, Rect, Size, Vector};
use opencv::objdetect::CascadeClassifier;
use opencv::prelude::*;
use opencv::{imgcodecs, imgproc};

use crate::{bare, clock};

/// The x, y, width, height and neighbour count of each face in a photo, sorted.
pub type Boxes = Vec<[i32; 5]>;

/// The CPU seconds that it takes, with its start and the loading of its cascade left out.
pub fn detect_all(files: &[PathBuf]) -> anyhow::Result<(f64, Vec<Boxes>)> {
    opencv::core::set_num_threads(0)?;
    opencv::core::set_use_opencl(false)?;
    let mut cascade = tempfile::NamedTempFile::with_suffix(".xml")?;
    bare::prepare(&mesh_faces::CLI, &[mesh_testnet::CASCADE])?
        .files
        .values()
        .try_for_each(|file| cascade.write_all(file))?;
    let mut classifier = CascadeClassifier::new(cascade.path())?;

    let started = clock::own_seconds()?;
    let (mut found, mut grey) = (Vec::new(), Mat::default());
    for file in files {
        let colour = imgcodecs::imdecode(&std::fs::read(file)?.as_slice(), imgcodecs::IMREAD_COLOR)?;
        imgproc::cvt_color_def(&colour, &mut grey, imgproc::COLOR_BGR2GRAY)?;
        let (mut faces, mut counts) = (Vector::<Rect>::new(), Vector::<i32>::new());
        classifier.detect_multi_scale2(
            &grey,
            &mut faces,
            &mut counts,
            1.1,
            3,
            0,
            Size::new(30, 30),
            Size::default(),
        )?;
        let mut boxes: Boxes =
            faces.iter().zip(counts).map(|(face, n)| [face.x, face.y, face.width, face.height, n]).collect();
        boxes.sort();
        found.push(boxes);
    }
    Ok((clock::own_seconds()? - started, found))
}
