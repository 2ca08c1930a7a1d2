//! The input of a detection.

/// A width and a height, in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Size {
    /// Columns.
    pub width: u32,
    /// Rows.
    pub height: u32,
}

impl Size {
    /// A size of `width` by `height`.
    pub const fn new(width: u32, height: u32) -> Self {
        Self { width, height }
    }

    /// Whether neither side is longer than that of `other`.
    pub const fn fits_in(self, other: Self) -> bool {
        self.width <= other.width && self.height <= other.height
    }
}

/// Why some bytes are not an image.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    /// A side is longer than [`GreyImage::MAX_SIDE`].
    #[error("an image side of {0} pixels is over the limit of {max}", max = GreyImage::MAX_SIDE)]
    TooLarge(u32),
    /// The number of bytes is not the width times the height.
    #[error("{actual} bytes were given for an image of {expected} pixels")]
    WrongLength {
        /// The width times the height.
        expected: u64,
        /// The number of bytes.
        actual: usize,
    },
}

/// Borrowed 8-bit grey pixels, row after row with no padding.
#[derive(Clone, Copy, Debug)]
pub struct GreyImage<'a> {
    pixels: &'a [u8],
    size: Size,
}

impl<'a> GreyImage<'a> {
    /// The longest side, which is also the longest that OpenCV decodes.
    pub const MAX_SIDE: u32 = 1 << 20;

    /// Views `pixels` as an image of `width` by `height`.
    pub fn new(pixels: &'a [u8], width: u32, height: u32) -> Result<Self, ImageError> {
        if width.max(height) > Self::MAX_SIDE {
            return Err(ImageError::TooLarge(width.max(height)));
        }
        let expected = u64::from(width) * u64::from(height);
        if expected != pixels.len() as u64 {
            return Err(ImageError::WrongLength { expected, actual: pixels.len() });
        }
        Ok(Self { pixels, size: Size::new(width, height) })
    }

    /// The width and height.
    pub fn size(&self) -> Size {
        self.size
    }

    /// Every pixel.
    pub fn pixels(&self) -> &'a [u8] {
        self.pixels
    }

    pub(crate) fn row(&self, y: u32) -> &'a [u8] {
        let width = self.size.width as usize;
        &self.pixels[y as usize * width..][..width]
    }
}
