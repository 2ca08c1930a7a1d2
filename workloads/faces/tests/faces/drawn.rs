//! Drawn faces that the shipped cascades find, and OpenCV's own answers for them.

use opencv::core::{self, Mat, Point, Rect, Scalar, Size, Vector};
use opencv::objdetect::CascadeClassifier;
use opencv::prelude::*;
use opencv::{imgcodecs, imgproc};

use crate::support::Files;

pub const OPENCV_DATA: &str = "/usr/share/opencv4";

/// Two faces, whose places and sizes depend on `seed`.
pub fn picture(seed: i32) -> Mat {
    let background = Scalar::new(70.0, 60.0, 50.0, 0.0);
    let mut canvas = Mat::new_rows_cols_with_default(120, 200 + seed, core::CV_8UC3, background).unwrap();
    for (centre, unit) in [(Point::new(50, 55 + seed % 7), 1.0), (Point::new(145 + seed, 60), 0.8)] {
        // Each part's offset, radii and brightness: head, brows, eyes, nostrils and mouth.
        let parts = [
            (0, 0, 32, 42, 200.0),
            (-14, -17, 10, 2, 90.0),
            (14, -17, 10, 2, 90.0),
            (-14, -9, 8, 4, 50.0),
            (14, -9, 8, 4, 50.0),
            (0, 10, 7, 2, 120.0),
            (0, 22, 13, 3, 80.0),
        ];
        for (x, y, width, height, grey) in parts {
            let [x, y, width, height] = [x, y, width, height].map(|length| (f64::from(length) * unit) as i32);
            let (place, radii) = (centre + Point::new(x, y), Size::new(width, height));
            let colour = Scalar::new(0.8 * grey, grey, 1.1 * grey, 0.0);
            imgproc::ellipse(&mut canvas, place, radii, 0.0, 0.0, 360.0, colour, -1, imgproc::LINE_8, 0)
                .unwrap();
        }
    }
    let mut soft = Mat::default();
    imgproc::gaussian_blur_def(&canvas, &mut soft, Size::new(7, 7), 0.0).unwrap();
    soft
}

pub fn encode(picture: &Mat, extension: &str) -> Vec<u8> {
    let mut file = Vector::new();
    assert!(imgcodecs::imencode_def(extension, picture, &mut file).unwrap());
    file.to_vec()
}

pub fn decode(file: &[u8]) -> Mat {
    imgcodecs::imdecode(&Mat::from_slice(file).unwrap(), imgcodecs::IMREAD_COLOR).unwrap()
}

/// `count` photos that go round the six formats.
pub fn album(count: i32) -> Files {
    let extensions = [".jpg", ".png", ".webp", ".tif", ".bmp", ".ppm"].into_iter().cycle();
    let photo = |(seed, extension)| {
        (format!("album/{seed:02}{extension}").as_str().into(), encode(&picture(seed), extension))
    };
    (0..count).zip(extensions).map(photo).collect()
}

pub struct Reference {
    /// Below [`OPENCV_DATA`].
    pub cascade: &'static str,
    pub scale_factor: f64,
    pub min_neighbors: i32,
    pub min_size: Size,
    pub max_size: Size,
}

impl Reference {
    pub const DEFAULT: Self = Self {
        cascade: "haarcascades/haarcascade_frontalface_default.xml",
        scale_factor: 1.1,
        min_neighbors: 3,
        min_size: Size::new(30, 30),
        max_size: Size::new(0, 0),
    };

    /// What `detectMultiScale` finds in each file, sorted.
    pub fn boxes(&self, files: &Files) -> Vec<Vec<[i32; 5]>> {
        let Self { cascade, scale_factor, min_neighbors, min_size, max_size } = *self;
        let mut classifier = CascadeClassifier::new(format!("{OPENCV_DATA}/{cascade}")).unwrap();
        let detect = |file: &Vec<u8>| {
            let (mut rects, mut counts) = (Vector::<Rect>::new(), Vector::<i32>::new());
            let image = decode(file);
            classifier
                .detect_multi_scale2(
                    &image,
                    &mut rects,
                    &mut counts,
                    scale_factor,
                    min_neighbors,
                    0,
                    min_size,
                    max_size,
                )
                .unwrap();
            let mut boxes: Vec<_> = rects
                .iter()
                .zip(counts)
                .map(|(rect, count)| [rect.x, rect.y, rect.width, rect.height, count])
                .collect();
            boxes.sort_unstable();
            boxes
        };
        files.values().map(detect).collect()
    }
}
