//! A queue of copies and kernel launches.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytemuck::Pod;

use crate::Result;
use crate::backend::Backend;

/// The size of every block.
pub const BLOCK_THREADS: u32 = 256;
pub const WARP_THREADS: u32 = 32;

/// Runs its work in order, while the host and other streams go on. Clones are the same stream.
#[derive(Clone)]
pub struct Stream(Rc<Shared>);

struct Shared {
    backend: Box<dyn Backend>,
    synchronizations: Cell<u64>,
    kernel_times: RefCell<Option<BTreeMap<&'static str, Duration>>>,
}

impl Stream {
    pub(crate) fn new(backend: impl Backend + 'static) -> Self {
        let backend = Box::new(backend);
        Self(Rc::new(Shared { backend, synchronizations: Cell::new(0), kernel_times: RefCell::new(None) }))
    }

    /// Queues a kernel that has work for `threads`. It may get fewer, so it must stride over the grid.
    ///
    /// # Safety
    /// `A` has the layout of the kernel's one parameter. With these arguments the kernel touches only
    /// [`crate::DeviceBuffer`]s of this stream, within their bounds.
    pub unsafe fn launch<A: Pod>(&self, kernel: &'static str, threads: u64, arguments: &A) -> Result<()> {
        let blocks = threads.div_ceil(BLOCK_THREADS.into()).clamp(1, self.backend().resident_blocks().into());
        // SAFETY: the caller's promise.
        let launch =
            || unsafe { self.backend().launch(kernel, blocks as u32, bytemuck::bytes_of(arguments)) };
        let mut kernel_times = self.0.kernel_times.borrow_mut();
        let Some(kernel_times) = kernel_times.as_mut() else { return launch() };
        self.synchronize()?;
        let start = Instant::now();
        launch()?;
        self.synchronize()?;
        *kernel_times.entry(kernel).or_default() += start.elapsed();
        Ok(())
    }

    /// Sleeps until all queued work has run.
    pub fn synchronize(&self) -> Result<()> {
        let outcome = self.backend().synchronize();
        self.0.synchronizations.set(self.synchronizations() + 1);
        outcome
    }

    /// Runs `work`, waiting for each kernel that it launches here, and adds up their times by name.
    pub fn time_kernels(
        &self,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<BTreeMap<&'static str, Duration>> {
        self.0.kernel_times.replace(Some(BTreeMap::new()));
        let outcome = work();
        let times = self.0.kernel_times.take().unwrap_or_default();
        outcome.map(|()| times)
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        self.0.backend.as_ref()
    }

    pub(crate) fn synchronizations(&self) -> u64 {
        self.0.synchronizations.get()
    }
}
