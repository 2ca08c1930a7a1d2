//! Cascade files, images and OpenCV's detector.

use std::path::PathBuf;

use mesh_haar::synthetic::Random;
use mesh_haar::{Cascade, Detection, Detector, GreyImage, Isa, Settings, Size};
use opencv::core::{self, FileStorage, FileStorage_Mode, Mat, Vector};
use opencv::objdetect::CascadeClassifier;
use opencv::prelude::*;
use opencv::{imgcodecs, imgproc};
use rand::{RngExt, SeedableRng};

pub const OPENCV_DATA: &str = "/usr/share/opencv4";

pub fn shipped_xml(name: &str) -> String {
    let path = format!("{OPENCV_DATA}/haarcascades/haarcascade_{name}.xml");
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path} (from opencv-data): {error}"))
}

pub fn parse(xml: &str) -> Cascade {
    Cascade::parse(xml.as_bytes()).unwrap()
}

/// The folder of photos and recorded answers.
pub fn face_data() -> PathBuf {
    PathBuf::from(std::env::var_os("MESH_TEST_DATA").expect("MESH_TEST_DATA is set")).join("faces")
}

#[derive(Clone)]
pub struct Picture {
    pub pixels: Vec<u8>,
    pub width: u32,
    pub height: u32,
}

impl Picture {
    pub fn decode(file: &[u8]) -> Self {
        let colour = imgcodecs::imdecode(&Mat::from_slice(file).unwrap(), imgcodecs::IMREAD_COLOR).unwrap();
        let mut grey = Mat::default();
        imgproc::cvt_color_def(&colour, &mut grey, imgproc::COLOR_BGR2GRAY).unwrap();
        Self {
            pixels: grey.data_bytes().unwrap().to_vec(),
            width: grey.cols() as u32,
            height: grey.rows() as u32,
        }
    }

    pub fn from_fn(width: u32, height: u32, mut pixel: impl FnMut(u32, u32) -> u8) -> Self {
        Self { pixels: (0..width * height).map(|at| pixel(at % width, at / width)).collect(), width, height }
    }

    /// Loud noise, in which no window is flat.
    pub fn noise(width: u32, height: u32) -> Self {
        let mut random = Random::seed_from_u64(1);
        Self::from_fn(width, height, |_, _| random.random())
    }

    pub fn view(&self) -> GreyImage<'_> {
        GreyImage::new(&self.pixels, self.width, self.height).unwrap()
    }
}

/// One cascade, loaded by OpenCV and by one vector path. The scalar detector goes with the portable path.
pub struct Rivals {
    opencv: CascadeClassifier,
    detectors: Vec<Detector>,
    pub window: Size,
}

impl Rivals {
    pub fn new(isa: Isa, xml: &str) -> Self {
        core::set_use_opencl(false).unwrap();
        let mode = FileStorage_Mode::READ as i32 | FileStorage_Mode::MEMORY as i32;
        let storage = FileStorage::new(xml, mode, "").unwrap();
        let mut opencv = CascadeClassifier::default().unwrap();
        assert!(opencv.read(&storage.get_first_top_level_node().unwrap()).unwrap());
        let cascade = parse(xml);
        let scalar = (isa == Isa::Portable).then(|| Detector::scalar(&cascade));
        Self {
            opencv,
            detectors: [Detector::new(&cascade, isa)].into_iter().chain(scalar).collect(),
            window: cascade.window(),
        }
    }

    /// Returns OpenCV's detections, having asserted that every detector gives the same.
    pub fn agree(&mut self, picture: &Picture, settings: &Settings, case: &str) -> Vec<Detection> {
        let expected = self.ask_opencv(picture, settings);
        for detector in &mut self.detectors {
            let found = detector.detect(picture.view(), settings);
            let path = if detector.is_vectorised() { detector.isa().to_string() } else { "scalar".into() };
            let difference = found.iter().zip(&expected).find(|(found, expected)| found != expected);
            assert!(
                found == expected,
                "{case}, {path}, {:?}, {settings:?}: {} boxes for OpenCV's {}, first difference {difference:?}",
                picture.view().size(),
                found.len(),
                expected.len(),
            );
        }
        expected
    }

    fn ask_opencv(&mut self, picture: &Picture, settings: &Settings) -> Vec<Detection> {
        let image =
            Mat::new_rows_cols_with_data(picture.height as i32, picture.width as i32, &picture.pixels);
        let size = |size: Size| core::Size::new(size.width as i32, size.height as i32);
        let (min, max) = (size(settings.min_size()), settings.max_size().map(size).unwrap_or_default());
        let (factor, neighbors) = (settings.scale_factor(), settings.min_neighbors() as i32);
        let (mut boxes, mut counts) = (Vector::<core::Rect>::new(), Vector::<i32>::new());
        self.opencv
            .detect_multi_scale2(&image.unwrap(), &mut boxes, &mut counts, factor, neighbors, 0, min, max)
            .unwrap();
        let detection = |(rect, count): (core::Rect, i32)| {
            let [x, y, w, h, neighbors] = [rect.x, rect.y, rect.width, rect.height, count].map(|n| n as u32);
            Detection { x, y, w, h, neighbors }
        };
        assert_eq!(boxes.len(), counts.len());
        let mut found: Vec<Detection> = boxes.iter().zip(counts).map(detection).collect();
        found.sort_unstable();
        found
    }
}

/// A tree's `internalNodes` and `leafValues`.
pub type TreeText<'a> = (&'a str, &'a str);

/// A cascade file from each stage's threshold and trees, and each upright feature's rectangles.
pub fn cascade_xml(window: (u32, u32), stages: &[(&str, &[TreeText])], features: &[&[&str]]) -> String {
    let tree = |(nodes, leaves): &TreeText| {
        format!("<_><internalNodes>{nodes}</internalNodes><leafValues>{leaves}</leafValues></_>")
    };
    let stage = |(threshold, trees): &(&str, &[TreeText])| {
        let trees: String = trees.iter().map(tree).collect();
        format!(
            "<_><stageThreshold>{threshold}</stageThreshold><weakClassifiers>{trees}</weakClassifiers></_>\n"
        )
    };
    let feature = |rects: &&[&str]| format!("<_><rects><_>{}</_></rects></_>\n", rects.join("</_><_>"));
    let (stages, features): (String, String) =
        (stages.iter().map(stage).collect(), features.iter().map(feature).collect());
    let (width, height) = window;
    format!(
        "<?xml version=\"1.0\"?>\n<opencv_storage><cascade>\n\
         <stageType>BOOST</stageType><featureType>HAAR</featureType>\n\
         <width>{width}</width><height>{height}</height>\n\
         <featureParams><maxCatCount>0</maxCatCount></featureParams>\n\
         <stages>{stages}</stages><features>{features}</features>\n</cascade></opencv_storage>\n"
    )
}
