//! A photo that is laid on the level of its ground, north up, and stored in pieces. So a tile reads only what it needs.

use bytes::Bytes;
use image::codecs::jpeg::JpegEncoder;
use image::{ExtendedColorType, ImageFormat, RgbImage};
use mesh_dense::{Eye, PIXELS_A_CELL, resample};
use mesh_ground::Raster;
use mesh_idw::Rect;
use mesh_isa::Isa;
use mesh_protocols::ChunkRef;
use mesh_protocols::chunk::{read_value, write_value};
use mesh_workload::{Host, TaskError};
use nalgebra::Point3;
use serde::{Deserialize, Serialize};

use crate::model::Camera;

/// In pixels.
const PIECE: i32 = 256;
/// A chunk has this many pieces each way, and one more that shows them all at this much less.
pub const REDUCTION: i32 = 4;
const QUALITY: u8 = 92;
/// The photo is projected at the corners of squares of this many pixels, and evenly between those.
const STEP: i32 = mesh_dense::SQUARE as i32;
const MAX_SAMPLES: f64 = 8.0;

#[derive(Serialize, Deserialize)]
pub struct Rectified {
    pub camera: Camera,
    pub cell: f64,
    /// Each holds [`Pieces`].
    pub chunks: Vec<(Rect, ChunkRef)>,
}

/// JPEGs with their rows from the south. Those that the photo does not reach are empty.
#[derive(Serialize, Deserialize)]
pub struct Pieces {
    pub whole: Vec<Bytes>,
    pub reduced: Bytes,
}

pub struct Colours {
    pub pixels: Rect,
    pub values: Vec<[u8; 3]>,
}

pub fn encode(pixels: Rect, colours: &[[u8; 3]]) -> Result<Bytes, TaskError> {
    let (mut jpeg, width, height) = (Vec::new(), pixels.width() as u32, pixels.height() as u32);
    JpegEncoder::new_with_quality(&mut jpeg, QUALITY)
        .encode(colours.as_flattened(), width, height, ExtendedColorType::Rgb8)
        .map_err(|error| TaskError::Job(format!("cannot encode a piece of a photo: {error}")))?;
    Ok(jpeg.into())
}

fn pieces_of(pixels: Rect, side: i32) -> impl Iterator<Item = Rect> {
    pixels.squares(side).cells().map(move |piece| Rect::of_cell(piece).scaled(side))
}

impl Rectified {
    pub fn make(
        photo: &RgbImage,
        camera: &Camera,
        cell: f64,
        host: &mut dyn Host,
    ) -> Result<Self, TaskError> {
        let mut rectified = Self { camera: camera.clone(), cell, chunks: Vec::new() };
        let isa = Isa::wanted().map_err(TaskError::Node)?;
        let footprint = camera.footprint(cell / f64::from(PIXELS_A_CELL));
        for pixels in pieces_of(footprint, PIECE * REDUCTION) {
            let small = pixels.squares(REDUCTION);
            let (mut whole, mut sums) = (Vec::new(), vec![[0_u16; 3]; small.area()]);
            for piece in pieces_of(pixels, PIECE) {
                let colours =
                    if piece.within(footprint).is_empty() { None } else { rectified.lay(photo, piece, isa) };
                for ((x, y), colour) in piece.cells().zip(colours.iter().flatten()) {
                    let sum = &mut sums[small.index((x.div_euclid(REDUCTION), y.div_euclid(REDUCTION)))];
                    (0..3).for_each(|channel| sum[channel] += u16::from(colour[channel]));
                }
                whole.push(colours.map_or(Ok(Bytes::new()), |colours| encode(piece, &colours))?);
            }
            if whole.iter().any(|jpeg| !jpeg.is_empty()) {
                let means = Vec::from_iter(
                    sums.iter().map(|sum| sum.map(|sum| (sum / REDUCTION.pow(2) as u16) as u8)),
                );
                rectified
                    .chunks
                    .push((pixels, write_value(host, &Pieces { whole, reduced: encode(small, &means)? })?));
            }
        }
        Ok(rectified)
    }

    /// In cells that are `reduction` times as large.
    pub fn eye(&self, reduction: i32) -> Eye {
        let side = self.cell * f64::from(reduction);
        Eye { centre: (self.camera.centre() / side).into(), plane: self.camera.ground / side }
    }

