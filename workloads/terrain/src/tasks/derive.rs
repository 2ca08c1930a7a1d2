//! Makes a region's top surface, ground, height above it, and hillshade.

use mesh_ground::{Fit, Opening, Raster, Samples, Top, hillshade, maximum, minimum};
use mesh_idw::{Rect, TILE_SIDE};
use mesh_terrain_cli::{Layer, Method, Params};
use mesh_workload::{Host, TaskError};

use crate::payload::DeriveTask;
use crate::sheet::{Sheet, SheetWriter, Subject};
use crate::tile::Tile;

pub fn is_derived(params: &Params, layer: Layer) -> bool {
    !layer.is_tally() && (layer != Layer::Dsm || !params.surface.is_idw())
}

pub fn is_source(subject: Subject) -> bool {
    !matches!(subject, Subject::Layer(layer) if layer != Layer::Dsm)
}

/// How many cells around its own a region must read.
pub fn halo(params: &Params, method: Method) -> i32 {
    let of_surface = if params.surface.is_idw() { 0 } else { Top::REACH };
    match method {
        Method::Class => Fit::reach(widest_gap(params)).max(of_surface),
        Method::Opening => opening(params, 1.0).reach().max(radius_cells(params)).max(of_surface),
        Method::Min => params.half_window() + of_surface,
        Method::Auto | Method::None => 1 + of_surface,
    }
}

/// The cells that are added up for rasters of `extent`, so that `--bounds` shows a part of the same top surface.
pub fn source_cells(params: &Params, extent: Rect) -> Rect {
    let halos = [Method::Class, Method::Opening, Method::Min].map(|method| halo(params, method));
    let is_grown = params.bounds.is_some() && !params.surface.is_idw();
    extent.grown(halos.into_iter().max().filter(|_| is_grown).unwrap_or(0))
}

pub fn derive(deriving: &DeriveTask, params: &Params, host: &mut dyn Host) -> Result<Vec<Sheet>, TaskError> {
    let cells = deriving.cells;
    let (surface, ground) = if params.surface.is_idw() {
        by_distance(deriving, params, host)?
    } else {
        by_top(deriving, params, host)?
    };
    let (mut rasters, own_surface) = (Vec::new(), surface.cropped(cells));
    if params.layers.contains(&Layer::Hillshade) {
        rasters.push((Layer::Hillshade, hillshade(&surface, cells, params.cell / deriving.up)));
    }
    if let Some(mut ground) = ground {
        if params.caps_ground {
            ground.combine(&own_surface, |ground, surface| if surface < ground { surface } else { ground });
        }
        let mut above = own_surface.clone();
        above.combine(&ground, |surface, ground| if surface < ground { 0.0 } else { surface - ground });
        rasters.extend([(Layer::Dtm, ground), (Layer::Hag, above)]);
    }
    rasters.extend(is_derived(params, Layer::Dsm).then_some((Layer::Dsm, own_surface)));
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

/// The surface with its halo, and the ground without.
type Models = (Raster, Option<Raster>);

fn by_distance(deriving: &DeriveTask, params: &Params, host: &mut dyn Host) -> Result<Models, TaskError> {
    let (cells, mut read) = (deriving.cells, |subject| assemble(deriving, subject, host));
    let surface = read(Subject::Layer(Layer::Dsm))?;
    let ground = match deriving.method {
        Method::Class => without_gaps(&read(Subject::ClassGround)?, &surface.cropped(cells), params),
        Method::Opening => {
            let lowest = read(Subject::Lowest)?;
            let mut ground =
                opening(params, deriving.up).ground(&lowest, &read(Subject::LowestPlaces)?, cells);
            ground.mask(&maximum(&lowest, radius_cells(params)).cropped(cells));
            ground
        }
        Method::Min => lowest_nearby(&surface, params).cropped(cells),
        Method::Auto | Method::None => return Ok((surface, None)),
    };
    Ok((surface, Some(ground)))
}

fn by_top(deriving: &DeriveTask, params: &Params, host: &mut dyn Host) -> Result<Models, TaskError> {
    let (cells, mut read) = (deriving.cells, |subject| assemble(deriving, subject, host));
    let top = Top { cell: params.cell, metre: 1.0 / deriving.up };
    let (highest, lowest, water_returns) =
        (read(Subject::Highest)?, read(Subject::Lowest)?, read(Subject::Water)?);
    let (covered, water) = (top.coverage(&highest), top.water(&water_returns, &lowest));
    let surface = top.surface(&highest, &covered, &water);
    let mut ground = match deriving.method {
        Method::Class => {
            // Water bounds the ground, which would otherwise run on down the shore's slope.
            let (mut heights, mut places) = (read(Subject::Ground)?, read(Subject::GroundPlaces)?);
            heights.combine(&water_returns, |ground, water| if ground.is_nan() { water } else { ground });
            places = places.map(|place| if place.is_nan() { Samples::place([128; 2]) } else { place });
            let fit = Fit::new(Samples { heights: &heights, places: Some(&places) }, widest_gap(params));
            let mut ground = Raster::from_fn(cells, |cell| fit.height(cell));
            let floor = minimum(&heights, Fit::reach(widest_gap(params))).cropped(cells);
            ground.combine(&floor, |ground, floor| if ground < floor { floor } else { ground });
            ground
        }
        Method::Opening => opening(params, deriving.up).ground(&lowest, &read(Subject::LowestPlaces)?, cells),
        Method::Min => lowest_nearby(&surface, params).cropped(cells),
        Method::Auto | Method::None => return Ok((surface, None)),
    };
    ground.combine(&water.cropped(cells), |ground, water| if water.is_nan() { ground } else { water });
    let has_every_return =
        highest.values.iter().zip(&lowest.values).all(|(high, low)| high.is_nan() == low.is_nan());
    let covered = if has_every_return { covered } else { top.coverage(&lowest) };
    ground.mask(&covered.half_widths.cropped(cells));
    Ok((surface, Some(ground)))
}

fn lowest_nearby(surface: &Raster, params: &Params) -> Raster {
    let mut ground = minimum(surface, params.half_window());
    ground.mask(surface);
    ground
}

fn assemble(deriving: &DeriveTask, subject: Subject, host: &mut dyn Host) -> Result<Raster, TaskError> {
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
    Opening { half_window: params.half_window(), cell: params.cell / up, metre: 1.0 / up, slope: 0.2 }
}
