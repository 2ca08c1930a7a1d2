//! What can be told about an image file without decoding it: its format, size, orientation and pages, and whether
//! it is whole.
//!
//! `imagesize` reads the headers of PNG, WebP and TIFF. It refuses the fill bytes of a JPEG, top-down and
//! OS/2 bitmaps and some PNM comments, all of which OpenCV decodes, so those three formats are read here.

mod segments;
mod tiff;

use std::fmt;

use self::tiff::Tiff;
pub use self::tiff::{MAX_PAGES, Pages};

/// Above the 200 megapixels of the largest phone and medium-format sensors.
pub const MAX_PIXELS: u64 = 250_000_000;
/// The longest side that libpng takes.
pub const MAX_SIDE: u64 = 1_000_000;

const EXIF_PREFIX: &[u8] = b"Exif\0\0";

/// The formats that may reach OpenCV's decoders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Jpeg,
    Png,
    WebP,
    Tiff,
    Bmp,
    Pnm,
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Jpeg => "JPEG",
            Self::Png => "PNG",
            Self::WebP => "WebP",
            Self::Tiff => "TIFF",
            Self::Bmp => "BMP",
            Self::Pnm => "PNM",
        })
    }
}

/// Why a file is listed in `errors.jsonl`. The file's bytes alone decide it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadImage {
    #[error("the file is empty")]
    Empty,
    #[error("not an image in a supported format (JPEG, PNG, WebP, TIFF, BMP or PNM)")]
    UnknownFormat,
    #[error("the {0} file is cut short (truncated)")]
    CutShort(Format),
    #[error("the {0} file's header is damaged or cut short")]
    BadHeader(Format),
    #[error("the image has {0} by {1} pixels, over the limit of {mega} megapixels or {MAX_SIDE} a side", mega = MAX_PIXELS / 1_000_000)]
    TooLarge(u64, u64),
    #[error(
        "the {0} file cannot be decoded: it is damaged, cut short or of a kind that OpenCV does not read"
    )]
    Undecodable(Format),
    #[error("the TIFF file has over {MAX_PAGES} pages: split it")]
    TooManyPages,
    #[error("only a preview in the file can be read, as in a camera's raw file: export it as JPEG or TIFF")]
    OnlyPreview,
    #[error("the PNG file is an animation: save its frames as files of their own")]
    Animated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub format: Format,
    pub pixels: u64,
}

/// Decides whether a file may be decoded.
pub fn inspect(file: &[u8]) -> Result<Header, BadImage> {
    let format = recognise(file)?;
    let (size, whole) = match format {
        Format::Jpeg => walk_jpeg(file),
        Format::Png => (probed_size(file), png_is_whole(file)),
        Format::WebP => (probed_size(file), riff_is_whole(file)),
        // The decoders of these three fail when the data ends early.
        Format::Tiff => (probed_size(file), true),
        Format::Bmp => (bmp_size(file), true),
        Format::Pnm => (pnm_size(file), true),
    };
    match size.map(|(width, height)| count_pixels(width, height)).transpose()? {
        _ if !whole => Err(BadImage::CutShort(format)),
        None | Some(0) => Err(BadImage::BadHeader(format)),
        Some(pixels) => Ok(Header { format, pixels }),
    }
}

pub fn jpeg_is_whole(file: &[u8]) -> bool {
    walk_jpeg(file).1
}

/// The orientation tag, from 1 to 8. A TIFF's is reset, since its decoder cannot be told to ignore it.
pub fn take_orientation(file: &mut [u8], format: Format) -> Option<u8> {
    let block = match format {
        Format::Jpeg => {
            segments::of_jpeg(file).find(|(marker, body)| *marker == 0xe1 && body.starts_with(EXIF_PREFIX))?.1
        }
        Format::Png => segments::of_png(file).find(|(name, _)| name == b"eXIf")?.1,
        Format::WebP => segments::of_webp(file).find(|(name, _)| name == b"EXIF")?.1,
        Format::Tiff => return tiff::take_orientation(file),
        Format::Bmp | Format::Pnm => return None,
    };
    // Many programs write JPEG's prefix in the other formats too.
    Tiff::new(block.strip_prefix(EXIF_PREFIX).unwrap_or(block))?.orientation()
}

