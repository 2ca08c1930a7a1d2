//! Plans the orthophoto's tiles, the files, and the `terrain` job that grids the cloud.

use std::collections::{BTreeMap, BTreeSet};

use mesh_drone_cli::Engine;
use mesh_idw::Rect;
use mesh_protocols::job::{Output, StageKind, Table, Task};
use mesh_protocols::{Blob, Digest};
use mesh_terrain_cli::{Layer, Method, Returns, Surface};
use mesh_workload::{Computation, TaskError};
use nalgebra::Point3;

use super::{Planner, Step, task};
use crate::geometry::median;
use crate::model::{Camera, Patch, Shot};
use crate::payload::{Aligned, Mosaic, Painting, Sheet, TaskPayload, Written};

const TILE_PIXELS: i32 = 1024;
const MAX_SIDE_PIXELS: f64 = (1 << 19) as f64;
/// A camera that seems this many times as high as is usual has been misplaced.
const MAX_HEIGHT_RATIO: f64 = 5.0;
/// How many spacings a point reaches, in the surface under the orthophoto and in the surface models.
const REACH_SPACINGS: f64 = 8.0;
/// Finer cells would show no more, and would cost by the square.
const MAX_CELLS_TO_A_SPACING: f64 = 16.0;
const GROUND_WINDOW_METRES: f64 = 30.0;

