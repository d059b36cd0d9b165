//! Asks `requests.py`: in this process if it is Python, and else in a child that shares memory.

use crate::{lock, Outcome, UNKNOWN};
use std::ffi::{c_char, c_int, c_void, CStr, CString};
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::{net::UnixStream, process::CommandExt};
use std::process::{Child, Command};
use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock};

// Both processes map the device's memory here, far from where Linux puts anything.
const ARENA: usize = 1 << 36;
const ARENA_BYTES: usize = 1 << 38;
const READ_WRITE: c_int = 3;
const SHARED_FIXED_NOREPLACE: c_int = 0x100001;
const MFD_CLOEXEC: u32 = 1;
const F_SETFD: c_int = 2;

extern "C" {
    fn atexit(function: extern "C" fn()) -> c_int;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
    fn ftruncate(fd: c_int, length: usize) -> c_int;
    fn memfd_create(name: *const c_char, flags: u32) -> c_int;
    fn mmap(at: usize, size: usize, access: c_int, flags: c_int, fd: c_int, offset: i64) -> usize;
}

struct Server {
    process: Child,
    socket: BufReader<UnixStream>,
}

static SERVER: OnceLock<io::Result<Mutex<Server>>> = OnceLock::new();

unsafe fn start() -> io::Result<Mutex<Server>> {
    let memory = memfd_create(c"tilejit".as_ptr(), MFD_CLOEXEC);
    if ftruncate(memory, ARENA_BYTES) != 0
        || mmap(ARENA, ARENA_BYTES, READ_WRITE, SHARED_FIXED_NOREPLACE, memory, 0) != ARENA
    {
        return Err(io::Error::last_os_error());
    }
    let (ours, theirs) = UnixStream::pair()?;
    let process = Command::new(env!("TILEJIT_PYTHON"))
        .args(["-P", "-m", "tilejit.rust.standin.server"])
        .args([memory as usize, ARENA, ARENA_BYTES].map(|number| number.to_string()))
        .stdin(OwnedFd::from(theirs))
        .pre_exec(move || {
            fcntl(memory, F_SETFD, 0);
            Ok(())
        })
        .spawn()?;
    atexit(finish);
    Ok(Mutex::new(Server { process, socket: BufReader::new(ours) }))
}

/// So that what the server prints at its end comes before the shell's prompt.
extern "C" fn finish() {
    if let Some(Ok(Ok(mut server))) = SERVER.get().map(|s| s.as_ref().map(Mutex::try_lock)) {
        let _ = server.socket.get_ref().shutdown(Shutdown::Write);
        let _ = server.process.wait();
    }
}

fn ask_server(request: &str) -> io::Result<String> {
    let started = SERVER.get_or_init(|| unsafe { start() }).as_ref();
    let mut server = lock(started.map_err(|error| io::Error::other(error.to_string()))?);
    server.socket.get_mut().write_all(format!("{request}\n").as_bytes())?;
    let mut reply = String::new();
    match server.socket.read_line(&mut reply)? {
        0 => Err(io::Error::other("its Python process has ended")),
        _ => Ok(reply),
    }
}

unsafe fn python<F: Copy>(name: &CStr) -> Option<F> {
    let address = dlsym(null_mut(), name.as_ptr());
    (!address.is_null()).then(|| std::mem::transmute_copy(&address))
}

/// None if no Python runs in this process. One that does may hand us torch's memory.
unsafe fn ask_own_python(request: &str) -> Option<io::Result<String>> {
    type Object = *mut c_void;
    type Text = *const c_char;
    if python::<extern "C" fn() -> c_int>(c"Py_IsInitialized")?() == 0 {
        return None;
    }
    let import: extern "C" fn(Text) -> Object = python(c"PyImport_ImportModule")?;
    let call: unsafe extern "C" fn(Object, Text, Text, ...) -> Object =
        python(c"PyObject_CallMethod")?;
    let text_of: extern "C" fn(Object) -> Text = python(c"PyUnicode_AsUTF8")?;
    let forget: extern "C" fn(Object) = python(c"Py_DecRef")?;
    let print_error: extern "C" fn() = python(c"PyErr_Print")?;
    let release: extern "C" fn(c_int) = python(c"PyGILState_Release")?;
    let request = CString::new(request).ok()?;

    let state = python::<extern "C" fn() -> c_int>(c"PyGILState_Ensure")?();
    let module = import(c"tilejit.rust.standin.requests".as_ptr());
    let reply = match module.is_null() {
        true => null_mut(),
        false => call(module, c"answer".as_ptr(), c"s".as_ptr(), request.as_ptr()),
    };
    let text = if reply.is_null() {
        print_error();
        Err(io::Error::other("Python raised an exception"))
    } else {
        Ok(CStr::from_ptr(text_of(reply)).to_string_lossy().into_owned())
    };
    forget(reply);
    forget(module);
    release(state);
    Some(text)
}

/// A request is a line of words. Its reply is numbers: a status, and then the results.
pub fn ask(request: &str) -> Outcome<Vec<u64>> {
    let reply = unsafe { ask_own_python(request) }.unwrap_or_else(|| ask_server(request));
    let reply = reply.map_err(|error| {
        eprintln!("error: tilejit cannot imitate the GPU: {error}");
        UNKNOWN
    })?;
    let mut numbers = reply.split_whitespace().filter_map(|word| word.parse().ok());
    match numbers.next().ok_or(UNKNOWN)? {
        0 => Ok(numbers.collect()),
        status => Err(status as u32),
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
