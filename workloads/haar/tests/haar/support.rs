//! Cascade files, images and OpenCV's detector.

use std::path::PathBuf;

use mesh_haar::{Cascade, GreyImage};
use opencv::core::Mat;
use opencv::prelude::*;
use opencv::{imgcodecs, imgproc};

pub const OPENCV_DATA: &str = "/usr/share/opencv4";

pub fn shipped_xml(name: &str) -> String {
    let path = format!("{OPENCV_DATA}/haarcascades/haarcascade_{name}.xml");
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path} (from opencv-data): {error}"))
}

pub fn parse(xml: &str) -> Cascade {
    Cascade::parse(xml.as_bytes()).unwrap()
}

/// The folder of photos and recorded answers, or a note that the test is skipped.
pub fn face_data() -> Option<PathBuf> {
    let folder = std::env::var_os("MESH_TEST_DATA").map(|data| PathBuf::from(data).join("faces"));
    if folder.is_none() {
        eprintln!("skipped: MESH_TEST_DATA is not set");
    }
    folder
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

    pub fn view(&self) -> GreyImage<'_> {
        GreyImage::new(&self.pixels, self.width, self.height).unwrap()
    }
}
