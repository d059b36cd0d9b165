//! Allocations, copies and memory pools. Python knows the allocations, and checks each range.

use crate::channel::ask;
use crate::streams::{is_busy, new_handle, submit, synchronize, synchronize_all};
use crate::{give, graphs, lock, Outcome, INVALID_VALUE};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

const DEFAULT_STREAM: usize = 0;
const DEFAULT_POOL: usize = 0x20;
// The attributes of a pool that count bytes. The one after each is its highest value so far.
const RESERVED: u32 = 5;
const USED: u32 = 7;
const FIRST_WIDE: u32 = 4; // the attributes before it have 32 bits

/// By pool and attribute.
static POOL_ATTRIBUTES: Mutex<BTreeMap<(usize, u32), u64>> = Mutex::new(BTreeMap::new());
/// The pool and the size of each allocation from one.
static POOLED: Mutex<BTreeMap<u64, (usize, u64)>> = Mutex::new(BTreeMap::new());

static IN_GRAPHS: Mutex<BTreeMap<u64, Arc<Owner>>> = Mutex::new(BTreeMap::new());

fn count(pool: usize, bytes: i64) {
    let mut attributes = lock(&POOL_ATTRIBUTES);
    for attribute in [RESERVED, USED] {
        let now = attributes.entry((pool, attribute)).or_default();
        *now = now.saturating_add_signed(bytes);
        let now = *now;
        let highest = attributes.entry((pool, attribute + 1)).or_default();
        *highest = now.max(*highest);
    }
}

unsafe fn allocate(address: *mut u64, size: u64, is_on_device: bool) -> Outcome {
    if size == 0 {
        return Err(INVALID_VALUE);
    }
    give(address, ask(&format!("allocate {size} {}", is_on_device as u8))?[0])
}

unsafe fn allocate_in_order(address: *mut u64, size: u64, pool: usize, stream: usize) -> Outcome {
    if size == 0 {
        return give(address, 0);
    }
    allocate(address, size, true)?;
    lock(&POOLED).insert(*address, (pool, size));
    count(pool, size as i64);
    if graphs::is_capturing(stream) {
        let owner = Arc::new(Owner(*address));
        lock(&IN_GRAPHS).insert(*address, owner.clone());
        return submit(stream, move || Ok(_ = &owner));
    }
    Ok(())
}

fn release(address: u64) -> Outcome {
    if let Some((pool, size)) = lock(&POOLED).remove(&address) {
        count(pool, -(size as i64));
    }
    ask(&format!("free {address}")).map(drop)
}

/// Each launch of a graph allocates again what its capture did, so that lasts as the graph does.
struct Owner(u64);

impl Drop for Owner {
    fn drop(&mut self) {
        let _ = release(self.0);
    }
}

fn free(address: u64) -> Outcome {
    let owner = lock(&IN_GRAPHS).remove(&address);
    owner.map_or_else(|| release(address), |_| Ok(()))
}

pub fn check(address: usize, size: usize) -> Outcome {
    ask(&format!("check {address} {size}")).map(drop)
}

unsafe fn copy(target: usize, source: usize, size: usize) -> Outcome {
    if size > 0 {
        std::ptr::copy(source as *const u8, target as *mut u8, size);
    }
    Ok(())
}

/// Whether a copy would wait in the stream with host memory that is not pinned.
fn must_not_queue(host: usize, size: usize, stream: usize) -> bool {
    !graphs::is_capturing(stream) && is_busy(stream) && check(host, size).is_err()
}

/// As in CUDA, the program may reuse the source once the call returns, unless it is pinned.
unsafe fn to_device(target: usize, source: usize, size: usize, stream: usize) -> Outcome {
    check(target, size)?;
    if must_not_queue(source, size, stream) {
        let staged = std::slice::from_raw_parts(source as *const u8, size).to_vec();
        return submit(stream, move || copy(target, staged.as_ptr() as usize, size));
    }
    submit(stream, move || copy(target, source, size))
}

/// As in CUDA, the call waits for the copy, unless the target is pinned.
unsafe fn to_host(target: usize, source: usize, size: usize, stream: usize) -> Outcome {
    check(source, size)?;
    submit(stream, move || copy(target, source, size))?;
    if must_not_queue(target, size, stream) {
        synchronize(stream)?;
    }
    Ok(())
}

unsafe fn on_device(target: usize, source: usize, size: usize, stream: usize) -> Outcome {
    check(target, size).and(check(source, size))?;
    submit(stream, move || copy(target, source, size))
}

