//! A grey image that owns its pixels, for checking the kernels.

use mesh_haar::{GreyImage, ImageError, Size, synthetic};

#[derive(Clone)]
pub struct Picture {
    pixels: Vec<u8>,
    size: Size,
}

impl Picture {
    pub fn new(pixels: Vec<u8>, size: Size) -> Result<Self, ImageError> {
        GreyImage::new(&pixels, size.width, size.height)?;
        Ok(Self { pixels, size })
    }

    pub fn generate(seed: u64, size: Size) -> Self {
        Self { pixels: synthetic::pixels(seed, size), size }
    }

    pub fn view(&self) -> GreyImage<'_> {
        GreyImage::new(&self.pixels, self.size.width, self.size.height)
            .expect("a picture has its size's pixels")
    }
}
