//! Checks the kernels against the CPU path.

use mesh_cuda::{GpuError, Stream};
use mesh_haar::synthetic::Recipe;
use mesh_haar::{Cascade, Detector, Isa, Settings, Size};

use crate::{GpuDetector, Limits, Picture};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CheckError {
    #[error(transparent)]
    Gpu(#[from] GpuError),
    #[error("the GPU's {on_gpu} boxes differ from the CPU's {on_cpu} on image {image}")]
    Differs { image: usize, on_gpu: usize, on_cpu: usize },
}

/// Returns how many boxes the two paths agree on. With no minimum of neighbours, that compares every hit.
pub fn compare_with_cpu(
    stream: &Stream,
    cascade: &Cascade,
    settings: Settings,
    limits: Limits,
    pictures: &[Picture],
) -> Result<usize, CheckError> {
    let mut gpu = GpuDetector::new(stream, cascade, settings, limits)?;
    pictures.iter().try_for_each(|picture| gpu.submit(picture.view()))?;
    let mut cpu = Detector::new(cascade, Isa::best());
    let mut boxes = 0;
    for (image, (picture, on_gpu)) in pictures.iter().zip(gpu.collect()?).enumerate() {
        let on_cpu = cpu.detect(picture.view(), &settings);
        if on_gpu != on_cpu {
            return Err(CheckError::Differs { image, on_gpu: on_gpu.len(), on_cpu: on_cpu.len() });
        }
        boxes += on_cpu.len();
    }
    Ok(boxes)
}

/// Runs every kernel on small generated input, in one pass and in many, and compares every hit with the CPU's.
/// Returns the number of hits.
pub fn self_test(stream: &Stream) -> Result<usize, CheckError> {
    let stumps = Recipe { window: Size::new(24, 24), stages: 13, max_tree_nodes: 1, tilted: false };
    let tilted_trees = Recipe { window: Size::new(20, 14), stages: 12, max_tree_nodes: 3, tilted: true };
    let cramped = Limits { pass_cells: 20_000, strip_rows: 30, expected_hits: 2 };
    let pictures = [(301, 110), (9, 9), (64, 150)]
        .map(|(width, height)| Picture::generate(width.into(), Size::new(width, height)));
    let every_hit = Settings::new(1.3, 0, Size::new(0, 0), None).expect("these settings are in range");
    [(stumps, Limits::default()), (tilted_trees, cramped)]
        .into_iter()
        .map(|(recipe, limits)| compare_with_cpu(stream, &recipe.generate(1), every_hit, limits, &pictures))
        .sum()
}
