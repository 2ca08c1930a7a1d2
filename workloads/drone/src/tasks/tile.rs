//! Makes all that one tile gives to the map's files.

use mesh_dense::{FILL_REACH, fill, simplify};
use mesh_ground::Raster;
use mesh_idw::Rect;
use mesh_protocols::chunk::{read_value, write_value};
use mesh_workload::{Host, TaskError};

use super::paint::{Sight, WALL};
use crate::grid::{Grid, Sheet, sample};
use crate::model::{CloudPoint, Mesh};
use crate::payload::{Finishing, Layer, Tile};
use crate::rectified::{self, Rectified};

/// In cells. It holds what can hide the tile from its photos, and all that its filling and its triangles depend on.
pub const HALO: i32 = 160;
/// In cells, so that the texture's outer pixels are painted too.
const MARGIN: i32 = 4;
/// A cell is ground within this many metres of the large cells' ground, and its rise over this many of those.
const GROUND: (f32, f32) = (0.2, 0.75);
/// In cells, that a triangle's vertex may be off by.
const MESH_TOLERANCE: f64 = 1.5;
/// The values of [`Layer::Source`].
const MEASURED: f32 = 1.0;
const UNMATCHED: f32 = 2.0;
const UNSEEN: f32 = 3.0;

pub fn finish_tile(finishing: &Finishing, host: &mut dyn Host) -> Result<Tile, TaskError> {
    let Finishing { grid, tile, photos, heights, backdrop } = finishing;
    let photos =
        photos.iter().map(|chunk| read_value(host, chunk.id)).collect::<Result<Vec<Rectified>, _>>()?;
    let (area, near) = (tile.grown(HALO), tile.grown(MARGIN));
    let [wide_surface, wide_ground] = [&backdrop.surface, &backdrop.ground]
        .map(|sheets| Sheet::gather(sheets, area.squares(grid.coarse), host));
    let (measured, wide_surface, wide_ground) =
        (Sheet::gather(heights, area, host)?, wide_surface?, wide_ground?);
    let surface = fill(&measured, grid.coarse, &|cell| wide_surface.get(cell));
    let sight = Sight::of(grid, &surface, near, &photos);
    if sight.overlap.values.iter().all(|&count| count == 0.0) {
        return Ok(Tile::default());
    }
    let pixel_of =
        |cell| -> (i32, i32) { grid.centre(cell).map(|at| (at / grid.pixel).floor() as i32).into() };
    let corners = [(tile.west - 1, tile.south - 1), (tile.east, tile.north)];
    let (own_pixels, pixels) =
        (grid.centred_in(*tile, grid.pixel), Rect::around(corners.into_iter().map(pixel_of)).grown(1));
    let colours = sight.paint(grid, &surface, pixels, &photos, host)?;
    let bare = bare_cells(grid, &measured.cropped(near.grown(FILL_REACH * grid.coarse)), &wide_ground);
    let ground = fill(&bare, grid.coarse, &|cell| wide_ground.get(cell));
    let source =
        Raster::from_fn(near, |cell| match (sight.seen_by.get(cell) < 2.0, measured.get(cell).is_nan()) {
            (true, _) => UNSEEN,
            (_, true) => UNMATCHED,
            _ => MEASURED,
        });

    let point = |cell: (i32, i32)| {
        let [x, y] = grid.centre(cell);
        let [red, green, blue, _] = colours[pixels.index(pixel_of(cell))];
        CloudPoint {
            position: [x as f32, y as f32, measured.get(cell)],
            colour: [red, green, blue],
            is_ground: !bare.get(cell).is_nan(),
        }
    };
    let points = Vec::from_iter(tile.cells().filter(|&cell| source.get(cell) == MEASURED).map(point));
    let own_colours = Vec::from_iter(pixels.rows_of(own_pixels).map(|row| &colours[row])).concat();
    let is_painted = |cell| sight.overlap.get(cell) > 0.0;
    let mesh =
        grid.is_dense.then(|| mesh(grid, *tile, &surface, is_painted, (pixels, &colours))).transpose()?;
    Ok(Tile {
        orthophoto: Sheet::write(own_pixels, &own_colours, |colour| colour[3] > 0, host)?,
        layers: layers(grid, *tile, [&surface, &ground, &source, &sight.overlap], host)?,
        points: points.len() as u32,
        painted: tile.cells().filter(|&cell| is_painted(cell)).count() as u32,
        cloud: Some(write_value(host, &points)?),
        mesh: mesh
            .filter(|mesh| !mesh.triangles.is_empty())
            .map(|mesh| write_value(host, &mesh))
            .transpose()?,
    })
}

