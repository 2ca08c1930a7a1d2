//! The backend of a real GPU, through the NVIDIA driver.

use std::cell::RefCell;
use std::collections::btree_map::{BTreeMap, Entry};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute, CUevent_flags};
use cudarc::driver::{CudaContext, CudaEvent, CudaFunction, CudaModule, CudaStream, DriverError, result};
use cudarc::nvrtc::Ptx;

use crate::backend::Backend;
use crate::{BLOCK_THREADS, GpuError, Result, Stream};

/// A multiprocessor holds up to 2,048 threads.
const BLOCKS_PER_MULTIPROCESSOR: u32 = 2048 / BLOCK_THREADS;

/// The names of the machine's GPUs, by ordinal. It makes no context, so it takes no memory on them.
pub fn devices() -> Result<Vec<String>> {
    require_driver()?;
    let count = match CudaContext::device_count() {
        Err(DriverError(sys::CUresult::CUDA_ERROR_NO_DEVICE)) => 0,
        count => count.map_err(failed("count the GPUs"))?,
    };
    let name = |ordinal| result::device::get(ordinal).and_then(result::device::get_name);
    (0..count).map(|ordinal| name(ordinal).map_err(failed("name a GPU"))).collect()
}

impl Stream {
    /// A new stream on GPU `ordinal` that launches the kernels of `ptx`.
    pub fn on_gpu(ordinal: u16, ptx: &'static str) -> Result<Self> {
        let (context, module) = load_once(ordinal, ptx)?;
        let multiprocessors = context
            .attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
            .map_err(failed("count the multiprocessors"))?;
        // Waiting on a stream spins, which would take a core from the decoders. This event sleeps.
        let idle = context.new_event(Some(CUevent_flags::CU_EVENT_BLOCKING_SYNC));
        Ok(Self::new(Driver {
            stream: context.new_stream().map_err(failed("make a stream"))?,
            idle: idle.map_err(failed("make an event"))?,
            module,
            kernels: RefCell::default(),
            resident_blocks: multiprocessors.max(1) as u32 * BLOCKS_PER_MULTIPROCESSOR,
        }))
    }
}

/// Every other call into cudarc panics when there is no driver.
fn require_driver() -> Result<()> {
    // SAFETY: this only loads the driver's library, which is made to be loaded at any time.
    if unsafe { sys::is_culib_present() } { Ok(()) } else { Err(GpuError::NoDriver) }
}

type Loaded = (Arc<CudaContext>, Arc<CudaModule>);

/// Making a context and compiling PTX take a good part of a second, so both are kept for the process.
fn load_once(ordinal: u16, ptx: &'static str) -> Result<Loaded> {
    static LOADED: Mutex<BTreeMap<(u16, &'static str), Loaded>> = Mutex::new(BTreeMap::new());
    match LOADED.lock().unwrap_or_else(PoisonError::into_inner).entry((ordinal, ptx)) {
        Entry::Occupied(loaded) => Ok(loaded.get().clone()),
        Entry::Vacant(entry) => {
            require_driver()?;
            let context = CudaContext::new(ordinal.into()).map_err(failed(&format!("open GPU {ordinal}")))?;
            let module = context
                .load_module(Ptx::from_src(ptx))
                .map_err(failed("load the kernels, which need compute capability 7.5 or later"))?;
            Ok(entry.insert((context, module)).clone())
        }
    }
}

fn failed(action: &str) -> impl Fn(DriverError) -> GpuError {
    move |error| {
        let description = error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy());
        GpuError::failed(action, format!("{description} ({:?})", error.0))
    }
}

struct Driver {
    stream: Arc<CudaStream>,
    idle: CudaEvent,
    module: Arc<CudaModule>,
    kernels: RefCell<BTreeMap<&'static str, CudaFunction>>,
    resident_blocks: u32,
}

impl Driver {
    /// Calls the driver in this GPU's context, which another GPU's stream may have displaced on this thread.
    fn call<T>(&self, action: &str, call: impl FnOnce() -> std::result::Result<T, DriverError>) -> Result<T> {
        self.stream.context().bind_to_thread().and_then(|()| call()).map_err(failed(action))
    }
}

impl Backend for Driver {
    fn resident_blocks(&self) -> u32 {
        self.resident_blocks
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        // SAFETY: the host never reads device memory but through a copy.
        self.call("allocate device memory", || unsafe { result::malloc_sync(bytes) })
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<NonNull<u8>> {
        const ACTION: &str = "allocate pinned memory";
        // SAFETY: the caller treats it as uninitialised. No flags: the host reads write-combined memory slowly.
        let memory = self.call(ACTION, || unsafe { result::malloc_host(bytes, 0) })?;
        NonNull::new(memory.cast()).ok_or_else(|| GpuError::failed(ACTION, "the driver gave none"))
    }

    unsafe fn free(&self, address: u64) {
        // SAFETY: the caller's promise. It fails only in a broken context, whose memory goes with the process.
        let _ = self.call("free device memory", || unsafe { result::free_sync(address) });
    }

    unsafe fn free_pinned(&self, memory: NonNull<u8>) {
        // SAFETY: as in `free`.
        let _ = self.call("free pinned memory", || unsafe { result::free_host(memory.as_ptr().cast()) });
    }

    unsafe fn upload(&self, to: u64, from: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        self.call("copy to the device", || unsafe {
            sys::cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), bytes, self.stream.cu_stream()).result()
        })
    }

    unsafe fn download(&self, to: NonNull<u8>, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        self.call("copy from the device", || unsafe {
            sys::cuMemcpyDtoHAsync_v2(to.as_ptr().cast(), from, bytes, self.stream.cu_stream()).result()
        })
    }

    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        self.call("clear device memory", || unsafe {
            result::memset_d8_async(address, 0, bytes, self.stream.cu_stream())
        })
    }

    unsafe fn launch(&self, kernel: &'static str, blocks: u32, arguments: &[u8]) -> Result<()> {
        self.call(&format!("launch {kernel}"), || {
            let function = match self.kernels.borrow_mut().entry(kernel) {
                Entry::Occupied(known) => known.get().cu_function(),
                Entry::Vacant(entry) => entry.insert(self.module.load_function(kernel)?).cu_function(),
            };
            let (grid, block) = ((blocks, 1, 1), (BLOCK_THREADS, 1, 1));
            let mut parameters = [arguments.as_ptr().cast_mut().cast()];
            // SAFETY: the caller's promise. The driver copies the arguments before it returns.
            unsafe {
                result::launch_kernel(function, grid, block, 0, self.stream.cu_stream(), &mut parameters)
            }
        })
    }

    fn synchronize(&self) -> Result<()> {
        self.call("finish its work", || self.idle.record(&self.stream).and_then(|()| self.idle.synchronize()))
    }
}
