//! The check of the Haar detector's kernels.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use mesh_cuda::Stream;
use mesh_haar::synthetic::Recipe;
use mesh_haar::{Cascade, Detection, Detector, Isa, Settings, Size};
use mesh_haar_cuda::{GpuDetector, Limits, Picture, compare_with_cpu, self_test};

const GENERATED_CASCADE: Recipe =
    Recipe { window: Size::new(24, 24), stages: 25, max_tree_nodes: 1, tilted: false };
/// As in an average task of the mesh.
const IMAGES_PER_ROUND: usize = 8;

type OpenStream<'a> = &'a (dyn Fn() -> mesh_cuda::Result<Stream> + Sync);

#[derive(Clone, Copy)]
pub struct Timing {
    pub streams: u16,
    pub duration: Duration,
}

pub struct HaarCheck {
    cascade: Cascade,
    pictures: Vec<Picture>,
    is_generated: bool,
}

impl HaarCheck {
    /// Generates whatever is not given.
    pub fn load(cascade: Option<&Path>, photos: &[PathBuf]) -> Result<Self> {
        let read = |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {path:?}"));
        let is_generated = cascade.is_none() || photos.is_empty();
        let cascade = match cascade {
            Some(path) => Cascade::parse(&read(path)?).with_context(|| format!("{path:?}"))?,
            None => GENERATED_CASCADE.generate(1),
        };
        let mut pictures = Vec::new();
        for path in photos {
            let cause = || format!("{path:?} is not a whole binary 8-bit PGM file: convert the photo to one");
            pictures.push(mesh_haar_cuda::pgm::parse(&read(path)?).with_context(cause)?);
        }
        if pictures.is_empty() {
            pictures.extend(
                (0..IMAGES_PER_ROUND as u64).map(|seed| Picture::generate(seed, Size::new(640, 480))),
            );
        }
        Ok(Self { cascade, pictures, is_generated })
    }

    pub fn run(&self, open_stream: OpenStream<'_>, timing: Timing, out: &mut dyn Write) -> Result<()> {
        let stream = open_stream()?;
        let hits = self_test(&stream).context("haar self-test")?;
        writeln!(out, "  haar self-test (stumps, trees, tilted features): all {hits} hits match the CPU's")?;

        let every_hit = Settings::new(1.1, 0, Settings::default().min_size(), None)?;
        let hits = compare_with_cpu(&stream, &self.cascade, every_hit, Limits::default(), &self.pictures)?;
        let input =
            if self.is_generated { "generated input, not typical of photos" } else { "the given input" };
        writeln!(out, "  haar on {} images ({input}): all {hits} hits match the CPU's", self.pictures.len())?;

        let mut detector = self.detector(&stream)?;
        let times = stream.time_kernels(|| {
            self.pictures.iter().try_for_each(|picture| detector.submit(picture.view()))?;
            detector.collect().map(drop)
        })?;
        for (kernel, time) in times {
            let microseconds = time.as_secs_f64() * 1e6 / self.pictures.len() as f64;
            writeln!(out, "    {kernel:<18} {microseconds:>8.1} us an image, run alone")?;
        }

        let (expected, cpu_rate) = self.time_cpu();
        let gpu_rate = self.time_gpu(open_stream, timing, &expected)?;
        writeln!(out, "    GPU, {} streams: {gpu_rate:.0} images a second, with copies", timing.streams)?;
        writeln!(out, "    CPU, one {} core: {cpu_rate:.0} images a second", Isa::best())?;
        Ok(())
    }

    fn detector(&self, stream: &Stream) -> mesh_cuda::Result<GpuDetector> {
        GpuDetector::new(stream, &self.cascade, Settings::default(), Limits::default())
    }

    /// The CPU's detections, and its images a second.
    fn time_cpu(&self) -> (Vec<Vec<Detection>>, f64) {
        let mut detector = Detector::new(&self.cascade, Isa::best());
        let start = Instant::now();
        let found = self.pictures.iter().map(|picture| detector.detect(picture.view(), &Settings::default()));
        (found.collect(), self.pictures.len() as f64 / start.elapsed().as_secs_f64())
    }

    /// Images a second over all the streams.
    fn time_gpu(
        &self,
        open_stream: OpenStream<'_>,
        timing: Timing,
        expected: &[Vec<Detection>],
    ) -> Result<f64> {
        let start = Instant::now();
        let feed = || self.feed(&open_stream()?, start + timing.duration, expected);
        let images: Result<usize> = thread::scope(|scope| {
            let feeders: Vec<_> = (0..timing.streams).map(|_| scope.spawn(feed)).collect();
            feeders.into_iter().map(|feeder| feeder.join().map_err(|_| anyhow!("a thread panicked"))?).sum()
        });
        Ok(images? as f64 / start.elapsed().as_secs_f64())
    }

    /// Returns how many images it got through. Every answer is checked, since races show only under load.
    fn feed(&self, stream: &Stream, end: Instant, expected: &[Vec<Detection>]) -> Result<usize> {
        let mut detector = self.detector(stream)?;
        let mut done = 0;
        while done == 0 || Instant::now() < end {
            let round = (done..done + IMAGES_PER_ROUND).map(|index| index % self.pictures.len());
            round.clone().try_for_each(|index| detector.submit(self.pictures[index].view()))?;
            let matches = detector.collect()?.iter().eq(round.map(|index| &expected[index]));
            ensure!(matches, "under load, the GPU's boxes differ from the CPU's");
            done += IMAGES_PER_ROUND;
        }
        Ok(done)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_check_runs_through_the_shim() {
        let pictures = vec![Picture::generate(1, Size::new(80, 60))];
        let check = HaarCheck { pictures, ..HaarCheck::load(None, &[]).unwrap() };
        let mut report = Vec::new();
        let timing = Timing { streams: 2, duration: Duration::ZERO };
        check.run(&|| Ok(mesh_haar_cuda::shim_stream()), timing, &mut report).unwrap();
        let report = String::from_utf8(report).unwrap();
        assert_eq!(report.matches("hits match").count(), 2, "{report}");
        assert!(report.contains("haar_late_stages") && report.contains("2 streams"), "{report}");
    }
}
