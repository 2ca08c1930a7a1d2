//! Adds up the partial sums of some tiles.

use mesh_ground::Raster;
use mesh_idw::{CELL_UNITS, Gridder, Rect, Sum};
use mesh_protocols::DataError;
use mesh_terrain_cli::{Layer, Params};
use mesh_workload::{Host, TaskError};

use crate::Cuts;
use crate::partial::{Centroid, Marked, Partial, Tally};
use crate::payload::{AddTask, ShuffleInput, ShuffleOutput};
use crate::sheet::{Sheet, SheetWriter, Subject};
use crate::shuffle::{BlockWriter, Piece, read_pieces};
use crate::tile::Tile;

/// Points that came unsummed are gridded this many at a time.
const BATCH_POINTS: usize = 1 << 18;

/// Sorts the pieces of blocks that span many tiles into blocks that span few.
pub fn regroup(
    shuffle_input: &ShuffleInput,
    cuts: Cuts,
    host: &mut dyn Host,
) -> Result<ShuffleOutput, TaskError> {
    let mut pieces = Vec::new();
    for &block in &shuffle_input.blocks {
        pieces.extend(
            read_pieces(block, host)?
                .into_iter()
                .filter(|piece| shuffle_input.tiles.binary_search(&piece.tile).is_ok()),
        );
    }
    pieces.sort_by_key(|piece| piece.tile);
    let mut blocks = BlockWriter::new(cuts.block_bytes);
    pieces.into_iter().try_for_each(|piece| blocks.push(piece, host))?;
    Ok(ShuffleOutput { blocks: blocks.finish(host)?, ..ShuffleOutput::default() })
}

pub fn add(
    adding: &AddTask,
    params: &Params,
    gridder: &mut Gridder,
    host: &mut dyn Host,
) -> Result<Vec<Sheet>, TaskError> {
    let ShuffleInput { tiles, blocks } = &adding.shuffle_input;
    let start = |tile: &Tile| {
        let (west, south) = tile.corner();
        let cells = Rect::TILE.within(adding.extent.moved((-west, -south)));
        Total { partial: Partial::new(cells, params, adding.method), waiting: Vec::new() }
    };
    let mut totals = Vec::from_iter(tiles.iter().map(start));
    for &block in blocks {
        for piece in read_pieces(block, host)? {
            if let Ok(index) = tiles.binary_search(&piece.tile) {
                totals[index].absorb(&piece, gridder)?;
            }
        }
        host.show_progress();
    }
    let mut sheets = SheetWriter::default();
    for (tile, mut total) in tiles.iter().zip(totals) {
        total.grid_waiting(gridder)?;
        let cells = total.partial.cells.moved(tile.corner());
        for (subject, values) in conclude(&total.partial, params) {
            sheets.push(subject, Raster { cells, values }, host)?;
        }
    }
    Ok(sheets.finish(host)?)
}

struct Total {
    partial: Partial,
    waiting: Vec<Marked>,
}

impl Total {
    fn absorb(&mut self, piece: &Piece, gridder: &mut Gridder) -> Result<(), TaskError> {
        if let Some((plane, cells)) = piece.sums {
            // Earlier points come first, since the first on a centre decides.
            self.grid_waiting(gridder)?;
            return Ok(self.partial.absorb(plane, cells, &piece.bytes)?);
        }
        let points =
            piece.bytes.chunks_exact(size_of::<Marked>()).map(bytemuck::pod_read_unaligned::<Marked>);
        let reach = Rect::TILE.grown(gridder.weighting().margin()).scaled(CELL_UNITS);
        if !points
            .clone()
            .all(|Marked { point, .. }| reach.contains((point.x, point.y)) && point.z.is_finite())
        {
            return Err(DataError::Invalid("some points of a block do not fit their tile".into()).into());
        }
        self.waiting.extend(points);
        if self.waiting.len() >= BATCH_POINTS { self.grid_waiting(gridder) } else { Ok(()) }
    }

    fn grid_waiting(&mut self, gridder: &mut Gridder) -> Result<(), TaskError> {
        self.partial.add_points(std::slice::from_ref(&self.waiting), gridder).map_err(TaskError::gpu)?;
        self.waiting.clear();
        Ok(())
    }
}

/// A plane that the job has no use for gives no values.
fn conclude(partial: &Partial, params: &Params) -> Vec<(Subject, Vec<f32>)> {
    let heights = |sums: &[Sum]| sums.iter().map(|sum| sum.height()).collect();
    let lowest = |part: usize| partial.lowest.iter().map(|lowest| lowest.sample()[part]).collect();
    let means =
        |plane: &[Centroid], part: usize| plane.iter().map(|centroid| centroid.sample()[part]).collect();
    let mut rasters = vec![
        (Subject::Layer(Layer::Dsm), heights(&partial.surface)),
        (Subject::ClassGround, heights(&partial.ground)),
        (Subject::Lowest, lowest(0)),
        (Subject::LowestPlaces, lowest(1)),
        (Subject::Ground, means(&partial.ground_centroids, 0)),
        (Subject::GroundPlaces, means(&partial.ground_centroids, 1)),
        (Subject::Water, means(&partial.water_centroids, 0)),
    ];
    let highest = (!params.surface.is_idw()).then_some((Subject::Highest, Layer::Max));
    let tallied =
        params.layers.iter().filter(|layer| layer.is_tally()).map(|&layer| (Subject::Layer(layer), layer));
    for (subject, layer) in tallied.chain(highest) {
        let value = |tally: &Tally| match layer {
            _ if tally.count == 0 => f32::NAN,
            Layer::Max => tally.max,
            Layer::Min => tally.min,
            Layer::Mean => (tally.heights / tally.count as f64) as f32,
            // Greater counts would pass for NaN.
            _ => f32::from_bits(tally.count.min(f32::MAX.to_bits().into()) as u32),
        };
        rasters.push((subject, partial.tallies.iter().map(value).collect()));
    }
    rasters
}

#[cfg(test)]
mod tests {
    use mesh_idw::{Point, Weighting};
    use mesh_isa::Isa;

    use super::*;

    #[test]
    fn a_point_that_no_reader_would_have_sent_is_refused() {
        let takes = |x, z| {
            let mut gridder = Gridder::new(Weighting::new(2.0, 2.0).unwrap(), Isa::Portable, None);
            let partial = Partial { cells: Rect::TILE, ..Partial::default() };
            let point = Marked { point: Point { x, y: 0, z }, roles: Marked::SURFACE };
            let piece = Piece {
                tile: Tile { column: 0, row: 0 },
                sums: None,
                bytes: bytemuck::bytes_of(&point).to_vec().into(),
            };
            Total { partial, waiting: Vec::new() }.absorb(&piece, &mut gridder).is_ok()
        };
        assert!(takes(-2 * CELL_UNITS, 0.0) && takes(258 * CELL_UNITS - 1, 0.0));
        assert!(!takes(-2 * CELL_UNITS - 1, 0.0) && !takes(i32::MAX, 0.0) && !takes(0, f32::NAN));
    }
}
