//! YuNet, by a plain forward pass: OpenCV 4.6's `FaceDetectorYN` reads only an older layout of its outputs.

use mesh_faces_cli::{ModelParams, Params};
use mesh_haar::Size;
use mesh_workload::TaskError;
use opencv::core::{self, Mat, Point2d, Rect2d, Scalar, Vector};
use opencv::prelude::*;
use opencv::{dnn, imgproc};

use super::FaceFinder;
use super::views::{self, View};
use crate::codec::{Photo, node_error, one_line};
use crate::face::{Face, Landmarks, Score};

/// Each has a grid of cells this many pixels apart, with these outputs and this many numbers of each in a cell.
const STRIDES: [i32; 3] = [8, 16, 32];
const OUTPUTS: [(&str, usize); 4] = [("cls", 1), ("obj", 1), ("bbox", 4), ("kps", 10)];
const MAX_OVERLAP: f32 = 0.3;
/// A fax makes its greys of black and white dots, which hide half of its faces until blended over this many pixels.
const DOT_BLENDING: f64 = 1.5;
const DARK: f64 = 128.0;
/// In this order, the network meets each of the two shapes once.
const QUARTER_TURNS: [u8; 4] = [0, 2, 1, 3];

/// In pixels of the photo.
struct Candidate {
    area: Rect2d,
    score: f32,
    points: [[f64; 2]; 5],
}

pub struct YuNet {
    net: dnn::Net,
    model: ModelParams,
    min_size: [u32; 2],
    max_size: Option<[u32; 2]>,
    found: Vec<Vec<Face>>,
}

