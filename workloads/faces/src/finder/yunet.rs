//! YuNet, by a plain forward pass: OpenCV 4.6's `FaceDetectorYN` reads only an older layout of its outputs.

use mesh_faces_front::{ModelParams, Params};
use mesh_haar::Size;
use mesh_workload::TaskError;
use opencv::core::{self, Mat, Rect2d, Scalar, Vector};
use opencv::prelude::*;
use opencv::{dnn, imgproc};

use super::FaceFinder;
use crate::codec::{Photo, node_error, one_line};
use crate::face::{Face, Landmarks, Score};

/// Each has a grid of cells this many pixels apart, with these outputs and this many numbers of each in a cell.
const STRIDES: [i32; 3] = [8, 16, 32];
const OUTPUTS: [(&str, usize); 4] = [("cls", 1), ("obj", 1), ("bbox", 4), ("kps", 10)];
/// It was trained on faces of up to about 300 pixels, so larger ones are looked for in a copy with this side.
const OVERVIEW_SIDE: u32 = 320;
const MAX_OVERLAP: f32 = 0.3;
const MAX_CANDIDATES: i32 = 5000;

/// In pixels of the photo.
struct Candidate {
    area: Rect2d,
    score: f32,
    points: [[f64; 2]; 5],
}

pub struct YuNet {
    net: dnn::Net,
    params: Params,
    model: ModelParams,
    found: Vec<Vec<Face>>,
}

impl YuNet {
    pub fn new(file: &[u8], params: Params, model: ModelParams) -> Result<Self, TaskError> {
        let load = || {
            let net = dnn::read_net_from_onnx_buffer(&Vector::from_slice(file))?;
            let mut yunet = Self { net, params, model, found: Vec::new() };
            let blank = Mat::new_rows_cols_with_default(64, 96, core::CV_8UC3, Scalar::default())?;
            yunet.search(&blank, OVERVIEW_SIDE).map(|_| yunet)
        };
        load().map_err(|error| match error.code {
            core::StsNoMem => node_error(error),
            _ => TaskError::Job(format!(
                "OpenCV cannot run the model as YuNet ({:.200}): give --model a YuNet from 2023 or later, not quantised",
                one_line(&error)
            )),
        })
    }

    fn detect(&mut self, photo: &Photo) -> opencv::Result<Vec<Face>> {
        let size = photo.size();
        let side = self.model.side.min(size.width.max(size.height));
        let mut candidates = self.search(photo.colour(), side)?;
        if side > OVERVIEW_SIDE * 3 / 2 {
            candidates.extend(self.search(photo.colour(), OVERVIEW_SIDE)?);
        }
        let (areas, scores) = candidates
            .iter()
            .map(|candidate| (candidate.area, candidate.score))
            .unzip::<_, _, Vec<_>, Vec<_>>();
        let mut kept = Vector::<i32>::new();
        dnn::nms_boxes_f64(&areas.into(), &scores.into(), 0.0, MAX_OVERLAP, &mut kept, 1.0, MAX_CANDIDATES)?;
        let [min, max] = [Some(self.params.min_size), self.params.max_size.filter(|max| !max.contains(&0))];
        let has_size = |face: &Face| {
            min.is_none_or(|[w, h]| face.w >= w.max(1) && face.h >= h.max(1))
                && max.is_none_or(|[w, h]| face.w <= w && face.h <= h)
        };
        let mut faces =
            Vec::from_iter(kept.iter().map(|index| candidates[index as usize].face(size)).filter(has_size));
        faces.sort_by_key(|face| (face.x, face.y, face.w, face.h));
        Ok(faces)
    }

