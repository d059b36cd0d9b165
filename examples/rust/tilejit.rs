//! A safe wrapper that runs Tile IR on the CPU. It needs the `tilejit` command on the PATH the
//! first time it meets a kernel, and nothing but the standard library.
#![allow(dead_code)]

use std::collections::hash_map::{DefaultHasher, RandomState};
use std::ffi::{c_char, c_int, c_void, CStr, CString};
use std::fs::{DirBuilder, Metadata, Permissions};
use std::hash::{BuildHasher, Hash, Hasher};
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, fmt, fs};

#[derive(Debug)]
pub enum Error {
    /// The kernel could not be compiled or loaded.
    Compile(String),
    /// The arguments do not fit the kernel. Nothing ran.
    Argument(String),
    /// The launch failed with one of the header's TILEJIT_ codes.
    Kernel(i32),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Error::Compile(text) | Error::Argument(text) => text,
            Error::Kernel(1) => "the kernel went out of bounds",
            Error::Kernel(2) => "an atomic was not aligned",
            Error::Kernel(3) => "an extract or an insert was out of range",
            Error::Kernel(4) => "a loop's step was not positive",
            Error::Kernel(5) => "an assertion failed",
            Error::Kernel(6) => "there was no memory for the kernel's tiles",
            Error::Kernel(_) => "the grid is negative or too large",
        })
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Error::Compile(error.to_string())
    }
}

/// Turns a launcher's status into a `Result`.
pub fn check(status: i32) -> Result<(), Error> {
    if status == 0 { Ok(()) } else { Err(Error::Kernel(status)) }
}

/// A Rust type that can stand for these Tile IR types. Narrow floats are passed as their bits.
///
/// # Safety
/// It must have the size of each of `TYPES`, and every bit pattern must be a valid value.
pub unsafe trait Element: Copy {
    const TYPES: &'static [&'static str];
    fn bits(self) -> u64;
}

macro_rules! elements {
    ($($rust:ty => [$($name:literal),*] $bits:expr;)*) => {$(
        unsafe impl Element for $rust {
            const TYPES: &'static [&'static str] = &[$($name),*];
            fn bits(self) -> u64 { $bits(self) as u64 }
        }
    )*};
}

elements! {
    f32 => ["f32", "tf32"] f32::to_bits;
    f64 => ["f64"] f64::to_bits;
    i8 => ["i8"] i8::from;
    i16 => ["i16"] i16::from;
    i32 => ["i32"] i32::from;
    i64 => ["i64"] i64::from;
    u8 => ["i8", "i1", "f8E4M3FN", "f8E5M2", "f8E8M0FNU", "f8E5M3FNU", "f4E2M1FN"] u8::from;
    u16 => ["i16", "f16", "bf16"] u16::from;
    u32 => ["i32"] u32::from;
    u64 => ["i64"] u64::from;
}

pub struct Arg<'a> {
    word: u64,
    length: Option<usize>,
    writable: bool,
    types: &'static [&'static str],
    borrow: PhantomData<&'a mut ()>,
}

impl<'a> Arg<'a> {
    fn new<T: Element>(word: u64, length: Option<usize>, writable: bool) -> Self {
        Arg { word, length, writable, types: T::TYPES, borrow: PhantomData }
    }

    pub fn scalar<T: Element>(value: T) -> Self {
        Self::new::<T>(value.bits(), None, false)
    }

    pub fn input<T: Element>(slice: &'a [T]) -> Self {
        Self::new::<T>(slice.as_ptr() as u64, Some(slice.len()), false)
    }

    pub fn output<T: Element>(slice: &'a mut [T]) -> Self {
        Self::new::<T>(slice.as_mut_ptr() as u64, Some(slice.len()), true)
    }

    /// `parameter` is such as `i32`, `const f32` or `mut f32`.
    fn fits(&self, parameter: &str) -> bool {
        let (access, element) = parameter.split_once(' ').unwrap_or(("", parameter));
        self.types.contains(&element)
            && self.length.is_some() != access.is_empty()
            && (self.writable || access != "mut")
    }
}

type Launcher = unsafe extern "C" fn(i32, i32, i32, *const u64, *const usize) -> i32;

