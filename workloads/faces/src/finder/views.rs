//! The views of a photo that a network is shown.
//!
//! YuNet knows upright faces of about 10 to 300 pixels, and its memory grows with its input. So a photo is searched at
//! several sizes, each size in tiles that overlap, and each tile in one or four quarter turns. A face that fits in the
//! overlap lies whole in some tile, and a larger one is big enough to be found at the next size.

use std::ops::Range;

use opencv::core::{Rect, Size};

const MAX_TILE_SIDE: u32 = 1280;
const OVERLAP: u32 = 160;
const SHRINK: u32 = 4;
/// At this size, a face that fills the photo is small enough.
const OVERVIEW_SIDE: u32 = 320;
/// A box this near to a tile's edge may show only part of its face.
const EDGE: f64 = 4.0;

/// The photo's longer side at each size that is searched. A thorough search halves it each time, and at least once,
/// since grain can hide a face at one size.
pub fn sides(longest: u32, is_thorough: bool) -> impl Iterator<Item = u32> {
    let next = move |&side: &u32| {
        if is_thorough {
            (side > OVERVIEW_SIDE || (side == longest && side > 1)).then_some(side / 2)
        } else {
            (side > OVERVIEW_SIDE * 3 / 2).then(|| (side / SHRINK).max(OVERVIEW_SIDE))
        }
    };
    std::iter::successors(Some(longest), next)
}

/// They are all of one size, since a network sets itself up again for each new one.
pub fn tiles(image: Size) -> Vec<Rect> {
    let tile =
        |(x, y): (Range<i32>, Range<i32>)| Rect::new(x.start, y.start, x.end - x.start, y.end - y.start);
    let places = stretches(image.height).flat_map(|y| stretches(image.width).map(move |x| (x, y.clone())));
    places.map(tile).collect()
}

fn stretches(len: i32) -> impl Iterator<Item = Range<i32>> {
    let len = len as u32;
    let count = len.saturating_sub(OVERLAP).div_ceil(MAX_TILE_SIDE - OVERLAP).max(1);
    let side = (len + (count - 1) * OVERLAP).div_ceil(count);
    (0..count).map(move |index| {
        let start = (index * (side.saturating_sub(OVERLAP))).min(len - side);
        start as i32..(start + side) as i32
    })
}

/// A tile of the photo at one size, turned clockwise.
#[derive(Clone, Copy, Debug)]
pub struct View {
    pub photo: Size,
    /// The photo at this size.
    pub image: Size,
    pub tile: Rect,
    pub quarter_turns: u8,
}

impl View {
    fn in_image(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        let [width, height] = [self.tile.width, self.tile.height].map(f64::from);
        let [x, y] = match self.quarter_turns {
            0 => [x, y],
            1 => [y, height - x],
            2 => [width - x, height - y],
            _ => [width - y, x],
        };
        [x + f64::from(self.tile.x), y + f64::from(self.tile.y)]
    }

    /// Where a point of the view lies in the photo.
    pub fn in_photo(&self, point: [f64; 2]) -> [f64; 2] {
        let [x, y] = self.in_image(point);
        let enlargement = |photo: i32, image: i32| f64::from(photo) / f64::from(image);
        [
            x * enlargement(self.photo.width, self.image.width),
            y * enlargement(self.photo.height, self.image.height),
        ]
    }

    /// Whether a point of the view lies at or beyond an edge where the photo goes on.
    pub fn is_at_seam(&self, point: [f64; 2]) -> bool {
        let is_out = |at: f64, start: i32, len: i32, whole: i32| {
            (start > 0 && at < f64::from(start) + EDGE)
                || (start + len < whole && at > f64::from(start + len) - EDGE)
        };
        let ([x, y], tile) = (self.in_image(point), self.tile);
        is_out(x, tile.x, tile.width, self.image.width) || is_out(y, tile.y, tile.height, self.image.height)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_of_any_length_cover_it_and_overlap() {
        for len in (1..6000).chain([65_500, 999_999, 1_000_000]) {
            let found = Vec::from_iter(stretches(len));
            assert_eq!((found[0].start, found[found.len() - 1].end), (0, len));
            assert!(
                found.iter().all(|tile| tile.len() == found[0].len() && tile.len() <= MAX_TILE_SIDE as usize)
            );
            assert!(found.windows(2).all(|pair| pair[0].end - pair[1].start >= OVERLAP as i32), "{found:?}");
        }
    }

    #[test]
    fn sizes_go_down_to_an_overview() {
        let found = [1, 480, 640, 1280, 6000].map(|side| Vec::from_iter(sides(side, false)));
        assert_eq!(found, [&[1][..], &[480], &[640, 320], &[1280, 320], &[6000, 1500, 375]]);
        let found = [1, 128, 1280].map(|side| Vec::from_iter(sides(side, true)));
        assert_eq!(found, [&[1][..], &[128, 64], &[1280, 640, 320]]);
    }
}
