//! Growable buffers on the device and in page-locked host memory. Each waits for the queued work that uses
//! it before its memory is read, changed or freed.

use std::marker::PhantomData;
use std::ptr::NonNull;

use bytemuck::Pod;

use crate::{GpuError, Result, Stream};

/// Up to here buffers grow by doubling, since a reallocation stalls the whole device. Pinned memory beyond it
/// is given back after use.
const LARGE_BYTES: usize = 64 << 20;

/// The bytes to allocate for `len` items.
fn allocation_bytes<T>(len: usize) -> Result<usize> {
    let bytes = len.checked_mul(size_of::<T>());
    let bytes = bytes.ok_or_else(|| GpuError::failed("allocate memory", "the size overflows"))?;
    Ok(if bytes < LARGE_BYTES { bytes.next_power_of_two() } else { bytes })
}

pub struct DeviceBuffer<T> {
    stream: Stream,
    address: u64,
    capacity: usize,
    items: PhantomData<T>,
}

impl<T> DeviceBuffer<T> {
    pub fn new(stream: &Stream) -> Self {
        Self { stream: stream.clone(), address: 0, capacity: 0, items: PhantomData }
    }

    /// What a kernel's arguments hold as a pointer. It changes when the buffer grows.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Makes room for `len` items. If the buffer has to grow, its contents are lost.
    pub fn reserve(&mut self, len: usize) -> Result<()> {
        if len > self.capacity {
            self.release()?;
            let bytes = allocation_bytes::<T>(len)?;
            self.address = self.stream.backend().allocate(bytes)?;
            self.capacity = bytes / size_of::<T>();
        }
        Ok(())
    }

    /// Queues the filling of the buffer with `len` zeroed items.
    pub fn zero(&mut self, len: usize) -> Result<()> {
        self.reserve(len)?;
        // SAFETY: the range was just reserved, and `release` waits before it frees.
        unsafe { self.stream.backend().zero(self.address, len * size_of::<T>()) }
    }

    fn release(&mut self) -> Result<()> {
        if std::mem::take(&mut self.capacity) == 0 {
            return Ok(());
        }
        let outcome = self.stream.synchronize();
        // SAFETY: the buffer owns the allocation, and its stream is idle.
        unsafe { self.stream.backend().free(std::mem::take(&mut self.address)) };
        outcome
    }
}

impl<T> Drop for DeviceBuffer<T> {
    fn drop(&mut self) {
        // Nobody is left to want the results of work that failed.
        let _ = self.release();
    }
}

/// Host memory that the device copies to and from while the host goes on.
pub struct PinnedBuffer<T> {
    stream: Stream,
    memory: NonNull<T>,
    len: usize,
    capacity: usize,
    /// The stream's count of synchronizations when a copy was last queued.
    copy_queued_at: Option<u64>,
}

