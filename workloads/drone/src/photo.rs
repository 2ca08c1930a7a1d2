//! Reads a photo's pixels, and what its EXIF and XMP say.

use std::io::Cursor;
use std::ops::RangeInclusive;

use exif::{Exif, In, Tag, Value};
use image::{ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage};

use crate::lens::{Lens, pixels_of_film_length};

pub const MAX_PHOTO_BYTES: u64 = 512 << 20;
const MAX_PIXEL_BYTES: u64 = 1 << 30;
const MIN_SIDE: u32 = 64;
/// A focal length on 35 mm film beside the true one, from medium format to the smallest sensors.
const CROP_FACTORS: RangeInclusive<f64> = 0.4..=12.0;
/// In widths of the photo, from a fisheye to a long lens.
const FOCAL_LENGTHS: RangeInclusive<f64> = 0.2..=20.0;
/// Of the focal lengths that two sets of tags give.
const AGREEMENT: RangeInclusive<f64> = 0.8..=1.25;
/// In metres.
const MAX_STATED_ERROR: f64 = 1000.0;

pub struct Details {
    pub lens: Lens,
    /// Longitude and latitude.
    pub place: Option<[f64; 2]>,
    pub altitude: Option<f64>,
    pub accuracy: Option<[f64; 2]>,
}

fn reader(bytes: &[u8]) -> Result<ImageReader<Cursor<&[u8]>>, String> {
    let format = image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled);
    let mut reader =
        ImageReader::with_format(Cursor::new(bytes), format.ok_or("it is no JPEG, PNG or TIFF image")?);
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_PIXEL_BYTES);
    reader.limits(limits);
    Ok(reader)
}

/// As the sensor saw them, whichever way up the photo is to be shown.
pub fn decode(bytes: &[u8]) -> Result<RgbImage, String> {
    let reader = reader(bytes)?;
    // The decoder would paint the missing part grey.
    if reader.format() == Some(ImageFormat::Jpeg) && !mesh_image_header::jpeg_is_whole(bytes) {
        return Err("the photo is cut short: copy it again".into());
    }
    let pixels = reader
        .decode()
        .map_err(|error| format!("the photo cannot be read ({error}): copy it again"))?
        .into_rgb8();
    (pixels.width().min(pixels.height()) >= MIN_SIDE)
        .then_some(pixels)
        .ok_or("the photo is too small to map".into())
}

pub fn details(bytes: &[u8], size: [u32; 2]) -> Details {
    let mut exif_reader = exif::Reader::new();
    let exif = exif_reader.continue_on_error(true).read_from_container(&mut Cursor::new(bytes));
    let tags = Tags(exif.or_else(|error| error.distill_partial_result(|_| {})).ok());
    let packet = reader(bytes)
        .ok()
        .and_then(|reader| reader.into_decoder().ok()?.xmp_metadata().ok()?)
        .unwrap_or_default();
    let packet = String::from_utf8_lossy(&packet);
    let xmp = roxmltree::Document::parse(packet.trim_matches('\0')).ok();
    let noted = |names: &[&str]| names.iter().find_map(|name| xmp_number(xmp.as_ref()?, name));
    let degrees = [(Tag::GPSLongitude, Tag::GPSLongitudeRef), (Tag::GPSLatitude, Tag::GPSLatitudeRef)]
        .map(|tags_of| tags.degrees(tags_of));
    // DJI misspells one of them.
    let of_xmp =
        [noted(&["GpsLongitude", "GpsLongtitude", "Longitude"]), noted(&["GpsLatitude", "Latitude"])];
    let mut places = [degrees, of_xmp].into_iter().filter_map(|[east, north]| Some([east?, north?]));
    let sign = if tags.number(Tag::GPSAltitudeRef, 0) == Some(1.0) { -1.0 } else { 1.0 };
    let across = noted(&["RtkStdLon"]).zip(noted(&["RtkStdLat"])).map(|(east, north)| east.max(north));
    let across = across.or(noted(&["GPSXYAccuracy"])).or(tags.number(Tag::GPSHPositioningError, 0));
    Details {
        accuracy: stated_accuracy(across, noted(&["RtkStdHgt", "GPSZAccuracy"])),
        lens: Lens::new(
            &format!("{} {}", tags.text(Tag::Make), tags.text(Tag::Model)),
            size,
            tags.focal_length(size),
        ),
        // Zero is what a receiver gives before it has a fix.
        place: places
            .find(|&[east, north]| east.abs() <= 180.0 && north.abs() <= 90.0 && [east, north] != [0.0; 2]),
        altitude: noted(&["AbsoluteAltitude"])
            .or(tags.number(Tag::GPSAltitude, 0).map(|altitude| sign * altitude)),
    }
}

