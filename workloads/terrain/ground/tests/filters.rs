//! The filters against their definitions, and their reaches.

use mesh_ground::{Fit, Opening, Raster, Samples, hillshade, maximum, minimum};
use mesh_idw::Rect;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

fn noise(cells: Rect, share: f64) -> Raster {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(cells.area() as u64);
    Raster::from_fn(
        cells,
        |_| if random.random_bool(share) { random.random_range(-3.0..3.0) } else { f32::NAN },
    )
}

fn assert_near(found: &Raster, expected: &Raster, tolerance: f32) {
    for cell in found.cells.cells() {
        let (found, expected) = (found.get(cell), expected.get(cell));
        assert!(
            (found - expected).abs() <= tolerance || found.is_nan() && expected.is_nan(),
            "{cell:?}: {found} for {expected}"
        );
    }
}

fn centres(cells: Rect) -> Raster {
    Raster::from_fn(cells, |_| Samples::place([128, 128]))
}

#[test]
fn windows_follow_their_definition() {
    for (width, height, share, reach) in
        [(1, 1, 1.0, 3), (37, 18, 0.8, 0), (37, 18, 0.8, 1), (19, 40, 0.02, 4), (33, 5, 0.5, 20)]
    {
        let raster = noise(Rect::sized(width, height).moved((-7, 3)), share);
        let by_definition = |pick: fn(f32, f32) -> f32| {
            Raster::from_fn(raster.cells, |cell| {
                Rect::of_cell(cell).grown(reach).cells().map(|near| raster.get(near)).fold(f32::NAN, pick)
            })
        };
        assert_near(&minimum(&raster, reach), &by_definition(f32::min), 0.0);
        assert_near(&maximum(&raster, reach), &by_definition(f32::max), 0.0);
    }
}

#[test]
fn a_fit_carries_a_slope_across_a_gap() {
    let cells = Rect::sized(90, 70).moved((-40, 1_000_000));
    let (plane, gap) = (
        Raster::from_fn(cells, |(x, y)| 3000.0 + 0.5 * x as f32 - 0.25 * (y - cells.south) as f32),
        cells.grown(-20),
    );
    let heights = Raster::from_fn(cells, |cell| if gap.contains(cell) { f32::NAN } else { plane.get(cell) });
    let fit = Fit::new(Samples { heights: &heights, places: None }, 16);
    assert_near(&Raster::from_fn(cells, |cell| fit.height(cell)), &plane, 0.08);
}

#[test]
fn an_opening_removes_a_building_and_trees_from_a_slope() {
    let (cells, building) = (Rect::sized(120, 100), Rect::sized(24, 40).moved((50, 30)));
    let (slope, trees) =
        (Raster::from_fn(cells, |(x, y)| 0.3 * x as f32 + 0.1 * y as f32), noise(cells, 0.2));
    let lowest = Raster::from_fn(cells, |cell| {
        if building.contains(cell) { 38.0 } else { slope.get(cell) + (trees.get(cell) + 6.0).max(0.0) }
    });
    let opening = Opening { half_window: 15, cell: 1.0, metre: 1.0, slope: 0.2 };
    assert_near(&opening.ground(&lowest, &centres(cells), cells), &slope, 0.1);
}

#[test]
fn a_region_with_its_halo_gives_the_values_of_the_whole() {
    let (whole, region) = (Rect::sized(200, 190).moved((-91, -83)), Rect::sized(21, 17).moved((-5, 3)));
    for (share, half_window) in [(0.9, 2), (0.1, 4), (0.01, 7), (0.003, 8)] {
        let (opening, lowest) =
            (Opening { half_window, cell: 1.0, metre: 1.0, slope: 0.2 }, noise(whole, share));
        let read = region.grown(opening.reach());
        assert_eq!(read.within(whole), read);
        let expected = opening.ground(&lowest, &centres(whole), region);
        assert!(!expected.is_blank());
        assert_near(&opening.ground(&lowest.cropped(read), &centres(read), region), &expected, 1e-5);
    }
}

#[test]
fn the_sun_stands_in_the_north_west() {
    let shade = |east: f32, north: f32| {
        let surface = Raster::from_fn(Rect::sized(3, 3), |(x, y)| 2.0 * (east * x as f32 + north * y as f32));
        hillshade(&surface, Rect::of_cell((1, 1)), 2.0).values[0]
    };
    let facing = 0.5f32.sqrt();
    assert_eq!([shade(0.0, 0.0), shade(facing, -facing), shade(-facing, facing)], [181.0, 255.0, 1.0]);
}
