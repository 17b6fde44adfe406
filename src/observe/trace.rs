//! A timeline in the JSON form of Chrome's trace events.

use std::io::{self, Write};
use std::sync::Mutex;
use std::thread::{self, ThreadId};
use std::time::Instant;

use serde_json::json;

use super::{Event, Finish, Observer, lock};
use crate::{Result, Tensor};

/// Records each operation, and writes a timeline that <https://ui.perfetto.dev> opens.
///
/// Each thread has a track, on which scopes hold their operations and those hold their steps. An
/// operation takes about 300 bytes until the trace is dropped.
#[derive(Debug, Default)]
pub struct Trace(Mutex<Vec<Track>>);

#[derive(Debug)]
struct Track {
    thread: ThreadId,
    device: String,
    operations: Vec<Operation>,
    scopes: Vec<Scope>,
    /// Which of `scopes` held the last operation, outermost first.
    open: Vec<usize>,
}

#[derive(Debug)]
struct Operation {
    name: &'static str,
    inputs: String,
    outputs: String,
    finish: Finish,
}

#[derive(Debug)]
struct Scope {
    name: String,
    start: Instant,
    end: Instant,
}

impl Observer for Trace {
    fn after(&self, event: &Event<'_>, finish: &Finish) -> Result<()> {
        let thread = thread::current().id();
        let device = event.context.device();
        let tracks = &mut *lock(&self.0);
        let known = tracks.iter().position(|it| it.thread == thread && it.device == device);
        let position = known.unwrap_or_else(|| {
            tracks.push(Track {
                thread,
                device: device.to_owned(),
                operations: Vec::new(),
                scopes: Vec::new(),
                open: Vec::new(),
            });
            tracks.len() - 1
        });
        let track = &mut tracks[position];
        track.operations.push(Operation {
            name: event.name(),
            inputs: describe(event.inputs.iter().flatten()),
            outputs: describe(event.outputs.iter()),
            finish: finish.clone(),
        });
        if event.parents.is_empty() {
            track.extend_scopes(event.scope, finish);
        }
        Ok(())
    }
}

impl Track {
    fn extend_scopes(&mut self, path: &str, Finish { start, time, .. }: &Finish) {
        let start = *start;
        let end = start + *time;
        let mut depth = 0;
        for name in path.split('/').filter(|name| !name.is_empty()) {
            match self.open.get(depth) {
                Some(&open) if self.scopes[open].name == name => self.scopes[open].end = end,
                _ => {
                    self.open.truncate(depth);
                    self.open.push(self.scopes.len());
                    self.scopes.push(Scope { name: name.to_owned(), start, end });
                }
            }
            depth += 1;
        }
        self.open.truncate(depth);
    }
}

impl Trace {
    /// Whether no operation has run.
    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    /// Writes all that has been recorded so far.
    pub fn write_json(&self, mut out: impl Write) -> io::Result<()> {
        let tracks = lock(&self.0);
        let operations = tracks.iter().flat_map(|track| &track.operations);
        let origin = operations.map(|it| it.finish.start).min().unwrap_or_else(Instant::now);
        // Eighths of a microsecond add up exactly, so that no slice seems to outlast its parent.
        let microseconds = |instant: Instant| ((instant - origin).as_nanos() / 125) as f64 / 8.0;

        let mut separator = "";
        out.write_all(br#"{"displayTimeUnit": "ms", "traceEvents": ["#)?;
        for (number, track) in (1..).zip(tracks.iter()) {
            let slice = |category: &str, name: &str, start, end, args| {
                let start = microseconds(start);
                let end = microseconds(end);
                json!({"ph": "X", "pid": 1, "tid": number, "cat": category, "name": name,
                    "ts": start, "dur": end - start, "args": args})
            };
            let title = json!({"ph": "M", "pid": 1, "tid": number, "name": "thread_name",
                "args": {"name": track.device}});
            // Of slices that start together, a viewer takes the first to hold the others.
            let scopes = track.scopes.iter();
            let scopes = scopes.map(|it| slice("scope", &it.name, it.start, it.end, json!({})));
            let operations = track.operations.iter().rev().map(|operation| {
                let Operation { name, inputs, outputs, finish } = operation;
                let route = finish.route.to_string();
                let args = json!({"route": route, "kernel": finish.kernel, "inputs": inputs,
                    "outputs": outputs});
                slice(&route, name, finish.start, finish.start + finish.time, args)
            });
            for event in [title].into_iter().chain(scopes).chain(operations) {
                write!(out, "{}\n{event}", std::mem::replace(&mut separator, ","))?;
            }
        }
        out.write_all(b"\n]}\n")
    }
}

fn describe<'a>(tensors: impl Iterator<Item = &'a &'a Tensor>) -> String {
    let each = tensors.map(|it| format!("{} {:?} {}", it.dtype(), it.shape(), it.format()));
    each.collect::<Vec<_>>().join(", ")
}
