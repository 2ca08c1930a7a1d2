//! The least and greatest value in a square, at three comparisons a cell and axis whatever its size: the method of
//! van Herk, Gil and Werman.

use crate::Raster;

/// Rows are filtered this many at a time, side by side, so that the comparisons vectorise.
const BAND: usize = 16;

/// The least value up to `reach` cells away, each way. Empty cells are passed over.
pub fn minimum(raster: &Raster, reach: i32) -> Raster {
    extreme(raster, reach as usize, 1.0)
}

pub fn maximum(raster: &Raster, reach: i32) -> Raster {
    extreme(raster, reach as usize, -1.0)
}

fn extreme(raster: &Raster, reach: usize, sign: f32) -> Raster {
    let (width, height) = (raster.cells.width(), raster.cells.height());
    let mut values = Vec::from_iter(
        raster.values.iter().map(|value| if value.is_nan() { f32::INFINITY } else { value * sign }),
    );
    let mut line = Line::default();
    for first in (0..height).step_by(BAND) {
        let rows = &mut values[first * width..height.min(first + BAND) * width];
        let items = line.begin(width, reach);
        for (lane, row) in rows.chunks(width).enumerate() {
            items.iter_mut().zip(row).for_each(|(item, &value)| item[lane] = value);
        }
        let items = line.filter(width, reach);
        for (lane, row) in rows.chunks_mut(width).enumerate() {
            items.iter().zip(row).for_each(|(item, value)| *value = item[lane]);
        }
    }
    for first in (0..width).step_by(BAND) {
        let columns = first..width.min(first + BAND);
        for (item, row) in line.begin(height, reach).iter_mut().zip(values.chunks(width)) {
            item[..columns.len()].copy_from_slice(&row[columns.clone()]);
        }
        for (item, row) in line.filter(height, reach).iter().zip(values.chunks_mut(width)) {
            row[columns.clone()].copy_from_slice(&item[..columns.len()]);
        }
    }
    values
        .iter_mut()
        .for_each(|value| *value = if *value == f32::INFINITY { f32::NAN } else { *value * sign });
    Raster { cells: raster.cells, values }
}

type Item = [f32; BAND];

const NONE: Item = [f32::INFINITY; BAND];

#[derive(Default)]
struct Line {
    /// With `reach` empty items at each end.
    items: Vec<Item>,
    prefixes: Vec<Item>,
}

impl Line {
    /// The items to fill.
    fn begin(&mut self, len: usize, reach: usize) -> &mut [Item] {
        self.items.clear();
        self.items.resize(len + 2 * reach, NONE);
        &mut self.items[reach..reach + len]
    }

    /// In blocks of the window's length, any window is the end of one block and the start of the next.
    fn filter(&mut self, len: usize, reach: usize) -> &[Item] {
        self.prefixes.resize(self.items.len(), NONE);
        for (block, prefixes) in
            self.items.chunks_mut(2 * reach + 1).zip(self.prefixes.chunks_mut(2 * reach + 1))
        {
            let (mut prefix, mut suffix) = (NONE, NONE);
            for (item, place) in block.iter().zip(prefixes) {
                prefix = least(prefix, item);
                *place = prefix;
            }
            for item in block.iter_mut().rev() {
                suffix = least(suffix, item);
                *item = suffix;
            }
        }
        self.items
            .iter_mut()
            .zip(&self.prefixes[2 * reach..])
            .for_each(|(suffix, prefix)| *suffix = least(*suffix, prefix));
        &self.items[..len]
    }
}

#[inline(always)]
fn least(mut one: Item, other: &Item) -> Item {
    one.iter_mut().zip(other).for_each(|(one, &other)| *one = if other < *one { other } else { *one });
    one
}
