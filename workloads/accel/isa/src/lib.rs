//! The choice of instruction set for vectorised kernels.

mod detect;

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

include!(concat!(env!("OUT_DIR"), "/test_each_isa.rs"));

/// Names the instruction set to use in place of the fastest.
const VARIABLE: &str = "MESH_ISA";

/// An instruction set that the kernels have a path for. All paths give the same bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// AVX-512 F, BW, VL and DQ.
    Avx512,
    /// AVX2.
    Avx2,
    /// The 128-bit vectors that the target always has: NEON or SSE2.
    Portable,
}

/// A name that is not one of the instruction sets.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown instruction set {0:?}: use avx512, avx2 or portable")]
pub struct UnknownIsa(String);

impl Isa {
    /// Every path, fastest first.
    pub const ALL: [Self; 3] = [Self::Avx512, Self::Avx2, Self::Portable];

    /// The fastest path that this processor runs.
    pub fn best() -> Self {
        Self::ALL.into_iter().find(|isa| isa.is_available()).unwrap_or(Self::Portable)
    }

    /// The path that the environment names, or else the fastest.
    pub fn wanted() -> Result<Self, String> {
        let Some(name) = std::env::var_os(VARIABLE).filter(|name| !name.is_empty()) else {
            return Ok(Self::best());
        };
        name.to_string_lossy().parse().map_err(|error| format!("{VARIABLE}: {error}"))
    }

    /// This path and the slower ones, fastest first.
    fn and_slower(self) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().skip_while(move |&isa| isa != self)
    }

    /// The paths that this processor runs, fastest first.
    pub fn available() -> Vec<Self> {
        Self::ALL.into_iter().filter(|isa| isa.is_available()).collect()
    }

    /// Whether this processor runs the path.
    pub fn is_available(self) -> bool {
        match self {
            Self::Avx512 => detect::has_avx512(),
            Self::Avx2 => detect::has_avx2(),
            Self::Portable => true,
        }
    }

    /// Runs plain code that the compiler vectorises, with vectors of up to 256 bits. Only what is inlined into `kernel`
    /// gets them, so mark it and its callees `#[inline(always)]`.
    #[inline]
    pub fn vectorise<T>(self, kernel: impl FnOnce() -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        if self != Self::Portable && self.is_available() {
            #[target_feature(enable = "avx2")]
            fn with_avx2<T>(kernel: impl FnOnce() -> T) -> T {
                kernel()
            }
            // SAFETY: the processor has AVX2 with either path.
            return unsafe { with_avx2(kernel) };
        }
        kernel()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Portable => "portable",
        }
    }
}

/// The path that a kernel's self-test has settled on.
#[derive(Default)]
pub struct Verified(OnceLock<Option<Isa>>);

impl Verified {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// The wanted path if the processor has it and it `passes`, or else the fastest slower one that does, with a `note`.
    pub fn get(&self, passes: impl Fn(Isa) -> bool, note: impl FnOnce(&str)) -> Result<Isa, String> {
        let wanted = Isa::wanted()?;
        let verified =
            self.0.get_or_init(|| wanted.and_slower().find(|&isa| isa.is_available() && passes(isa)));
        let verified =
            verified.ok_or("no vector path passes its self-test: check this node's processor and build")?;
        if verified != wanted {
            let cause =
                if wanted.is_available() { "failed its self-test" } else { "is not in the processor" };
            note(&format!("on one node {wanted} {cause}, so the slower {verified} path is used there"));
        }
        Ok(verified)
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Isa {
    type Err = UnknownIsa;

    fn from_str(name: &str) -> Result<Self, UnknownIsa> {
        let found = Self::ALL.into_iter().find(|isa| isa.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| UnknownIsa(name.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_fails_gives_way_and_none_that_fails_is_used() {
        assert_eq!(Verified::new().get(|isa| isa == Isa::Portable, |_| {}), Ok(Isa::Portable));
        assert!(Verified::new().get(|_| false, |_| {}).is_err());
    }
}