unsafe fn fill<T: Copy + Send + Sync + 'static>(
    target: usize,
    value: T,
    count: usize,
    stream: usize,
) -> Outcome {
    check(target, count.saturating_mul(size_of::<T>()))?;
    submit(stream, move || {
        (0..count).for_each(|place| (target as *mut T).add(place).write_unaligned(value));
        Ok(())
    })
}

export! {
    fn cuMemGetInfo_v2(free: *mut u64, total: *mut u64) {
        let bytes = ask("free_and_total")?;
        give(free, bytes[0]).and(give(total, bytes[1]))?
    }
    fn cuMemAlloc_v2(address: *mut u64, size: u64) { allocate(address, size, true)? }
    fn cuMemAllocManaged(address: *mut u64, size: u64) { allocate(address, size, true)? }
    fn cuMemAllocHost_v2(address: *mut u64, size: u64) { allocate(address, size, false)? }
    fn cuMemHostAlloc(address: *mut u64, size: u64) { allocate(address, size, false)? }
    fn cuMemHostGetDevicePointer_v2(address: *mut usize, host: usize) {
        check(host, 1).and(give(address, host))?
    }
    fn cuMemAllocAsync(address: *mut u64, size: u64, stream: usize) {
        allocate_in_order(address, size, DEFAULT_POOL, stream)?
    }
    fn cuMemAllocFromPoolAsync(address: *mut u64, size: u64, pool: usize, stream: usize) {
        allocate_in_order(address, size, pool, stream)?
    }
    fn cuMemFree_v2(address: u64) { synchronize_all().and(free(address))? }
    fn cuMemFreeHost(address: u64) { free(address)? }
    fn cuMemFreeAsync(address: u64, stream: usize) {
        if graphs::is_capturing(stream) {
            let is_in_graph = lock(&IN_GRAPHS).contains_key(&address);
            return if is_in_graph { free(address) } else { Err(INVALID_VALUE) };
        }
        submit(stream, move || free(address))?
    }
    fn cuMemAdvise_v2() {}
    fn cuMemPrefetchAsync_v2() {}
    fn cuStreamAttachMemAsync() {}

    fn cuMemcpyHtoDAsync_v2(target: usize, source: usize, size: usize, stream: usize) {
        to_device(target, source, size, stream)?
    }
    fn cuMemcpyDtoHAsync_v2(target: usize, source: usize, size: usize, stream: usize) {
        to_host(target, source, size, stream)?
    }
    fn cuMemcpyDtoDAsync_v2(target: usize, source: usize, size: usize, stream: usize) {
        on_device(target, source, size, stream)?
    }
    fn cuMemcpyHtoD_v2(target: usize, source: usize, size: usize) {
        to_device(target, source, size, DEFAULT_STREAM).and(synchronize(DEFAULT_STREAM))?
    }
    fn cuMemcpyDtoH_v2(target: usize, source: usize, size: usize) {
        to_host(target, source, size, DEFAULT_STREAM).and(synchronize(DEFAULT_STREAM))?
    }
    fn cuMemcpyDtoD_v2(target: usize, source: usize, size: usize) {
        on_device(target, source, size, DEFAULT_STREAM)?
    }
    fn cuMemsetD8_v2(target: usize, value: u8, count: usize) {
        fill(target, value, count, DEFAULT_STREAM)?
    }
    fn cuMemsetD8Async(target: usize, value: u8, count: usize, stream: usize) {
        fill(target, value, count, stream)?
    }
    fn cuMemsetD32_v2(target: usize, value: u32, count: usize) {
        fill(target, value, count, DEFAULT_STREAM)?
    }
    fn cuMemsetD32Async(target: usize, value: u32, count: usize, stream: usize) {
        fill(target, value, count, stream)?
    }

    fn cuDeviceGetDefaultMemPool(pool: *mut usize) { give(pool, DEFAULT_POOL)? }
    fn cuMemPoolCreate(pool: *mut usize) { give(pool, new_handle())? }
    fn cuMemPoolDestroy(pool: usize) { lock(&POOL_ATTRIBUTES).retain(|key, _| key.0 != pool) }
    fn cuMemPoolSetAttribute(pool: usize, attribute: u32, value: *const u64) {
        let value = if attribute < FIRST_WIDE { *value.cast::<u32>() as u64 } else { *value };
        lock(&POOL_ATTRIBUTES).insert((pool, attribute), value);
    }
    fn cuMemPoolGetAttribute(pool: usize, attribute: u32, value: *mut u64) {
        let known = lock(&POOL_ATTRIBUTES).get(&(pool, attribute)).copied().unwrap_or(0);
        match attribute {
            ..FIRST_WIDE => give(value.cast(), known as u32)?,
            _ => give(value, known)?,
        }
    }
}
