//! A surface through scattered samples: at each place, the plane that best fits those around, the nearest counting most.
//!
//! A plane needs only nine sums. They are kept for squares of 2, 4, 8 and more cells, and each size adds a little of
//! the next, so a gap of any width costs the same.

use mesh_idw::Rect;

use crate::Raster;

/// What a sample weighs at one size of square, beside the size below.
const FALLOFF: f64 = 1.0 / 16.0;
/// Flattens a plane that its samples do not fix. In square cells.
const STIFFNESS: f64 = 0.02;
const MAX_SIDE: i32 = 256;

/// At most one a cell.
#[derive(Clone, Copy)]
pub struct Samples<'a> {
    pub heights: &'a Raster,
    /// Where in its cell each lies, by [`Samples::place`]. Without them, all lie on centres.
    pub places: Option<&'a Raster>,
}

impl Samples<'_> {
    /// Packs a place, in 256ths of a cell east and north.
    pub fn place([east, north]: [u8; 2]) -> f32 {
        u16::from_le_bytes([east, north]).into()
    }

    /// The x, y and height of a cell's sample, counted from the centre of cell `origin`.
    #[inline]
    pub(crate) fn at(&self, cell: (i32, i32), origin: (i32, i32)) -> Option<[f64; 3]> {
        let height = Some(self.heights.get(cell)).filter(|height| !height.is_nan())?;
        let offsets = |places: &Raster| {
            (places.get(cell) as u16).to_le_bytes().map(|part| (f64::from(part) - 127.5) / 256.0)
        };
        let [east, north] = self.places.map_or([0.0; 2], offsets);
        Some([f64::from(cell.0 - origin.0) + east, f64::from(cell.1 - origin.1) + north, height.into()])
    }
}

/// The weighted sums of 1, x, y, z, xx, xy, yy, xz and yz.
#[derive(Clone, Copy, Default)]
struct Moments([f64; 9]);

impl Moments {
    #[inline]
    fn of([x, y, z]: [f64; 3]) -> Self {
        Self([1.0, x, y, z, x * x, x * y, y * y, x * z, y * z])
    }

    #[inline]
    fn add(&mut self, other: &Self, weight: f64) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own += weight * other);
    }

    /// The plane's height at a place, and its slope squared. NaN without samples.
    #[inline]
    fn plane_at(&self, at_x: f64, at_y: f64) -> (f64, f64) {
        let share = 1.0 / self.0[0];
        let [_, x, y, z, xx, xy, yy, xz, yz] = self.0.map(|sum| sum * share);
        let (xx, xy, yy, xz, yz) =
            (xx - x * x + STIFFNESS, xy - x * y, yy - y * y + STIFFNESS, xz - x * z, yz - y * z);
        let scale = 1.0 / (xx * yy - xy * xy);
        let (east, north) = ((xz * yy - yz * xy) * scale, (yz * xx - xz * xy) * scale);
        (z + east * (at_x - x) + north * (at_y - y), east * east + north * north)
    }
}

/// The moments of squares of one size.
struct Level {
    squares: Rect,
    moments: Vec<Moments>,
}

impl Level {
    fn halving(finer: Rect, moments_of: impl Fn((i32, i32)) -> Option<Moments>) -> Self {
        // The border lets `around` look at neighbours without asking.
        let squares = finer.squares(2).grown(1);
        let mut moments = vec![Moments::default(); squares.area()];
        finer.cells().for_each(|(x, y)| {
            if let Some(part) = moments_of((x, y)) {
                moments[squares.index((x >> 1, y >> 1))].add(&part, 1.0);
            }
        });
        Self { squares, moments }
    }

    /// Interpolated at the middle of a square of half the size, and weighted for it.
    #[inline]
    fn around(&self, (x, y): (i32, i32)) -> Moments {
        let (column, row, side, up) = (x >> 1, y >> 1, 2 * (x & 1) - 1, 2 * (y & 1) - 1);
        let mut sum = Moments::default();
        for (square, share) in [
            ((column, row), 9.0),
            ((column + side, row), 3.0),
            ((column, row + up), 3.0),
            ((column + side, row + up), 1.0),
        ] {
            sum.add(&self.moments[self.squares.index(square)], share * (FALLOFF / 16.0));
        }
        sum
    }
}

pub struct Fit<'a> {
    samples: Samples<'a>,
    origin: (i32, i32),
    level: Level,
}

impl<'a> Fit<'a> {
    /// Has a height at least `gap` cells from any sample, or 128 if that is less.
    pub fn new(samples: Samples<'a>, gap: i32) -> Self {
        let cells = samples.heights.cells;
        let origin = (cells.west, cells.south);
        let mut level = Level::halving(cells, |cell| samples.at(cell, origin).map(Moments::of));
        let mut finer = Vec::new();
        for _ in 1..Self::side(gap).ilog2() {
            let coarser =
                Level::halving(level.squares, |square| Some(level.moments[level.squares.index(square)]));
            finer.push(std::mem::replace(&mut level, coarser));
        }
        while let Some(mut next) = finer.pop() {
            next.squares
                .cells()
                .zip(&mut next.moments)
                .for_each(|(square, moments)| moments.add(&level.around(square), 1.0));
            level = next;
        }
        Self { samples, origin, level }
    }

    pub fn reach(gap: i32) -> i32 {
        2 * Self::side(gap)
    }

    /// Of the largest squares.
    fn side(gap: i32) -> i32 {
        ((gap.max(2) as u32).next_power_of_two() as i32).min(MAX_SIDE)
    }

    /// At the centre of one of the samples' cells. NaN far from any sample.
    pub fn height(&self, cell: (i32, i32)) -> f32 {
        let (x, y) = (f64::from(cell.0 - self.origin.0), f64::from(cell.1 - self.origin.1));
        self.plane_at(cell, x, y).0 as f32
    }

    /// How far another set's sample lies above the surface, and the slope there, in heights a cell.
    pub(crate) fn compare(&self, other: Samples<'_>, cell: (i32, i32)) -> Option<(f64, f64)> {
        let [x, y, z] = other.at(cell, self.origin)?;
        let (height, slope_squared) = self.plane_at(cell, x, y);
        Some((z - height, slope_squared.sqrt()))
    }

    #[inline]
    fn plane_at(&self, cell: (i32, i32), x: f64, y: f64) -> (f64, f64) {
        let mut moments = self.level.around(cell);
        if let Some(own) = self.samples.at(cell, self.origin) {
            moments.add(&Moments::of(own), 1.0);
        }
        moments.plane_at(x, y)
    }
}
