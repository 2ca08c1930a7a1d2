//! A quick check of a vector path against the scalar rules.

use crate::synthetic::{self, Recipe};
use crate::{Detector, GreyImage, Isa, Settings, Size};

/// It takes a few milliseconds.
pub fn passes_self_test(isa: Isa) -> bool {
    isa.is_available() && std::panic::catch_unwind(|| agrees_with_scalar(isa)).ok().flatten() == Some(true)
}

fn agrees_with_scalar(isa: Isa) -> Option<bool> {
    let cascade =
        Recipe { window: Size::new(20, 18), stages: 7, max_tree_nodes: 3, tilted: true }.generate(1);
    let size = Size::new(130, 60);
    let pixels = synthetic::pixels(1, size);
    let image = GreyImage::new(&pixels, size.width, size.height).ok()?;
    let settings = Settings::new(1.45, 0, cascade.window(), None).ok()?;
    let expected = Detector::scalar(&cascade).detect(image, &settings);
    let mut detector = Detector::new(&cascade, isa);
    Some(!expected.is_empty() && detector.is_vectorised() && detector.detect(image, &settings) == expected)
}

#[cfg(test)]
mod tests {
    use super::*;

    mesh_isa::test_each_isa!(it_passes);
    fn it_passes(isa: Isa) {
        assert!(passes_self_test(isa));
    }

    #[test]
    fn exactly_the_available_paths_pass() {
        for isa in Isa::ALL {
            assert_eq!(passes_self_test(isa), isa.is_available(), "{isa}");
        }
    }
}
