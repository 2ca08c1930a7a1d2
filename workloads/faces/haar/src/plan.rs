//! Which scales are scanned, and which windows on each.

use crate::{Rect, Settings, Size};

/// OpenCV deals a level's rows into one stripe for this many window positions across the first level.
const POSITIONS_PER_STRIPE: u32 = 32;

/// One shrunk copy of the image, and the windows scanned on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Level {
    /// How many times smaller than the image the level is meant to be.
    pub scale: f32,
    /// The level's size.
    pub size: Size,
    /// The size of a hit's box in the image.
    pub box_size: Size,
    /// The distance between windows on both axes: 1 or 2.
    pub step: u32,
    /// A window's left edge is a multiple of the step below this.
    pub column_limit: u32,
    /// A window's top edge is a multiple of the step below this. It can leave out the last row that fits.
    pub row_limit: u32,
}

impl Level {
    /// The box, in the image, of a hit whose top left corner on this level is `x`, `y`.
    pub fn hit_box(&self, x: u32, y: u32) -> Rect {
        let Size { width: w, height: h } = self.box_size;
        Rect { x: scale_up(x, self.scale), y: scale_up(y, self.scale), w, h }
    }
}

/// The levels on which a cascade with this `window` scans an image, largest first.
pub fn plan_levels(window: Size, image: Size, settings: &Settings) -> Vec<Level> {
    let mut stripes = None;
    let level = |scale: f32| {
        let shrink = |side: u32| (side as f32 / scale).round_ties_even() as u32;
        let size = Size::new(shrink(image.width), shrink(image.height));
        let step = if scale < 2.0 { 2 } else { 1 };
        let column_limit = (size.width + 1).saturating_sub(window.width);
        let rows = (size.height + 1).saturating_sub(window.height);
        let stripes = *stripes.get_or_insert(column_limit.div_ceil(POSITIONS_PER_STRIPE).max(1));
        let row_limit = rows.min(stripes * step * (rows / step).div_ceil(stripes).max(1));
        Level { scale, size, box_size: box_size(window, scale), step, column_limit, row_limit }
    };
    let levels = kept_scales(window, image, settings).into_iter().map(level);
    levels.filter(|level| level.column_limit > 0 && level.row_limit > 0).collect()
}

fn kept_scales(window: Size, image: Size, settings: &Settings) -> Vec<f32> {
    let fits = |factor: &f64| {
        let grow = |side: u32| (f64::from(side) * factor).round_ties_even() as u32;
        Size::new(grow(window.width), grow(window.height)).fits_in(image)
    };
    let factors = std::iter::successors(Some(1.0), |factor| Some(factor * settings.scale_factor()));
    let all = factors.take_while(fits).take(Settings::MAX_SCALES).map(|factor| factor as f32);

    let (min, max) = (settings.min_size(), settings.max_size().unwrap_or(image));
    let within_limits = |&scale: &f32| {
        let size = box_size(window, scale);
        min.fits_in(size) && size.fits_in(max)
    };
    let kept: Vec<f32> = all.clone().filter(within_limits).collect();
    if !kept.is_empty() {
        return kept;
    }
    let distance_from_min = |&scale: &f32| {
        let size = box_size(window, scale);
        u64::from(size.width.abs_diff(min.width)).pow(2) + u64::from(size.height.abs_diff(min.height)).pow(2)
    };
    all.min_by_key(distance_from_min).into_iter().collect()
}

fn box_size(window: Size, scale: f32) -> Size {
    Size::new(scale_up(window.width, scale), scale_up(window.height, scale))
}

fn scale_up(length: u32, scale: f32) -> u32 {
    (length as f32 * scale).round_ties_even() as u32
}
