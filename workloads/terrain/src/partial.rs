//! What some of a tile's points add up to.

use std::borrow::Cow;
use std::convert::identity;

use bytemuck::{Pod, Zeroable};
use bytes::Bytes;
use mesh_cuda::GpuError;
use mesh_ground::Samples;
use mesh_idw::{CELL_UNITS, Gridder, Point, Rect, Sum};
use mesh_protocols::DataError;
use mesh_terrain_cli::{Method, Params, Surface};
use serde::{Deserialize, Serialize};

/// A point of a tile, with the planes that it goes into.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Marked {
    pub point: Point,
    pub roles: u32,
}

impl Marked {
    /// Of the chosen classes and returns.
    pub const SURFACE: u32 = 1;
    /// Classed as ground.
    pub const GROUND: u32 = 2;
    /// Not noise, so it may be a cell's lowest.
    pub const SOLID: u32 = 4;
    /// Classed as water.
    pub const WATER: u32 = 8;

    /// Those that serve a surface and a method.
    pub fn roles_for(surface: Surface, method: Method) -> u32 {
        // With the top surface, the solid points show how far the survey and its water reach.
        let of_surface = if surface.is_idw() { 0 } else { Self::WATER | Self::SOLID };
        Self::SURFACE
            | of_surface
            | match method {
                Method::Auto => Self::GROUND | Self::SOLID,
                Method::Class => Self::GROUND,
                Method::Opening => Self::SOLID,
                Method::Min | Method::None => 0,
            }
    }
}

/// A cell of a plane. Zeroed, it has no point.
trait Additive: Pod {
    fn absorb(&mut self, later: Self);
}

impl Additive for Sum {
    #[inline]
    fn absorb(&mut self, later: Self) {
        Sum::absorb(self, later);
    }
}

/// Of the points within a cell.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tally {
    pub heights: f64,
    pub count: u64,
    pub min: f32,
    pub max: f32,
}

