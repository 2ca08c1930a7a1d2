//! Writes a TIFF file of several pages, which OpenCV 4.6 cannot do in memory.

use std::io::{self, Cursor, Seek, SeekFrom, Write};

use opencv::core::Mat;
use opencv::imgproc;
use opencv::prelude::*;
use tiff::TiffError;
use tiff::encoder::colortype::RGB8;
use tiff::encoder::{Compression, DeflateLevel, Predictor, TiffEncoder};

use crate::codec::{Failure, Photo};

const MAX_BYTES: u64 = 2 << 30;

/// A file in memory, of bounded size.
#[derive(Default)]
pub struct PagedFile(Cursor<Vec<u8>>);

pub struct PageWriter<'a>(TiffEncoder<&'a mut PagedFile>);

impl PagedFile {
    pub fn writer(&mut self) -> Result<PageWriter<'_>, Failure> {
        let encoder = TiffEncoder::new(self).map_err(unwritable)?.with_predictor(Predictor::Horizontal);
        Ok(PageWriter(encoder.with_compression(Compression::Deflate(DeflateLevel::Fast))))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.get_ref()
    }
}

impl PageWriter<'_> {
    pub fn add(&mut self, page: &Photo) -> Result<(), Failure> {
        let (mut rgb, size) = (Mat::default(), page.size());
        imgproc::cvt_color_def(page.colour(), &mut rgb, imgproc::COLOR_BGR2RGB)?;
        self.0.write_image::<RGB8>(size.width, size.height, rgb.data_bytes()?).map_err(unwritable)
    }
}

fn unwritable(error: TiffError) -> Failure {
    Failure::Record(format!("its copy cannot be written ({error}): split the file"))
}

impl Write for PagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.position() + bytes.len() as u64 > MAX_BYTES {
            return Err(io::Error::other(format!("it passes the limit of {} GiB", MAX_BYTES >> 30)));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for PagedFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}
