//! The check of the inverse-distance kernel.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mesh_cuda::Stream;
use mesh_idw::check::{compare_with_portable, generate, self_test};
use mesh_idw::{CELL_UNITS, Gridder, Point, Rect, TILE_SIDE, Weighting};
use mesh_isa::Isa;

/// A cell's, as in an airborne survey.
const DENSITY: f64 = 3.7;
const RADII: [f64; 2] = [10.0, 1.5];
const MAX_POINTS_READ: u64 = 5_000_000;

/// The points of one tile, with cells of one unit: from the survey's middle, or else generated.
pub fn load(survey: Option<&Path>) -> Result<Vec<Point>> {
    let Some(path) = survey else { return Ok(generated(Rect::TILE)) };
    let read = || las::Reader::from_path(path)?.read_points(MAX_POINTS_READ);
    let data = read().with_context(|| format!("cannot read {path:?} as LAS or LAZ"))?;
    let (x, y) =
        data.x().zip(data.y()).nth(data.len() / 2).with_context(|| format!("{path:?} has no points"))?;
    let place = |at: f64, middle: f64| {
        let cells = at - middle.floor() + f64::from(TILE_SIDE / 2);
        (0.0..TILE_SIDE.into()).contains(&cells).then(|| (cells * f64::from(CELL_UNITS)) as i32)
    };
    let in_tile = |((east, north), z)| Some(Point { x: place(east, x)?, y: place(north, y)?, z: z as f32 });
    Ok(data.x().zip(data.y()).zip(data.z()).filter_map(in_tile).collect())
}

fn generated(cells: Rect) -> Vec<Point> {
    generate(1, (cells.area() as f64 * DENSITY) as usize, cells)
}

pub fn run(stream: &Stream, points: &[Point], duration: Duration, out: &mut dyn Write) -> Result<()> {
    let compared = self_test(Isa::Portable, Some(stream)).context("idw self-test")?;
    writeln!(out, "  idw self-test: all {compared} cells match the CPU's")?;
    for radius in RADII {
        let weighting = Weighting::new(radius, 2.0).context("the radius is out of range")?;
        let mut gpu = Gridder::new(weighting.clone(), Isa::best(), Some(stream));
        let compared = compare_with_portable(&mut gpu, points)?;
        writeln!(
            out,
            "  idw on {} points at radius {radius}: all {compared} cells match the CPU's",
            points.len()
        )?;
        let rate = |gridder: &mut Gridder| {
            let (start, mut rounds) = (Instant::now(), 0);
            while rounds == 0 || start.elapsed() < duration / 4 {
                gridder.sum(points)?;
                rounds += 1;
            }
            anyhow::Ok((rounds * points.len()) as f64 / start.elapsed().as_secs_f64() / 1e6)
        };
        let (whole, cpu) = (rate(&mut gpu)?, rate(&mut Gridder::new(weighting, Isa::best(), None))?);
        let kernel: Duration = stream.time_kernels(|| gpu.sum(points).map(drop))?.values().sum();
        let kernel = points.len() as f64 / kernel.as_secs_f64() / 1e6;
        writeln!(
            out,
            "    GPU: {kernel:.1} million points a second in the kernel, {whole:.1} with sorting and copies"
        )?;
        writeln!(out, "    CPU, one {} core: {cpu:.1} million", Isa::best())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_check_runs_through_the_shim() {
        let mut report = Vec::new();
        run(&mesh_idw::shim_stream(), &generated(Rect::sized(12, 9)), Duration::ZERO, &mut report).unwrap();
        let report = String::from_utf8(report).unwrap();
        assert_eq!(
            (report.matches("cells match").count(), report.matches("in the kernel").count()),
            (3, 2),
            "{report}"
        );
    }

    #[test]
    #[ignore = "needs MESH_TEST_DATA"]
    fn a_real_survey_gives_a_tile_on_which_the_kernel_matches() {
        let path =
            Path::new(&std::env::var_os("MESH_TEST_DATA").unwrap()).join("terrain/surveys/forest_utm17.laz");
        let points = load(Some(&path)).unwrap();
        assert!(points.len() > 10_000 && points.iter().all(|point| Rect::TILE.contains(point.cell())));
        let mut gridder =
            Gridder::new(Weighting::new(1.5, 2.0).unwrap(), Isa::best(), Some(&mesh_idw::shim_stream()));
        assert!(compare_with_portable(&mut gridder, &points).unwrap() > 1000);
    }
}