impl Additive for Tally {
    #[inline]
    fn absorb(&mut self, later: Self) {
        if self.count == 0 {
            *self = later;
        } else if later.count > 0 {
            // Unlike `f32::min`, these choose between the two zeros alike on every processor.
            self.min = if later.min < self.min { later.min } else { self.min };
            self.max = if later.max > self.max { later.max } else { self.max };
            (self.heights, self.count) = (self.heights + later.heights, self.count + later.count);
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Lowest {
    z: f32,
    place: [u8; 2],
    is_set: u16,
}

impl Lowest {
    /// Its height and place, or NaNs.
    pub fn sample(self) -> [f32; 2] {
        if self.is_set == 0 { [f32::NAN; 2] } else { [self.z, Samples::place(self.place)] }
    }
}

impl Additive for Lowest {
    #[inline]
    fn absorb(&mut self, later: Self) {
        // The place breaks a tie, so that the order of the points does not.
        if self.is_set == 0 || later.is_set != 0 && (later.z, later.place) < (self.z, self.place) {
            *self = later;
        }
    }
}

/// The mean of some points within a cell. Its sums are whole numbers, so their order does not matter.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Centroid {
    heights: i64,
    places: [u64; 2],
    count: u64,
}

impl Centroid {
    const STEPS_TO_A_UNIT: f64 = 65_536.0;

    fn of(z: f32, place: [u8; 2]) -> Self {
        Self {
            heights: (f64::from(z) * Self::STEPS_TO_A_UNIT) as i64,
            places: place.map(u64::from),
            count: 1,
        }
    }

    /// Its height and place, or NaNs.
    pub fn sample(self) -> [f32; 2] {
        if self.count == 0 {
            return [f32::NAN; 2];
        }
        let place = self.places.map(|sum| (sum.saturating_add(self.count / 2) / self.count) as u8);
        [(self.heights as f64 / self.count as f64 / Self::STEPS_TO_A_UNIT) as f32, Samples::place(place)]
    }
}

impl Additive for Centroid {
    #[inline]
    fn absorb(&mut self, later: Self) {
        self.heights = self.heights.saturating_add(later.heights);
        self.places = [0, 1].map(|axis| self.places[axis].saturating_add(later.places[axis]));
        self.count = self.count.saturating_add(later.count);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Plane {
    Surface,
    Ground,
    Tallies,
    Lowest,
    GroundCentroids,
    WaterCentroids,
}

/// Each plane is an array over `cells`, or empty if the job has no use for it.
#[derive(Default)]
pub struct Partial {
    pub cells: Rect,
    pub surface: Vec<Sum>,
    pub ground: Vec<Sum>,
    pub tallies: Vec<Tally>,
    pub lowest: Vec<Lowest>,
    pub ground_centroids: Vec<Centroid>,
    pub water_centroids: Vec<Centroid>,
}

impl Partial {
    pub fn new(cells: Rect, params: &Params, method: Method) -> Self {
        let len = |is_used: bool| if is_used { cells.area() } else { 0 };
        let (roles, is_idw) = (Marked::roles_for(params.surface, method), params.surface.is_idw());
        Self {
            cells,
            surface: vec![Sum::zeroed(); len(is_idw && params.layers.iter().any(|layer| !layer.is_tally()))],
            ground: vec![Sum::zeroed(); len(is_idw && roles & Marked::GROUND != 0)],
            tallies: vec![
                Tally::zeroed();
                len(!is_idw || params.layers.iter().any(|layer| layer.is_tally()))
            ],
            lowest: vec![Lowest::zeroed(); len(roles & Marked::SOLID != 0)],
            ground_centroids: vec![Centroid::zeroed(); len(!is_idw && roles & Marked::GROUND != 0)],
            water_centroids: vec![Centroid::zeroed(); len(roles & Marked::WATER != 0)],
        }
    }

    pub fn add_points(&mut self, segments: &[Vec<Marked>], gridder: &mut Gridder) -> Result<(), GpuError> {
        let used = |plane: &[Sum], role| if plane.is_empty() { 0 } else { role };
        let gridded = used(&self.surface, Marked::SURFACE) | used(&self.ground, Marked::GROUND);
        // A point of both planes is weighed once.
        let mut group = Vec::with_capacity(segments.iter().map(Vec::len).sum());
        let mut has_centred = false;
        for roles in [Marked::SURFACE, Marked::GROUND, Marked::SURFACE | Marked::GROUND] {
            if roles & gridded != roles {
                continue;
            }
            group.clear();
            for segment in segments {
                for marked in segment {
                    if marked.roles & gridded == roles {
                        group.push(marked.point);
                    }
                }
            }
            let (cells, sums) = gridder.sum(&group)?;
            for (role, plane) in [(Marked::SURFACE, &mut self.surface), (Marked::GROUND, &mut self.ground)] {
                if roles & role != 0 {
                    absorb_array(plane, self.cells, bytemuck::cast_slice(sums), cells, identity);
                }
            }
            has_centred |= gridder.met_centre();
        }
        let counts_all = !(self.tallies.is_empty() && self.lowest.is_empty());
        if counts_all || has_centred {
            let counted =
                segments.iter().flatten().filter(|marked| counts_all || marked.point.is_on_centre());
            counted.for_each(|&marked| self.add_within_cell(marked));
        }
        Ok(())
    }

    #[inline]
    fn add_within_cell(&mut self, Marked { point, roles }: Marked) {
        fn absorb_at<T: Additive>(plane: &mut [T], index: usize, applies: bool, later: impl FnOnce() -> T) {
            if let Some(cell) = plane.get_mut(index).filter(|_| applies) {
                cell.absorb(later());
            }
        }
        if !self.cells.contains(point.cell()) {
            return;
        }
        let (index, z, has) = (self.cells.index(point.cell()), point.z, |role| roles & role != 0);
        if point.is_on_centre() {
            absorb_at(&mut self.surface, index, has(Marked::SURFACE), || Sum::of_point_on_centre(z));
            absorb_at(&mut self.ground, index, has(Marked::GROUND), || Sum::of_point_on_centre(z));
        }
        absorb_at(&mut self.tallies, index, has(Marked::SURFACE), || Tally {
            heights: z.into(),
            count: 1,
            min: z,
            max: z,
        });
        let place = || <[i32; 2]>::from(point.place()).map(|units| (units * 256 / CELL_UNITS) as u8);
        absorb_at(&mut self.lowest, index, has(Marked::SOLID), || Lowest { z, place: place(), is_set: 1 });
        absorb_at(&mut self.ground_centroids, index, has(Marked::GROUND), || Centroid::of(z, place()));
        absorb_at(&mut self.water_centroids, index, has(Marked::WATER), || Centroid::of(z, place()));
    }

    /// The planes that hold anything.
    pub fn planes(&self) -> impl Iterator<Item = (Plane, Bytes)> {
        let shortened =
            |sums: &[Sum]| Vec::from_iter(sums.iter().map(|sum| sum.shortened())).into_flattened();
        let (surface, ground) = (shortened(&self.surface), shortened(&self.ground));
        let planes = [
            (Plane::Surface, Cow::Owned(surface)),
            (Plane::Ground, Cow::Owned(ground)),
            (Plane::Tallies, bytemuck::cast_slice(&self.tallies).into()),
            (Plane::Lowest, bytemuck::cast_slice(&self.lowest).into()),
            (Plane::GroundCentroids, bytemuck::cast_slice(&self.ground_centroids).into()),
            (Plane::WaterCentroids, bytemuck::cast_slice(&self.water_centroids).into()),
        ];
        planes
            .into_iter()
            .filter(|(_, bytes)| bytes.chunks(256).any(|run| run.iter().fold(0, |all, byte| all | byte) != 0))
            .map(|(plane, bytes)| (plane, bytes.into_owned().into()))
    }

    /// Takes one of a later partial's [`Self::planes`].
    pub fn absorb(&mut self, plane: Plane, cells: Rect, bytes: &[u8]) -> Result<(), DataError> {
        let fits = cells.within(Rect::TILE) == cells
            && match plane {
                Plane::Surface => {
                    absorb_array(&mut self.surface, self.cells, bytes, cells, Sum::of_shortened)
                }
                Plane::Ground => absorb_array(&mut self.ground, self.cells, bytes, cells, Sum::of_shortened),
                Plane::Tallies => absorb_array(&mut self.tallies, self.cells, bytes, cells, identity),
                Plane::Lowest => absorb_array(&mut self.lowest, self.cells, bytes, cells, identity),
                Plane::GroundCentroids => {
                    absorb_array(&mut self.ground_centroids, self.cells, bytes, cells, identity)
                }
                Plane::WaterCentroids => {
                    absorb_array(&mut self.water_centroids, self.cells, bytes, cells, identity)
                }
            };
        if fits { Ok(()) } else { Err(DataError::Invalid("some partial sums do not fit their tile".into())) }
    }
}

/// Returns whether the bytes are an array of `Stored` over `later_cells`.
fn absorb_array<T: Additive, Stored: Pod>(
    plane: &mut [T],
    cells: Rect,
    later: &[u8],
    later_cells: Rect,
    restore: impl Fn(Stored) -> T,
) -> bool {
    let (size, shared) = (size_of::<Stored>(), cells.within(later_cells));
    let fits = later.len() == later_cells.area() * size;
    if fits && !plane.is_empty() {
        for (to, from) in cells.rows_of(shared).zip(later_cells.rows_of(shared)) {
            let later = later[from.start * size..from.end * size].chunks_exact(size);
            plane[to]
                .iter_mut()
                .zip(later)
                .for_each(|(cell, later)| cell.absorb(restore(bytemuck::pod_read_unaligned(later))));
        }
    }
    fits
}
