//! Streams and events. Work is done before its call returns, unless it may wait for the program:
//! a host function or an event. That, and what follows it, goes to a thread of the stream's own.

use crate::{give, graphs, lock, Outcome, INVALID_HANDLE, NOT_READY};
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::Instant;

pub type Work = Arc<dyn Fn() -> Outcome + Send + Sync>;
type Moment = Arc<OnceLock<Instant>>;
const DISABLE_TIMING: u32 = 2;

struct Event {
    is_timed: bool,
    recorded: Option<Moment>,
}

/// Only a busy stream has one, so any handle, such as one of torch's, is a stream.
static QUEUES: Mutex<BTreeMap<usize, VecDeque<Work>>> = Mutex::new(BTreeMap::new());
static DRAINED: Condvar = Condvar::new();
static EVENTS: Mutex<BTreeMap<usize, Event>> = Mutex::new(BTreeMap::new());
/// Of work whose call has returned. Whoever next waits for the device gets it.
static FAILURE: AtomicU32 = AtomicU32::new(0);

pub fn new_handle() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1 << 32); // past those that Python gives out
    NEXT.fetch_add(16, Ordering::Relaxed)
}

fn drain(stream: usize) {
    loop {
        let mut queues = lock(&QUEUES);
        let Some(work) = queues.get_mut(&stream).and_then(VecDeque::pop_front) else {
            queues.remove(&stream);
            return DRAINED.notify_all();
        };
        drop(queues);
        if let Err(status) = work() {
            FAILURE.store(status, Ordering::Relaxed);
        }
    }
}

pub fn enqueue(stream: usize, work: Work, may_wait: bool) -> Outcome {
    if graphs::capture(stream, &work, may_wait)? {
        return Ok(());
    }
    let mut queues = lock(&QUEUES);
    let is_idle = !queues.contains_key(&stream);
    if is_idle && !may_wait {
        drop(queues);
        return work();
    }
    queues.entry(stream).or_default().push_back(work);
    if is_idle {
        std::thread::spawn(move || drain(stream));
    }
    Ok(())
}

pub fn submit(stream: usize, work: impl Fn() -> Outcome + Send + Sync + 'static) -> Outcome {
    enqueue(stream, Arc::new(work), false)
}

pub fn is_busy(stream: usize) -> bool {
    lock(&QUEUES).contains_key(&stream)
}

/// Does the work once every stream has done what it now holds.
pub fn when_idle(work: impl FnOnce() -> Outcome + Send + 'static) -> Outcome {
    if lock(&QUEUES).is_empty() {
        return work();
    }
    std::thread::spawn(|| {
        drop(DRAINED.wait_while(lock(&QUEUES), |queues| !queues.is_empty()));
        work()
    });
    Ok(())
}

fn failure() -> Outcome {
    match FAILURE.swap(0, Ordering::Relaxed) {
        0 => Ok(()),
        status => Err(status),
    }
}

pub fn synchronize(stream: usize) -> Outcome {
    graphs::forbid(stream)?;
    drop(DRAINED.wait_while(lock(&QUEUES), |queues| queues.contains_key(&stream)));
    failure()
}

pub fn synchronize_all() -> Outcome {
    drop(DRAINED.wait_while(lock(&QUEUES), |queues| !queues.is_empty()));
    failure()
}

fn recorded(event: usize) -> Outcome<Option<Moment>> {
    Ok(lock(&EVENTS).get(&event).ok_or(INVALID_HANDLE)?.recorded.clone())
}

fn time_of(event: usize) -> Outcome<Instant> {
    let is_timed = lock(&EVENTS).get(&event).is_some_and(|event| event.is_timed);
    let moment = recorded(event)?.filter(|_| is_timed).ok_or(INVALID_HANDLE)?;
    moment.get().copied().ok_or(NOT_READY)
}

type HostFunction = extern "C" fn(usize);

fn call_back(stream: usize, function: HostFunction, data: usize) -> Outcome {
    let work = move || {
        function(data);
        Ok(())
    };
    enqueue(stream, Arc::new(work), true)
}

export! {
    fn cuStreamCreate(stream: *mut usize) { give(stream, new_handle())? }
    fn cuStreamCreateWithPriority(stream: *mut usize) { give(stream, new_handle())? }
    fn cuStreamGetPriority(_stream: usize, priority: *mut i32) { give(priority, 0)? }
    fn cuStreamDestroy_v2() {}
    fn cuStreamSynchronize(stream: usize) { synchronize(stream)? }
    fn cuStreamQuery(stream: usize) {
        graphs::forbid(stream)?;
        if is_busy(stream) {
            return Err(NOT_READY);
        }
        failure()?
    }
    fn cuStreamWaitEvent(stream: usize, event: usize) {
        let moment = recorded(event)?;
        if graphs::join(stream, event) {
            return Ok(());
        }
        if let Some(moment) = moment.filter(|moment| moment.get().is_none()) {
            let wait = move || {
                moment.wait();
                Ok(())
            };
            enqueue(stream, Arc::new(wait), true)?;
        }
    }
    fn cuStreamWriteValue32_v2(stream: usize, address: usize, value: u32) {
        submit(stream, move || {
            AtomicU32::from_ptr(address as *mut u32).store(value, Ordering::Release);
            Ok(())
        })?
    }
    fn cuLaunchHostFunc(stream: usize, function: HostFunction, data: usize) {
        call_back(stream, function, data)?
    }
    fn cuLaunchHostFunc_v2(stream: usize, function: HostFunction, data: usize) {
        call_back(stream, function, data)?
    }

    fn cuEventCreate(event: *mut usize, flags: u32) {
        give(event, new_handle())?;
        let is_timed = flags & DISABLE_TIMING == 0;
        lock(&EVENTS).insert(*event, Event { is_timed, recorded: None });
    }
    fn cuEventDestroy_v2(event: usize) { lock(&EVENTS).remove(&event).ok_or(INVALID_HANDLE)? }
    fn cuEventRecord(event: usize, stream: usize) {
        let moment = (!graphs::mark(stream, event)).then(Moment::default);
        lock(&EVENTS).get_mut(&event).ok_or(INVALID_HANDLE)?.recorded = moment.clone();
        if let Some(moment) = moment {
            submit(stream, move || moment.set(Instant::now()).or(Ok(())))?;
        }
    }
    fn cuEventQuery(event: usize) {
        if recorded(event)?.is_some_and(|moment| moment.get().is_none()) {
            return Err(NOT_READY);
        }
        failure()?
    }
    fn cuEventSynchronize(event: usize) {
        if let Some(moment) = recorded(event)? {
            moment.wait();
        }
        failure()?
    }
    fn cuEventElapsedTime_v2(milliseconds: *mut f32, start: usize, end: usize) {
        give(milliseconds, 1e3 * time_of(end)?.duration_since(time_of(start)?).as_secs_f32())?
    }
    fn cuEventElapsedTime(milliseconds: *mut f32, start: usize, end: usize) {
        give(milliseconds, 1e3 * time_of(end)?.duration_since(time_of(start)?).as_secs_f32())?
    }
}
