//! Joins sheets into a GeoTIFF.

use std::path::Path;

use gdal::Dataset;
use gdal::raster::ColorInterpretation::{AlphaBand, BlueBand, GreenBand, RedBand};
use gdal::raster::{Buffer, GdalType};
use gdal::spatial_ref::SpatialRef;
use mesh_idw::Rect;
use mesh_terrain::files::{self, Fault};
use mesh_workload::{Host, TaskError};

use super::preview::Preview;
use crate::grid::Sheet;
use crate::model::Frame;
use crate::payload::{Layer, Mosaic, Written};

const NO_DATA: f32 = -9999.0;
const YELLOW: [u8; 3] = [255, 220, 0];
/// For one photo, two, and so on to five or more.
const OVERLAP_COLOURS: [[u8; 3]; 5] =
    [[200, 30, 30], [245, 150, 60], [250, 230, 110], [160, 210, 110], [30, 140, 70]];

struct Canvas<'a> {
    frame: &'a Frame,
    /// In metres.
    side: f64,
    sheets: &'a [Sheet],
}

impl Canvas<'_> {
    fn extent(&self) -> Rect {
        self.sheets.iter().fold(Rect::EMPTY, |extent, sheet| extent.union(sheet.cells))
    }

    fn create<T: GdalType>(&self, path: &Path, bands: usize) -> Result<Dataset, Fault> {
        let (extent, side, [x, y]) = (self.extent(), self.side / self.frame.unit, self.frame.origin);
        let mut dataset = files::create_plain::<T>(path, extent, bands)?;
        dataset.set_geo_transform(&[
            x + f64::from(extent.west) * side,
            side,
            0.0,
            y + f64::from(extent.north) * side,
            0.0,
            -side,
        ])?;
        dataset.set_spatial_ref(&SpatialRef::from_epsg(self.frame.epsg)?)?;
        Ok(dataset)
    }

    /// `convert` gives a cell's value in each band.
    fn fill<T: GdalType + Copy, const BANDS: usize>(
        &self,
        dataset: Dataset,
        host: &mut dyn Host,
        mut convert: impl FnMut((i32, i32), [u8; 4]) -> [T; BANDS],
    ) -> Result<Dataset, Fault> {
        let extent = self.extent();
        for sheet @ Sheet { cells, .. } in self.sheets {
            let values = Vec::from_iter(
                cells.cells().zip(sheet.read(host)?).map(|(cell, bytes)| convert(cell, bytes)),
            );
            let (corner, size) = (
                ((cells.west - extent.west) as isize, (extent.north - cells.north) as isize),
                (cells.width(), cells.height()),
            );
            for band in 0..BANDS {
                let mut rows = Vec::with_capacity(values.len());
                values
                    .rchunks(size.0.max(1))
                    .for_each(|row| rows.extend(row.iter().map(|value| value[band])));
                dataset.rasterband(band + 1)?.write(corner, size, &mut Buffer::new(size, rows))?;
            }
            host.show_progress();
        }
        Ok(dataset)
    }
}

pub fn write_orthophoto(
    mosaic: &Mosaic,
    sheets: &[Sheet],
    host: &mut dyn Host,
) -> Result<Written, TaskError> {
    let canvas = Canvas { frame: &mosaic.frame, side: mosaic.grid.pixel, sheets };
    let mut preview = Preview::new(canvas.extent(), canvas.side, &mosaic.cameras.read(host)?);
    let raster = files::store_cog("odm_orthophoto/odm_orthophoto.tif", "AVERAGE", host, |path, host| {
        let dataset = canvas.create::<u8>(path, 4)?;
        for (band, meaning) in (1..).zip([RedBand, GreenBand, BlueBand, AlphaBand]) {
            dataset.rasterband(band)?.set_color_interpretation(meaning)?;
        }
        canvas.fill(dataset, host, |pixel, colour @ [red, green, blue, alpha]| {
            if alpha > 0 {
                preview.add(pixel, [red, green, blue]);
            }
            colour
        })
    })?;
    let packs = vec![raster, preview.store("odm_report/preview.jpg", YELLOW, host)?];
    Ok(Written { packs, omission: None, cameras_over_orthophoto: preview.cameras_over_it() })
}

pub fn write_layer(
    layer: Layer,
    mosaic: &Mosaic,
    sheets: &[Sheet],
    host: &mut dyn Host,
) -> Result<Written, TaskError> {
    let canvas = Canvas { frame: &mosaic.frame, side: mosaic.grid.model_cell, sheets };
    let cameras = (layer == Layer::Overlap).then(|| mosaic.cameras.read(host)).transpose()?;
    let mut preview = cameras.map(|cameras| Preview::new(canvas.extent(), canvas.side, &cameras));
    let key = match layer {
        Layer::Surface => "odm_dem/dsm.tif",
        Layer::Ground => "odm_dem/dtm.tif",
        Layer::Source => "odm_dem/source.tif",
        Layer::Overlap => "odm_report/overlap.tif",
    };
    let raster = files::store_cog(key, "NEAREST", host, |path, host| {
        let (mut dataset, Frame { unit, scale, .. }) = (canvas.create::<f32>(path, 1)?, mosaic.frame);
        let divisor = if layer.has_heights() { unit * scale } else { 1.0 };
        dataset.rasterband(1)?.set_no_data_value(Some(NO_DATA.into()))?;
        if layer.has_heights() {
            gdal::Metadata::set_metadata_item(&mut dataset, "HEIGHT_UNIT", &files::unit_name(unit), "")?;
        }
        canvas.fill(dataset, host, |cell, bytes| {
            let value = (f64::from(f32::from_le_bytes(bytes)) / divisor) as f32;
            if let Some(preview) = preview.as_mut().filter(|_| value >= 1.0) {
                preview.add(cell, OVERLAP_COLOURS[(value as usize).min(OVERLAP_COLOURS.len()) - 1]);
            }
            [if value.is_nan() { NO_DATA } else { value }]
        })
    })?;
    let picture = preview.map(|preview| preview.store("odm_report/overlap.jpg", [0; 3], host)).transpose()?;
    Ok(Written { packs: [raster].into_iter().chain(picture).collect(), ..Written::default() })
}
