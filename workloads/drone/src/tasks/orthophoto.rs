//! Joins the sheets into a GeoTIFF and a preview, holding one sheet at a time.

use std::path::Path;

use gdal::Dataset;
use gdal::raster::{Buffer, ColorInterpretation};
use gdal::spatial_ref::SpatialRef;
use image::codecs::jpeg::JpegEncoder;
use image::{Rgb, RgbImage};
use mesh_idw::Rect;
use mesh_protocols::pack::PackBuilder;
use mesh_terrain::files::{self, Fault};
use mesh_workload::{Host, TaskError};

use crate::model::Camera;
use crate::payload::{Mosaic, Sheet, Written};

const ORTHOPHOTO_FILE: &str = "odm_orthophoto/odm_orthophoto.tif";
const PREVIEW_FILE: &str = "odm_report/preview.jpg";
const PREVIEW_SIDE: usize = 1600;
const PREVIEW_QUALITY: u8 = 85;
const MARK: Rgb<u8> = Rgb([255, 220, 0]);
const MARK_RADIUS: i32 = 4;

/// What is gathered while the sheets go by.
struct Survey {
    extent: Rect,
    /// The pixels to one of the preview's, each way.
    shrink: i32,
    preview: Vec<[u32; 4]>,
    cameras: Vec<(i32, i32)>,
    written: Written,
}

pub fn write_orthophoto(mosaic: &Mosaic, host: &mut dyn Host) -> Result<Written, TaskError> {
    let Mosaic { extent, pixel_side, .. } = *mosaic;
    let pixel = |camera: &Camera| {
        ((camera.centre().x / pixel_side).floor() as i32, (camera.centre().y / pixel_side).floor() as i32)
    };
    let cameras = mosaic.cameras.read::<Camera>(host)?.iter().map(pixel).collect();
    let shrink = extent.width().max(extent.height()).div_ceil(PREVIEW_SIDE).max(1) as i32;
    let written = Written { packs: Vec::new(), count: 0, cameras_over_it: 0 };
    let mut survey =
        Survey { extent, shrink, preview: vec![[0; 4]; extent.squares(shrink).area()], cameras, written };
    let raster = files::store_cog(ORTHOPHOTO_FILE, "AVERAGE", host, |path, host| {
        write_plain(mosaic, path, &mut survey, host)
    })?;
    let (mut jpeg, mut preview) = (Vec::new(), PackBuilder::default());
    let encoded = JpegEncoder::new_with_quality(&mut jpeg, PREVIEW_QUALITY).encode_image(&survey.preview());
    encoded.map_err(|error| TaskError::Job(format!("cannot make the preview: {error}")))?;
    preview.append(host, &PREVIEW_FILE.into(), &jpeg)?;
    Ok(Written { packs: vec![raster, preview.finish(host)?], ..survey.written })
}

fn write_plain(
    mosaic: &Mosaic,
    path: &Path,
    survey: &mut Survey,
    host: &mut dyn Host,
) -> Result<Dataset, Fault> {
    let Mosaic { frame, pixel_side, extent, .. } = *mosaic;
    let mut dataset = files::create_plain::<u8>(path, extent, 4)?;
    let [west, north] = [(0, extent.west), (1, extent.north)]
        .map(|(axis, edge)| frame.origin[axis] + f64::from(edge) * pixel_side);
    dataset.set_geo_transform(&[west, pixel_side, 0.0, north, 0.0, -pixel_side])?;
    dataset.set_spatial_ref(&SpatialRef::from_epsg(frame.epsg)?)?;
    let meanings = [
        ColorInterpretation::RedBand,
        ColorInterpretation::GreenBand,
        ColorInterpretation::BlueBand,
        ColorInterpretation::AlphaBand,
    ];
    (1..)
        .zip(meanings)
        .try_for_each(|(band, meaning)| dataset.rasterband(band)?.set_color_interpretation(meaning))?;
    for page in &mosaic.sheets.pages {
        for Sheet { pixels, chunk } in page.read::<Sheet>(host)? {
            let (bytes, size) = (host.read(chunk.id)?, (pixels.width(), pixels.height()));
            let colours = Some(bytes.as_chunks::<4>().0)
                .filter(|colours| colours.len() == pixels.area() && pixels.within(extent) == pixels);
            let colours = colours.ok_or("a sheet is out of shape")?;
            let corner = ((pixels.west - extent.west) as isize, (extent.north - pixels.north) as isize);
            for band in 0..4 {
                let mut values = Buffer::new(size, colours.iter().map(|colour| colour[band]).collect());
                dataset.rasterband(band + 1)?.write(corner, size, &mut values)?;
            }
            survey.add(pixels, colours);
            host.show_progress();
        }
    }
    Ok(dataset)
}

impl Survey {
    fn add(&mut self, pixels: Rect, colours: &[[u8; 4]]) {
        let small = self.extent.squares(self.shrink);
        for (north, row) in (pixels.south..pixels.north).rev().zip(colours.chunks(pixels.width().max(1))) {
            for (east, colour) in (pixels.west..).zip(row).filter(|(_, colour)| colour[3] > 0) {
                let sums = &mut self.preview
                    [small.index((east.div_euclid(self.shrink), north.div_euclid(self.shrink)))];
                sums.iter_mut()
                    .zip([colour[0], colour[1], colour[2], 1])
                    .for_each(|(sum, value)| *sum += u32::from(value));
                self.written.count += 1;
            }
        }
        let is_over = |&&(east, north): &&(i32, i32)| {
            pixels.contains((east, north))
                && colours[pixels.index((east, pixels.north - 1 - (north - pixels.south)))][3] > 0
        };
        self.written.cameras_over_it += self.cameras.iter().filter(is_over).count() as u64;
    }

    /// With a dot for each camera.
    fn preview(&self) -> RgbImage {
        let small = self.extent.squares(self.shrink);
        let mut preview = RgbImage::from_fn(small.width() as u32, small.height() as u32, |x, y| {
            let [red, green, blue, count] =
                self.preview[small.index((small.west + x as i32, small.north - 1 - y as i32))];
            Rgb([red, green, blue].map(|sum| sum.checked_div(count).unwrap_or(255) as u8))
        });
        for &(east, north) in self.cameras.iter().filter(|&&camera| self.extent.contains(camera)) {
            let dot = Rect::of_cell((east, north)).squares(self.shrink).grown(MARK_RADIUS).within(small);
            dot.cells().for_each(|(x, y)| {
                preview.put_pixel((x - small.west) as u32, (small.north - 1 - y) as u32, MARK)
            });
        }
        preview
    }
}
