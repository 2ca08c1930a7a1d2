//! Finds out what each file is, and cuts it into sections.

use std::cell::RefCell;

use mesh_lidar::{Clues, Heading, Rules};
use mesh_protocols::job::TableWriter;
use mesh_protocols::pack::{Key, PackCursor, Record};
use mesh_terrain_cli::{Params, Returns};
use mesh_workload::{Computation, Host, TaskError};

use super::file::{open, sort_faults};
use crate::Cuts;
use crate::payload::{Finding, Findings, Remark};
use crate::workload::rules;

/// What surveys are delivered with: indexes, metadata, previews and checksums.
const COMPANIONS: [&str; 26] = [
    "cpg", "db", "dbf", "docx", "geojson", "gpkg", "htm", "html", "ini", "jpg", "json", "kml", "kmz", "lasx",
    "lax", "log", "md", "md5", "pdf", "png", "shp", "shx", "tif", "vpc", "wdp", "xml",
];
const NOTICES: [&str; 3] = ["readme", "licence", "license"];
const MAX_PROJECTION_BYTES: u64 = 16 << 10;
const NO_RETURNS: &str = "--returns needs its columns return_number and number_of_returns: name them with --columns, or leave --returns out";

pub fn survey(
    job: &Computation,
    keys: &[Key],
    params: &Params,
    cuts: Cuts,
    host: &mut dyn Host,
) -> Result<Findings, TaskError> {
    let mut table = TableWriter::default();
    for (position, key) in (0..).zip(keys) {
        let record = find(job, key, host)?;
        let findings = match host.enter_record(position) {
            Ok(()) => examine(&record, params, rules(job), cuts, host)?,
            Err(cause) => Err(cause),
        };
        for finding in
            findings.unwrap_or_else(|cause| vec![Finding::Remark(Remark::Failed(record.key, cause))])
        {
            table.push(host, finding)?;
        }
    }
    host.leave_records();
    Ok(Findings(table.finish(host)?))
}

/// A big file's list of spans is too long for a payload.
fn find(job: &Computation, key: &Key, host: &mut dyn Host) -> Result<Record, TaskError> {
    for &pack in &job.inputs {
        if let Some(record) = PackCursor::find(host, pack, key)? {
            return Ok(record);
        }
    }
    Err(TaskError::Job(format!("the input has no {key:?}")))
}

fn examine(
    record: &Record,
    params: &Params,
    rules: Rules,
    cuts: Cuts,
    host: &mut dyn Host,
) -> Result<Result<Vec<Finding>, String>, TaskError> {
    let (key, path) = (record.key.clone(), record.key.to_string().to_lowercase());
    let name = path.rsplit('/').next().unwrap_or_default();
    let extension = name.rsplit_once('.').unwrap_or_default().1;
    if extension == "prj" && record.size() <= MAX_PROJECTION_BYTES {
        let wkt = mesh_bom::strip_all(&String::from_utf8_lossy(&record.read(host)?)).trim().into();
        return Ok(Ok(vec![Finding::Projection(key, wkt)]));
    } else if COMPANIONS.contains(&extension)
        || name.starts_with('.')
        || (["", "txt"].contains(&extension) && NOTICES.iter().any(|start| name.starts_with(start)))
    {
        return Ok(Ok(vec![Finding::Remark(Remark::Skipped(key))]));
    }
    let (host, columns) = (RefCell::new(host), params.columns.as_deref().and_then(Heading::of_list));
    let inspected =
        mesh_lidar::inspect(&mut open(&host, &record.spans, 0), cuts.section_points, columns.as_ref(), rules);
    Ok(sort_faults(inspected)?.and_then(|(description, sections)| {
        if let (Returns::First, [false, _]) | (Returns::Last, [_, false]) =
            (params.returns, description.layout.knows_returns())
            && rules == Rules::Strict
        {
            return Err(NO_RETURNS.into());
        }
        let clues = Some(description.clues).filter(|&clues| clues != Clues::default()).map(Finding::Clues);
        let cloud = Finding::Cloud(key, description.into());
        Ok([cloud].into_iter().chain(clues).chain(sections.into_iter().map(Finding::Section)).collect())
    }))
}
