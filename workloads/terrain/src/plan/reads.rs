//! Plans the survey of the files, and then their reading.

use std::collections::BTreeMap;
use std::mem::take;

use mesh_lidar::{CrsRecords, Description, Section};
use mesh_protocols::job::{Output, StageKind, TableWriter, Task};
use mesh_protocols::pack::{Key, Record};
use mesh_protocols::{Blob, Cutter, Digest};
use mesh_workload::TaskError;
use mesh_workload::records::Inputs;

use super::{Planner, Step, task};
use crate::crs::{self, Placing, Source};
use crate::frame::Frame;
use crate::payload::{Finding, Findings, Portion, ReadTask, Remark, TaskPayload};

/// Cut by content, so that one more tile leaves the other tasks' results in the cache.
const FILE_GROUPS: Cutter = Cutter::new(8, 24, 64);
/// What a file costs to survey, in points read.
const FILE_COST: u64 = 10_000;

struct Cloud {
    key: Key,
    description: Description,
    sections: Vec<Section>,
}

impl Planner<'_> {
    pub(super) fn plan_survey(self) -> Result<Output, TaskError> {
        let (mut inputs, mut cutter) = (Inputs::open(self.job, self.host)?, FILE_GROUPS);
        let (mut tasks, mut group) = (TableWriter::default(), Vec::new());
        while let Some(record) = inputs.next(self.host)? {
            let identity = record.identity();
            group.push((identity, record.key, record.spans.first().map(|span| span.chunk)));
            if cutter.cuts_after(&identity, 1) {
                tasks.push(self.host, survey_task(take(&mut group)))?;
            }
        }
        if !group.is_empty() || inputs.records == 0 {
            tasks.push(self.host, survey_task(group))?;
        }
        let tasks = tasks.finish(self.host)?;
        self.next(Step::Survey, StageKind::Map, tasks, 0)
    }

    pub(super) fn plan_reads(mut self, outputs: &[Blob]) -> Result<Output, TaskError> {
        let clouds = self.gather_clouds(outputs)?;
        if clouds.is_empty() {
            return self.finish_without_points();
        }
        let placings = self.fix_frame(&clouds)?;
        self.facts.files = clouds.len() as u64;
        let (frame, most_points) = (&self.facts.frame, self.cuts.section_points);
        let (mut inputs, mut cutter) = (Inputs::open(self.job, self.host)?, FILE_GROUPS);
        let (mut tasks, mut group, mut count) = (TableWriter::default(), Vec::<Portion>::new(), 0);
        let mut clouds = clouds.into_iter().zip(placings).peekable();
        while let Some(record) = inputs.next(self.host)? {
            let Some((cloud, placing)) = clouds.next_if(|(cloud, _)| cloud.key == record.key) else {
                continue;
            };
            // A file that is cut up shares no task, so that it can be dropped whole if one part fails.
            let stands_alone = cloud.sections.len() > 1;
            for portion in portions(&record, cloud, &placing) {
                let points = group
                    .iter()
                    .chain([&portion])
                    .fold(0u64, |sum, portion| sum.saturating_add(portion.section.points));
                if !group.is_empty() && (stands_alone || points > most_points) {
                    tasks.push(self.host, read_task(frame, take(&mut group)))?;
                    cutter = FILE_GROUPS;
                }
                group.push(portion);
                count += 1;
                if stands_alone || cutter.cuts_after(&record.identity(), 1) {
                    tasks.push(self.host, read_task(frame, take(&mut group)))?;
                }
            }
        }
        if !group.is_empty() {
            tasks.push(self.host, read_task(frame, group))?;
        }
        let tasks = tasks.finish(self.host)?;
        self.next(Step::Read, StageKind::Map, tasks, count)
    }

    /// The files that hold points, in key order.
    fn gather_clouds(&mut self, outputs: &[Blob]) -> Result<Vec<Cloud>, TaskError> {
        let (mut clouds, mut projections) = (Vec::<Cloud>::new(), BTreeMap::new());
        for output in outputs {
            for finding in output.decode::<Findings>(self.host)?.0.read(self.host)? {
                match finding {
                    Finding::Cloud(key, description) => {
                        clouds.push(Cloud { key, description: *description, sections: Vec::new() })
                    }
                    Finding::Section(section) => {
                        clouds.last_mut().into_iter().for_each(|cloud| cloud.sections.push(section.clone()))
                    }
                    Finding::Clues(clues) => {
                        clouds.last_mut().into_iter().for_each(|cloud| cloud.description.clues = clues)
                    }
                    Finding::Projection(key, wkt) => {
                        projections.insert(stem(&key), wkt);
                        self.remarks.push(Remark::Skipped(key));
                    }
                    Finding::Remark(remark) => self.remarks.push(remark),
                }
            }
        }
        for Cloud { key, description, sections } in &mut clouds {
            let warning = if sections.is_empty() {
                Some("it has no points".into())
            } else {
                description.warning.take()
            };
            warning.into_iter().for_each(|warning| self.warn(format!("{key:?}: {warning}")));
            // Text has at most a guess from its heading.
            let yields = description.crs == CrsRecords::default() || description.layout.is_text();
            if let Some(wkt) =
                projections.get(&stem(key)).or(projections.get(&key.to_string())).filter(|_| yields)
            {
                description.crs.wkt.clone_from(wkt);
            }
        }
        clouds.retain(|cloud| !cloud.sections.is_empty());
        Ok(clouds)
    }

    /// Returns each cloud's placing.
    fn fix_frame(&mut self, clouds: &[Cloud]) -> Result<Vec<Placing>, TaskError> {
        let (mut indexes, mut sources, mut source_of) = (BTreeMap::new(), Vec::new(), Vec::new());
        for Cloud { key, description: Description { crs, clues, layout, somewhere, .. }, .. } in clouds {
            let (units, is_text) =
                ([clues.across, clues.up].map(|unit| unit.map(f64::to_bits)), layout.is_text());
            let index =
                *indexes.entry((crs, units, clues.looks_like_degrees, is_text)).or_insert_with(|| {
                    let (records, key, places) = (crs.clone(), key.clone(), Vec::new());
                    sources.push(Source { records, clues: *clues, is_text, key, places });
                    sources.len() - 1
                });
            sources[index].places.extend(somewhere.map(|place| (key.clone(), place)));
            source_of.push(index);
        }
        let (params, is_strict) = (self.params.clone(), crate::is_strict(self.job));
        let (reference, placings) =
            crs::choose(&params, is_strict, &sources, &mut |warning| self.warn(warning))
                .map_err(TaskError::Job)?;
        self.facts.frame = Frame::new(&params, reference)?;
        Ok(source_of.into_iter().map(|index| placings[index].clone()).collect())
    }
}

