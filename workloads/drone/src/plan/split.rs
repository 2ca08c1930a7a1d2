//! Which photos are matched, and which go into each submodel.

use std::collections::BTreeSet;

use rstar::RTree;
use rstar::primitives::GeomWithData;

/// Of the photos, which are numbered in this order.
pub type Places = [[f64; 2]];

fn tree(places: &Places) -> RTree<GeomWithData<[f64; 2], u32>> {
    RTree::bulk_load((0..).zip(places).map(|(photo, &place)| GeomWithData::new(place, photo)).collect())
}

/// Each photo with its nearest, once, the lower number first.
pub fn pairs(places: &Places, neighbours: usize) -> Vec<[u32; 2]> {
    let (tree, mut pairs) = (tree(places), BTreeSet::new());
    for (photo, &place) in (0..).zip(places) {
        let others =
            tree.nearest_neighbor_iter(place).map(|other| other.data).filter(|&other| other != photo);
        pairs.extend(others.take(neighbours).map(|other| [photo.min(other), photo.max(other)]));
    }
    pairs.into_iter().collect()
}

/// Each photo's submodel. Their sizes differ by at most one, and none is over `size`.
pub fn homes(places: &Places, size: usize) -> Vec<u32> {
    let (mut homes, mut photos) = (vec![0; places.len()], Vec::from_iter(0..places.len()));
    halve(places, &mut photos, 0..places.len().div_ceil(size.max(1)), &mut homes);
    homes
}

fn halve(places: &Places, photos: &mut [usize], submodels: std::ops::Range<usize>, homes: &mut [u32]) {
    if submodels.len() <= 1 {
        return photos.iter().for_each(|&photo| homes[photo] = submodels.start as u32);
    }
    let along = |axis: usize| photos.iter().map(move |&photo| places[photo][axis]);
    let span = |axis| along(axis).fold(f64::MIN, f64::max) - along(axis).fold(f64::MAX, f64::min);
    let (axis, half) = (usize::from(span(1) > span(0)), submodels.len() / 2);
    photos.sort_by(|&one, &other| places[one][axis].total_cmp(&places[other][axis]));
    let (near, far) = photos.split_at_mut(photos.len() * half / submodels.len());
    halve(places, near, submodels.start..submodels.start + half, homes);
    halve(places, far, submodels.start + half..submodels.end, homes);
}

/// Each submodel's photos, with those that are within `overlap` of one of its own.
pub fn grown(places: &Places, homes: &[u32], overlap: f64) -> Vec<Vec<u32>> {
    let tree = tree(places);
    let mut submodels = vec![BTreeSet::new(); homes.iter().max().map_or(0, |&last| last as usize + 1)];
    for (&place, &home) in places.iter().zip(homes) {
        submodels[home as usize]
            .extend(tree.locate_within_distance(place, overlap * overlap).map(|other| other.data));
    }
    submodels.into_iter().map(Vec::from_iter).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grid(columns: usize, photos: usize) -> Vec<[f64; 2]> {
        (0..photos).map(|photo| [photo % columns, photo / columns].map(|step| step as f64 * 10.0)).collect()
    }

    #[test]
    fn submodels_are_even() {
        for (photos, size) in (3..120).flat_map(|photos| [3, 7, 20, 400].map(|size| (photos, size))) {
            let places = grid(9, photos);
            let sizes = Vec::from_iter(grown(&places, &homes(&places, size), 0.0).iter().map(Vec::len));
            let count = photos.div_ceil(size);
            assert!(
                sizes.len() == count
                    && sizes.iter().all(|&len| len == photos / count || len == photos.div_ceil(count)),
                "{sizes:?}"
            );
        }
    }

    #[test]
    fn a_submodel_grows_by_its_overlap_and_neighbours_are_paired_once() {
        let places = grid(6, 6);
        assert_eq!(grown(&places, &homes(&places, 2), 10.0), [&[0, 1, 2][..], &[1, 2, 3, 4], &[3, 4, 5]]);
        assert_eq!(pairs(&places[..4], 2), [[0, 1], [0, 2], [1, 2], [1, 3], [2, 3]]);
    }
}
