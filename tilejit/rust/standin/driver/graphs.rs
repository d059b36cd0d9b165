//! CUDA graphs. A graph is the work that was captured, in the order that it was submitted.

use crate::streams::{enqueue, new_handle, Work};
use crate::{give, lock, Outcome};
use crate::{CAPTURE_INVALIDATED, ILLEGAL_STATE, INVALID_VALUE, NOT_WHILE_CAPTURING};
use std::collections::BTreeMap;
use std::sync::Mutex;

/// Each piece of work, and whether it may wait for the program.
type Graph = Vec<(Work, bool)>;
const LAST_DEFAULT_STREAM: usize = 1;

#[derive(Default)]
struct Capture {
    streams: Vec<usize>, // the one that began it, and those that joined through an event
    events: Vec<usize>,
    graph: Graph,
    is_spoilt: bool,
}

static CAPTURES: Mutex<Vec<Capture>> = Mutex::new(Vec::new());
static GRAPHS: Mutex<BTreeMap<usize, Graph>> = Mutex::new(BTreeMap::new());

fn with_capture<T>(stream: usize, act: impl FnOnce(&mut Capture) -> T) -> Option<T> {
    lock(&CAPTURES).iter_mut().find(|each| each.streams.contains(&stream)).map(act)
}

pub fn is_capturing(stream: usize) -> bool {
    with_capture(stream, |_| ()).is_some()
}

/// Whether the work went into a graph.
pub fn capture(stream: usize, work: &Work, may_wait: bool) -> Outcome<bool> {
    let add = |capture: &mut Capture| {
        capture.graph.push((work.clone(), may_wait));
        (!capture.is_spoilt).then_some(true).ok_or(CAPTURE_INVALIDATED)
    };
    with_capture(stream, add).unwrap_or(Ok(false))
}

/// For what waits for a stream. As in CUDA, the capture then fails too.
pub fn forbid(stream: usize) -> Outcome {
    with_capture(stream, |capture| capture.is_spoilt = true)
        .map_or(Ok(()), |_| Err(NOT_WHILE_CAPTURING))
}

/// Whether the event is recorded in a capture.
pub fn mark(stream: usize, event: usize) -> bool {
    lock(&CAPTURES).iter_mut().for_each(|capture| capture.events.retain(|each| *each != event));
    with_capture(stream, |capture| capture.events.push(event)).is_some()
}

/// Whether waiting for the event makes the stream part of a capture.
pub fn join(stream: usize, event: usize) -> bool {
    let mut captures = lock(&CAPTURES);
    let found = captures.iter_mut().find(|each| each.events.contains(&event));
    found.map(|capture| capture.streams.push(stream)).is_some()
}

fn graph_of(handle: usize) -> Outcome<Graph> {
    lock(&GRAPHS).get(&handle).cloned().ok_or(INVALID_VALUE)
}

unsafe fn keep(handle: *mut usize, graph: Graph) -> Outcome {
    give(handle, new_handle())?;
    lock(&GRAPHS).insert(*handle, graph);
    Ok(())
}

export! {
    fn cuStreamBeginCapture_v2(stream: usize) {
        if stream <= LAST_DEFAULT_STREAM {
            return Err(NOT_WHILE_CAPTURING);
        }
        if is_capturing(stream) {
            return Err(ILLEGAL_STATE);
        }
        lock(&CAPTURES).push(Capture { streams: vec![stream], ..Capture::default() })
    }
    fn cuStreamIsCapturing(stream: usize, status: *mut u32) {
        give(status, with_capture(stream, |capture| 1 + capture.is_spoilt as u32).unwrap_or(0))?
    }
    fn cuStreamEndCapture(stream: usize, graph: *mut usize) {
        give(graph, 0)?;
        let mut captures = lock(&CAPTURES);
        let place = captures.iter().position(|each| each.streams[0] == stream);
        let capture = captures.remove(place.ok_or(ILLEGAL_STATE)?);
        if capture.is_spoilt {
            return Err(CAPTURE_INVALIDATED);
        }
        keep(graph, capture.graph)?
    }
    fn cuGraphInstantiateWithFlags(ready: *mut usize, graph: usize) {
        keep(ready, graph_of(graph)?)?
    }
    fn cuGraphUpload(ready: usize) { graph_of(ready)? }
    fn cuGraphLaunch(ready: usize, stream: usize) {
        for (work, may_wait) in graph_of(ready)? {
            enqueue(stream, work, may_wait)?;
        }
    }
    fn cuGraphDestroy(graph: usize) { lock(&GRAPHS).remove(&graph).ok_or(INVALID_VALUE)? }
    fn cuGraphExecDestroy(ready: usize) { lock(&GRAPHS).remove(&ready).ok_or(INVALID_VALUE)? }
}
