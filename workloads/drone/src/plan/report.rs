//! The reports on a map by COLMAP: its own, and those that WebODM reads.

use std::collections::BTreeMap;

use mesh_drone_cli::IMAGES_FILE;
use mesh_workload::TaskError;
use serde_json::{Value, json};

use super::residuals::Residuals;
use super::{Planner, tiles};
use crate::geometry::median;
use crate::model::{COORDS_FILE, Camera, Omission, Shot, georeference};
use crate::places::Projector;

/// In metres. Even a fast aircraft's late fix is nearer.
const FAR_FROM_GPS: f64 = 30.0;
/// A dense map of which less is measured gets a warning.
const USUAL_MEASURED_SHARE: f64 = 0.25;

pub fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

fn warning_of_heights(has_heights: bool, cameras: &[Camera], shots: &[Shot]) -> Option<&'static str> {
    if !has_heights {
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

fn warning_of_offset(metres: f64) -> Option<String> {
    (metres > FAR_FROM_GPS).then(|| {
        format!("the control points move the map {metres:.0} m from the photos' GPS: check their CRS")
    })
}

impl Planner<'_> {
    /// Each with its path.
    pub(super) fn reports(
        &mut self,
        cameras_over_orthophoto: u64,
    ) -> Result<[(&'static str, String); 5], TaskError> {
        let aligned = self.facts.aligned.clone();
        let (mut shots, cameras) =
            (self.facts.shots.read::<Shot>(self.host)?, aligned.cameras.read::<Camera>(self.host)?);
        let has_heights = shots.iter().any(|shot| shot.gps.z != 0.0);
        shots.iter_mut().for_each(|shot| shot.gps += aligned.gps_offset);
        let placed = Vec::from_iter(
            cameras.iter().filter_map(|camera| Some((shots.get(camera.photo as usize)?, camera))),
        );
        let residuals =
            Residuals { all: aligned.residuals.read(self.host)?, shots: &shots, frame: self.facts.frame };
        let heights = warning_of_heights(has_heights, &cameras, &shots).filter(|_| !residuals.fix_heights());
        let warnings = [
            heights.map(String::from),
            warning_of_positions(&placed),
            warning_of_offset(aligned.gps_offset.xy().norm()),
            self.warning_of_coverage(),
        ];
        warnings.into_iter().flatten().chain(residuals.warnings()).for_each(|warning| self.warn(warning));
        residuals.summary().iter().for_each(|line| self.host.note(line));
        self.note_quality(&placed);
        self.facts.mapped = placed.len() as u64;

        let (mut report, features) = (self.report(&placed, &cameras), self.shots(&placed)?);
        report["cameras_over_orthophoto"] = cameras_over_orthophoto.into();
        report["control"] = residuals.report(aligned.gps_offset);
        let image = |feature: &Value| {
            let (known, place) = (&feature["properties"], &feature["geometry"]["coordinates"]);
            json!({
                "filename": known["filename"], "width": known["width"], "height": known["height"], "focal_ratio": known["focal"],
                "longitude": place[0], "latitude": place[1], "altitude": place[2],
            })
        };
        let [report, stats, shots, images] = [
            report.clone(),
            self.stats(&report, &residuals),
            json!({"type": "FeatureCollection", "features": features}),
            features.iter().map(image).collect(),
        ]
        .map(|value| format!("{value:#}\n"));
        Ok([
            ("odm_report/report.json", report),
            ("odm_report/stats.json", stats),
            ("odm_report/shots.geojson", shots),
            (IMAGES_FILE, images),
            (COORDS_FILE, self.facts.frame.coords()),
        ])
    }

    fn note_quality(&mut self, placed: &[(&Shot, &Camera)]) {
        let (grid, percent) = (self.facts.grid, 100.0 * self.measured_share());
        let [pixel, cell] = [grid.pixel, grid.model_cell].map(|metres| rounded(100.0 * metres));
        let measured =
            if grid.is_dense { format!(", and {percent:.0}% of it is measured") } else { String::new() };
        self.host.note(&format!(
            "the orthophoto has pixels of {pixel} cm; the surface has cells of {cell} cm{measured}"
        ));
        let stated = Vec::from_iter(placed.iter().filter_map(|(shot, _)| Some(shot.accuracy?[0])));
        if let (count, Some(usual)) = (stated.len(), median(stated)) {
            self.host.note(&format!(
                "{count} of the positions weigh by their stated accuracy, usually {usual:.3} m across"
            ));
        }
    }

    fn measured_share(&self) -> f64 {
        self.facts.points as f64 / self.facts.painted.max(1) as f64
    }

    fn warning_of_coverage(&self) -> Option<String> {
        (self.facts.grid.is_dense && self.measured_share() < USUAL_MEASURED_SHARE).then(|| {
            let percent = 100.0 * self.measured_share();
            format!("only {percent:.0}% of the surface is measured, and the rest is filled in: odm_dem/source.tif shows which")
        })
    }

    fn report(&self, placed: &[(&Shot, &Camera)], cameras: &[Camera]) -> Value {
        let (facts, usual) =
            (&self.facts, |of: fn(&(&Shot, &Camera)) -> f64| median(placed.iter().map(of)).map(rounded));
        let lenses = BTreeMap::from_iter(cameras.iter().map(|camera| (&camera.lens.name, camera.lens.terms)));
        json!({
            "area_m2": (facts.painted as f64 * facts.grid.cell.powi(2)).round(),
            "cell_m": facts.grid.model_cell,
            "crs": format!("EPSG:{}", facts.frame.epsg),
            "dense": facts.grid.is_dense,
            "engine": "colmap",
            "flying_height_m": usual(|(_, camera)| camera.height()),
            "gps_residual_m": usual(|(shot, camera)| (camera.centre() - shot.gps).norm()),
            "ground_pixel_m": median(cameras.iter().map(Camera::ground_pixel)).map(|side| (side * 1e4).round() / 1e4),
            "left_out": Vec::from_iter(self.omissions.iter().map(|Omission(key, cause)| json!({"key": key, "error": cause}))),
            "lenses": lenses,
            "measured_share": rounded(self.measured_share()),
            "photos": facts.photos,
            "photos_mapped": placed.len(),
            "pixel_m": facts.grid.pixel,
            "point_spacing_m": rounded(if facts.grid.is_dense { facts.grid.cell } else { tiles::spacing(cameras) }),
            "points": facts.points,
            "reprojection_error_px": usual(|(_, camera)| camera.error),
            "seams": facts.aligned.seams,
            "submodels": facts.submodels,
            "warnings": facts.warnings,
        })
    }

    /// What WebODM shows of ODM's own.
    fn stats(&self, report: &Value, residuals: &Residuals<'_>) -> Value {
        let (facts, error) = (&self.facts, residuals.average_error());
        let mut stats = json!({
            "odm_processing_statistics": {"average_gsd": report["ground_pixel_m"].as_f64().map(|side| rounded(100.0 * side))},
            "point_cloud_statistics": {"dense": facts.grid.is_dense, "stats": {"statistic": [{"count": facts.points}]}},
            "processing_statistics": {"area": report["area_m2"]},
            "reconstruction_statistics": {
                "has_gcp": error.is_some(),
                "has_gps": true,
                "initial_shots_count": facts.photos,
                "reconstructed_points_count": facts.points,
                "reconstructed_shots_count": facts.mapped,
                "reprojection_error_pixels": report["reprojection_error_px"],
            },
        });
        if let Some(error) = error {
            stats["gcp_errors"] = json!({"average_error": error});
        }
        stats
    }

    fn shots(&self, placed: &[(&Shot, &Camera)]) -> Result<Vec<Value>, TaskError> {
        let projector = Projector::to_degrees(&self.facts.frame).map_err(TaskError::Node)?;
        let feature = |(shot, camera): &(&Shot, &Camera)| {
            let ([x, y, z], [width, height]) = (self.facts.frame.place(camera.centre()), camera.lens.size);
            let [longitude, latitude] = projector.project([x, y])?;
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
                "translation": ([x, y, z].map(rounded)),
                "width": width,
            });
            Some(
                json!({"type": "Feature", "properties": properties, "geometry": {"type": "Point", "coordinates": [longitude, latitude, rounded(z * self.facts.frame.unit)]}}),
            )
        };
        Ok(placed.iter().filter_map(feature).collect())
    }
}
