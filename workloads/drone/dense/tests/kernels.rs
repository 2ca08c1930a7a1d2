//! The kernels, on a slope with a box on it.

use std::collections::BTreeMap;

use mesh_dense::{Block, Eye, Trust, View, fill, find_heights, shadows, shrink, simplify};
use mesh_ground::Raster;
use mesh_idw::Rect;
use mesh_isa::Isa;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const AREA: Rect = Rect { west: -32, south: -32, east: 64, north: 32 };
const BOX: Rect = Rect { west: -10, south: -12, east: 14, north: 12 };
const ROOF: f64 = 20.3;
/// Its waves differ from photo to photo.
const POND: Rect = Rect { west: 36, south: -20, east: 60, north: 20 };
const FLIGHT: f64 = 400.0;

fn height(x: f64, y: f64) -> f64 {
    if BOX.contains((x.floor() as i32, y.floor() as i32)) { ROOF } else { 0.05 * x }
}

fn surface() -> Raster {
    Raster::from_fn(AREA.grown(96), |(x, y)| height(f64::from(x) + 0.5, f64::from(y) + 0.5) as f32)
}

fn view(number: u64, [east, north]: [f64; 2]) -> View {
    let (eye, pixels) = (Eye { centre: [east, north, FLIGHT], plane: 0.0 }, AREA.grown(24).scaled(2));
    let [grain, waves] = [9, number].map(|seed| {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        Raster::from_fn(pixels, |_| random.random_range(-60.0..60.0))
    });
    let grey = Raster::from_fn(pixels, |(column, row)| {
        let at = |z: f64| {
            [(column, east), (row, north)]
                .map(|(pixel, centre)| centre + (f64::from(pixel) / 2.0 + 0.25 - centre) / eye.ratio(z))
        };
        let mut heights = (-100..=420).rev().map(|step| f64::from(step) / 20.0);
        let [x, y] = at(heights.find(|&z| height(at(z)[0], at(z)[1]) >= z).unwrap());
        let (cell, [across, up]) =
            ((x.floor() as i32, y.floor() as i32), [x, y].map(|at| (at - at.floor()) as f32));
        let source = if POND.contains(cell) { &waves } else { &grain };
        let along = |y| source.get((cell.0, y)) * (1.0 - across) + source.get((cell.0 + 1, y)) * across;
        along(cell.1) * (1.0 - up) + along(cell.1 + 1) * up + 5.0 * number as f32
    });
    View { eye, grey }
}

fn share(cells: impl Iterator<Item = (i32, i32)>, holds: impl Fn((i32, i32)) -> bool) -> f64 {
    let (passed, all) = cells.fold((0, 0), |(passed, all), cell| (passed + u32::from(holds(cell)), all + 1));
    f64::from(passed) / f64::from(all)
}

mesh_isa::test_each_isa!(heights_are_right_beside_walls_and_absent_on_water);

fn heights_are_right_beside_walls_and_absent_on_water(isa: Isa) {
    let places = [[0.0, 0.0], [-120.0, 0.0], [120.0, 10.0], [0.0, -100.0], [10.0, 100.0]];
    let views = Vec::from_iter((0..).zip(places).map(|(number, place)| view(number, place)));
    // Neighbours try different levels.
    let blocks = Vec::from_iter((0..6).map(|number| Block {
        levels: (-5 - 3 * number..8).chain(15..26 + number).collect(),
        floor: -5,
        views: (0..5).collect(),
    }));
    let find =
        |isa| find_heights(AREA, &blocks, &views, Trust { min_correlation: 0.6, min_evidence: 6.0 }, isa);
    let (found, truth) = (find(isa), surface());
    let is_right = |cell| (found.get(cell) - truth.get(cell)).abs() < 0.4;
    // The outer cells lack the neighbours to be trusted.
    assert!(share(AREA.grown(-1).cells().filter(|&cell| !POND.grown(2).contains(cell)), is_right) > 0.98);
    assert!(share(BOX.cells(), is_right) > 0.9);
    assert!(share(POND.grown(-2).cells(), |cell| found.get(cell).is_nan()) > 0.95);
    let bits = |raster: &Raster| Vec::from_iter(raster.values.iter().map(|value| value.to_bits()));
    assert!(bits(&found) == bits(&find(Isa::Portable)));
}

#[test]
fn a_hole_takes_the_height_of_its_rim_in_whichever_tile() {
    let mut known = surface();
    BOX.grown(-2)
        .cells()
        .chain(POND.cells())
        .for_each(|cell| known.values[known.cells.index(cell)] = f32::NAN);
    let coarse = fill(&shrink(&known, 8), 16, &|_| 0.0);
    let [whole, part] =
        [known.cells, AREA.grown(64)].map(|area| fill(&known.cropped(area), 8, &|cell| coarse.get(cell)));
    let truth = surface();
    assert!(
        AREA.cells()
            .all(|cell| (whole.get(cell) - truth.get(cell)).abs() < 0.3 && whole.get(cell) == part.get(cell))
    );
}

#[test]
fn a_box_hides_the_ground_behind_it_and_no_more() {
    for nadir in [(-200, 0), (150, 120), (0, 0), (-30, -170)] {
        let hidden = shadows(&surface(), AREA, nadir, FLIGHT as f32, 1.0);
        let is_hidden = |(x, y): (i32, i32)| {
            let (x, y) = (f64::from(x) + 0.5, f64::from(y) + 0.5);
            let on_the_way = |share: f64| {
                let toward = |from: f64, to: f64| from + (to - from) * share;
                height(toward(x, f64::from(nadir.0) + 0.5), toward(y, f64::from(nadir.1) + 0.5))
                    > toward(height(x, y) + 1.0, FLIGHT)
            };
            (0..200).any(|step| on_the_way(f64::from(step) / 2000.0))
        };
        // An edge may be a cell off.
        let truth = Raster::from_fn(AREA.grown(1), |cell| u8::from(is_hidden(cell)).into());
        let is_right =
            |cell| Rect::of_cell(cell).grown(1).cells().any(|near| truth.get(near) == hidden.get(cell));
        assert!(AREA.cells().all(is_right), "{nadir:?}");
    }
}

#[test]
fn tiles_of_triangles_meet_without_a_crack() {
    let (surface, mut edges, mut doubled_area) = (surface(), BTreeMap::new(), 0);
    let triangles = Vec::from_iter(Block::all(AREA).flat_map(|tile| simplify(&surface, tile, 0.5)));
    for &[a, b, c] in &triangles {
        doubled_area += (b.0 - a.0) * (c.1 - a.1) - (b.1 - a.1) * (c.0 - a.0);
        [(a, b), (b, c), (c, a)]
            .into_iter()
            .for_each(|(from, to)| *edges.entry((from.min(to), from.max(to))).or_insert(0) += 1);
    }
    let is_outer =
        |(x, y): (i32, i32)| [AREA.west, AREA.east].contains(&x) || [AREA.south, AREA.north].contains(&y);
    assert!(edges.iter().all(|(&(from, to), &count)| count == 2 || is_outer(from) && is_outer(to)));
    assert!(doubled_area as usize == 2 * AREA.area() && triangles.len() < AREA.area() / 4);
    assert!(edges.keys().any(|&(from, to)| (from.0, to.0) == (BOX.east - 1, BOX.east)));
}