struct Kernel {
    bytecode: Vec<u8>,
    launcher: Launcher,
    parameters: Vec<String>,
}

/// Runs the one entry of `bytecode` over `grid`, with every access checked against the slices.
pub fn launch(bytecode: &[u8], grid: (u32, u32, u32), args: &mut [Arg<'_>]) -> Result<(), Error> {
    let kernel = find(bytecode)?;
    if args.len() != kernel.parameters.len() {
        return Err(Error::Argument(format!("the kernel takes ({})", kernel.parameters.join(", "))));
    }
    for (number, (arg, parameter)) in args.iter().zip(&kernel.parameters).enumerate() {
        if !arg.fits(parameter) {
            return Err(Error::Argument(format!("argument {number} must be {parameter}")));
        }
    }
    let words: Vec<u64> = args.iter().map(|arg| arg.word).collect();
    let lengths: Vec<usize> = args.iter().filter_map(|arg| arg.length).collect();
    let (x, y, z) = (grid.0 as i32, grid.1 as i32, grid.2 as i32); // too large becomes negative
    check(unsafe { (kernel.launcher)(x, y, z, words.as_ptr(), lengths.as_ptr()) })
}

fn find(bytecode: &[u8]) -> Result<Arc<Kernel>, Error> {
    static LOADED: Mutex<Vec<Arc<Kernel>>> = Mutex::new(Vec::new());
    let mut loaded = LOADED.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    if let Some(kernel) = loaded.iter().find(|kernel| kernel.bytecode == bytecode) {
        return Ok(kernel.clone());
    }
    let kernel = Arc::new(match private_folder(&cache_folder(bytecode)?) {
        Ok(folder) => load(&folder, bytecode).or_else(|_| compile(&folder, bytecode))?,
        Err(_) => compile_aside(bytecode)?,
    });
    loaded.push(kernel.clone());
    Ok(kernel)
}

/// For when there is no cache that can be trusted.
fn compile_aside(bytecode: &[u8]) -> Result<Kernel, Error> {
    let draft = env::temp_dir().join(format!("tilejit-{:016x}", random()));
    DirBuilder::new().mode(0o700).create(&draft)?;
    let kernel = private_folder(&draft).and_then(|folder| compile(&folder, bytecode));
    fs::remove_dir_all(draft)?;
    kernel
}

/// Whether it belongs to this user or to root, and nobody else may write it.
fn is_private(found: &Metadata, may_be_sticky: bool) -> bool {
    let shields_its_files = may_be_sticky && found.mode() & 0o1000 != 0; // as /tmp does
    [0, unsafe { geteuid() }].contains(&found.uid()) && (found.mode() & 0o022 == 0 || shields_its_files)
}

/// Makes the folder. A library is loaded by its path, so nobody else may be able to change any
/// folder on the way to it.
fn private_folder(path: &Path) -> Result<PathBuf, Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let folder = fs::canonicalize(path)?;
    for (height, each) in folder.ancestors().enumerate() {
        if !is_private(&fs::symlink_metadata(each)?, height > 0) {
            return Err(Error::Compile(format!("others can write to {}", each.display())));
        }
    }
    Ok(folder)
}

/// The version and the hash of the `tilejit` on the PATH, if there is one.
fn build_id() -> Option<String> {
    static ID: Mutex<Option<Option<String>>> = Mutex::new(None);
    let ask = || {
        let done = Command::new("tilejit").args(["cache", "id"]).output().ok()?;
        Some(String::from_utf8_lossy(&done.stdout).into())
    };
    ID.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).get_or_insert_with(ask).clone()
}

fn random() -> u64 {
    RandomState::new().build_hasher().finish()
}

/// The code is for this CPU, so the key covers the CPU as well as the kernel.
fn cache_folder(bytecode: &[u8]) -> Result<PathBuf, Error> {
    let setting = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let root = setting("TILEJIT_CACHE_DIR")
        .or_else(|| Some(setting("XDG_CACHE_HOME")?.join("tilejit")))
        .or_else(|| Some(setting("HOME")?.join(".cache/tilejit")))
        .ok_or(Error::Compile("set TILEJIT_CACHE_DIR to a folder for compiled kernels".into()))?;
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let features = cpu.lines().find(|line| line.starts_with("flags") || line.starts_with("Features"));
    let mut hasher = DefaultHasher::new();
    (bytecode, features, env::consts::ARCH, setting("TILEJIT_CPU")).hash(&mut hasher);
    Ok(root.join("rust").join(format!("{:016x}", hasher.finish())))
}

