//! Makes a region's ground, height above it, and hillshade.

use mesh_ground::{Fit, Opening, Raster, Samples, hillshade, maximum, minimum};
use mesh_idw::{Rect, TILE_SIDE};
use mesh_terrain_front::{Layer, Method, Params};
use mesh_workload::{Host, TaskError};

use crate::duty::Deriving;
use crate::sheet::{Sheet, SheetWriter, Subject};
use crate::tile::Tile;

pub fn is_derived(layer: Layer) -> bool {
    layer.needs_ground() || layer == Layer::Hillshade
}

pub fn is_source(subject: Subject) -> bool {
    !matches!(subject, Subject::Layer(layer) if layer != Layer::Dsm)
}

/// How many cells around its own a region must read.
pub fn halo(params: &Params, method: Method) -> i32 {
    match method {
        Method::Class => Fit::reach(widest_gap(params)),
        Method::Opening => opening(params, 1.0).reach().max(radius_cells(params)),
        Method::Min => params.half_window(),
        Method::Auto | Method::None => 1,
    }
}

pub fn derive(deriving: &Deriving, params: &Params, host: &mut dyn Host) -> Result<Vec<Sheet>, TaskError> {
    let cells = deriving.cells;
    let surface = assemble(deriving, Subject::Layer(Layer::Dsm), host)?;
    let (mut rasters, own_surface) = (Vec::new(), surface.cropped(cells));
    if params.layers.contains(&Layer::Hillshade) {
        rasters.push((Layer::Hillshade, hillshade(&surface, cells, params.cell / deriving.up)));
    }
    let ground = match deriving.method {
        Method::Class => {
            Some(without_gaps(&assemble(deriving, Subject::ClassGround, host)?, &own_surface, params))
        }
        Method::Opening => {
            let (lowest, places) = (
                assemble(deriving, Subject::Lowest, host)?,
                assemble(deriving, Subject::LowestPlaces, host)?,
            );
            let mut ground = opening(params, deriving.up).ground(&lowest, &places, cells);
            ground.mask(&maximum(&lowest, radius_cells(params)).cropped(cells));
            Some(ground)
        }
        Method::Min => {
            let mut ground = minimum(&surface, params.half_window()).cropped(cells);
            ground.mask(&own_surface);
            Some(ground)
        }
        Method::Auto | Method::None => None,
    };
    if let Some(ground) = ground {
        let mut above = own_surface;
        above.combine(&ground, |surface, ground| if surface < ground { 0.0 } else { surface - ground });
        rasters.extend([(Layer::Dtm, ground), (Layer::Hag, above)]);
    }
    let mut sheets = SheetWriter::default();
    for (layer, raster) in rasters.iter().filter(|(layer, _)| params.layers.contains(layer)) {
        for (column, row) in cells.squares(TILE_SIDE).cells() {
            sheets.push(
                Subject::Layer(*layer),
                raster.cropped(Tile { column, row }.cells().within(cells)),
                host,
            )?;
        }
    }
    Ok(sheets.finish(host)?)
}

fn assemble(deriving: &Deriving, subject: Subject, host: &mut dyn Host) -> Result<Raster, TaskError> {
    let mut raster = Raster::empty(deriving.around);
    for sheet in deriving.sheets.iter().filter(|sheet| sheet.subject == subject) {
        raster.paste(&sheet.read(host)?);
    }
    Ok(raster)
}

/// Carries the ground under whatever the surface covers, such as roofs that are wider than the radius.
fn without_gaps(classed: &Raster, surface: &Raster, params: &Params) -> Raster {
    let is_gap = |cell| classed.get(cell).is_nan() && !surface.get(cell).is_nan();
    let mut ground = classed.cropped(surface.cells);
    // Fitted tile by tile, since gaps are few.
    for (column, row) in surface.cells.squares(TILE_SIDE).cells() {
        let gaps = Rect::around(
            Tile { column, row }.cells().within(surface.cells).cells().filter(|&cell| is_gap(cell)),
        );
        if gaps.is_empty() {
            continue;
        }
        let around = classed.cropped(gaps.grown(Fit::reach(widest_gap(params))).within(classed.cells));
        let fit = Fit::new(Samples { heights: &around, places: None }, widest_gap(params));
        ground.paste(&Raster::from_fn(
            gaps,
            |cell| if is_gap(cell) { fit.height(cell) } else { classed.get(cell) },
        ));
    }
    ground
}

fn widest_gap(params: &Params) -> i32 {
    4 * params.half_window()
}

fn radius_cells(params: &Params) -> i32 {
    (params.radius / params.cell).ceil() as i32
}

fn opening(params: &Params, up: f64) -> Opening {
    Opening { half_window: params.half_window(), cell: params.cell / up, metre: 1.0 / up }
}
