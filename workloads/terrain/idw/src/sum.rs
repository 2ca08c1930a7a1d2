//! What some points add up to at one cell.

#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Sum {
    /// Infinite once a point lies on the cell's centre.
    pub weights: f64,
    /// The weighted sum, or that point's height.
    pub heights: f64,
}

impl Sum {
    pub fn of_point_on_centre(z: f32) -> Self {
        Self { weights: f64::INFINITY, heights: z.into() }
    }

    /// The first point on the centre decides the cell, as in PDAL.
    #[inline]
    pub fn absorb(&mut self, later: Self) {
        if self.weights == f64::INFINITY {
            return;
        }
        *self = if later.weights == f64::INFINITY {
            later
        } else {
            Self { weights: self.weights + later.weights, heights: self.heights + later.heights }
        };
    }

    /// Each number rounded to its top five bytes, for the way between tasks. That moves a height by under 4 billionths of
    /// the largest nearby, a fifteenth of what an `f32` can show there.
    #[inline]
    pub fn shortened(self) -> [u8; 10] {
        let top = |number: f64| u128::from(number.to_bits().saturating_add(1 << 23) >> 24);
        let [bytes @ .., _, _, _, _, _, _] = (top(self.weights) | top(self.heights) << 40).to_le_bytes();
        bytes
    }

    #[inline]
    pub fn of_shortened([a, b, c, d, e, f, g, h, i, j]: [u8; 10]) -> Self {
        Self {
            weights: f64::from_le_bytes([0, 0, 0, a, b, c, d, e]),
            heights: f64::from_le_bytes([0, 0, 0, f, g, h, i, j]),
        }
    }

    /// NaN if no point is near.
    #[inline]
    pub fn height(self) -> f32 {
        match self.weights {
            0.0 => f32::NAN,
            f64::INFINITY => self.heights as f32,
            weights => (self.heights / weights) as f32,
        }
    }
}
