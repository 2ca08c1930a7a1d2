//! The detectors that a mapper can use, behind one interface.

mod cpu;
mod gpu;
mod opencv;
mod views;
mod yunet;

pub use cpu::CpuFinder;
use mesh_haar::{Detection, GreyImage};
use mesh_workload::TaskError;

pub use self::opencv::OpenCvFinder;
pub use self::yunet::YuNet;
use crate::codec::Photo;
use crate::face::Face;

/// Takes photos one by one and answers for them together, so that a GPU can work while more are decoded.
pub trait FaceFinder {
    fn submit(&mut self, photo: &Photo) -> Result<(), TaskError>;

    /// The sorted faces of each photo submitted since the last call, in order.
    fn collect(&mut self) -> Result<Vec<Vec<Face>>, TaskError>;
}

/// As [`FaceFinder`], for a cascade.
pub trait Finder {
    fn submit(&mut self, image: GreyImage<'_>) -> Result<(), TaskError>;

    fn collect(&mut self) -> Result<Vec<Vec<Detection>>, TaskError>;
}

pub struct CascadeFinder {
    finder: Box<dyn Finder>,
    grey: ::opencv::core::Mat,
}

impl CascadeFinder {
    pub fn new(finder: Box<dyn Finder>) -> Self {
        Self { finder, grey: Default::default() }
    }
}

impl FaceFinder for CascadeFinder {
    fn submit(&mut self, photo: &Photo) -> Result<(), TaskError> {
        self.finder.submit(photo.grey(&mut self.grey)?)
    }

    fn collect(&mut self) -> Result<Vec<Vec<Face>>, TaskError> {
        Ok(self
            .finder
            .collect()?
            .into_iter()
            .map(|found| found.into_iter().map(Face::from).collect())
            .collect())
    }
}
