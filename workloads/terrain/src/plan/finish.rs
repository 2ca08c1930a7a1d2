//! Joins the rasters, the report and the errors into the result.

use std::collections::BTreeMap;

use mesh_protocols::Blob;
use mesh_protocols::job::{Finish, Output};
use mesh_protocols::pack::{Key, PackBuilder, PackCursor, Span};
use mesh_workload::TaskError;
use mesh_workload::records::{ERRORS_FILE, error_line};
use serde_json::json;

use super::{Facts, Planner};
use crate::crs::unit_name;
use crate::payload::{Counts, Remark, Written};

const SPARSE_CELLS: u64 = 1000;
const REPORT_FILE: &str = "report.json";

enum Content {
    Text(Vec<u8>),
    Stored(Vec<Span>),
}

impl Planner<'_> {
    pub(super) fn finish_without_points(self) -> Result<Output, TaskError> {
        let Counts { read, outside, wild, .. } = self.facts.counts;
        let failed = self.remarks.iter().find_map(|remark| match remark {
            Remark::Failed(key, cause) => Some(format!("{key:?}: {cause}")),
            _ => None,
        });
        let warning = self.remarks.iter().find_map(|remark| match remark {
            Remark::Warning(warning) => Some(warning.clone()),
            _ => None,
        });
        let cause = if outside > 0 {
            "none of those chosen lies within --bounds, which is in the rasters' coordinates".into()
        } else if read > wild {
            format!(
                "all {read} are noise, withheld or not chosen: see --classes, --returns and --keep-withheld"
            )
        } else if wild > 0 {
            "every coordinate is off any map: check the CRS".into()
        } else {
            failed.or(warning).unwrap_or_else(|| "the input has no LAS, LAZ, XYZ or CSV file".into())
        };
        self.finish(&[], Some(format!("there are no points to grid; {cause}")))
    }

    fn warn_if_sparse(&mut self) {
        let cells_a_point = self.facts.extent.area() as u64 / self.facts.counts.surface.max(1);
        if cells_a_point > SPARSE_CELLS && !self.params.surface.is_idw() {
            let factor = cells_a_point.isqrt();
            self.warn(format!(
                "there are {cells_a_point} cells to a point, so the rasters are mostly gaps: make --cell {factor} times as large"
            ));
        }
    }

    pub(super) fn finish(mut self, written: &[Blob], failure: Option<String>) -> Result<Output, TaskError> {
        failure.is_none().then(|| self.warn_if_sparse());
        let failures = BTreeMap::from_iter(self.remarks.iter().filter_map(|remark| match remark {
            Remark::Failed(key, cause) => Some((key, cause)),
            _ => None,
        }));
        let errors = failures.iter().flat_map(|(key, cause)| error_line(key, cause)).collect();
        let mut files = BTreeMap::from([(Key::from(ERRORS_FILE), Content::Text(errors))]);
        files.extend(failure.is_none().then(|| (REPORT_FILE.into(), Content::Text(self.report().into()))));
        for output in written {
            let Written(pack) = output.decode(self.host)?;
            let record = PackCursor::open(self.host, pack.id)?.next(self.host)?;
            files.extend(record.map(|record| (record.key, Content::Stored(record.spans))));
        }
        let mut pack = PackBuilder::default();
        for (key, content) in files {
            match content {
                Content::Text(text) => pack.append(self.host, &key, &text)?,
                Content::Stored(spans) => {
                    for span in spans {
                        let bytes = span.read(self.host)?;
                        pack.append(self.host, &key, &bytes)?;
                        self.host.show_progress();
                    }
                }
            }
        }
        let Facts { files, counts, extent, .. } = self.facts;
        let tallies = [("cells", extent.area() as u64), ("files", files), ("points", counts.surface)]
            .map(|(name, count)| (name.into(), count))
            .into();
        Ok(Output::Finish(Box::new(Finish {
            result: pack.finish(self.host)?,
            failed_records: failures.len() as u64,
            tallies,
            failure,
        })))
    }

    fn report(&self) -> String {
        let Facts { files, frame, counts, extent, .. } = &self.facts;
        let (mut warnings, mut skipped) = (Vec::new(), Vec::new());
        for remark in &self.remarks {
            match remark {
                Remark::Warning(warning) => warnings.push(warning),
                Remark::Skipped(key) => skipped.push(key),
                Remark::Failed(..) => {}
            }
        }
        let mut report = json!({
            "bounds": frame.edges(*extent),
            "cell": frame.cell,
            "crs": Some(&frame.reference.name).filter(|_| !frame.reference.wkt.is_empty()),
            "dtm": self.method(),
            "files": files,
            "height": extent.height(),
            "height_unit": unit_name(frame.reference.up),
            "points_read": counts.read,
            "points_used": counts.surface,
            "skipped": skipped,
            "unit": unit_name(frame.reference.across),
            "warnings": warnings,
            "width": extent.width(),
        });
        if !self.params.surface.is_idw() {
            report["surface"] = json!(self.params.surface);
        }
        format!("{report:#}\n")
    }
}
