//! A backend for tests that runs the kernels' source on the CPU. It is never listed as a GPU.
//!
//! It is as unforgiving as a GPU may be: work runs only when it is waited for, new memory holds rubbish, and a
//! write just outside an allocation is an error.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ptr::NonNull;

use crate::backend::Backend;
use crate::{BLOCK_THREADS, GpuError, Result, Stream};

/// A kernel compiled for the host, with its name. It takes a pointer to its arguments.
pub type ShimKernel = (&'static str, unsafe extern "C" fn(*const u8));

/// Few, so that kernels have to stride over the grid.
const RESIDENT_BLOCKS: u32 = 3;
const RUBBISH: u8 = 0xa5;
const GUARD_BYTES: usize = 256;

unsafe extern "C" {
    fn mesh_shim_launch(
        kernel: unsafe extern "C" fn(*const u8),
        arguments: *const u8,
        blocks: u32,
        threads: u32,
    ) -> bool;
}

impl Stream {
    /// A stream that runs on the calling thread. `mesh-cuda-build` writes the list of kernels.
    pub fn on_shim(kernels: &'static [ShimKernel]) -> Self {
        Self::new(Shim { kernels, queue: RefCell::default(), allocations: RefCell::default() })
    }
}

/// The lines of `ptx` that could round otherwise than the CPU: fused, approximate or flushing operations, and
/// sums and products with no rounding mode, which the driver's compiler is free to fuse.
pub fn inexact_instructions(ptx: &str) -> Vec<&str> {
    let is_inexact = |line: &&str| {
        let opcode = line.split_whitespace().find(|word| !word.starts_with('@')).unwrap_or_default();
        let parts: Vec<&str> = opcode.split('.').collect();
        let has = |names: &[&str]| parts.iter().any(|part| names.contains(part));
        let may_be_fused = has(&["add", "sub", "mul"]) && !has(&["rn"]);
        has(&["f32", "f64"]) && (may_be_fused || has(&["fma", "mad", "approx", "full", "ftz"]))
    };
    ptx.lines().filter(is_inexact).collect()
}

type Work = Box<dyn FnOnce() -> Result<()>>;

struct Shim {
    kernels: &'static [ShimKernel],
    queue: RefCell<Vec<Work>>,
    /// By the address after the first guard, with the size asked for. `u128` gives the alignment.
    allocations: RefCell<BTreeMap<u64, (Vec<u128>, usize)>>,
}

impl Shim {
    fn queue(&self, work: impl FnOnce() + 'static) -> Result<()> {
        self.queue.borrow_mut().push(Box::new(|| {
            work();
            Ok(())
        }));
        Ok(())
    }

    fn check_guards(&self) -> Result<()> {
        for (&address, &(_, bytes)) in self.allocations.borrow().iter() {
            for guard in [address - GUARD_BYTES as u64, address + bytes as u64] {
                // SAFETY: `allocate` put a guard on each side.
                if unsafe { (guard as *const [u8; GUARD_BYTES]).read() } != [RUBBISH; GUARD_BYTES] {
                    return Err(GpuError::failed("finish its work", "a kernel wrote outside its buffer"));
                }
            }
        }
        Ok(())
    }
}

impl Backend for Shim {
    fn resident_blocks(&self) -> u32 {
        RESIDENT_BLOCKS
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        let mut memory = vec![u128::from_ne_bytes([RUBBISH; 16]); (bytes + 2 * GUARD_BYTES).div_ceil(16)];
        let address = memory.as_mut_ptr() as u64 + GUARD_BYTES as u64;
        self.allocations.borrow_mut().insert(address, (memory, bytes));
        Ok(address)
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<NonNull<u8>> {
        Ok(NonNull::new(self.allocate(bytes)? as *mut u8).expect("a vector's address is not null"))
    }

    unsafe fn free(&self, address: u64) {
        self.allocations.borrow_mut().remove(&address);
    }

    unsafe fn free_pinned(&self, memory: NonNull<u8>) {
        self.allocations.borrow_mut().remove(&(memory.as_ptr() as u64));
    }

    unsafe fn upload(&self, to: u64, from: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        self.queue(move || unsafe { from.as_ptr().copy_to_nonoverlapping(to as *mut u8, bytes) })
    }

    unsafe fn download(&self, to: NonNull<u8>, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        self.queue(move || unsafe { to.as_ptr().copy_from_nonoverlapping(from as *const u8, bytes) })
    }

    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        self.queue(move || unsafe { (address as *mut u8).write_bytes(0, bytes) })
    }

    unsafe fn launch(&self, kernel: &'static str, blocks: u32, arguments: &[u8]) -> Result<()> {
        let failed = move |cause| GpuError::failed(format!("launch {kernel}"), cause);
        let found = self.kernels.iter().find(|(name, _)| *name == kernel);
        let &(_, function) = found.ok_or_else(|| failed("there is no such kernel"))?;
        let mut aligned = vec![0u128; arguments.len().div_ceil(16)];
        bytemuck::cast_slice_mut(&mut aligned)[..arguments.len()].copy_from_slice(arguments);
        self.queue.borrow_mut().push(Box::new(move || {
            // SAFETY: the caller's promise.
            let sound = unsafe { mesh_shim_launch(function, aligned.as_ptr().cast(), blocks, BLOCK_THREADS) };
            if sound { Ok(()) } else { Err(failed("its threads part ways at a barrier")) }
        }));
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        self.queue.take().into_iter().try_for_each(|work| work())?;
        self.check_guards()
    }
}