impl Planner<'_> {
    pub(super) fn plan_painting(mut self, outputs: &[Blob]) -> Result<Output, TaskError> {
        let aligned: Aligned =
            outputs.first().ok_or(TaskError::Job("the alignment has no output".into()))?.decode(self.host)?;
        let (shots, patches) =
            (self.facts.shots.read::<Shot>(self.host)?, aligned.patches.read::<Patch>(self.host)?);
        let mut cameras = aligned.cameras.read::<Camera>(self.host)?;
        let usual =
            |of: fn(&Camera) -> f64, cameras: &[Camera]| median(cameras.iter().map(of)).unwrap_or(1.0);
        let max_height = MAX_HEIGHT_RATIO * usual(Camera::height, &cameras);
        cameras.retain(|camera| camera.height() <= max_height && (camera.photo as usize) < shots.len());
        let mapped = BTreeSet::from_iter(cameras.iter().map(|camera| camera.photo));
        for (_, shot) in (0..).zip(&shots).filter(|(photo, _)| !mapped.contains(photo)) {
            self.omit(shot.record.key.clone(), "it could not be placed, as it overlaps its neighbours too little, shows little detail or has a wrong GPS position");
        }
        let ground_pixel = |camera: &Camera| camera.height() / camera.lens.focal_length();
        let pixel_side =
            (usual(ground_pixel, &cameras) * 1000.0).round().max(self.params.pixel_cm() * 10.0) / 1000.0;
        let pixels_to_a_point = |camera: &Camera| {
            f64::from(camera.lens.size[0]) * f64::from(camera.lens.size[1]) / f64::from(camera.points)
        };
        let spacing = usual(ground_pixel, &cameras) * usual(pixels_to_a_point, &cameras).sqrt();
        if cameras
            .iter()
            .any(|camera| camera.centre().xy().coords.amax() + camera.reach() > MAX_SIDE_PIXELS * pixel_side)
        {
            return Err(TaskError::Job(
                "the orthophoto would be over a million pixels wide: raise --orthophoto-resolution".into(),
            ));
        }

        let (reach, mut tiles) = (REACH_SPACINGS * spacing, BTreeMap::<_, Painting>::new());
        let tiles_within = |centre: Point3<f64>, radius: f64| {
            let corner = |offset: f64| {
                [centre.x, centre.y]
                    .map(|at| ((at + offset) / pixel_side).clamp(-MAX_SIDE_PIXELS, MAX_SIDE_PIXELS) as i32)
                    .into()
            };
            Rect::around([corner(-radius), corner(radius)].into_iter()).grown(1).squares(TILE_PIXELS).cells()
        };
        for camera in &cameras {
            for tile in tiles_within(camera.centre(), camera.reach()) {
                let blank = Painting {
                    pixels: Rect::of_cell(tile).scaled(TILE_PIXELS),
                    pixel_side,
                    reach,
                    photos: Vec::new(),
                    patches: Vec::new(),
                };
                tiles
                    .entry((-tile.1, tile.0))
                    .or_insert(blank)
                    .photos
                    .push((shots[camera.photo as usize].record.clone(), camera.clone()));
            }
        }
        for patch in patches.iter().filter(|patch| !patch.is_dense) {
            for tile in tiles_within(patch.middle(), patch.radius + reach) {
                tiles.entry((-tile.1, tile.0)).and_modify(|painting| painting.patches.push(patch.clone()));
            }
        }
        // A tile needs only some of the photos that may reach it, and reads those when it knows which.
        let paint = |painting: Painting| {
            let (chunks, cost) =
                (Vec::from_iter(painting.patches.iter().map(|patch| patch.chunk)), painting.photos.len());
            task(&TaskPayload::Paint(painting), chunks, cost)
        };
        self.facts.aligned = Some(Aligned { cameras: Table::write(self.host, cameras)?, ..aligned });
        (self.facts.pixel_side, self.facts.spacing) = (pixel_side, spacing);
        self.next(Step::Paint, StageKind::Map, tiles.into_values().map(paint).collect())
    }

    pub(super) fn plan_writing(self, painted: &[Blob]) -> Result<Output, TaskError> {
        let mut sheets = Vec::new();
        for blob in painted {
            sheets.extend(blob.decode::<Vec<Sheet>>(self.host)?);
        }
        let extent = sheets.iter().fold(Rect::EMPTY, |extent, sheet| extent.union(sheet.pixels));
        let Some(Aligned { cameras, patches, .. }) =
            self.facts.aligned.clone().filter(|_| !extent.is_empty())
        else {
            return self.fail("no photo looks down at the ground");
        };
        let (frame, pixel_side, chunks) =
            (self.facts.frame, self.facts.pixel_side, Vec::from_iter(sheets.iter().map(|sheet| sheet.chunk)));
        let mosaic = Mosaic { frame, pixel_side, extent, sheets: Table::write(self.host, sheets)?, cameras };
        let mut patches = patches.read::<Patch>(self.host)?;
        patches.retain(|patch| patch.is_dense == (self.engine == Engine::Dense));
        let patches = Table::write(self.host, patches)?;
        let tasks = vec![
            task(&TaskPayload::WriteOrthophoto(mosaic), chunks, extent.area()),
            task(&TaskPayload::WriteCloud(frame, patches), [], 1),
        ];
        self.next(Step::Write, StageKind::Merge, tasks)
    }

    pub(super) fn start_terrain(mut self, written: &[Blob]) -> Result<Output, TaskError> {
        let [orthophoto, cloud] = written else {
            return Err(TaskError::Job("a file of the map is missing".into()));
        };
        let (orthophoto, cloud): (Written, Written) =
            (orthophoto.decode(self.host)?, cloud.decode(self.host)?);
        let caps_ground = self.is_strict();
        let (facts, inputs) = (&mut self.facts, cloud.packs.iter().map(|pack| pack.id).collect());
        (facts.painted_pixels, facts.cameras_over_orthophoto, facts.points) =
            (orthophoto.count, orthophoto.cameras_over_it, cloud.count);
        facts.files = [orthophoto.packs, cloud.packs].concat();
        if self.engine == Engine::Dense {
            facts.spacing =
                facts.pixel_side * (facts.painted_pixels as f64 / facts.points.max(1) as f64).sqrt();
        }
        let usual = (facts.spacing * 100.0 / if self.engine == Engine::Dense { 1.0 } else { 4.0 }).ceil();
        let finest = (facts.spacing * 100.0 / MAX_CELLS_TO_A_SPACING).ceil();
        let cell = self.params.dem_resolution.map_or(usual, |wanted| wanted.max(finest)) / 100.0;
        let params = mesh_terrain_cli::Params {
            cell,
            // Features are too few to reach the photos' edges, so each counts for some way around it.
            surface: Surface::Idw,
            caps_ground,
            radius: (REACH_SPACINGS / 2.0 * facts.spacing)
                .max(cell)
                .min(cell * (mesh_terrain_cli::Params::MAX_RADIUS_CELLS - 1.0)),
            power: 4.0,
            window: GROUND_WINDOW_METRES,
            bounds: None,
            dtm: Method::Opening,
            layers: [Layer::Dsm, Layer::Dtm].into(),
            classes: None,
            returns: Returns::All,
            keep_withheld: false,
            crs: None,
            input_crs: None,
            columns: None,
        };
        let job = Computation {
            workload: mesh_terrain::CLI.name.into(),
            version: self.job.version,
            params: serde_json::json!(params).to_string(),
            files: None,
            inputs,
            earlier: None,
        };
        self.plan_terrain(job, &[], &Table::default())
    }

    pub(super) fn plan_terrain(
        self,
        job: Computation,
        state: &[u8],
        outputs: &Table,
    ) -> Result<Output, TaskError> {
        let stage = match mesh_terrain::workload().plan(&job, state, outputs, self.host)? {
            Output::Next(stage) => stage,
            Output::Finish(finish) => return self.finish(*finish),
            Output::Data(_) => {
                return Err(TaskError::Job("terrain gave neither a stage nor a result".into()));
            }
        };
        let wrap = |inner: Task| {
            let (identity, chunks, cost) =
                (Digest::of_value("terrain", &(&job, inner.identity)), inner.inputs.clone(), inner.cost);
            Task { identity, ..task(&TaskPayload::Terrain(job.clone(), inner), chunks, cost as usize) }
        };
        let tasks = stage.table.read::<Task>(self.host)?.into_iter().map(wrap).collect();
        self.next(Step::Terrain(job, stage.state.into()), stage.kind, tasks)
    }
}
