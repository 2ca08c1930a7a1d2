//! Checks a path against the portable one.

use mesh_cuda::{GpuError, Stream};
use mesh_isa::Isa;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::{CELL_UNITS, Gridder, Point, Rect, Weighting};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CheckError {
    #[error(transparent)]
    Gpu(#[from] GpuError),
    #[error("the inverse-distance sums differ from those of the CPU's portable path")]
    Differs,
}

/// Points spread over the cells, on a lattice so coarse that some lie on centres and on rims.
pub fn generate(seed: u64, count: usize, cells: Rect) -> Vec<Point> {
    const STEPS: i32 = 20;
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let steps = cells.scaled(STEPS);
    let point = |_| Point {
        x: random.random_range(steps.west..steps.east) * (CELL_UNITS / STEPS),
        y: random.random_range(steps.south..steps.north) * (CELL_UNITS / STEPS),
        z: random.random_range(-50_000..350_000) as f32 / 100.0,
    };
    (0..count).map(point).collect()
}

/// Returns how many cells have the same bytes on the portable path.
pub fn compare_with_portable(gridder: &mut Gridder, points: &[Point]) -> Result<usize, CheckError> {
    let mut portable = Gridder::new(gridder.weighting().clone(), Isa::Portable, None);
    let ((cells, found), (_, expected)) = (gridder.sum(points)?, portable.sum(points)?);
    let is_same = bytemuck::cast_slice::<_, u8>(found) == bytemuck::cast_slice::<_, u8>(expected);
    if is_same { Ok(cells.area()) } else { Err(CheckError::Differs) }
}

/// Grids a few generated points on the stream, or else with `isa`. Returns how many cells were compared.
pub fn self_test(isa: Isa, stream: Option<&Stream>) -> Result<usize, CheckError> {
    let points = generate(1, 600, Rect { west: -3, south: 243, east: 18, north: 259 });
    let weightings =
        [(5.0, 2.0), (1.5, 3.0)].into_iter().filter_map(|(radius, power)| Weighting::new(radius, power));
    weightings
        .map(|weighting| compare_with_portable(&mut Gridder::new(weighting, isa, stream), &points))
        .sum()
}
