//! Gathers the files of a map by COLMAP, and reports on it.

use std::collections::BTreeMap;

use mesh_drone_cli::Engine;
use mesh_protocols::job::{Finish, Output};
use mesh_workload::TaskError;
use serde_json::{Value, json};

use super::Planner;
use super::places::Projector;
use crate::geometry::median;
use crate::model::{Camera, Omission, Shot, georeference};
use crate::payload::{Aligned, Content};

const REPORT_FILE: &str = "odm_report/report.json";
const SHOTS_FILE: &str = "odm_report/shots.geojson";
const DEM_FOLDER: &str = "odm_dem/";
/// In metres. Even a fast aircraft's late fix is nearer.
const FAR_FROM_GPS: f64 = 30.0;

fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

fn warning_of_heights(cameras: &[Camera], shots: &[Shot]) -> Option<&'static str> {
    if shots.iter().all(|shot| shot.gps.z == 0.0) {
        return Some(
            "the photos have no GPS heights, so heights are counted from the cameras, and the ground's are negative",
        );
    }
    georeference(cameras, shots)?.ignores_heights.then_some(
        "the photos' GPS heights drift or jump, so the map is levelled by the cameras' viewing directions; all its heights may be off by one amount",
    )
}

fn warning_of_positions(placed: &[(&Shot, &Camera)]) -> Option<String> {
    let is_far = |(shot, camera): &&(&Shot, &Camera)| (camera.centre() - shot.gps).xy().norm() > FAR_FROM_GPS;
    let far = placed.iter().filter(is_far).count();
    (far > 0).then(|| {
        format!("{far} of the photos lie over {FAR_FROM_GPS} m from their GPS positions, and were placed by what they share with the others")
    })
}

impl Planner<'_> {
    pub(super) fn finish(mut self, terrain: Finish) -> Result<Output, TaskError> {
        terrain.failure.into_iter().for_each(|cause| self.omit(DEM_FOLDER.into(), cause));
        let rasters = self
            .files_of(terrain.result.id)?
            .into_iter()
            .filter(|(key, _)| key.as_bytes().ends_with(b".tif"));
        let mut files =
            BTreeMap::from_iter(rasters.map(|(key, content)| (key.wrapped(DEM_FOLDER, ""), content)));
        for pack in self.facts.files.clone() {
            files.extend(self.files_of(pack.id)?);
        }
        let aligned = self.facts.aligned.clone().ok_or(TaskError::Job("the alignment is missing".into()))?;
        let (shots, cameras) =
            (self.facts.shots.read::<Shot>(self.host)?, aligned.cameras.read::<Camera>(self.host)?);
        let placed = Vec::from_iter(
            cameras.iter().filter_map(|camera| Some((shots.get(camera.photo as usize)?, camera))),
        );
        let warnings =
            [warning_of_heights(&cameras, &shots).map(String::from), warning_of_positions(&placed)];
        let warnings = Vec::from_iter(warnings.into_iter().flatten().filter(|_| self.is_strict()));
        warnings.iter().for_each(|warning| self.host.note(&format!("warning: {warning}")));
        for (name, value) in
            [(REPORT_FILE, self.report(&aligned, &placed, &warnings)), (SHOTS_FILE, self.shots(&placed)?)]
        {
            files.insert(name.into(), Content::Text(format!("{value:#}\n").into()));
        }
        self.facts.mapped = placed.len() as u64;
        self.store(files, None)
    }

    fn report(&self, aligned: &Aligned, placed: &[(&Shot, &Camera)], warnings: &[String]) -> Value {
        let (facts, usual) =
            (&self.facts, |of: fn(&(&Shot, &Camera)) -> f64| median(placed.iter().map(of)).map(rounded));
        let lenses =
            BTreeMap::from_iter(placed.iter().map(|(_, camera)| (&camera.lens.name, camera.lens.terms)));
        json!({
            "area_m2": (facts.painted_pixels as f64 * facts.pixel_side * facts.pixel_side).round(),
            "cameras_over_orthophoto": facts.cameras_over_orthophoto,
            "crs": format!("EPSG:{}", facts.frame.epsg),
            "dense": self.engine == Engine::Dense,
            "engine": "colmap",
            "flying_height_m": usual(|(_, camera)| camera.height()),
            "gps_residual_m": usual(|(shot, camera)| (camera.centre() - shot.gps).norm()),
            "left_out": Vec::from_iter(self.omissions.iter().map(|Omission(key, cause)| json!({"key": key, "error": cause}))),
            "lenses": lenses,
            "photos": facts.photos,
            "photos_mapped": placed.len(),
            "pixel_m": facts.pixel_side,
            "point_spacing_m": rounded(facts.spacing),
            "points": facts.points,
            "reprojection_error_px": usual(|(_, camera)| camera.error),
            "seams": aligned.seams,
            "submodels": facts.submodels,
            "warnings": warnings,
        })
    }

    fn shots(&self, placed: &[(&Shot, &Camera)]) -> Result<Value, TaskError> {
        let (projector, [east, north]) =
            (Projector::to_degrees(&self.facts.frame).map_err(TaskError::Node)?, self.facts.frame.origin);
        let feature = |(shot, camera): &(&Shot, &Camera)| {
            let ([x, y, z], [width, height]) = (camera.centre().into(), camera.lens.size);
            let [longitude, latitude] = projector.project([east + x, north + y])?;
            let properties = json!({
                "camera": camera.lens.name,
                "filename": shot.record.key,
                "focal": camera.lens.focal_length() / f64::from(width.max(height)),
                "gps_residual_m": rounded((camera.centre() - shot.gps).norm()),
                "height": height,
                "points": camera.points,
                "reprojection_error_px": rounded(camera.error),
                "rotation": <[f64; 3]>::from(camera.pose.rotation.inverse().scaled_axis()),
                "submodel": camera.submodel,
                "translation": ([east + x, north + y, z].map(rounded)),
                "width": width,
            });
            Some(
                json!({"type": "Feature", "properties": properties, "geometry": {"type": "Point", "coordinates": [longitude, latitude, rounded(z)]}}),
            )
        };
        Ok(
            json!({"type": "FeatureCollection", "features": Vec::from_iter(placed.iter().filter_map(feature))}),
        )
    }
}
