//! Plans the work on tiles: from the rectified photos to each tile's share of the files.

use std::collections::{BTreeMap, BTreeSet};

use mesh_dense::PIXELS_A_CELL;
use mesh_idw::Rect;
use mesh_protocols::job::{Output, StageKind, Table};
use mesh_protocols::{Blob, ChunkRef};
use mesh_workload::TaskError;

use super::submodels::NO_MAP;
use super::{Planner, Step, task};
use crate::geometry::median;
use crate::grid::{Grid, Sheet, TILE};
use crate::model::{Camera, Patch, Shot};
use crate::payload::{
    Aligned, Alignment, Backdrop, Finishing, Laid, Measured, Measuring, Rectifying, Region, TaskPayload,
};
use crate::tasks::{FINISHING_REACH, MEASURING_REACH, opening};

const MAX_SIDE_CELLS: i32 = 1 << 19;
/// A camera that seems this many times as high as is usual has been misplaced.
const MAX_HEIGHT_RATIO: f64 = 5.0;
/// Of those that may see a tile, the nearest are offered to it. It surely reads the very nearest.
const TILE_PHOTOS: usize = 32;
const PREFETCHED_PHOTOS: usize = 4;
/// In large cells.
const REGION: i32 = 512;

/// Ordered in rows from the north, as the files are written.
type Place = (i32, i32);

struct Cover {
    tile: Rect,
    photos: Vec<ChunkRef>,
    prefetched: Vec<ChunkRef>,
}

fn places(cells: Rect, side: i32) -> impl Iterator<Item = Place> {
    cells.squares(side).cells().map(|(column, row)| (-row, column))
}

fn square((row, column): Place, side: i32) -> Rect {
    Rect::of_cell((column, -row)).scaled(side)
}

/// One lies around the origin, so that most surveys need no other.
fn regions_of(cells: Rect) -> impl Iterator<Item = Place> {
    places(cells.moved((REGION / 2, REGION / 2)), REGION)
}

/// Each region that a tile needs the heights of, with the part of it that any does.
fn regions(grid: &Grid, tiles: &[Measured]) -> BTreeMap<Place, Rect> {
    let mut regions = BTreeMap::new();
    for needed in tiles.iter().map(|Measured { tile, .. }| tile.grown(FINISHING_REACH).squares(grid.coarse)) {
        for place in regions_of(needed) {
            let cells = regions.entry(place).or_insert(Rect::EMPTY);
            *cells = needed.within(square(place, REGION).moved((-REGION / 2, -REGION / 2))).union(*cells);
        }
    }
    regions
}

fn by_place(tiles: &[Measured]) -> BTreeMap<Place, &Measured> {
    tiles
        .iter()
        .flat_map(|measured| places(measured.tile, TILE).map(move |place| (place, measured)))
        .collect()
}

/// The usual distance between the sparse points.
pub fn spacing(cameras: &[Camera]) -> f64 {
    let pixels = |Camera { lens, points, .. }: &Camera| {
        f64::from(lens.size[0]) * f64::from(lens.size[1]) / f64::from(*points)
    };
    median(cameras.iter().map(|camera| camera.ground_pixel() * pixels(camera).sqrt())).unwrap_or(1.0)
}

