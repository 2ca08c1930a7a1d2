//! What the filter needs to know of a feature: its range, and the cheapest way to sum it.

use super::layout::Corner;
use crate::{Feature, WeightedRect};

/// The most pixels whose sum always fits 16 bits.
const MAX_PIECE_AREA: u32 = 257;

/// A feature as few integral entries, once those that its rectangles share are merged.
#[derive(Clone, Copy)]
pub(super) enum Form {
    /// `a + b - c - d + 2 (e - f)`.
    Edge([Corner; 6]),
    /// `a + b - c - d + weight (e + f - g - h)`.
    Band([Corner; 8], i16),
    /// `weight (a + b + c + d - 2 (e + f + g + h) + 4 i)`.
    Checker([Corner; 9], i16),
}

impl Form {
    pub fn negated(self) -> Self {
        match self {
            Self::Edge([a, b, c, d, e, f]) => Self::Edge([c, d, a, b, f, e]),
            Self::Band([a, b, c, d, e, f, g, h], weight) => Self::Band([c, d, a, b, g, h, e, f], weight),
            Self::Checker(corners, weight) => Self::Checker(corners, -weight),
        }
    }
}

pub(super) struct Shape {
    /// No window takes the feature further from zero.
    pub peak: f64,
    /// The sum of the weighted rectangles' largest magnitudes, which bounds OpenCV's rounding error.
    pub magnitude: f64,
    /// Whether wrapping 16-bit arithmetic gives the very sum that OpenCV gets in f32.
    pub is_narrow: bool,
    /// About how many [`pieces`] its rectangles make.
    pub pieces: usize,
    /// Only a narrow feature can have one.
    pub form: Option<Form>,
}

impl Shape {
    pub fn of(feature: &Feature) -> Self {
        let full = |rect: &WeightedRect| 255.0 * f64::from(area(rect, feature.tilted));
        let magnitude = feature.rects.iter().map(|rect| f64::from(rect.weight.abs()) * full(rect)).sum();
        let peak = 255.0 * heavier_side(feature);
        let is_whole = |rect: &WeightedRect| f32::from(rect.weight as i16) == rect.weight;
        let is_narrow =
            feature.rects.iter().all(is_whole) && peak <= i16::MAX.into() && magnitude < f64::from(1 << 24);
        let pieces =
            feature.rects.iter().map(|rect| 1 + (area(rect, feature.tilted) / MAX_PIECE_AREA) as usize).sum();
        Self { peak, magnitude, is_narrow, pieces, form: if is_narrow { form(feature) } else { None } }
    }
}

/// A rectangle's two added corners, then its two subtracted ones.
pub(super) fn corners(rect: &WeightedRect, tilted: bool) -> [Corner; 4] {
    let [a, b, c, d] = rect.corners(tilted).map(|(x, y)| Corner { x, y, tilted });
    [a, d, b, c]
}

/// Cuts a rectangle into pieces whose pixel sums each fit 16 bits.
pub(super) fn pieces(rect: WeightedRect, tilted: bool, output: &mut Vec<WeightedRect>) {
    let count = area(&rect, tilted).div_ceil(MAX_PIECE_AREA);
    if count <= 1 {
        return output.push(rect);
    }
    let (mut first, mut second) = (rect, rect);
    let cut = |length: u32| length.div_ceil(count) * (count / 2);
    if rect.width >= rect.height {
        first.width = cut(rect.width).min(rect.width - 1);
        second.width -= first.width;
        second.x += first.width;
        second.y += if tilted { first.width } else { 0 };
    } else {
        first.height = cut(rect.height).min(rect.height - 1);
        second.height -= first.height;
        second.x -= if tilted { first.height } else { 0 };
        second.y += first.height;
    }
    pieces(first, tilted, output);
    pieces(second, tilted, output);
}

fn area(rect: &WeightedRect, tilted: bool) -> u32 {
    rect.width * rect.height * (1 + u32::from(tilted))
}

/// At least the sum of the pixels' positive weights, and of their negative weights.
fn heavier_side(feature: &Feature) -> f64 {
    // Tilted rectangles are upright on the axes `y + x` and `y - x`.
    let spans = |rect: &WeightedRect| {
        let [x, y, width, height] = [rect.x, rect.y, rect.width, rect.height].map(i64::from);
        match feature.tilted {
            true => [(y + x, y + x + 2 * width), (y - x, y - x + 2 * height)],
            false => [(x, x + width), (y, y + height)],
        }
    };
    let axes = |a, b| spans(a).into_iter().zip(spans(b));
    let (outer, inner) = (&feature.rects[0], &feature.rects[1..]);
    let nested = inner.iter().all(|rect| axes(outer, rect).all(|(a, b)| a.0 <= b.0 && b.1 <= a.1));
    let apart = !matches!(inner, [a, b] if axes(a, b).all(|(a, b)| a.0 < b.1 && b.0 < a.1));
    let beneath = if nested && apart { f64::from(outer.weight) } else { 0.0 };

    let (mut positive, mut negative) = (0.0, 0.0);
    let mut add = |weight: f64, area: u32| {
        *(if weight > 0.0 { &mut positive } else { &mut negative }) += weight.abs() * f64::from(area);
    };
    let mut uncovered = area(outer, feature.tilted);
    for rect in inner {
        add(f64::from(rect.weight) + beneath, area(rect, feature.tilted));
        uncovered -= if nested && apart { area(rect, feature.tilted) } else { 0 };
    }
    add(outer.weight.into(), uncovered);
    f64::max(positive, negative)
}

fn form(feature: &Feature) -> Option<Form> {
    let mut merged: Vec<(i32, Corner)> = Vec::with_capacity(12);
    for rect in &feature.rects {
        for (corner, sign) in corners(rect, feature.tilted).into_iter().zip([1, 1, -1, -1]) {
            match merged.iter_mut().find(|(_, known)| *known == corner) {
                Some((factor, _)) => *factor += sign * rect.weight as i32,
                None => merged.push((sign * rect.weight as i32, corner)),
            }
        }
    }
    merged.sort_by_key(|&(factor, _)| (factor.abs(), -factor));
    let (factors, places): (Vec<i32>, Vec<Corner>) = merged.into_iter().unzip();
    match (&factors[..], &feature.rects[..]) {
        ([1, 1, -1, -1, 2, -2], _) => Some(Form::Edge(places.try_into().ok()?)),
        ([1, 1, 1, 1, -2, -2, -2, -2, 4], _) => Some(Form::Checker(places.try_into().ok()?, 1)),
        ([-1, -1, -1, -1, 2, 2, 2, 2, -4], _) => Some(Form::Checker(places.try_into().ok()?, -1)),
        (_, [outer, inner]) if outer.weight == -1.0 => {
            let ([a, b, c, d], [e, f, g, h]) =
                (corners(outer, feature.tilted), corners(inner, feature.tilted));
            Some(Form::Band([c, d, a, b, e, f, g, h], inner.weight as i16))
        }
        _ => None,
    }
}
