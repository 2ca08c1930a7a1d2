//! Plans the writing of a map's files, and gathers them with its reports.

use mesh_protocols::Blob;
use mesh_protocols::job::{Output, StageKind, Table};
use mesh_workload::TaskError;

use super::result::Files;
use super::{Planner, Step, task};
use crate::payload::{Content, Mosaic, Product, TaskPayload, Tile, Written};

impl Planner<'_> {
    pub(super) fn plan_writing(mut self, outputs: &[Blob]) -> Result<Output, TaskError> {
        let mut tiles = self.decode_all::<Tile>(outputs)?;
        tiles.retain(|tile| tile.painted > 0);
        if tiles.iter().all(|tile| tile.orthophoto.is_none())
            || tiles.iter().all(|tile| tile.layers[0].is_none())
        {
            return self
                .fail("no photo looks down at the ground, or the map is smaller than one of its pixels");
        }
        self.facts.points = tiles.iter().map(|tile| u64::from(tile.points)).sum();
        self.facts.painted = tiles.iter().map(|tile| u64::from(tile.painted)).sum();
        let (table, facts) = (Table::write(self.host, tiles.clone())?, &self.facts);
        let write = |product: Product| {
            let chunks = tiles.iter().filter_map(|tile| tile.chunk_of(product));
            // The slowest start first.
            let cost = chunks.clone().count()
                * if matches!(product, Product::Orthophoto | Product::Cloud) { 4 } else { 1 };
            let mosaic = Mosaic {
                frame: facts.frame,
                grid: facts.grid,
                tiles: table.clone(),
                cameras: facts.aligned.cameras.clone(),
            };
            chunks.clone().next().map(|_| task(&TaskPayload::Write(product, mosaic), chunks, cost))
        };
        let tasks = Product::all().filter_map(write).collect();
        self.next(Step::Write, StageKind::Merge, tasks)
    }

    pub(super) fn finish(mut self, outputs: &[Blob]) -> Result<Output, TaskError> {
        let (mut files, mut cameras_over) = (Files::new(), 0);
        for Written { packs, omission, cameras_over_orthophoto } in self.decode_all(outputs)? {
            for pack in packs {
                files.extend(self.files_of(pack.id)?);
            }
            self.omissions.extend(omission);
            cameras_over += cameras_over_orthophoto;
        }
        files.extend(
            self.reports(cameras_over)?.map(|(name, text)| (name.into(), Content::Text(text.into()))),
        );
        self.store(files, None)
    }
}