    fn search(&mut self, photo: &Mat, side: u32) -> opencv::Result<Vec<Candidate>> {
        let scale = (f64::from(side) / f64::from(photo.cols().max(photo.rows()))).min(1.0);
        let [width, height] =
            [photo.cols(), photo.rows()].map(|len| (f64::from(len) * scale).round().max(1.0) as i32);
        let [right, bottom] = [width, height].map(|len| (-len).rem_euclid(STRIDES[2]));
        let (mut shrunk, mut padded) = (Mat::default(), Mat::default());
        imgproc::resize(photo, &mut shrunk, core::Size::new(width, height), 0.0, 0.0, imgproc::INTER_AREA)?;
        core::copy_make_border_def(&shrunk, &mut padded, 0, bottom, 0, right, core::BORDER_CONSTANT)?;
        self.net.set_input_def(&dnn::blob_from_image_def(&padded)?)?;
        let names = STRIDES.iter().flat_map(|stride| OUTPUTS.map(|(name, _)| format!("{name}_{stride}")));
        let mut outputs = Vector::<Mat>::new();
        self.net.forward(
            &mut outputs,
            &Vector::<String>::from_iter(Vec::from_iter(names).iter().map(String::as_str)),
        )?;

        let (outputs, mut candidates) = (outputs.to_vec(), Vec::new());
        let enlargement =
            [f64::from(photo.cols()) / f64::from(width), f64::from(photo.rows()) / f64::from(height)];
        for (stride, outputs) in STRIDES.into_iter().zip(outputs.chunks(OUTPUTS.len())) {
            let columns = (padded.cols() / stride) as usize;
            let cells = columns * (padded.rows() / stride) as usize;
            let numbers =
                outputs.iter().map(|output| output.data_typed::<f32>()).collect::<Result<Vec<_>, _>>()?;
            if !numbers.iter().map(|numbers| numbers.len()).eq(OUTPUTS.map(|(_, width)| width * cells)) {
                return Err(opencv::Error::new(core::StsBadSize, "its outputs have other shapes"));
            }
            let pitch = enlargement.map(|factor| factor * f64::from(stride));
            let found = (0..cells)
                .filter_map(|cell| Candidate::of_cell(&numbers, cell, columns, pitch, self.model.min_score));
            candidates.extend(found);
        }
        Ok(candidates)
    }
}

impl Candidate {
    /// Places are offsets from the cell's corner, in cells, and sizes are logarithms.
    fn of_cell(
        outputs: &[&[f32]],
        cell: usize,
        columns: usize,
        pitch: [f64; 2],
        min_score: f64,
    ) -> Option<Self> {
        let score = (outputs[0][cell].clamp(0.0, 1.0) * outputs[1][cell].clamp(0.0, 1.0)).sqrt();
        (f64::from(score) >= min_score).then(|| {
            let (corner, shape) = ([cell % columns, cell / columns], &outputs[2][4 * cell..]);
            let place = |offset: &[f32]| {
                [0, 1].map(|axis| (corner[axis] as f64 + f64::from(offset[axis])) * pitch[axis])
            };
            let ([x, y], [w, h]) =
                (place(shape), [0, 1].map(|axis| f64::from(shape[2 + axis]).exp() * pitch[axis]));
            let points = std::array::from_fn(|point| place(&outputs[3][10 * cell + 2 * point..]));
            Self { area: Rect2d::new(x - w / 2.0, y - h / 2.0, w, h), score, points }
        })
    }

    fn face(&self, size: Size) -> Face {
        let within = |edge: f64, len: u32| (edge.round() as u32).min(len);
        let Rect2d { x, y, width, height } = self.area;
        let (left, top) = (within(x, size.width), within(y, size.height));
        let [right_eye, left_eye, nose, mouth_right, mouth_left] =
            self.points.map(|point| point.map(|at| at.round() as i32));
        Face {
            x: left,
            y: top,
            w: within(x + width, size.width).saturating_sub(left),
            h: within(y + height, size.height).saturating_sub(top),
            score: Score::Confidence((f64::from(self.score) * 1000.0).round() / 1000.0),
            landmarks: Some(Landmarks { right_eye, left_eye, nose, mouth_right, mouth_left }),
        }
    }
}

impl FaceFinder for YuNet {
    fn submit(&mut self, photo: &Photo) -> Result<(), TaskError> {
        let faces = self.detect(photo).map_err(node_error)?;
        self.found.push(faces);
        Ok(())
    }

    fn collect(&mut self) -> Result<Vec<Vec<Face>>, TaskError> {
        Ok(std::mem::take(&mut self.found))
    }
}