pub fn is_animated_png(file: &[u8]) -> bool {
    let has_frames = |body: &[u8]| bytes_at(body, 0).is_some_and(|frames| u32::from_be_bytes(frames) > 1);
    recognise(file) == Ok(Format::Png)
        && segments::of_png(file).any(|(name, body)| &name == b"acTL" && has_frames(body))
}

/// The number of pixels, unless the size is over the limits.
pub fn count_pixels(width: u64, height: u64) -> Result<u64, BadImage> {
    if width.max(height) > MAX_SIDE || width * height > MAX_PIXELS {
        return Err(BadImage::TooLarge(width, height));
    }
    Ok(width * height)
}

/// At least as strict as OpenCV's signatures, so that it never picks another of its decoders.
fn recognise(file: &[u8]) -> Result<Format, BadImage> {
    // When OpenCV dislikes a WebP header it goes on to the DICOM and DTED signatures, which lie further in.
    let has_late_signature = bytes_at(file, 128) == Some(*b"DICM") || bytes_at(file, 140) == Some(*b"DTED");
    match file {
        [] => Err(BadImage::Empty),
        [0xff, 0xd8, 0xff, ..] => Ok(Format::Jpeg),
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Ok(Format::Png),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] if !has_late_signature => {
            Ok(Format::WebP)
        }
        [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Ok(Format::Tiff),
        [b'B', b'M', ..] => Ok(Format::Bmp),
        [b'P', b'1'..=b'6', space, ..] if space.is_ascii_whitespace() => Ok(Format::Pnm),
        _ => Err(BadImage::UnknownFormat),
    }
}

fn bytes_at<const N: usize>(file: &[u8], at: usize) -> Option<[u8; N]> {
    file.get(at..)?.first_chunk().copied()
}

fn probed_size(file: &[u8]) -> Option<(u64, u64)> {
    imagesize::blob_size(file).ok().map(|size| (size.width as u64, size.height as u64))
}

/// The first frame's size, and whether its end marker is reached. Whatever follows the end is ignored.
fn walk_jpeg(file: &[u8]) -> (Option<(u64, u64)>, bool) {
    let mut size = None;
    for (marker, body) in segments::of_jpeg(file) {
        let number_at = |at| bytes_at(body, at).map(u16::from_be_bytes).map(u64::from);
        match marker {
            segments::JPEG_END => return (size, true),
            0xc0..=0xc3 | 0xc5..=0xc7 | 0xc9..=0xcb | 0xcd..=0xcf => {
                size = size.or(number_at(3).zip(number_at(1)))
            }
            _ => {}
        }
    }
    (size, false)
}

fn png_is_whole(file: &[u8]) -> bool {
    segments::of_png(file).any(|(name, _)| &name == b"IEND")
}

fn riff_is_whole(file: &[u8]) -> bool {
    bytes_at(file, 4).is_some_and(|length| u64::from(u32::from_le_bytes(length)) + 8 <= file.len() as u64)
}

fn bmp_size(file: &[u8]) -> Option<(u64, u64)> {
    let short = |at| bytes_at(file, at).map(|bytes| u64::from(u16::from_le_bytes(bytes)));
    // A negative height means that the top row comes first.
    let long = |at| bytes_at(file, at).map(|bytes| u64::from(i32::from_le_bytes(bytes).unsigned_abs()));
    match long(14)? {
        12 => short(18).zip(short(20)),
        36..=124 => long(18).zip(long(22)),
        _ => None,
    }
}

fn pnm_size(file: &[u8]) -> Option<(u64, u64)> {
    let lines = file.get(2..)?.split(|byte| matches!(byte, b'\n' | b'\r'));
    let mut numbers = lines
        .filter_map(|line| line.split(|&byte| byte == b'#').next())
        .flat_map(|line| line.split(u8::is_ascii_whitespace))
        .filter(|word| !word.is_empty())
        .map(|word| str::from_utf8(word).ok()?.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}
