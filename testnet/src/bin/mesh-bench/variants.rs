//! Makes many distinct photos from a few, by trimming their edges and mirroring them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use mesh_protocols::Digest;
use opencv::core::{Mat, Rect, Vector};
use opencv::imgcodecs;
use opencv::prelude::*;

const TRIMS: i32 = 8;
const JPEG_QUALITY: i32 = 90;

pub fn write(photos: &[PathBuf], count: usize, folder: &Path) -> anyhow::Result<()> {
    let mut digests = BTreeSet::new();
    for (first, path) in photos.iter().enumerate() {
        let photo = imgcodecs::imdecode(&std::fs::read(path)?.as_slice(), imgcodecs::IMREAD_COLOR)?;
        let mut mirrored = Mat::default();
        opencv::core::flip(&photo, &mut mirrored, 1)?;
        for (variant, number) in (0..).zip((first..count).step_by(photos.len())) {
            let (source, trim) = ([&photo, &mirrored][variant as usize % 2], variant / 2);
            let (left, top) = (trim % TRIMS, trim / TRIMS);
            let trimmed = source.roi(Rect::new(left, top, photo.cols() - left, photo.rows() - top))?;
            let mut file = Vector::new();
            imgcodecs::imencode(
                ".jpg",
                &trimmed,
                &mut file,
                &vec![imgcodecs::IMWRITE_JPEG_QUALITY, JPEG_QUALITY].into(),
            )?;
            ensure!(
                digests.insert(Digest::of(file.as_slice())),
                "{} gives two equal variants",
                path.display()
            );
            std::fs::write(folder.join(format!("{number:07}.jpg")), file.as_slice())?;
        }
    }
    Ok(())
}
