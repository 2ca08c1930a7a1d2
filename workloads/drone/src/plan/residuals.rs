//! Says how well a map fits its control points and its checks.

use mesh_drone_cli::GCP_FILE;
use nalgebra::Vector3;
use serde_json::{Value, json};

use super::report::rounded;
use crate::control::{Mark, Residual, Role};
use crate::model::{Frame, Shot};

/// Fewer fix the map's place, but not its tilt and scale.
const MIN_CONTROL: usize = 3;
const MAX_WARNINGS: usize = 50;

pub struct Residuals<'a> {
    pub all: Vec<Residual>,
    pub shots: &'a [Shot],
    pub frame: Frame,
}

impl Residuals<'_> {
    fn misses(&self, role: Role) -> impl Iterator<Item = Vector3<f64>> + Clone {
        self.all.iter().filter(move |it| it.point.role == role).filter_map(|it| Some(it.miss?.0))
    }

    /// Their root mean squares, across and up.
    fn errors(&self, role: Role) -> [Option<f64>; 2] {
        [|miss: Vector3<f64>| miss.xy().norm(), |miss: Vector3<f64>| miss.z].map(|of| {
            let known = self.misses(role).map(of).filter(|miss| !miss.is_nan());
            let (sum, count) = known.fold((0.0, 0), |(sum, count), miss| (sum + miss * miss, count + 1));
            (count > 0).then(|| rounded((sum / f64::from(count)).sqrt()))
        })
    }

    pub fn fix_heights(&self) -> bool {
        self.misses(Role::Control).filter(|miss| !miss.z.is_nan()).count() >= MIN_CONTROL
    }

    pub fn average_error(&self) -> Option<f64> {
        let [across, up] = self.errors(Role::Control);
        Some(rounded(across?.hypot(up.unwrap_or(0.0))))
    }

    fn photo(&self, mark: &Mark) -> String {
        self.shots.get(mark.photo as usize).map(|shot| shot.record.key.to_string()).unwrap_or_default()
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let count @ 1..MIN_CONTROL = self.misses(Role::Control).count() {
            warnings.push(format!("only {count} of the control points can be used, so GPS gives the map's tilt and scale: mark {MIN_CONTROL} or more"));
        }
        for Residual { point, wrong_marks, fault, .. } in &self.all {
            let (name, outcome) =
                (&point.name, if point.role == Role::Rejected { "is not used" } else { "is in doubt" });
            warnings.extend(
                fault.iter().map(|fault| format!("the point {name:?} of {GCP_FILE} {outcome}, as {fault}")),
            );
            warnings.extend(wrong_marks.iter().map(|mark| {
                format!("{GCP_FILE}, line {}: the mark of {name:?} in {:?} disagrees with the others, and is not used", mark.line, self.photo(mark))
            }));
        }
        warnings.truncate(MAX_WARNINGS);
        warnings
    }

    pub fn summary(&self) -> Vec<String> {
        let line = |(role, name): (Role, &str)| {
            let ([across, up], count) = (self.errors(role), self.misses(role).count());
            let up = up.map(|up| format!(" and {up:.3} m in height")).unwrap_or_default();
            Some(format!("{name} points: {count}, which the map misses by {:.3} m across{up} (RMS)", across?))
        };
        [(Role::Control, "control"), (Role::Check, "check")].into_iter().filter_map(line).collect()
    }

    pub fn report(&self, gps_offset: Vector3<f64>) -> Value {
        let point = |Residual { point, miss, wrong_marks, fault }: &Residual| {
            json!({
                "coordinates": self.frame.place(point.position).map(rounded),
                "fault": fault,
                "marks": point.marks.len(),
                "name": point.name,
                "reprojection_error_px": miss.map(|(_, pixels)| rounded(pixels)),
                "residual_m": miss.map(|(miss, _)| <[f64; 3]>::from(miss).map(rounded)),
                "role": point.role,
                "wrong_marks": Vec::from_iter(wrong_marks.iter().map(|mark| json!({"line": mark.line, "photo": self.photo(mark)}))),
            })
        };
        let [control, checks] = [Role::Control, Role::Check]
            .map(|role| self.errors(role))
            .map(|[across, up]| json!({"across": across, "up": up}));
        let (points, gps_offset) =
            (Vec::from_iter(self.all.iter().map(point)), <[f64; 3]>::from(gps_offset).map(rounded));
        let report = json!({"check_rms_m": checks, "control_rms_m": control, "gps_offset_m": gps_offset, "points": points});
        if self.all.is_empty() { Value::Null } else { report }
    }
}
