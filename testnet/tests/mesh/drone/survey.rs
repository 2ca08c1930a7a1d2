//! The Brighton survey, and how near a map is to its reference.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gdal::Dataset;

use crate::support::*;

/// One band of a GeoTIFF.
struct Band {
    transform: [f64; 6],
    width: usize,
    values: Vec<f64>,
}

impl Band {
    fn read(path: impl AsRef<std::path::Path>, band: usize) -> Result<Self> {
        let dataset = Dataset::open(path)?;
        let values = dataset.rasterband(band)?.read_band_as::<f64>()?.into_iter().collect();
        Ok(Self { transform: dataset.geo_transform()?, width: dataset.raster_size().0, values })
    }

    fn at(&self, [east, north]: [f64; 2]) -> Option<f64> {
        let [west, side, _, top, ..] = self.transform;
        let (column, row) = ((east - west) / side, (top - north) / side);
        let is_within = column >= 0.0 && row >= 0.0 && column < self.width as f64;
        self.values.get(row as usize * self.width + column as usize).copied().filter(|_| is_within)
    }

    fn cells(&self) -> impl Iterator<Item = ([f64; 2], f64)> {
        let [west, side, _, top, ..] = self.transform;
        let centre = move |index: usize| {
            [
                west + ((index % self.width) as f64 + 0.5) * side,
                top - ((index / self.width) as f64 + 0.5) * side,
            ]
        };
        self.values.iter().enumerate().map(move |(index, &value)| (centre(index), value))
    }
}

pub fn brighton() -> PathBuf {
    test_data().with_file_name("drone").join("brighton")
}

pub fn photo(number: u32) -> Vec<u8> {
    std::fs::read(brighton().join(format!("images/DJI_{number:04}.JPG"))).unwrap()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn correlation(pairs: &[[f64; 2]]) -> f64 {
    let means = [0, 1].map(|side| pairs.iter().map(|pair| pair[side]).sum::<f64>() / pairs.len() as f64);
    let moment = |one: usize, other: usize| {
        pairs.iter().map(|pair| (pair[one] - means[one]) * (pair[other] - means[other])).sum::<f64>()
    };
    moment(0, 1) / (moment(0, 0) * moment(1, 1)).sqrt()
}

/// The orthophoto's best correlation with the reference within 2 m, and the share of the reference's heights that are met.
fn against_reference(out: &Folder) -> Result<(f64, f64)> {
    let (reference, ours) = (brighton().join("reference"), out.join("odm_orthophoto/odm_orthophoto.tif"));
    let (green, alpha, surface) =
        (Band::read(&ours, 2)?, Band::read(&ours, 4)?, Band::read(out.join("odm_dem/dsm.tif"), 1)?);
    let (their_green, their_surface) =
        (Band::read(reference.join("colour.tif"), 2)?, Band::read(reference.join("dsm.tif"), 1)?);
    let known = Vec::from_iter(their_surface.cells().filter(|(_, height)| *height > 0.0).step_by(7));
    let shifted = |[by_east, by_north]: [f64; 2]| {
        let pair = |&([east, north], _): &([f64; 2], f64)| {
            let moved = [east + by_east, north + by_north];
            Some([green.at(moved).filter(|_| alpha.at(moved) > Some(0.0))?, their_green.at([east, north])?])
        };
        let pairs = Vec::from_iter(known.iter().filter_map(pair));
        assert!(pairs.len() > known.len() * 9 / 10);
        correlation(&pairs)
    };
    let shifts = (0..17 * 17).map(|step| [step % 17, step / 17].map(|quarter| f64::from(quarter - 8) / 4.0));
    let shifts =
        shifts.filter(|[east, north]| east.hypot(*north) <= 2.0).map(|shift| (shifted(shift), shift));
    let (best, shift) = shifts.max_by(|one, other| one.0.total_cmp(&other.0)).unwrap();
    // The reference is warped, so each square of 20 m has its own offset.
    let mut squares = BTreeMap::<_, Vec<_>>::new();
    for &([east, north], height) in &known {
        let excess = surface.at([east + shift[0], north + shift[1]]).unwrap_or(0.0) - height;
        squares.entry([east, north].map(|at| at as i64 / 20)).or_default().push(excess);
    }
    let met = |excess: &Vec<f64>| {
        let offset = median(excess.clone());
        excess.iter().filter(|&excess| (excess - offset).abs() < 0.15).count()
    };
    Ok((best, squares.values().map(met).sum::<usize>() as f64 / known.len() as f64))
}

pub fn assert_near_reference(out: &Folder) -> Result {
    let [surface, ground] =
        ["dsm", "dtm"].map(|name| Band::read(out.join(&format!("odm_dem/{name}.tif")), 1));
    assert!(
        surface?
            .values
            .iter()
            .zip(&ground?.values)
            .all(|(surface, ground)| ground <= surface || *surface == -9999.0)
    );
    let (correlation, share) = against_reference(out)?;
    println!("correlation {correlation:.3}, and {share:.3} of the heights within 15 cm");
    assert!(correlation >= 0.7 && share > 0.9);
    Ok(())
}
