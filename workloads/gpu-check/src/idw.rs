//! The check of the inverse-distance kernel.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mesh_cuda::Stream;
use mesh_idw::check::{compare_with_portable, generate, self_test};
use mesh_idw::{Gridder, Rect, Weighting};
use mesh_isa::Isa;

/// A cell's, as in an airborne survey.
const DENSITY: f64 = 3.7;
const RADII: [f64; 2] = [10.0, 1.5];

pub fn run(stream: &Stream, cells: Rect, duration: Duration, out: &mut dyn Write) -> Result<()> {
    let compared = self_test(Isa::Portable, Some(stream)).context("idw self-test")?;
    writeln!(out, "  idw self-test: all {compared} cells match the CPU's")?;
    let points = generate(1, (cells.area() as f64 * DENSITY) as usize, cells);
    for radius in RADII {
        let weighting = Weighting::new(radius, 2.0).context("the radius is out of range")?;
        let mut gpu = Gridder::new(weighting.clone(), Isa::best(), Some(stream));
        let compared = compare_with_portable(&mut gpu, &points)?;
        writeln!(
            out,
            "  idw on {} points at radius {radius}: all {compared} cells match the CPU's",
            points.len()
        )?;
        let rate = |gridder: &mut Gridder| {
            let (start, mut rounds) = (Instant::now(), 0);
            while rounds == 0 || start.elapsed() < duration / 4 {
                gridder.sum(&points)?;
                rounds += 1;
            }
            anyhow::Ok((rounds * points.len()) as f64 / start.elapsed().as_secs_f64() / 1e6)
        };
        let (whole, cpu) = (rate(&mut gpu)?, rate(&mut Gridder::new(weighting, Isa::best(), None))?);
        let kernel: Duration = stream.time_kernels(|| gpu.sum(&points).map(drop))?.values().sum();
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
        run(&mesh_idw::shim_stream(), Rect::sized(12, 9), Duration::ZERO, &mut report).unwrap();
        let report = String::from_utf8(report).unwrap();
        assert_eq!(
            (report.matches("cells match").count(), report.matches("in the kernel").count()),
            (3, 2),
            "{report}"
        );
    }
}
