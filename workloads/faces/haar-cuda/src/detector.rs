//! Gathers images into batches, and keeps one batch on the GPU while the caller prepares the next.

use std::mem::{swap, take};

use mesh_cuda::{DeviceBuffer, GpuError, PinnedBuffer, Result, Stream};
use mesh_haar::{Cascade, Detection, GreyImage, Level, Rect, Settings, Size, group_hits, plan_levels};

use crate::scanner::Scanner;
use crate::strips::{LevelPlan, PassPlan, PlacedImage};

/// With images and passes within this, the kernels' 32-bit indexes cannot overflow.
const MAX_CELLS: u32 = 1 << 30;

/// How work is cut. No limit changes the result.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The size of a pass's integrals, unless one row of windows needs more. A batch starts at half of it.
    pub pass_cells: u32,
    /// The span of a strip's windows. A thread sums each column of a strip, and strips overlap by a window.
    pub strip_rows: u32,
    /// This many hits come back with each pass. More cost a second copy.
    pub expected_hits: u32,
}

impl Default for Limits {
    /// Batches of three or four 0.3-megapixel photos.
    fn default() -> Self {
        Self { pass_cells: 8 << 20, strip_rows: 128, expected_hits: 4096 }
    }
}

/// Finds objects with one cascade on one stream. Make one for each thread, and drop it after an error.
pub struct GpuDetector {
    scanner: Scanner,
    window: Size,
    settings: Settings,
    limits: Limits,
    /// The size and hits of each image since the last `collect`.
    images: Vec<(Size, Vec<Rect>)>,
    /// The levels of the batch being gathered, and how many pixels they have.
    batch: Vec<(PlacedImage, Level)>,
    batch_cells: u64,
    /// That batch's pixels, and those of the one before, which may still be on their way.
    filling: PinnedBuffer<u8>,
    sent: PinnedBuffer<u8>,
    pixels: DeviceBuffer<u8>,
    running: Option<PassPlan>,
}

impl GpuDetector {
    pub fn new(stream: &Stream, cascade: &Cascade, settings: Settings, limits: Limits) -> Result<Self> {
        Ok(Self {
            scanner: Scanner::new(stream, cascade)?,
            window: cascade.window(),
            settings,
            limits: Limits { pass_cells: limits.pass_cells.min(MAX_CELLS), ..limits },
            images: Vec::new(),
            batch: Vec::new(),
            batch_cells: 0,
            filling: PinnedBuffer::new(stream),
            sent: PinnedBuffer::new(stream),
            pixels: DeviceBuffer::new(stream),
            running: None,
        })
    }

    /// Copies the image in. When a batch is full, this waits for the one before and starts it.
    pub fn submit(&mut self, image: GreyImage<'_>) -> Result<()> {
        if image.pixels().len() > MAX_CELLS as usize {
            return Err(GpuError::failed("scan an image", format!("it has over {MAX_CELLS} pixels")));
        }
        let placed = PlacedImage {
            index: self.images.len(),
            first_pixel: self.filling.len() as u32,
            size: image.size(),
        };
        self.images.push((image.size(), Vec::new()));
        let levels = plan_levels(self.window, image.size(), &self.settings);
        if levels.is_empty() {
            return Ok(());
        }
        self.filling.extend_from_slice(image.pixels())?;
        for level in levels {
            self.batch_cells += u64::from(level.size.width) * u64::from(level.size.height);
            self.batch.push((placed, level));
        }
        if self.batch_cells.max(self.filling.len() as u64) >= u64::from(self.limits.pass_cells / 2) {
            self.start_batch()?;
        }
        Ok(())
    }

    /// The sorted detections of each image submitted since the last call, in order.
    pub fn collect(&mut self) -> Result<Vec<Vec<Detection>>> {
        self.start_batch()?;
        self.finish_pass()?;
        self.sent.clear()?;
        let min_neighbors = self.settings.min_neighbors();
        Ok(self.images.drain(..).map(|(size, hits)| group_hits(&hits, min_neighbors, size)).collect())
    }

    fn start_batch(&mut self) -> Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        // Waiting for the last pass later would wait for this upload too.
        self.finish_pass()?;
        self.filling.upload(&mut self.pixels)?;
        swap(&mut self.filling, &mut self.sent);
        self.filling.clear()?;
        self.batch_cells = 0;

        let mut pass = PassPlan::default();
        for (image, level) in take(&mut self.batch) {
            let level = LevelPlan::new(image, level, self.window);
            for rows in level.strips(self.limits) {
                if pass.cells > 0 && pass.cells + level.cells(&rows) > self.limits.pass_cells {
                    self.start_pass(take(&mut pass))?;
                }
                pass.push(&level, rows);
            }
        }
        self.start_pass(pass)
    }

    fn start_pass(&mut self, pass: PassPlan) -> Result<()> {
        self.finish_pass()?;
        // SAFETY: the pass was cut, for the scanner's window, from the batch that `pixels` holds.
        unsafe { self.scanner.start(&pass, &self.pixels, self.limits.expected_hits) }?;
        self.running = Some(pass);
        Ok(())
    }

    fn finish_pass(&mut self) -> Result<()> {
        let Some(pass) = self.running.take() else { return Ok(()) };
        for hit in self.scanner.finish()? {
            let misplaced = || GpuError::failed("scan an image", "the GPU reported a hit outside it");
            let (image, rect) = pass.locate(hit).ok_or_else(misplaced)?;
            self.images[image].1.push(rect);
        }
        Ok(())
    }
}
