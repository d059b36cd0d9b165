//! Stands in for `libcuda.so.1` and `libcurand.so.10` under `tilejit exec`.
//!
//! This side keeps the order of work: streams, events and graphs. Python owns the memory and runs
//! the kernels, so a launch from Rust gets the same compiler and checks as any other.
#![allow(non_snake_case)]

use std::sync::{Mutex, MutexGuard};

/// CUDA's `CUresult`, with its numbers.
type Status = u32;
type Outcome<T = ()> = Result<T, Status>;
const INVALID_VALUE: Status = 1;
const INVALID_DEVICE: Status = 101;
const INVALID_IMAGE: Status = 200;
const FILE_NOT_FOUND: Status = 301;
const INVALID_HANDLE: Status = 400;
const ILLEGAL_STATE: Status = 401;
const NOT_READY: Status = 600;
const NOT_WHILE_CAPTURING: Status = 900;
const CAPTURE_INVALIDATED: Status = 901;
const UNKNOWN: Status = 999;

/// Exports functions for C whose bodies may end early with `?`.
macro_rules! export {
    ($(fn $name:ident($($arg:tt: $type:ty),*) $body:block)*) => {$(
        #[no_mangle]
        pub unsafe extern "C" fn $name($($arg: $type),*) -> crate::Status {
            let outcome = (|| -> crate::Outcome {
                $body;
                Ok(())
            })();
            outcome.err().unwrap_or(0)
        }
    )*};
}

mod channel;
mod device;
mod graphs;
mod kernels;
mod memory;
mod random;
mod streams;

unsafe fn give<T>(place: *mut T, value: T) -> Outcome {
    if place.is_null() {
        return Err(INVALID_VALUE);
    }
    place.write(value);
    Ok(())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// By this, tilejit tells the stand-in from a GPU's driver.
#[no_mangle]
pub extern "C" fn tilejit_stand_in() {}
