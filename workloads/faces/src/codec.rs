//! Decoding, drawing and encoding, all by OpenCV.

use std::sync::Once;

use mesh_haar::{GreyImage, Size};
use mesh_workload::TaskError;
use opencv::core::{self, Mat, Rect, Scalar, Vector};
use opencv::prelude::*;
use opencv::{imgcodecs, imgproc};

use crate::face::Face;
use mesh_image_header::{self as header, BadImage, Format};

/// The most that a decoder allocates for a pixel: a 16-bit RGBA strip, or a progressive JPEG's coefficients,
/// beside the output.
const DECODER_BYTES_PER_PIXEL: usize = 12;
const BOX_COLOUR: Scalar = Scalar::new(0.0, 255.0, 0.0, 0.0);
/// Lines gain a pixel for each this many of the image's shorter side.
const PIXELS_PER_LINE_WIDTH: u32 = 400;
/// A blurred face keeps only the mean colours of this many cells each way, so no filter brings it back.
const BLUR_CELLS: i32 = 4;
const MAX_JPEG_SIDE: u32 = 65_500;
const MAX_WEBP_SIDE: u32 = 16_383;
/// Lossy WebP has a fixed room for its block headers, which far larger pictures can overflow.
const MAX_WEBP_PIXELS: u32 = 50_000_000;
/// OpenCV writes lossless WebP by default, which takes seconds.
const WEBP_QUALITY: i32 = 90;

/// Why a record gave no result, by whose fault it is.
#[derive(Debug)]
pub enum Failure {
    /// The record is listed in `errors.jsonl`.
    Record(String),
    Task(TaskError),
}

impl From<BadImage> for Failure {
    fn from(cause: BadImage) -> Self {
        Self::Record(cause.to_string())
    }
}

impl From<TaskError> for Failure {
    fn from(error: TaskError) -> Self {
        Self::Task(error)
    }
}

impl From<opencv::Error> for Failure {
    fn from(error: opencv::Error) -> Self {
        Self::Task(node_error(error))
    }
}

/// The mesh gives each task one core, and OpenCL would change the boxes.
pub fn set_up_opencv() {
    static SET_UP: Once = Once::new();
    SET_UP.call_once(|| {
        // These fail only where there is no pool or OpenCL to turn off.
        let _ = core::set_num_threads(0);
        let _ = core::set_log_level(core::LogLevel::LOG_LEVEL_ERROR);
    });
    // This one is kept for each thread.
    let _ = core::set_use_opencl(false);
}

pub fn opencv_version() -> String {
    core::get_version_string().unwrap_or_else(|_| core::CV_VERSION.into())
}

/// OpenCV fails on a sound image only for lack of memory, which is no fault of the record.
pub fn node_error(error: opencv::Error) -> TaskError {
    TaskError::Node(format!("OpenCV failed: {}", one_line(&error)))
}

pub fn one_line(error: &opencv::Error) -> String {
    error.message.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A decoded image, upright and in 8-bit colour.
pub struct Photo {
    colour: Mat,
    format: Format,
}

impl Photo {
    /// OpenCV misses a WebP's orientation, and a JPEG's if other metadata comes first, and it scrambles a mirrored
    /// TIFF's tiles. With `is_careful` the turning is done here instead, and a 16-bit file is scaled by the bits it uses.
    pub fn decode(file: &mut [u8], is_careful: bool) -> Result<Self, Failure> {
        let header::Header { format, pixels } = header::inspect(file)?;
        let orientation = is_careful.then(|| header::take_orientation(file, format)).flatten();
        let mode = imgcodecs::IMREAD_COLOR | orientation.map_or(0, |_| imgcodecs::IMREAD_IGNORE_ORIENTATION);
        match Mat::from_slice(file).and_then(|file| imgcodecs::imdecode(&file, mode)) {
            Ok(colour) if !colour.empty() => {
                // A header can state its size twice.
                header::count_pixels(colour.cols() as u64, colour.rows() as u64)?;
                let colour = if is_careful { with_used_bits(colour, file, format, mode)? } else { colour };
                Ok(Self { colour: upright(colour, orientation.unwrap_or(1))?, format })
            }
            Err(error) if error.code == core::StsNoMem => Err(error.into()),
            // The decoders report a failed allocation as they do a damaged file.
            _ if Vec::<u8>::new().try_reserve_exact(pixels as usize * DECODER_BYTES_PER_PIXEL).is_err() => {
                let cause = format!("there is not enough memory to decode an image of {pixels} pixels");
                Err(Failure::Task(TaskError::Node(cause)))
            }
            _ => Err(BadImage::Undecodable(format).into()),
        }
    }

    pub fn size(&self) -> Size {
        Size::new(self.colour.cols() as u32, self.colour.rows() as u32)
    }

    pub fn colour(&self) -> &Mat {
        &self.colour
    }

    /// Converts the photo into `buffer`, which is reused from photo to photo.
    pub fn grey<'a>(&self, buffer: &'a mut Mat) -> Result<GreyImage<'a>, TaskError> {
        imgproc::cvt_color_def(&self.colour, buffer, imgproc::COLOR_BGR2GRAY).map_err(node_error)?;
        let Size { width, height } = self.size();
        GreyImage::new(buffer.data_bytes().map_err(node_error)?, width, height)
            .map_err(|error| TaskError::Node(error.to_string()))
    }

    /// Covers a quarter more on each side, for ears, chin and hair.
    pub fn blur(&mut self, faces: &[Face]) -> opencv::Result<()> {
        let whole = Rect::new(0, 0, self.colour.cols(), self.colour.rows());
        let (mut cells, mut smooth) = (Mat::default(), Mat::default());
        for face in faces {
            let [x, y, w, h] = [face.x, face.y, face.w, face.h].map(|number| number as i32);
            let area = Rect::new(x - w / 4, y - h / 4, w + w / 4 * 2, h + h / 4 * 2) & whole;
            let (grid, mut region) = (core::Size::new(BLUR_CELLS, BLUR_CELLS), self.colour.roi_mut(area)?);
            imgproc::resize(&region, &mut cells, grid, 0.0, 0.0, imgproc::INTER_AREA)?;
            imgproc::resize(&cells, &mut smooth, area.size(), 0.0, 0.0, imgproc::INTER_LINEAR_EXACT)?;
            smooth.copy_to(&mut region)?;
        }
        Ok(())
    }

    pub fn draw_boxes(&mut self, faces: &[Face]) -> opencv::Result<()> {
        let size = self.size();
        let line_width = 2 + (size.width.min(size.height) / PIXELS_PER_LINE_WIDTH) as i32;
        for face in faces {
            let outline = Rect::new(face.x as i32, face.y as i32, face.w as i32, face.h as i32);
            imgproc::rectangle(&mut self.colour, outline, BOX_COLOUR, line_width, imgproc::LINE_8, 0)?;
        }
        Ok(())
    }

    /// In the format that suits the file name `key`.
    pub fn encode(&self, key: &[u8]) -> opencv::Result<Vector<u8>> {
        let extension = output_extension(key, self.format, self.size());
        let mut grey = Mat::default();
        let (picture, options) = match extension {
            ".pgm" | ".pbm" => {
                imgproc::cvt_color_def(&self.colour, &mut grey, imgproc::COLOR_BGR2GRAY)?;
                (&grey, vec![])
            }
            ".webp" => (&self.colour, vec![imgcodecs::IMWRITE_WEBP_QUALITY, WEBP_QUALITY]),
            _ => (&self.colour, vec![]),
        };
        let mut file = Vector::new();
        if imgcodecs::imencode(extension, picture, &mut file, &options.into())? {
            Ok(file)
        } else {
            Err(opencv::Error::new(core::StsError, format!("the {extension} encoder wrote nothing")))
        }
    }
}

