//! The parameters of a detection.

use crate::Size;

/// Why some settings are refused.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SettingsError {
    /// The scale factor is out of range, or not a number.
    #[error(
        "the scale factor must be between {min} and {max}, not {0}",
        min = Settings::MIN_SCALE_FACTOR,
        max = Settings::MAX_SCALE_FACTOR
    )]
    ScaleFactor(f64),
    /// A side of the minimum size is too long.
    #[error("the minimum size must be at most {max} pixels a side, not {0}", max = Settings::MAX_MIN_SIDE)]
    MinSize(u32),
}

/// The arguments of `detectMultiScale`, validated. The default is factor 1.1, 3 neighbours and at least
/// 30 by 30 pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    scale_factor: f64,
    min_neighbors: u32,
    min_size: Size,
    max_size: Option<Size>,
}

impl Settings {
    /// The smallest scale factor. It keeps any image within [`Self::MAX_SCALES`].
    pub const MIN_SCALE_FACTOR: f64 = 1.001;
    /// The largest scale factor. Far larger ones overflow OpenCV's window size.
    pub const MAX_SCALE_FACTOR: f64 = 1000.0;
    /// No image is scanned at more scales than this.
    pub const MAX_SCALES: usize = 13_000;
    /// The longest side of the minimum size. Longer ones overflow OpenCV's search for the nearest scale.
    pub const MAX_MIN_SIDE: u32 = 32_767;

    /// Checks the settings. As in OpenCV, a maximum with a zero side is no maximum, and when no scale
    /// lies between the limits the one nearest the minimum is scanned.
    pub fn new(
        scale_factor: f64,
        min_neighbors: u32,
        min_size: Size,
        max_size: Option<Size>,
    ) -> Result<Self, SettingsError> {
        if !(Self::MIN_SCALE_FACTOR..=Self::MAX_SCALE_FACTOR).contains(&scale_factor) {
            return Err(SettingsError::ScaleFactor(scale_factor));
        }
        let min_side = min_size.width.max(min_size.height);
        if min_side > Self::MAX_MIN_SIDE {
            return Err(SettingsError::MinSize(min_side));
        }
        let max_size = max_size.filter(|size| size.width > 0 && size.height > 0);
        Ok(Self { scale_factor, min_neighbors, min_size, max_size })
    }

    /// The ratio between one scale and the next.
    pub fn scale_factor(&self) -> f64 {
        self.scale_factor
    }

    /// A detection needs more hits than this. Zero returns the hits ungrouped.
    pub fn min_neighbors(&self) -> u32 {
        self.min_neighbors
    }

    /// The smallest box looked for.
    pub fn min_size(&self) -> Size {
        self.min_size
    }

    /// The largest box looked for.
    pub fn max_size(&self) -> Option<Size> {
        self.max_size
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self { scale_factor: 1.1, min_neighbors: 3, min_size: Size::new(30, 30), max_size: None }
    }
}
