//! Plans the derived layers, and then the files.

use std::collections::{BTreeMap, BTreeSet};

use mesh_ground::Top;
use mesh_idw::{Rect, TILE_SIDE};
use mesh_protocols::Blob;
use mesh_protocols::job::{Output, StageKind, Table, TableWriter};
use mesh_workload::TaskError;

use super::{Planner, Step, task};
use crate::payload::{DeriveTask, TaskPayload, WriteTask};
use crate::sheet::{Sheet, Subject};
use crate::tasks::{halo, is_derived, is_source, source_cells};

impl Planner<'_> {
    pub(super) fn plan_regions(mut self, added: &[Blob]) -> Result<Output, TaskError> {
        let (side, halo) = (self.cuts.region_tiles * TILE_SIDE, halo(&self.params, self.method()));
        let (mut sources, mut regions) = (BTreeMap::<_, Vec<Sheet>>::new(), BTreeSet::new());
        // A small gap may reach into a region that has no points.
        let filled = if self.params.surface.is_idw() { 0 } else { Top::REACH };
        if self.params.layers.iter().any(|&layer| is_derived(&self.params, layer)) {
            for sheet in self.read_sheets(added)?.into_iter().filter(|sheet| is_source(sheet.subject)) {
                regions.extend(sheet.cells.grown(filled).within(self.facts.extent).squares(side).cells());
                sheet
                    .cells
                    .grown(halo)
                    .squares(side)
                    .cells()
                    .for_each(|region| sources.entry(region).or_default().push(sheet));
            }
        }
        let added = Table::write(self.host, added.iter().cloned())?;
        if regions.is_empty() {
            return self.plan_writes(&added, &[]);
        }
        let (extent, method, up) = (self.facts.extent, self.method(), self.facts.frame.reference.up);
        let tasks = regions.into_iter().map(|region| {
            let (cells, sheets) = (
                Rect::of_cell(region).scaled(side).within(extent),
                sources.remove(&region).unwrap_or_default(),
            );
            let (around, inputs) = (
                cells.grown(halo).within(source_cells(&self.params, extent)),
                Vec::from_iter(sheets.iter().map(|sheet| sheet.chunk)),
            );
            task(
                &TaskPayload::Derive(DeriveTask { cells, around, sheets, method, up }),
                inputs,
                around.area() as u64,
                0,
            )
        });
        let tasks = Table::write(self.host, tasks)?;
        self.next(Step::Derive { added }, StageKind::Map, tasks, 0)
    }

    pub(super) fn plan_writes(mut self, added: &Table, derived: &[Blob]) -> Result<Output, TaskError> {
        let outputs = [&added.read(self.host)?, derived].concat();
        let (all, mut tasks) = (self.read_sheets(&outputs)?, TableWriter::default());
        for &layer in &self.params.layers {
            let own = || all.iter().copied().filter(|sheet| sheet.subject == Subject::Layer(layer));
            let (frame, extent, sheets) =
                (self.facts.frame.clone(), self.facts.extent, Table::write(self.host, own())?);
            let payload = TaskPayload::Write(WriteTask { frame, extent, layer, sheets });
            tasks.push(self.host, task(&payload, own().map(|sheet| sheet.chunk), extent.area() as u64, 0))?;
        }
        let tasks = tasks.finish(self.host)?;
        self.next(Step::Write, StageKind::Merge, tasks, 0)
    }

    fn read_sheets(&mut self, outputs: &[Blob]) -> Result<Vec<Sheet>, TaskError> {
        let mut sheets = Vec::new();
        for output in outputs {
            sheets.extend(output.decode::<Vec<Sheet>>(self.host)?);
        }
        Ok(sheets)
    }
}