impl Planner<'_> {
    pub(super) fn plan_rectifying(mut self, outputs: &[Blob]) -> Result<Output, TaskError> {
        let aligned = self.decode_all(outputs)?.pop().map_or(Err(NO_MAP.into()), |Alignment(found)| found);
        let aligned = aligned.map_err(TaskError::Job)?;
        let (shots, mut cameras) =
            (self.facts.shots.read::<Shot>(self.host)?, aligned.cameras.read::<Camera>(self.host)?);
        let max_height = MAX_HEIGHT_RATIO * median(cameras.iter().map(Camera::height)).unwrap_or(0.0);
        cameras.retain(|camera| camera.height() <= max_height && (camera.photo as usize) < shots.len());
        let mapped = BTreeSet::from_iter(cameras.iter().map(|camera| camera.photo));
        for (_, shot) in (0..).zip(&shots).filter(|(photo, _)| !mapped.contains(photo)) {
            self.omit(shot.record.key.clone(), "it could not be placed, as it overlaps its neighbours too little, shows little detail or has a wrong GPS position");
        }
        let Some(ground_pixel) = median(cameras.iter().map(Camera::ground_pixel)) else {
            return self.fail(NO_MAP);
        };
        let grid = Grid::new(&self.params, ground_pixel, spacing(&cameras));
        let limit = Rect::of_cell((0, 0)).grown(MAX_SIDE_CELLS);
        if cameras.iter().map(|camera| camera.footprint(grid.cell)).any(|cells| cells.within(limit) != cells)
        {
            return Err(TaskError::Job("the map would be over a million cells wide: raise --orthophoto-resolution and --dem-resolution, or map it in parts".into()));
        }
        let rectify = |camera: &Camera| {
            let record = shots[camera.photo as usize].record.clone();
            let (chunks, size) = (Vec::from_iter(record.spans.iter().map(|span| span.chunk)), record.size());
            let rectifying = Rectifying { record, camera: camera.clone(), cell: grid.cell };
            task(&TaskPayload::Rectify(rectifying.into()), chunks, size as usize)
        };
        let tasks = cameras.iter().map(rectify).collect();
        (self.facts.aligned, self.facts.grid) =
            (Aligned { cameras: Table::write(self.host, cameras)?, ..aligned }, grid);
        self.next(Step::Rectify, StageKind::Map, tasks)
    }

    fn covers(&mut self) -> Result<Vec<Cover>, TaskError> {
        let (grid, laid) = (self.facts.grid, self.facts.laid.read::<Laid>(self.host)?);
        let (cameras, mut tiles) =
            (self.facts.aligned.cameras.read::<Camera>(self.host)?, BTreeMap::<_, Vec<_>>::new());
        for (camera, laid) in cameras.iter().zip(&laid) {
            places(camera.footprint(grid.cell), TILE)
                .for_each(|place| tiles.entry(place).or_default().push((camera, laid)));
        }
        let cover = |(place, mut photos): (Place, Vec<(&Camera, &Laid)>)| {
            let tile = square(place, TILE);
            let [x, y] = grid.centre((tile.west + TILE / 2, tile.south + TILE / 2));
            let distance = |camera: &Camera| (camera.centre().x - x).hypot(camera.centre().y - y);
            photos.sort_by(|one, other| distance(one.0).total_cmp(&distance(other.0)));
            let pieces = photos.iter().take(PREFETCHED_PHOTOS).flat_map(|(_, laid)| &laid.chunks);
            let pieces = pieces.filter(|(pixels, _)| !pixels.within(tile.scaled(PIXELS_A_CELL)).is_empty());
            let photos = Vec::from_iter(photos.iter().take(TILE_PHOTOS).map(|(_, laid)| laid.photo));
            Cover {
                tile,
                prefetched: pieces.map(|(_, chunk)| chunk).chain(&photos).copied().collect(),
                photos,
            }
        };
        Ok(tiles.into_iter().map(cover).collect())
    }

    pub(super) fn plan_measuring(mut self, outputs: &[Blob]) -> Result<Output, TaskError> {
        let laid = self.decode_all::<Laid>(outputs)?;
        self.facts.laid = Table::write(self.host, laid)?;
        let (grid, mut patches) = (self.facts.grid, BTreeMap::<_, Vec<_>>::new());
        for patch in self.facts.aligned.patches.read::<Patch>(self.host)? {
            let cells = Rect::around(patch.corners.map(|corner| grid.cell_at(corner)).into_iter());
            let cells = cells.grown(MEASURING_REACH).within(Rect::of_cell((0, 0)).grown(MAX_SIDE_CELLS));
            places(cells, TILE).for_each(|place| patches.entry(place).or_default().push(patch));
        }
        let measure = |Cover { tile, photos, prefetched }| {
            let patches =
                Vec::from_iter(places(tile, TILE).filter_map(|place| patches.remove(&place)).flatten());
            let chunks = patches
                .iter()
                .map(|patch| patch.chunk)
                .chain(prefetched.into_iter().filter(|_| grid.is_dense));
            let (chunks, cost) = (Vec::from_iter(chunks), photos.len());
            task(&TaskPayload::Measure(Measuring { grid, tile, photos, patches }), chunks, cost)
        };
        let tasks = self.covers()?.into_iter().map(measure).collect();
        self.next(Step::Measure, StageKind::Map, tasks)
    }

    pub(super) fn plan_ground(mut self, outputs: &[Blob]) -> Result<Output, TaskError> {
        let (grid, measured) = (self.facts.grid, self.decode_all::<Measured>(outputs)?);
        let (cameras, tiles) = (self.facts.aligned.cameras.read::<Camera>(self.host)?, by_place(&measured));
        let level = median(cameras.iter().map(|camera| camera.ground)).unwrap_or(0.0) as f32;
        let regions = regions(&grid, &measured);
        let whole = regions.values().fold(Rect::EMPTY, |whole, cells| whole.union(*cells));
        let find = |&cells: &Rect| {
            let around = cells.grown(opening(&grid).reach()).within(whole);
            let near = || places(around.scaled(grid.coarse), TILE).filter_map(|place| tiles.get(&place));
            let [lowest, rims]: [Vec<Sheet>; 2] =
                [near().filter_map(|it| it.lowest).collect(), near().filter_map(|it| it.rims).collect()];
            let chunks = Vec::from_iter(lowest.iter().chain(&rims).map(|sheet| sheet.chunk));
            task(
                &TaskPayload::FindGround(Region { grid, cells, around, lowest, rims, level }),
                chunks,
                around.area(),
            )
        };
        let tasks = regions.values().map(find).collect();
        self.facts.measured = Table::write(self.host, measured)?;
        self.next(Step::FindGround, StageKind::Map, tasks)
    }

    pub(super) fn plan_finishing(mut self, outputs: &[Blob]) -> Result<Output, TaskError> {
        let (grid, measured) = (self.facts.grid, self.facts.measured.read::<Measured>(self.host)?);
        let backdrops = BTreeMap::from_iter(
            regions(&grid, &measured).into_keys().zip(self.decode_all::<Backdrop>(outputs)?),
        );
        let tiles = by_place(&measured);
        let finish = |Cover { tile, photos, prefetched }| {
            let (area, mut backdrop) = (tile.grown(FINISHING_REACH), Backdrop::default());
            let heights = Vec::from_iter(places(area, TILE).filter_map(|place| tiles.get(&place)?.heights));
            for near in regions_of(area.squares(grid.coarse)).filter_map(|place| backdrops.get(&place)) {
                backdrop.surface.extend(&near.surface);
                backdrop.ground.extend(&near.ground);
            }
            let sheets = heights.iter().chain(&backdrop.surface).chain(&backdrop.ground);
            let (chunks, cost) =
                (Vec::from_iter(sheets.map(|sheet| sheet.chunk).chain(prefetched)), photos.len());
            task(&TaskPayload::Finish(Finishing { grid, tile, photos, heights, backdrop }), chunks, cost)
        };
        let tasks = self.covers()?.into_iter().map(finish).collect();
        self.next(Step::Finish, StageKind::Map, tasks)
    }
}
