//! Merges overlapping hits into detections, as OpenCV's `groupRectangles` does.

use std::ops::RangeInclusive;

use crate::Size;

/// How far the edges of two alike boxes may differ, as a share of their size.
const TOLERANCE: f64 = 0.2;

/// A hit's box in the image. It may reach past the right or bottom edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rect {
    /// The left edge.
    pub x: u32,
    /// The top edge.
    pub y: u32,
    /// The width.
    pub w: u32,
    /// The height.
    pub h: u32,
}

/// An object found, clipped to the image. Detections sort by their fields, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Detection {
    /// The left edge.
    pub x: u32,
    /// The top edge.
    pub y: u32,
    /// The width.
    pub w: u32,
    /// The height.
    pub h: u32,
    /// How many hits were merged into it.
    pub neighbors: u32,
}

/// Turns the hits of all levels, in any order, into sorted detections.
///
/// A hit is compared only with those near it in place and size.
pub fn group_hits(hits: &[Rect], min_neighbors: u32, image: Size) -> Vec<Detection> {
    let mut found = if min_neighbors == 0 {
        hits.iter().map(|&Rect { x, y, w, h }| Detection { x, y, w, h, neighbors: 1 }).collect()
    } else {
        drop_nested(average_groups(hits, min_neighbors))
    };
    found.retain_mut(|detection| {
        detection.w = detection.w.min(image.width.saturating_sub(detection.x));
        detection.h = detection.h.min(image.height.saturating_sub(detection.y));
        detection.w > 0 && detection.h > 0
    });
    found.sort_unstable();
    found
}

/// The mean box of each group that has more than `min_neighbors` hits.
fn average_groups(hits: &[Rect], min_neighbors: u32) -> Vec<Detection> {
    let mut hits = hits.to_vec();
    hits.sort_unstable_by_key(|hit| (hit.w, hit.h));
    let mut groups = connect_alike(&hits);
    let mut totals = vec![([0u64; 4], 0u32); hits.len()];
    for (index, hit) in hits.iter().enumerate() {
        let (sums, count) = &mut totals[groups.root(index)];
        for (sum, value) in sums.iter_mut().zip([hit.x, hit.y, hit.w, hit.h]) {
            *sum += u64::from(value);
        }
        *count += 1;
    }
    let average = |(sums, neighbors): ([u64; 4], u32)| {
        let share = 1.0 / neighbors as f32;
        let [x, y, w, h] = sums.map(|sum| (sum as f32 * share).round_ties_even() as u32);
        Detection { x, y, w, h, neighbors }
    };
    totals.into_iter().filter(|&(_, count)| count > min_neighbors).map(average).collect()
}

/// The connected components of "alike", over hits that are sorted by size.
fn connect_alike(hits: &[Rect]) -> DisjointSets {
    let mut sizes: Vec<(Rect, CornerIndex)> = Vec::new();
    let mut start = 0;
    for run in hits.chunk_by(|a, b| (a.w, a.h) == (b.w, b.h)) {
        let corners = (start..).zip(run).map(|(index, hit)| (hit.x, hit.y, index));
        sizes.push((run[0], CornerIndex::new(corners, slack(run[0], run[0]) + 1)));
        start += run.len();
    }
    let mut groups = DisjointSets((0..hits.len()).collect());
    for (position, (narrow, narrow_index)) in sizes.iter().enumerate() {
        let widest = u64::from(narrow.w) + 2 * u64::from(slack(*narrow, *narrow));
        for (wide, wide_index) in sizes[position..].iter().take_while(|(wide, _)| u64::from(wide.w) <= widest)
        {
            let slack = i64::from(slack(*narrow, *wide));
            // Both the near and the far edge must be within the slack.
            let alike = |start: u32, length: u32, other_length: u32| {
                let (start, growth) = (i64::from(start), i64::from(other_length) - i64::from(length));
                start - slack - growth.min(0)..=start + slack - growth.max(0)
            };
            for &(_, _, index) in &narrow_index.corners {
                let hit = hits[index];
                let (columns, rows) = (alike(hit.x, hit.w, wide.w), alike(hit.y, hit.h, wide.h));
                wide_index.visit(columns, rows, |other| groups.join(index, other));
            }
        }
    }
    groups
}

/// The most by which an edge of two alike boxes of these sizes differs.
fn slack(a: Rect, b: Rect) -> u32 {
    (TOLERANCE * (f64::from(a.w.min(b.w)) + f64::from(a.h.min(b.h))) * 0.5) as u32
}

/// Drops each group that lies within a stronger one.
fn drop_nested(groups: Vec<Detection>) -> Vec<Detection> {
    const BAND_HEIGHT: u32 = 64;
    let corners = groups.iter().enumerate().map(|(index, group)| (group.x, group.y, index));
    let corners = CornerIndex::new(corners, BAND_HEIGHT);
    let grown = |start: u32, length: u32| {
        let margin = (f64::from(length) * TOLERANCE).round_ties_even() as i64;
        i64::from(start) - margin..=i64::from(start) + i64::from(length) + margin
    };
    let mut nested = vec![false; groups.len()];
    for (outer_index, outer) in groups.iter().enumerate() {
        let (columns, rows) = (grown(outer.x, outer.w), grown(outer.y, outer.h));
        let (right, bottom) = (*columns.end(), *rows.end());
        corners.visit(columns, rows, |index| {
            let inner = groups[index];
            nested[index] |= index != outer_index
                && i64::from(inner.x) + i64::from(inner.w) <= right
                && i64::from(inner.y) + i64::from(inner.h) <= bottom
                && (outer.neighbors > inner.neighbors.max(3) || inner.neighbors < 3);
        });
    }
    groups.into_iter().zip(nested).filter(|&(_, nested)| !nested).map(|(group, _)| group).collect()
}

/// Finds the boxes whose top left corner is in a rectangle.
struct CornerIndex {
    /// The x, y and number of each box, sorted by horizontal band and then by x.
    corners: Vec<(u32, u32, usize)>,
    band_height: u32,
}

impl CornerIndex {
    fn new(corners: impl Iterator<Item = (u32, u32, usize)>, band_height: u32) -> Self {
        let mut corners: Vec<_> = corners.collect();
        corners.sort_unstable_by_key(|&(x, y, _)| (y / band_height, x));
        Self { corners, band_height }
    }

    fn visit(&self, columns: RangeInclusive<i64>, rows: RangeInclusive<i64>, mut visitor: impl FnMut(usize)) {
        let key = |&(x, y, _): &(u32, u32, usize)| (i64::from(y / self.band_height), i64::from(x));
        let band_height = i64::from(self.band_height);
        for band in rows.start() / band_height..=rows.end() / band_height {
            let first = self.corners.partition_point(|corner| key(corner) < (band, *columns.start()));
            let in_band =
                self.corners[first..].iter().take_while(|corner| key(corner) <= (band, *columns.end()));
            in_band.filter(|&&(_, y, _)| rows.contains(&y.into())).for_each(|&(_, _, index)| visitor(index));
        }
    }
}

/// Union-find, as the parent of each member.
struct DisjointSets(Vec<usize>);

impl DisjointSets {
    fn root(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        self.0[a.max(b)] = a.min(b);
    }
}