/// Zero is what a receiver with no corrections gives. Heights are about half as good as positions.
pub fn stated_accuracy(across: Option<f64>, up: Option<f64>) -> Option<[f64; 2]> {
    let [across, up] =
        [across, up].map(|error| error.filter(|error| *error > 0.0 && *error < MAX_STATED_ERROR));
    Some([across?, up.unwrap_or(2.0 * across?)])
}

/// Some makers write fractions, as in EXIF.
fn xmp_number(xmp: &roxmltree::Document<'_>, name: &str) -> Option<f64> {
    let text = xmp.descendants().find_map(|node| {
        let attribute =
            node.attributes().find(|attribute| attribute.name() == name).map(|attribute| attribute.value());
        attribute.or(node.text().filter(|_| node.tag_name().name() == name))
    });
    let (above, below) = text?.split_once('/').unwrap_or((text?, "1"));
    Some(above.trim().parse::<f64>().ok()? / below.trim().parse::<f64>().ok()?)
        .filter(|number| number.is_finite())
}

struct Tags(Option<Exif>);

impl Tags {
    fn value(&self, tag: Tag) -> Option<&Value> {
        Some(&self.0.as_ref()?.get_field(tag, In::PRIMARY)?.value)
    }

    fn number(&self, tag: Tag, index: usize) -> Option<f64> {
        let number = match self.value(tag)? {
            Value::Rational(numbers) => numbers.get(index)?.to_f64(),
            Value::SRational(numbers) => numbers.get(index)?.to_f64(),
            Value::Float(numbers) => (*numbers.get(index)?).into(),
            Value::Double(numbers) => *numbers.get(index)?,
            other => other.get_uint(index)?.into(),
        };
        number.is_finite().then_some(number)
    }

    fn text(&self, tag: Tag) -> String {
        let Some(Value::Ascii(texts)) = self.value(tag) else { return String::new() };
        String::from_utf8_lossy(&texts.concat()).trim().chars().take(64).collect()
    }

    fn degrees(&self, (tag, side): (Tag, Tag)) -> Option<f64> {
        let part = |index| self.number(tag, index).unwrap_or(0.0);
        let degrees = self.number(tag, 0)? + part(1) / 60.0 + part(2) / 3600.0;
        Some(if self.text(side).starts_with(['S', 'W', 's', 'w']) { -degrees } else { degrees })
    }

    /// In pixels of the photo as it is, which may have been shrunk.
    fn focal_length(&self, size: [u32; 2]) -> Option<f64> {
        let long = f64::from(size[0].max(size[1]));
        let by_sensor = || {
            let unit_mm = match self.number(Tag::FocalPlaneResolutionUnit, 0).unwrap_or(2.0) as u8 {
                2 => 25.4,
                3 => 10.0,
                4 => 1.0,
                _ => return None,
            };
            let full = self.number(Tag::PixelXDimension, 0)?.max(self.number(Tag::PixelYDimension, 0)?);
            Some(
                self.number(Tag::FocalLength, 0)? * self.number(Tag::FocalPlaneXResolution, 0)? / unit_mm
                    * long
                    / full,
            )
        };
        let zoom = self.number(Tag::DigitalZoomRatio, 0).unwrap_or(1.0).max(1.0);
        let true_length = self.number(Tag::FocalLength, 0).filter(|&length| length > 0.0);
        let film = self.number(Tag::FocalLengthIn35mmFilm, 0);
        let film = film
            .filter(|film| true_length.is_none_or(|length| CROP_FACTORS.contains(&(film / length / zoom))));
        let lengths = [by_sensor(), film.map(|length| pixels_of_film_length(length, size))];
        match lengths.map(|length| length.filter(|length| FOCAL_LENGTHS.contains(&(length / long)))) {
            // Programs that shrink a photo may leave its sensor's tags at odds.
            [Some(by_sensor), Some(by_film)] if !AGREEMENT.contains(&(by_sensor / by_film)) => Some(by_film),
            [by_sensor, by_film] => by_sensor.or(by_film),
        }
    }
}
