//! Modules and launches.

use crate::channel::{ask, hex};
use crate::streams::submit;
use crate::{give, lock, Outcome, FILE_NOT_FOUND, INVALID_HANDLE, INVALID_IMAGE, INVALID_VALUE};
use std::collections::BTreeMap;
use std::ffi::{c_char, CStr, OsStr};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::slice::from_raw_parts;
use std::sync::Mutex;

/// `assembler.py` writes this, a 64-bit length, and then so much bytecode.
const MAGIC: &[u8] = b"\x7fELFtilejit\0";
const HEADER: usize = MAGIC.len() + 8;

/// For each function, the size of each parameter: a launch is not told them.
static SIZES: Mutex<BTreeMap<u64, Vec<u64>>> = Mutex::new(BTreeMap::new());

#[repr(C)]
pub struct LaunchConfig {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: usize,
}

/// A byte at a time, as some other image may be shorter than our header.
unsafe fn bytecode_length(image: *const u8) -> Outcome<usize> {
    if image.is_null() || (0..MAGIC.len()).any(|place| *image.add(place) != MAGIC[place]) {
        eprintln!("error: this module is PTX or machine code, and tilejit runs only Tile IR");
        return Err(INVALID_IMAGE);
    }
    Ok(image.add(MAGIC.len()).cast::<u64>().read_unaligned() as usize)
}

unsafe fn load(module: *mut u64, bytecode: &[u8]) -> Outcome {
    give(module, ask(&format!("load {}", hex(bytecode)))?[0])
}

unsafe fn launch(function: u64, grid: [u32; 3], stream: usize, args: *const *const u8) -> Outcome {
    let mut request = format!("launch {function} {} {} {}", grid[0], grid[1], grid[2]);
    if grid.contains(&0) || grid[0] > i32::MAX as u32 || grid[1].max(grid[2]) > u16::MAX as u32 {
        return Err(INVALID_VALUE);
    }
    for (number, size) in lock(&SIZES).get(&function).ok_or(INVALID_HANDLE)?.iter().enumerate() {
        if args.is_null() {
            return Err(INVALID_VALUE);
        }
        let mut word = [0; 8];
        word[..*size as usize].copy_from_slice(from_raw_parts(*args.add(number), *size as usize));
        let _ = write!(request, " {}", u64::from_le_bytes(word));
    }
    submit(stream, move || ask(&request).map(drop))
}

export! {
    fn cuModuleLoadData(module: *mut u64, image: *const u8) {
        let length = bytecode_length(image)?;
        load(module, from_raw_parts(image.add(HEADER), length))?
    }
    fn cuModuleLoad(module: *mut u64, path: *const c_char) {
        let path = OsStr::from_bytes(CStr::from_ptr(path).to_bytes());
        let image = std::fs::read(path).or(Err(FILE_NOT_FOUND))?;
        let bytecode = image.get(HEADER..).ok_or(INVALID_IMAGE)?;
        bytecode_length(image.as_ptr())?;
        load(module, bytecode)?
    }
    fn cuModuleUnload(module: u64) {
        // Not now, if a launch of it still waits in a stream.
        crate::streams::when_idle(move || ask(&format!("unload {module}")).map(drop))?
    }
    fn cuModuleGetFunction(function: *mut u64, module: u64, name: *const c_char) {
        let reply = ask(&format!("function {module} {}", hex(CStr::from_ptr(name).to_bytes())))?;
        lock(&SIZES).insert(reply[0], reply[1..].to_vec());
        give(function, reply[0])?
    }
    fn cuFuncSetAttribute() {}
    fn cuFuncSetCacheConfig() {}
    fn cuLaunchKernel(
        function: u64, x: u32, y: u32, z: u32, _block_x: u32, _block_y: u32, _block_z: u32,
        _shared_bytes: u32, stream: usize, args: *const *const u8
    ) {
        launch(function, [x, y, z], stream, args)?
    }
    fn cuLaunchKernelEx(config: *const LaunchConfig, function: u64, args: *const *const u8) {
        let config = config.as_ref().ok_or(INVALID_VALUE)?;
        launch(function, config.grid, config.stream, args)?
    }
}
