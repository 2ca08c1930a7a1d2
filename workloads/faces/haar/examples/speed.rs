//! Times detection beside OpenCV's on one thread, in CPU time, and checks that the boxes agree.
//!
//! `cargo run --release -p mesh-haar --example speed -- FOLDER [CASCADE.xml...]`

use std::error::Error;
use std::path::Path;

use mesh_haar::{Cascade, Detection, Detector, GreyImage, Isa, Settings};
use opencv::core::{Mat, Rect, Size, Vector};
use opencv::objdetect::CascadeClassifier;
use opencv::prelude::*;
use opencv::{imgcodecs, imgproc};
use rustix::time::{ClockId, clock_gettime};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const DEFAULT_CASCADE: &str = "/usr/share/opencv4/haarcascades/haarcascade_frontalface_default.xml";

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().ok_or("usage: speed FOLDER [CASCADE.xml...]")?;
    let mut cascades: Vec<String> = arguments.collect();
    if cascades.is_empty() {
        cascades.push(DEFAULT_CASCADE.into());
    }
    opencv::core::set_num_threads(0)?;
    opencv::core::set_use_opencl(false)?;

    let mut images = Vec::new();
    let mut decoding = 0.0;
    for entry in std::fs::read_dir(&folder)? {
        let file = std::fs::read(entry?.path()).unwrap_or_default();
        images.extend(timed(&mut decoding, || decode(&file)).ok());
    }
    if images.is_empty() {
        return Err(format!("{folder} holds no image").into());
    }
    println!("{} images; decoding takes {:.2} ms an image", images.len(), decoding / images.len() as f64);
    cascades.iter().try_for_each(|cascade| compare(cascade, &images))
}

/// Each image goes through every detector in turn, so that a busy spell slows them all alike.
fn compare(path: &str, images: &[Mat]) -> Result<()> {
    let cascade = Cascade::parse(&std::fs::read(path)?)?;
    let (mut classifier, mut opencv_ms) = (CascadeClassifier::new(path)?, 0.0);
    let prepare = |isa| {
        let mut setup_ms = 0.0;
        (timed(&mut setup_ms, || Detector::new(&cascade, isa)), setup_ms, 0.0)
    };
    let mut paths: Vec<_> = Isa::available().into_iter().map(prepare).collect();
    for image in images {
        let expected = timed(&mut opencv_ms, || opencv_detect(&mut classifier, image))?;
        let view = GreyImage::new(image.data_bytes()?, image.cols() as u32, image.rows() as u32)?;
        for (detector, _, total_ms) in &mut paths {
            if timed(total_ms, || detector.detect(view, &Settings::default())) != expected {
                return Err(format!("the {} path differs from OpenCV", detector.isa()).into());
            }
        }
    }
    let count = images.len() as f64;
    println!("{}", Path::new(path).file_stem().unwrap_or_default().display());
    println!("  opencv   {:7.2} ms an image", opencv_ms / count);
    for (detector, setup_ms, total_ms) in paths {
        let (isa, each, gain) = (detector.isa(), total_ms / count, opencv_ms / total_ms);
        println!("  {isa:8} {each:7.2} ms an image, {gain:4.1} times as fast, {setup_ms:.1} ms to set up");
    }
    Ok(())
}

fn decode(file: &[u8]) -> opencv::Result<Mat> {
    let colour = imgcodecs::imdecode(&Mat::from_slice(file)?, imgcodecs::IMREAD_COLOR)?;
    let mut grey = Mat::default();
    imgproc::cvt_color_def(&colour, &mut grey, imgproc::COLOR_BGR2GRAY)?;
    Ok(grey)
}

fn opencv_detect(classifier: &mut CascadeClassifier, image: &Mat) -> Result<Vec<Detection>> {
    let (mut boxes, mut counts) = (Vector::<Rect>::new(), Vector::<i32>::new());
    classifier.detect_multi_scale2(
        image,
        &mut boxes,
        &mut counts,
        1.1,
        3,
        0,
        Size::new(30, 30),
        Size::default(),
    )?;
    let detection = |(rect, count): (Rect, i32)| {
        let [x, y, w, h, neighbors] =
            [rect.x, rect.y, rect.width, rect.height, count].map(|value| value as u32);
        Detection { x, y, w, h, neighbors }
    };
    let mut found: Vec<Detection> = boxes.iter().zip(counts).map(detection).collect();
    found.sort_unstable();
    Ok(found)
}

/// Adds the milliseconds of CPU time that this thread spends in `work` to `total`.
fn timed<T>(total: &mut f64, work: impl FnOnce() -> T) -> T {
    let now = || {
        let time = clock_gettime(ClockId::ThreadCPUTime);
        time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
    };
    let start = now();
    let result = work();
    *total += now() - start;
    result
}
