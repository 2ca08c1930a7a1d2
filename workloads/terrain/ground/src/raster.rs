//! A value for each cell of a rectangle.

use mesh_idw::Rect;

/// NaN marks an empty cell.
#[derive(Clone, Debug)]
pub struct Raster {
    pub cells: Rect,
    pub values: Vec<f32>,
}

impl Raster {
    pub fn empty(cells: Rect) -> Self {
        Self { cells, values: vec![f32::NAN; cells.area()] }
    }

    pub fn from_fn(cells: Rect, mut value: impl FnMut((i32, i32)) -> f32) -> Self {
        let mut values = Vec::with_capacity(cells.area());
        for y in cells.south..cells.north {
            values.extend((cells.west..cells.east).map(|x| value((x, y))));
        }
        Self { cells, values }
    }

    /// A cell outside is empty.
    #[inline]
    pub fn get(&self, cell: (i32, i32)) -> f32 {
        if self.cells.contains(cell) { self.values[self.cells.index(cell)] } else { f32::NAN }
    }

    pub fn is_blank(&self) -> bool {
        self.values.iter().all(|value| value.is_nan())
    }

    /// Copies the cells that the two share.
    pub fn paste(&mut self, other: &Self) {
        let shared = self.cells.within(other.cells);
        for (to, from) in self.cells.rows_of(shared).zip(other.cells.rows_of(shared)) {
            self.values[to].copy_from_slice(&other.values[from]);
        }
    }

    pub fn cropped(&self, cells: Rect) -> Self {
        let mut part = Self::empty(cells);
        part.paste(self);
        part
    }

    pub fn map(&self, value: impl Fn(f32) -> f32) -> Self {
        Self { cells: self.cells, values: self.values.iter().map(|&own| value(own)).collect() }
    }

    /// Takes a raster over the same cells.
    pub fn combine(&mut self, other: &Self, combine: impl Fn(f32, f32) -> f32) {
        assert_eq!(self.cells, other.cells);
        self.values.iter_mut().zip(&other.values).for_each(|(own, &other)| *own = combine(*own, other));
    }

    /// Empties the cells that are empty in a raster over the same cells.
    pub fn mask(&mut self, other: &Self) {
        self.combine(other, |own, other| if other.is_nan() { f32::NAN } else { own });
    }
}
