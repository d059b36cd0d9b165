//! The one device, its one context, and the names of errors.

use crate::channel::ask;
use crate::{give, streams, Outcome, Status, INVALID_DEVICE, INVALID_VALUE};
use std::cell::Cell;
use std::ffi::{c_char, CStr};

const VERSION: i32 = 13050;
const CONTEXT: usize = 0x10;
const NOT_SUPPORTED: Status = 801;
const ERRORS: &[(Status, &CStr, &CStr)] = &[
    (0, c"CUDA_SUCCESS", c"no error"),
    (1, c"CUDA_ERROR_INVALID_VALUE", c"invalid argument"),
    (2, c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory"),
    (3, c"CUDA_ERROR_NOT_INITIALIZED", c"initialization error"),
    (101, c"CUDA_ERROR_INVALID_DEVICE", c"invalid device ordinal"),
    (200, c"CUDA_ERROR_INVALID_IMAGE", c"device kernel image is invalid"),
    (201, c"CUDA_ERROR_INVALID_CONTEXT", c"invalid device context"),
    (301, c"CUDA_ERROR_FILE_NOT_FOUND", c"file not found"),
    (400, c"CUDA_ERROR_INVALID_HANDLE", c"invalid resource handle"),
    (401, c"CUDA_ERROR_ILLEGAL_STATE", c"the operation cannot be performed in the present state"),
    (500, c"CUDA_ERROR_NOT_FOUND", c"named symbol not found"),
    (600, c"CUDA_ERROR_NOT_READY", c"device not ready"),
    (700, c"CUDA_ERROR_ILLEGAL_ADDRESS", c"an illegal memory access was encountered"),
    (710, c"CUDA_ERROR_ASSERT", c"device-side assert triggered"),
    (719, c"CUDA_ERROR_LAUNCH_FAILED", c"unspecified launch failure"),
    (801, c"CUDA_ERROR_NOT_SUPPORTED", c"operation not supported"),
    (900, c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", c"not permitted when stream is capturing"),
    (901, c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", c"a previous error spoilt the capture"),
    (999, c"CUDA_ERROR_UNKNOWN", c"unknown error"),
];

thread_local!(static CURRENT: Cell<usize> = const { Cell::new(0) });

fn check(device: i32) -> Outcome {
    (device == 0).then_some(()).ok_or(INVALID_DEVICE)
}

fn error(status: Status) -> Outcome<&'static (Status, &'static CStr, &'static CStr)> {
    ERRORS.iter().find(|each| each.0 == status).ok_or(INVALID_VALUE)
}

export! {
    fn cuInit(_flags: u32) {}
    fn cuDriverGetVersion(version: *mut i32) { give(version, VERSION)? }
    fn cuGetErrorName(status: Status, text: *mut *const c_char) {
        give(text, error(status)?.1.as_ptr())?
    }
    fn cuGetErrorString(status: Status, text: *mut *const c_char) {
        give(text, error(status)?.2.as_ptr())?
    }

    fn cuDeviceGetCount(count: *mut i32) { give(count, 1)? }
    fn cuDeviceGet(device: *mut i32, ordinal: i32) { check(ordinal).and(give(device, 0))? }
    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: i32) {
        check(device).and(give(uuid, *b"tilejit device 0"))?
    }
    fn cuDeviceGetName(name: *mut u8, room: i32, device: i32) {
        check(device)?;
        let bytes = ask("name")?.into_iter().take(room.max(1) as usize - 1).chain([0]);
        for (place, byte) in bytes.enumerate() {
            give(name.wrapping_add(place), byte as u8)?;
        }
    }
    fn cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: i32) {
        check(device)?;
        give(value, ask(&format!("attribute {attribute}"))?[0] as i32)?
    }
    fn cuDeviceTotalMem_v2(bytes: *mut u64, device: i32) {
        check(device).and(give(bytes, ask("free_and_total")?[1]))?
    }
    fn cuDeviceCanAccessPeer(can: *mut i32, device: i32, peer: i32) {
        check(device | peer).and(give(can, 0))?
    }
    fn cuCtxEnablePeerAccess() { Err(NOT_SUPPORTED)? }

    fn cuDevicePrimaryCtxRetain(context: *mut usize, device: i32) {
        check(device).and(give(context, CONTEXT))?
    }
    fn cuDevicePrimaryCtxRelease_v2(device: i32) { check(device)? }
    fn cuDevicePrimaryCtxSetFlags_v2(device: i32) { check(device)? }
    fn cuDevicePrimaryCtxGetState(device: i32, flags: *mut u32, is_active: *mut i32) {
        check(device).and(give(flags, 0)).and(give(is_active, 1))?
    }
    fn cuCtxSetCurrent(context: usize) { CURRENT.set(context) }
    fn cuCtxGetCurrent(context: *mut usize) { give(context, CURRENT.get())? }
    fn cuCtxGetDevice(device: *mut i32) { give(device, 0)? }
    fn cuCtxGetApiVersion(_context: usize, version: *mut u32) { give(version, 3020)? }
    fn cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32) {
        give(least, 0).and(give(greatest, 0))?
    }
    fn cuCtxSetFlags() {}
    fn cuCtxSetLimit() {}
    fn cuCtxSynchronize() { streams::synchronize_all()? }
}
