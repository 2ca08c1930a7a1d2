//! A small picture of a whole raster, with a dot for each camera.

use image::codecs::jpeg::JpegEncoder;
use image::{Rgb, RgbImage};
use mesh_idw::Rect;
use mesh_protocols::pack::{PackBuilder, PackInfo};
use mesh_workload::{Host, TaskError};

use crate::model::Camera;

const SIDE: usize = 1600;
const QUALITY: u8 = 85;
const DOT_RADIUS: i32 = 4;

pub struct Preview {
    /// Its own pixels, each of which is `shrink` of the raster's wide.
    pixels: Rect,
    shrink: i32,
    sums: Vec<[u32; 4]>,
    cameras: Vec<(i32, i32)>,
}

impl Preview {
    pub fn new(extent: Rect, side: f64, cameras: &[Camera]) -> Self {
        let shrink = extent.width().max(extent.height()).div_ceil(SIDE).max(1) as i32;
        let pixel = |camera: &Camera| {
            [0, 1].map(|axis| (camera.centre()[axis] / side / f64::from(shrink)).floor() as i32).into()
        };
        let pixels = extent.squares(shrink);
        let cameras = cameras.iter().map(pixel).filter(|&camera| pixels.contains(camera)).collect();
        Self { pixels, shrink, sums: vec![[0; 4]; pixels.area()], cameras }
    }

    #[inline]
    pub fn add(&mut self, (x, y): (i32, i32), [red, green, blue]: [u8; 3]) {
        let sums = &mut self.sums[self.pixels.index((x.div_euclid(self.shrink), y.div_euclid(self.shrink)))];
        sums.iter_mut().zip([red, green, blue, 1]).for_each(|(sum, value)| *sum += u32::from(value));
    }

    pub fn cameras_over_it(&self) -> u64 {
        self.cameras.iter().filter(|&&camera| self.sums[self.pixels.index(camera)][3] > 0).count() as u64
    }

    pub fn store(&self, key: &str, dot: [u8; 3], host: &mut dyn Host) -> Result<PackInfo, TaskError> {
        let pixels = self.pixels;
        let mut image = RgbImage::from_fn(pixels.width() as u32, pixels.height() as u32, |x, y| {
            let [red, green, blue, count] =
                self.sums[pixels.index((pixels.west + x as i32, pixels.north - 1 - y as i32))];
            Rgb([red, green, blue].map(|sum| sum.checked_div(count).unwrap_or(255) as u8))
        });
        for (x, y) in self
            .cameras
            .iter()
            .flat_map(|&camera| Rect::of_cell(camera).grown(DOT_RADIUS).within(pixels).cells())
        {
            image.put_pixel((x - pixels.west) as u32, (pixels.north - 1 - y) as u32, Rgb(dot));
        }
        let (mut jpeg, mut pack) = (Vec::new(), PackBuilder::default());
        let encoded = JpegEncoder::new_with_quality(&mut jpeg, QUALITY).encode_image(&image);
        encoded.map_err(|error| TaskError::Job(format!("cannot make {key}: {error}")))?;
        pack.append(host, &key.into(), &jpeg)?;
        Ok(pack.finish(host)?)
    }
}