impl YuNet {
    pub fn new(file: &[u8], params: &Params, model: ModelParams) -> Result<Self, TaskError> {
        let load = || {
            let net = dnn::read_net_from_onnx_buffer(&Vector::from_slice(file))?;
            let (min_size, max_size) = (params.min_size, params.max_size.filter(|max| !max.contains(&0)));
            let mut yunet = Self { net, model, min_size, max_size, found: Vec::new() };
            let blank = Mat::new_rows_cols_with_default(64, 96, core::CV_8UC3, Scalar::default())?;
            yunet.search(&blank, 96).map(|_| yunet)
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
        let (size, mut candidates) = (photo.size(), Vec::new());
        let (mut image, mut blended) = (photo.colour(), Mat::default());
        if self.model.is_thorough && image.data_bytes()?.iter().all(|level| matches!(level, 0 | 255)) {
            imgproc::gaussian_blur_def(image, &mut blended, core::Size::default(), DOT_BLENDING)?;
            image = &blended;
        }
        // Anyone can brighten a dark photo, and see the faces that it hid from the network.
        let mut brightened = Mat::default();
        if self.model.is_thorough
            && let brightest @ 1.0..DARK = core::norm(image, core::NORM_INF, &core::no_array())?
        {
            image.convert_to(&mut brightened, core::CV_8U, 255.0 / brightest, 0.0)?;
            image = &brightened;
        }
        let longest = size.width.max(size.height).min(self.model.side.unwrap_or(u32::MAX));
        for side in views::sides(longest, self.model.is_thorough) {
            candidates.extend(self.search(image, side)?);
        }
        let (areas, scores) = candidates
            .iter()
            .map(|candidate| (candidate.area, candidate.score))
            .unzip::<_, _, Vec<_>, Vec<_>>();
        let mut kept = Vector::<i32>::new();
        dnn::nms_boxes_f64_def(&areas.into(), &scores.into(), 0.0, MAX_OVERLAP, &mut kept)?;
        let [min_width, min_height] = self.min_size.map(|len| len.max(1));
        let has_size = |face: &Face| {
            face.w >= min_width
                && face.h >= min_height
                && self.max_size.is_none_or(|[w, h]| face.w <= w && face.h <= h)
        };
        let mut faces =
            Vec::from_iter(kept.iter().map(|index| candidates[index as usize].face(size)).filter(has_size));
        faces.sort_by_key(|face| (face.x, face.y, face.w, face.h));
        Ok(faces)
    }

    /// Searches every view of the photo, at the size at which its longer side is `side`.
    fn search(&mut self, photo: &Mat, side: u32) -> opencv::Result<Vec<Candidate>> {
        let scale = f64::from(side) / f64::from(photo.cols().max(photo.rows()));
        let [width, height] =
            [photo.cols(), photo.rows()].map(|len| (f64::from(len) * scale).round().max(1.0) as i32);
        let (size, mut shrunk) = (core::Size::new(width, height), Mat::default());
        let image = if scale < 1.0 {
            imgproc::resize(photo, &mut shrunk, size, 0.0, 0.0, imgproc::INTER_AREA)?;
            &shrunk
        } else {
            photo
        };
        let (tiles, mut candidates) = (views::tiles(size), Vec::new());
        for quarter_turns in QUARTER_TURNS.into_iter().take(if self.model.is_thorough { 4 } else { 1 }) {
            for &tile in &tiles {
                let view = View { photo: photo.size()?, image: size, tile, quarter_turns };
                self.look(&cut_out(image, &view)?, &view, &mut candidates)?;
            }
        }
        Ok(candidates)
    }

    fn look(&mut self, input: &Mat, view: &View, candidates: &mut Vec<Candidate>) -> opencv::Result<()> {
        self.net.set_input_def(&dnn::blob_from_image_def(input)?)?;
        let names = STRIDES.iter().flat_map(|stride| OUTPUTS.map(|(name, _)| format!("{name}_{stride}")));
        let mut outputs = Vector::<Mat>::new();
        self.net.forward(
            &mut outputs,
            &Vector::<String>::from_iter(Vec::from_iter(names).iter().map(String::as_str)),
        )?;
        for (stride, outputs) in STRIDES.into_iter().zip(outputs.to_vec().chunks(OUTPUTS.len())) {
            let columns = (input.cols() / stride) as usize;
            let cells = columns * (input.rows() / stride) as usize;
            let numbers =
                outputs.iter().map(|output| output.data_typed::<f32>()).collect::<Result<Vec<_>, _>>()?;
            if !numbers.iter().map(|numbers| numbers.len()).eq(OUTPUTS.map(|(_, width)| width * cells)) {
                return Err(opencv::Error::new(core::StsBadSize, "its outputs have other shapes"));
            }
            let grid = Grid { numbers: &numbers, columns, stride: stride.into() };
            candidates.extend((0..cells).filter_map(|cell| grid.candidate(cell, self.model.min_score, view)));
        }
        Ok(())
    }
}

/// The view's pixels, padded to whole cells.
fn cut_out(image: &Mat, view: &View) -> opencv::Result<Mat> {
    let (tile, mut turned, mut padded) = (image.roi(view.tile)?, Mat::default(), Mat::default());
    match view.quarter_turns {
        0 => tile.copy_to(&mut turned)?,
        1 => core::rotate(&tile, &mut turned, core::ROTATE_90_CLOCKWISE)?,
        2 => core::rotate(&tile, &mut turned, core::ROTATE_180)?,
        _ => core::rotate(&tile, &mut turned, core::ROTATE_90_COUNTERCLOCKWISE)?,
    }
    let [right, bottom] = [turned.cols(), turned.rows()].map(|len| (-len).rem_euclid(STRIDES[2]));
    core::copy_make_border_def(&turned, &mut padded, 0, bottom, 0, right, core::BORDER_CONSTANT)?;
    Ok(padded)
}

/// The [`OUTPUTS`] of one stride.
struct Grid<'a> {
    numbers: &'a [&'a [f32]],
    columns: usize,
    stride: f64,
}

impl Grid<'_> {
    /// Places are offsets from the cell's corner, in cells, and sizes are logarithms.
    fn candidate(&self, cell: usize, min_score: f64, view: &View) -> Option<Candidate> {
        let Self { numbers, columns, stride } = *self;
        let score = (numbers[0][cell].clamp(0.0, 1.0) * numbers[1][cell].clamp(0.0, 1.0)).sqrt();
        let score = (f64::from(score) >= min_score).then_some(score)?;
        let (corner, shape) = ([cell % columns, cell / columns], &numbers[2][4 * cell..]);
        let place =
            |offset: &[f32]| [0, 1].map(|axis| (corner[axis] as f64 + f64::from(offset[axis])) * stride);
        let ([x, y], [w, h]) = (place(shape), [2, 3].map(|at| f64::from(shape[at]).exp() * stride));
        let corners = [-0.5, 0.5].map(|half| [x + half * w, y + half * h]);
        if corners.iter().any(|&corner| view.is_at_seam(corner)) {
            return None;
        }
        let [from, to] = corners.map(|corner| view.in_photo(corner)).map(|[x, y]| Point2d::new(x, y));
        let points = std::array::from_fn(|point| view.in_photo(place(&numbers[3][10 * cell + 2 * point..])));
        Some(Candidate { area: Rect2d::from_points(from, to), score, points })
    }
}

impl Candidate {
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
            page: None,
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