fn compile(folder: &Path, bytecode: &[u8]) -> Result<Kernel, Error> {
    // Built apart and then moved, so that no other process finds half of a file.
    let drafts = folder.join(format!("draft.{:016x}", random()));
    DirBuilder::new().mode(0o700).create(&drafts)?;
    let built = build(&drafts, bytecode).and_then(|()| {
        FILES.iter().try_for_each(|name| {
            fs::set_permissions(drafts.join(name), Permissions::from_mode(0o700))?;
            Ok(fs::rename(drafts.join(name), folder.join(name))?)
        })
    });
    fs::remove_dir_all(drafts)?;
    built.and_then(|()| load(folder, bytecode))
}

fn build(folder: &Path, bytecode: &[u8]) -> Result<(), Error> {
    fs::write(folder.join("kernel.tileirbc"), bytecode)?;
    fs::write(folder.join("kernel.id"), build_id().unwrap_or_default())?;
    let done = Command::new("tilejit")
        .arg("compile")
        .arg(folder.join("kernel.tileirbc"))
        .args(["-o".into(), folder.join("kernel.so"), "--header".into(), folder.join("kernel.h")])
        .output()
        .map_err(|error| Error::Compile(format!("cannot run the tilejit command: {error}")))?;
    match done.status.success() {
        true => Ok(()),
        false => Err(Error::Compile(String::from_utf8_lossy(&done.stderr).trim().into())),
    }
}

extern "C" {
    fn geteuid() -> u32;
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

const RTLD_NOW: c_int = 2;
/// The release that this file belongs to. With no `tilejit` to ask, only its libraries are loaded.
const VERSION: &str = "0.2.0";
/// The last vouches for the rest, so it is moved into place last.
const FILES: [&str; 4] = ["kernel.so", "kernel.h", "kernel.tileirbc", "kernel.id"];

fn load(folder: &Path, bytecode: &[u8]) -> Result<Kernel, Error> {
    let unusable = || Error::Compile(format!("cannot load the kernel in {}", folder.display()));
    for name in FILES {
        let found = fs::symlink_metadata(folder.join(name))?;
        if !(found.is_file() && is_private(&found, false)) {
            return Err(unusable());
        }
    }
    let maker = fs::read_to_string(folder.join("kernel.id"))?;
    let is_current = build_id().map_or(maker.split(' ').next() == Some(VERSION), |id| id == maker);
    if !is_current || fs::read(folder.join("kernel.tileirbc"))? != bytecode {
        return Err(unusable());
    }
    let header = fs::read_to_string(folder.join("kernel.h"))?;
    let entries: Vec<&str> = header
        .lines()
        .filter_map(|line| line.strip_prefix("extern const char ")?.strip_suffix("_signature[];"))
        .collect();
    let [entry] = entries[..] else {
        return Err(Error::Compile(format!("expected one entry, found {}", entries.join(", "))));
    };
    let path = CString::new(folder.join("kernel.so").as_os_str().as_bytes()).map_err(|_| unusable())?;
    // The library is never closed, so what is found in it stays valid.
    let library = unsafe { dlopen(path.as_ptr(), RTLD_NOW) };
    let symbol = |suffix| {
        let name = CString::new(format!("{entry}_{suffix}")).ok().filter(|_| !library.is_null())?;
        Some(unsafe { dlsym(library, name.as_ptr()) }).filter(|address| !address.is_null())
    };
    let (launcher, signature) = symbol("launch_packed").zip(symbol("signature")).ok_or_else(unusable)?;
    let signature = unsafe { CStr::from_ptr(signature.cast()) }.to_string_lossy();
    Ok(Kernel {
        bytecode: bytecode.to_vec(),
        launcher: unsafe { std::mem::transmute::<*mut c_void, Launcher>(launcher) },
        parameters: signature.split_terminator(',').map(String::from).collect(),
    })
}
