//! Cuts levels into strips and gathers strips into passes, so that any image fits in bounded device memory.

use std::ops::Range;

use mesh_haar::{Level, Rect, Size, resize_taps};

use crate::Limits;
use crate::layout::{Strip, Survivor, pack_tap};

/// An image whose pixels go to the device with those of its batch.
#[derive(Clone, Copy)]
pub struct PlacedImage {
    /// Its place among the images that the detector has yet to answer for.
    pub index: usize,
    pub first_pixel: u32,
    pub size: Size,
}

/// A level with its taps, ready to be cut.
pub struct LevelPlan {
    image: PlacedImage,
    level: Level,
    window: Size,
    column_taps: Vec<u32>,
    row_taps: Vec<u32>,
}

impl LevelPlan {
    pub fn new(image: PlacedImage, level: Level, window: Size) -> Self {
        let taps = |source, target| resize_taps(source, target).into_iter().map(pack_tap).collect();
        let column_taps = taps(image.size.width, level.size.width);
        Self { image, level, window, column_taps, row_taps: taps(image.size.height, level.size.height) }
    }

    /// The rows of the level that each strip's windows cover. A strip has whole rows of windows, because the
    /// skip rule runs along them.
    pub fn strips(&self, limits: Limits) -> impl Iterator<Item = Range<u32>> + use<> {
        let (Level { step, row_limit, .. }, window_height) = (self.level, self.window.height);
        let fitting = (limits.pass_cells / self.pitch()).saturating_sub(window_height);
        let span = (fitting.min(limits.strip_rows) / step).max(1) * step;
        (0..row_limit).step_by(span as usize).map(move |top| {
            let last_window = (row_limit.min(top + span) - 1) / step * step;
            top..last_window + window_height
        })
    }

    /// The size of the integral of a strip that covers `rows`.
    pub fn cells(&self, rows: &Range<u32>) -> u32 {
        self.pitch() * (rows.len() as u32 + 1)
    }

    fn pitch(&self) -> u32 {
        self.level.size.width + 1
    }
}

/// The strips that one run of the kernels scans, and their totals.
#[derive(Default)]
pub struct PassPlan {
    pub strips: Vec<Strip>,
    pub taps: Vec<u32>,
    pub cells: u32,
    pub columns: u32,
    pub rows: u32,
    pub window_rows: u32,
    pub windows: u32,
    sources: Vec<Source>,
}

/// Where a strip was cut from.
struct Source {
    image: usize,
    level: Level,
    top: u32,
}

impl PassPlan {
    pub fn push(&mut self, plan: &LevelPlan, rows: Range<u32>) {
        let LevelPlan { image, level, window, .. } = *plan;
        let strip = Strip {
            first_pixel: image.first_pixel,
            image_width: image.size.width,
            column_taps: self.taps.len() as u32,
            row_taps: (self.taps.len() + plan.column_taps.len()) as u32,
            first_cell: self.cells,
            pitch: plan.pitch(),
            rows: rows.len() as u32 + 1,
            step: level.step,
            windows_across: level.column_limit.div_ceil(level.step),
            first_column: self.columns,
            first_row: self.rows,
            first_window_row: self.window_rows,
        };
        let window_rows = (rows.len() as u32 - window.height) / level.step + 1;
        self.taps.extend(&plan.column_taps);
        self.taps.extend(&plan.row_taps[rows.start as usize..rows.end as usize]);
        self.cells += plan.cells(&rows);
        self.columns += strip.pitch;
        self.rows += strip.rows;
        self.window_rows += window_rows;
        self.windows += window_rows * strip.windows_across;
        self.strips.push(strip);
        self.sources.push(Source { image: image.index, level, top: rows.start });
    }

    /// A hit's image and box, unless a faulty device has named a place outside the pass.
    pub fn locate(&self, hit: &Survivor) -> Option<(usize, Rect)> {
        let (strip, source) = (self.strips.get(hit.strip as usize)?, self.sources.get(hit.strip as usize)?);
        let cell = hit.cell.checked_sub(strip.first_cell).filter(|cell| cell / strip.pitch < strip.rows)?;
        Some((source.image, source.level.hit_box(cell % strip.pitch, source.top + cell / strip.pitch)))
    }
}
