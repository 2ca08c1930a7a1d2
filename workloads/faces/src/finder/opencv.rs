//! OpenCV's own detector, for the cascades that the built-in one does not take.

use std::io::Write;

use mesh_haar::{Detection, GreyImage, Settings};
use mesh_workload::TaskError;
use opencv::core::{self, Mat, Rect, Vector};
use opencv::objdetect::CascadeClassifier;
use opencv::prelude::*;

use super::Finder;
use crate::codec::{node_error, one_line};

pub struct OpenCvFinder {
    classifier: CascadeClassifier,
    settings: Settings,
    found: Vec<Vec<Detection>>,
}

impl OpenCvFinder {
    pub fn new(cascade: &[u8], settings: Settings) -> Result<Self, TaskError> {
        // OpenCV converts the old layout only when it reads from a file.
        let file = tempfile::NamedTempFile::new()
            .and_then(|mut file| file.write_all(cascade).map(|()| file))
            .map_err(|error| TaskError::Node(format!("cannot write the cascade for OpenCV: {error}")))?;
        let mut classifier = CascadeClassifier::default().map_err(node_error)?;
        let cause = match classifier.load(file.path()) {
            Ok(true) => return Ok(Self { classifier, settings, found: Vec::new() }),
            Ok(false) => String::new(),
            Err(error) if error.code == core::StsNoMem => return Err(node_error(error)),
            Err(error) => format!(" ({})", one_line(&error)),
        };
        Err(TaskError::Job(format!(
            "OpenCV cannot load the cascade{cause}: give --cascade a Haar or LBP cascade that it reads"
        )))
    }

    fn detect(&mut self, image: GreyImage<'_>) -> opencv::Result<Vec<Detection>> {
        let int = |number: u32| i32::try_from(number).unwrap_or(i32::MAX);
        let size = |size: mesh_haar::Size| core::Size::new(int(size.width), int(size.height));
        let (mut boxes, mut counts) = (Vector::<Rect>::new(), Vector::<i32>::new());
        self.classifier.detect_multi_scale2(
            &Mat::new_size_with_data(size(image.size()), image.pixels())?,
            &mut boxes,
            &mut counts,
            self.settings.scale_factor(),
            int(self.settings.min_neighbors()),
            0,
            size(self.settings.min_size()),
            self.settings.max_size().map(size).unwrap_or_default(),
        )?;
        let detection = |(rect, count): (Rect, i32)| {
            let [x, y, w, h, neighbors] = [rect.x, rect.y, rect.width, rect.height, count].map(|n| n as u32);
            Detection { x, y, w, h, neighbors }
        };
        let mut found: Vec<_> = boxes.into_iter().zip(counts).map(detection).collect();
        found.sort_unstable();
        Ok(found)
    }
}

impl Finder for OpenCvFinder {
    fn submit(&mut self, image: GreyImage<'_>) -> Result<(), TaskError> {
        let found = self.detect(image).map_err(node_error)?;
        self.found.push(found);
        Ok(())
    }

    fn collect(&mut self) -> Result<Vec<Vec<Detection>>, TaskError> {
        Ok(std::mem::take(&mut self.found))
    }
}