/// Those of the measured cells that are ground.
fn bare_cells(grid: &Grid, measured: &Raster, ground: &Raster) -> Raster {
    let ceiling = Raster::from_fn(ground.cells, |(x, y)| {
        let rise =
            |[one, other]: [(i32, i32); 2]| ((ground.get(one) - ground.get(other)).abs() / 2.0).max(0.0);
        ground.get((x, y))
            + GROUND.0
            + GROUND.1 * (rise([(x - 1, y), (x + 1, y)]) + rise([(x, y - 1), (x, y + 1)]))
    });
    Raster::from_fn(measured.cells, |cell| {
        let (height, place) = (
            measured.get(cell),
            <[i32; 2]>::from(cell).map(|at| (f64::from(at) + 0.5) / f64::from(grid.coarse)),
        );
        if !height.is_nan() && height <= sample(&ceiling, place, f32::MAX) { height } else { f32::NAN }
    })
}

/// Takes a raster for each of [`Layer::ALL`].
fn layers(
    grid: &Grid,
    tile: Rect,
    rasters: [&Raster; 4],
    host: &mut dyn Host,
) -> Result<[Option<Sheet>; 4], TaskError> {
    let (cells, wall) = (grid.centred_in(tile, grid.model_cell), WALL * grid.cell as f32);
    let mut sampled = Layer::ALL.map(|layer| {
        let place =
            |cell| <[i32; 2]>::from(cell).map(|at| (f64::from(at) + 0.5) * grid.model_cell / grid.cell);
        Raster::from_fn(cells, |cell| {
            sample(rasters[layer as usize], place(cell), if layer.has_heights() { wall } else { -1.0 })
        })
    });
    let [surface, ground, _, overlap] = &mut sampled;
    ground.combine(surface, f32::min);
    let (painted, mut sheets) = (overlap.map(|count| if count > 0.0 { count } else { f32::NAN }), [None; 4]);
    for (raster, sheet) in sampled.iter_mut().zip(&mut sheets) {
        raster.mask(&painted);
        *sheet = Sheet::of(raster, host)?;
    }
    Ok(sheets)
}

fn mesh(
    grid: &Grid,
    tile: Rect,
    surface: &Raster,
    is_painted: impl Fn((i32, i32)) -> bool,
    (pixels, colours): (Rect, &[[u8; 4]]),
) -> Result<Mesh, TaskError> {
    let mut triangles = simplify(surface, tile, (MESH_TOLERANCE * grid.cell) as f32);
    triangles.retain(|corners| corners.iter().all(|&cell| is_painted(cell)));
    let (area, mut vertices) = (tile.grown(1), Vec::new());
    let mut numbers = vec![None; area.area()];
    let mut number = |cell| {
        *numbers[area.index(cell)].get_or_insert_with(|| {
            let [x, y] = grid.centre(cell);
            let across = (x / grid.pixel - f64::from(pixels.west)) / pixels.width() as f64;
            let down = (f64::from(pixels.north) - y / grid.pixel) / pixels.height() as f64;
            vertices.push(([x as f32, y as f32, surface.get(cell)], [across as f32, down as f32]));
            vertices.len() as u32 - 1
        })
    };
    let triangles = triangles.into_iter().map(|corners| corners.map(&mut number)).collect();
    let rows = colours.chunks(pixels.width()).rev().flatten();
    let texture =
        rectified::encode(pixels, &Vec::from_iter(rows.map(|&[red, green, blue, _]| [red, green, blue])))?;
    Ok(Mesh { vertices, triangles, texture })
}