impl<T: Pod> PinnedBuffer<T> {
    pub fn new(stream: &Stream) -> Self {
        Self {
            stream: stream.clone(),
            memory: NonNull::dangling(),
            len: 0,
            capacity: 0,
            copy_queued_at: None,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn clear(&mut self) -> Result<()> {
        self.len = 0;
        if self.capacity * size_of::<T>() > LARGE_BYTES { self.release() } else { Ok(()) }
    }

    pub fn extend_from_slice(&mut self, items: &[T]) -> Result<()> {
        self.wait()?;
        self.reserve(self.len + items.len())?;
        // SAFETY: there is room after the first `len` items, and no copy is queued.
        unsafe { self.memory.add(self.len).as_ptr().copy_from_nonoverlapping(items.as_ptr(), items.len()) };
        self.len += items.len();
        Ok(())
    }

    /// The items, once any queued copy has finished.
    pub fn read(&mut self) -> Result<&[T]> {
        self.wait()?;
        // SAFETY: the first `len` items were written, any bits are a valid `T`, and no copy is queued.
        Ok(unsafe { std::slice::from_raw_parts(self.memory.as_ptr(), self.len) })
    }

    /// Queues a copy of all the items to `device`, which grows to hold them.
    pub fn upload(&mut self, device: &mut DeviceBuffer<T>) -> Result<()> {
        device.reserve(self.len)?;
        if !self.begin_copy(device) {
            return Ok(());
        }
        // SAFETY: both buffers hold `len` items, and both wait for this stream before touching them.
        unsafe { self.stream.backend().upload(device.address, self.memory.cast(), self.len * size_of::<T>()) }
    }

    /// Queues the replacement of the items by the first `len` of `device`.
    pub fn download(&mut self, device: &DeviceBuffer<T>, len: usize) -> Result<()> {
        if len > device.capacity {
            return Err(GpuError::failed("copy from the device", "the range is outside the buffer"));
        }
        self.len = 0;
        self.reserve(len)?;
        self.len = len;
        if !self.begin_copy(device) {
            return Ok(());
        }
        // SAFETY: both buffers have room for `len` items, and both wait for this stream before touching them.
        unsafe { self.stream.backend().download(self.memory.cast(), device.address, len * size_of::<T>()) }
    }

    /// Notes that a copy is about to be queued, and says whether there is anything to copy.
    fn begin_copy(&mut self, device: &DeviceBuffer<T>) -> bool {
        let same_stream = std::ptr::addr_eq(self.stream.backend(), device.stream.backend());
        assert!(same_stream, "the buffers of a copy belong to one stream");
        self.copy_queued_at = Some(self.stream.synchronizations());
        self.len > 0
    }

    fn reserve(&mut self, len: usize) -> Result<()> {
        if len <= self.capacity {
            return Ok(());
        }
        let bytes = allocation_bytes::<T>(len)?;
        let mut larger = Self::new(&self.stream);
        larger.memory = self.stream.backend().allocate_pinned(bytes)?.cast();
        larger.capacity = bytes / size_of::<T>();
        larger.extend_from_slice(self.read()?)?;
        *self = larger;
        Ok(())
    }
}

impl<T> PinnedBuffer<T> {
    fn wait(&mut self) -> Result<()> {
        if self.copy_queued_at.take() != Some(self.stream.synchronizations()) {
            return Ok(());
        }
        // A download that failed has written nothing.
        self.stream.synchronize().inspect_err(|_| self.len = 0)
    }

    fn release(&mut self) -> Result<()> {
        let outcome = self.wait();
        self.len = 0;
        if std::mem::take(&mut self.capacity) > 0 {
            let memory = std::mem::replace(&mut self.memory, NonNull::dangling());
            // SAFETY: the buffer owns the allocation, and no copy is queued.
            unsafe { self.stream.backend().free_pinned(memory.cast()) };
        }
        outcome
    }
}

impl<T> Drop for PinnedBuffer<T> {
    fn drop(&mut self) {
        // Nobody is left to want the results of work that failed.
        let _ = self.release();
    }
}

/// An array on the device, with the pinned memory through which it is sent or fetched.
pub struct MirroredBuffer<T> {
    host: PinnedBuffer<T>,
    pub device: DeviceBuffer<T>,
}

impl<T: Pod> MirroredBuffer<T> {
    pub fn new(stream: &Stream) -> Self {
        Self { host: PinnedBuffer::new(stream), device: DeviceBuffer::new(stream) }
    }

    /// Queues a copy of the items to the device, and returns their address there.
    pub fn send(&mut self, items: &[T]) -> Result<u64> {
        self.host.clear()?;
        self.host.extend_from_slice(items)?;
        self.host.upload(&mut self.device)?;
        Ok(self.device.address())
    }

    /// The device's first `len` items, once all queued work has run.
    pub fn fetch(&mut self, len: usize) -> Result<&[T]> {
        self.host.download(&self.device, len)?;
        self.host.read()
    }
}
