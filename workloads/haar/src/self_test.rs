//! A quick check of a vector path against the scalar rules.

use crate::synthetic::{self, Random};
use crate::{Detector, GreyImage, Isa, Settings, Size};

impl Isa {
    /// Whether this processor runs the path, and it gives the scalar detector's hits with a generated
    /// cascade and image. It takes a few milliseconds.
    pub fn passes_self_test(self) -> bool {
        self.is_available()
            && std::panic::catch_unwind(|| agrees_with_scalar(self)).ok().flatten() == Some(true)
    }

    /// This path if it passes [`Self::passes_self_test`], or else the fastest slower one that does. If
    /// none does, [`Detector::scalar`] is left.
    pub fn verified(self) -> Option<Self> {
        Self::ALL.into_iter().skip_while(|&isa| isa != self).find(|isa| isa.passes_self_test())
    }
}

fn agrees_with_scalar(isa: Isa) -> Option<bool> {
    let (mut random, size) = (Random::new(1), Size::new(130, 60));
    let cascade = synthetic::cascade(&mut random, Size::new(20, 18), 8, true).ok()?;
    let pixels = synthetic::pixels(&mut random, size);
    let image = GreyImage::new(&pixels, size.width, size.height).ok()?;
    let settings = Settings::new(1.45, 0, cascade.window(), None).ok()?;
    let expected = Detector::scalar(&cascade).detect(image, &settings);
    let mut detector = Detector::new(&cascade, isa);
    Some(!expected.is_empty() && detector.is_vectorised() && detector.detect(image, &settings) == expected)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_available_paths_pass() {
        for isa in Isa::ALL {
            assert_eq!(isa.passes_self_test(), isa.is_available(), "{isa}");
        }
        assert_eq!(Isa::Avx512.verified(), Some(Isa::best()));
        assert_eq!(Isa::Portable.verified(), Some(Isa::Portable));
    }
}