fn stem(key: &Key) -> String {
    std::path::Path::new(&key.to_string()).with_extension("").to_string_lossy().into()
}

fn survey_task(files: Vec<(Digest, Key, Option<mesh_protocols::ChunkRef>)>) -> Task {
    let identity = Digest::of_value("survey", &Vec::from_iter(files.iter().map(|file| file.0)));
    let (keys, heads): (Vec<_>, Vec<_>) = files.into_iter().map(|(_, key, head)| (key, head)).unzip();
    let cost = FILE_COST * keys.len() as u64;
    Task { identity, ..task(&TaskPayload::Survey(keys), heads.into_iter().flatten(), cost, 0) }
}

/// Each section of a file, with the spans that hold it.
fn portions(record: &Record, cloud: Cloud, placing: &Placing) -> impl Iterator<Item = Portion> {
    let (mut first, mut offset) = (0, 0);
    cloud.sections.into_iter().map(move |section| {
        let bytes = cloud.description.layout.bytes_of(&section);
        while let Some(span) =
            record.spans.get(first).filter(|span| offset + u64::from(span.len) <= bytes.start)
        {
            (first, offset) = (first + 1, offset + u64::from(span.len));
        }
        let mut end = offset;
        let spans = record.spans[first..].iter().take_while(|span| {
            end += u64::from(span.len);
            end - u64::from(span.len) < bytes.end
        });
        Portion {
            key: cloud.key.clone(),
            layout: cloud.description.layout.clone(),
            placing: placing.clone(),
            spans: spans.cloned().collect(),
            offset,
            section,
        }
    })
}

fn read_task(frame: &Frame, portions: Vec<Portion>) -> Task {
    let chunks = Vec::from_iter(portions.iter().flat_map(|portion| &portion.spans).map(|span| span.chunk));
    let cost = portions.iter().map(|portion| portion.section.points.min(u32::MAX.into())).sum();
    let records = portions.len() as u32;
    task(&TaskPayload::Read(ReadTask { frame: frame.clone(), portions }), chunks, cost, records)
}
