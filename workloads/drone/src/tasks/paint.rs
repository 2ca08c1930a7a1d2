//! Paints one tile of the orthophoto. Each place takes the photo that sees it best, blended with those nearly as good.

use image::RgbImage;
use mesh_idw::Rect;
use mesh_protocols::chunk::write_bytes;
use mesh_workload::{Host, TaskError};
use nalgebra::Point3;

use super::surface::Surface;
use crate::model::{Camera, MAX_SLANT};
use crate::payload::{Painting, Sheet};
use crate::photo;

/// Photos are projected at the corners of squares of this many pixels, and evenly between those.
const STEP: i32 = 16;
const SHEET_SIDE: i32 = 512;
const MAX_TILE_PIXELS: usize = 1 << 22;
/// A photo counts where its view is at least this share as good as the best.
const BLEND_SHARE: f64 = 0.8;
const MAX_SAMPLES: f32 = 4.0;

/// Where a corner lies in a photo, and the photo's weight there.
type Corner = Option<[f32; 3]>;

pub fn paint(painting: &Painting, host: &mut dyn Host) -> Result<Vec<Sheet>, TaskError> {
    let Painting { pixels, pixel_side, photos, .. } = painting;
    if pixels.area() > MAX_TILE_PIXELS || pixels.squares(SHEET_SIDE).scaled(SHEET_SIDE) != *pixels {
        return Err(TaskError::Job("a tile of the orthophoto is out of shape".into()));
    }
    let (surface, squares) = (Surface::read(painting, host)?, pixels.squares(STEP));
    let corners = Rect { east: squares.east + 1, north: squares.north + 1, ..squares };
    let metres = |corner: i32| f64::from(corner * STEP) * pixel_side;
    let ground = Vec::from_iter(corners.cells().map(|(east, north)| surface.at(metres(east), metres(north))));
    let mut best = vec![0.0_f64; ground.len()];
    for (_, camera) in photos {
        let views = ground.iter().map(|place| view(camera, (*place)?));
        best.iter_mut()
            .zip(views)
            .for_each(|(best, view)| *best = view.map_or(*best, |(_, quality)| quality.max(*best)));
    }
    let mut sums = vec![[0.0_f32; 4]; pixels.area()];
    for (record, camera) in photos {
        let corner = |(place, best): (&Option<Point3<f64>>, &f64)| {
            let ([x, y], quality) = view(camera, (*place)?)?;
            Some([x, y, (quality / best - BLEND_SHARE).max(0.0).powi(2)].map(|value| value as f32))
        };
        let seen: Vec<Corner> = ground.iter().zip(&best).map(corner).collect();
        if seen.iter().flatten().any(|corner| corner[2] > 0.0) {
            let photo = photo::decode(&record.read(host)?).map_err(TaskError::Node)?;
            for (east, north) in squares.cells() {
                let own =
                    [(0, 0), (1, 0), (0, 1), (1, 1)].map(|(x, y)| seen[corners.index((east + x, north + y))]);
                lay(&photo, camera, own, Rect::of_cell((east, north)).scaled(STEP), (*pixels, &mut sums));
            }
            host.show_progress();
        }
    }
    store(*pixels, &sums, host)
}

/// Where the photo shows a place, and how well: best from straight above, and not at all at its edges.
fn view(camera: &Camera, place: Point3<f64>) -> Option<([f64; 2], f64)> {
    let (at, from) =
        (camera.lens.project(camera.pose.inverse_transform_point(&place))?, camera.centre() - place);
    let inside =
        |axis: usize| (1.0 - (2.0 * at[axis] / f64::from(camera.lens.size[axis]) - 1.0).powi(4)).max(0.0);
    let steepness = (1.0 - from.xy().norm() / (MAX_SLANT * from.z.min(camera.height()).max(0.0))).max(0.0);
    Some((at, inside(0) * inside(1) * steepness * steepness))
}

/// Adds the photo's weighted colours over one square. Its corners are the southern two and then the northern.
fn lay(
    photo: &RgbImage,
    camera: &Camera,
    corners: [Corner; 4],
    square: Rect,
    (tile, sums): (Rect, &mut [[f32; 4]]),
) {
    let [Some(south_west), Some(south_east), Some(north_west), Some(north_east)] = corners else { return };
    if corners.iter().flatten().all(|corner| corner[2] == 0.0) {
        return;
    }
    let between = |one: [f32; 3], other: [f32; 3], share: f32| {
        [0, 1, 2].map(|at| one[at] + (other[at] - one[at]) * share)
    };
    // A pixel that covers several of the photo's takes their mean.
    let covered = (south_east[0] - south_west[0]).hypot(south_east[1] - south_west[1]) / STEP as f32;
    let (samples, gains) =
        (covered.round().clamp(1.0, MAX_SAMPLES) as i32, camera.gains.map(|gain| gain as f32));
    let share = |sample: i32| (sample as f32 + 0.5) / (STEP * samples) as f32;
    for row in 0..STEP * samples {
        let (west, east) =
            (between(south_west, north_west, share(row)), between(south_east, north_east, share(row)));
        for column in 0..STEP * samples {
            let [x, y, weight] = between(west, east, share(column));
            let Some(colour) = sample(photo, x, y) else { continue };
            let (sum, weight) = (
                &mut sums[tile.index((square.west + column / samples, square.south + row / samples))],
                weight / (samples * samples) as f32,
            );
            (0..3).for_each(|channel| sum[channel] += weight * gains[channel] * colour[channel]);
            sum[3] += weight;
        }
    }
}

fn sample(photo: &RgbImage, x: f32, y: f32) -> Option<[f32; 3]> {
    let (x, y) = (x - 0.5, y - 0.5);
    let (column, row, width) = (x as usize, y as usize, photo.width() as usize);
    if !(x >= 0.0 && y >= 0.0 && column < width - 1 && row < photo.height() as usize - 1) {
        return None;
    }
    let (across, down, bytes) =
        (x - column as f32, y - row as f32, &photo.as_raw()[3 * (row * width + column)..]);
    let along = |at: usize| f32::from(bytes[at]) * (1.0 - across) + f32::from(bytes[at + 3]) * across;
    Some([0, 1, 2].map(|channel| along(channel) * (1.0 - down) + along(channel + 3 * width) * down))
}

fn store(tile: Rect, sums: &[[f32; 4]], host: &mut dyn Host) -> Result<Vec<Sheet>, TaskError> {
    let mut sheets = Vec::new();
    for square in tile.squares(SHEET_SIDE).cells().map(|square| Rect::of_cell(square).scaled(SHEET_SIDE)) {
        let pixels = Rect::around(square.cells().filter(|&pixel| sums[tile.index(pixel)][3] > 0.0));
        if !pixels.is_empty() {
            let shown = |sum: &[f32; 4]| {
                [sum[0], sum[1], sum[2], 255.0 * sum[3]].map(|value| (value / sum[3] + 0.5) as u8)
            };
            let bytes = tile.rows_of(pixels).rev().flat_map(|row| sums[row].iter().flat_map(shown));
            sheets.push(Sheet { pixels, chunk: write_bytes(host, Vec::from_iter(bytes))? });
        }
    }
    Ok(sheets)
}