/// Instruments store 10 to 14 bits in files of 16, whose top 8 bits are then nearly black.
fn with_used_bits(colour: Mat, file: &[u8], format: Format, mode: i32) -> opencv::Result<Mat> {
    let may_be_deep = matches!(format, Format::Png | Format::Tiff | Format::Pnm);
    if !may_be_deep || colour.data_bytes()?.iter().any(|&level| level > 64) {
        return Ok(colour);
    }
    let deep = imgcodecs::imdecode(&Mat::from_slice(file)?, mode | imgcodecs::IMREAD_ANYDEPTH);
    let Some(deep) = deep.ok().filter(|deep| deep.depth() == core::CV_16U) else { return Ok(colour) };
    let levels =
        (core::norm(&deep, core::NORM_INF, &core::no_array())? as u32 + 1).next_power_of_two().max(256);
    let mut scaled = Mat::default();
    deep.convert_to(&mut scaled, core::CV_8U, 255.0 / f64::from(levels - 1), 0.0)?;
    Ok(scaled)
}

/// Exif's orientations 5 to 8 are 1 to 4 of the transposed image.
fn upright(mut image: Mat, orientation: u8) -> opencv::Result<Mat> {
    if orientation > 4 {
        core::transpose(&std::mem::take(&mut image), &mut image)?;
    }
    // OpenCV's codes for flipping left to right, both ways, and top to bottom.
    if let Some(code) = [None, Some(1), Some(-1), Some(0)][usize::from(orientation - 1) % 4] {
        core::flip(&std::mem::take(&mut image), &mut image, code)?;
    }
    Ok(image)
}

/// The format that the key's extension names, else the source's own. PNG holds what that format cannot.
fn output_extension(key: &[u8], source: Format, size: Size) -> &'static str {
    let named = memchr::memrchr(b'.', key).map_or(&[][..], |dot| &key[dot + 1..]).to_ascii_lowercase();
    let format = match &named[..] {
        b"jpg" | b"jpeg" | b"jpe" | b"jfif" | b"mpo" => Format::Jpeg,
        b"png" => Format::Png,
        b"webp" => Format::WebP,
        b"tif" | b"tiff" => Format::Tiff,
        b"bmp" | b"dib" => Format::Bmp,
        b"ppm" | b"pnm" => Format::Pnm,
        b"pgm" => return ".pgm",
        b"pbm" => return ".pbm",
        _ => source,
    };
    let longest_side = size.width.max(size.height);
    match format {
        Format::Jpeg if longest_side <= MAX_JPEG_SIDE => ".jpg",
        Format::WebP if longest_side <= MAX_WEBP_SIDE && size.width * size.height <= MAX_WEBP_PIXELS => {
            ".webp"
        }
        Format::Png | Format::Jpeg | Format::WebP => ".png",
        Format::Tiff => ".tif",
        Format::Bmp => ".bmp",
        Format::Pnm => ".ppm",
    }
}