    /// Where the photo shows a corner of pixels.
    fn project(&self, (x, y): (i32, i32)) -> Option<[f64; 2]> {
        let [x, y] = [x, y].map(|at| f64::from(at) * self.cell / f64::from(PIXELS_A_CELL));
        self.camera.project(Point3::new(x, y, self.camera.ground))
    }

    /// Only the squares that touch the photo are filled. Their other pixels repeat its edge.
    fn lay(&self, photo: &RgbImage, piece: Rect, isa: Isa) -> Option<Vec<[u8; 3]>> {
        let squares = piece.squares(STEP);
        let corners = Rect { east: squares.east + 1, north: squares.north + 1, ..squares };
        let places = Vec::from_iter(corners.cells().map(|(x, y)| self.project((x * STEP, y * STEP))));
        let mut colours = None;
        for (x, y) in squares.cells() {
            let [Some(a), Some(b), Some(c), Some(d)] = [(0, 0), (1, 0), (0, 1), (1, 1)]
                .map(|(east, north)| places[corners.index((x + east, y + north))])
            else {
                continue;
            };
            // A pixel that covers several of the photo's takes their mean.
            let covered = (b[0] - a[0]).hypot(b[1] - a[1]);
            if [a, b, c, d].iter().all(|&place| self.camera.lens.margin(place) < -covered) {
                continue;
            }
            let samples = (covered / f64::from(STEP)).round().clamp(1.0, MAX_SAMPLES) as usize;
            let square = resample(
                photo,
                photo.width() as usize,
                [a, b, c, d].map(|place| place.map(|at| at as f32)),
                samples,
                isa,
            );
            let colours = colours.get_or_insert_with(|| vec![[0; 3]; piece.area()]);
            for (to, row) in piece.rows_of(Rect::of_cell((x, y)).scaled(STEP)).zip(square) {
                colours[to].copy_from_slice(&row);
            }
        }
        colours
    }

    /// As much of a window as it has. `reduction` is 1 or [`REDUCTION`].
    pub fn read(&self, window: Rect, reduction: i32, host: &mut dyn Host) -> Result<Colours, TaskError> {
        let pixels = window.within(
            self.chunks.iter().fold(Rect::EMPTY, |all, (pixels, _)| all.union(pixels.squares(reduction))),
        );
        let mut values = vec![[0; 3]; pixels.area()];
        for (own, chunk) in
            self.chunks.iter().filter(|(own, _)| !own.squares(reduction).within(pixels).is_empty())
        {
            let Pieces { whole, reduced } = read_value(host, chunk.id)?;
            for (piece, jpeg) in pieces_of(own.squares(reduction), PIECE).zip(if reduction == 1 {
                whole
            } else {
                vec![reduced]
            }) {
                let shared = piece.within(pixels);
                if shared.is_empty() || jpeg.is_empty() {
                    continue;
                }
                let decoded = image::load_from_memory_with_format(&jpeg, ImageFormat::Jpeg)
                    .map(|image| image.into_rgb8());
                let decoded = decoded.ok().filter(|image| image.len() == 3 * piece.area());
                let decoded =
                    decoded.ok_or_else(|| TaskError::Job("a piece of a photo is out of shape".into()))?;
                for (to, from) in pixels.rows_of(shared).zip(piece.rows_of(shared)) {
                    values[to].copy_from_slice(&decoded.as_chunks().0[from]);
                }
            }
        }
        Ok(Colours { pixels, values })
    }

    /// Empty beyond the photo's edge.
    pub fn grey(&self, window: Rect, reduction: i32, host: &mut dyn Host) -> Result<Raster, TaskError> {
        let Colours { pixels, values } = self.read(window, reduction, host)?;
        let grey = |[red, green, blue]: [u8; 3]| {
            0.3 * f32::from(red) + 0.59 * f32::from(green) + 0.11 * f32::from(blue) - 128.0
        };
        let (mut grey, side) =
            (Raster { cells: pixels, values: values.into_iter().map(grey).collect() }, STEP / 2);
        for square in pieces_of(pixels, side) {
            let centre =
                self.project(((square.west + side / 2) * reduction, (square.south + side / 2) * reduction));
            let reach = f64::from(side * reduction) * self.cell / self.camera.ground_pixel() / 2.0;
            if !centre.is_some_and(|centre| self.camera.lens.margin(centre) > reach) {
                pixels.rows_of(square.within(pixels)).for_each(|row| grey.values[row].fill(f32::NAN));
            }
        }
        Ok(grey)
    }
}
