//! What Perfetto has no ftrace message for: names of threads, plain markers, losses, waits and counters.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{STATE_CLEARED, field, packet, sequence};
use crate::export::counter_name;
use crate::export::protobuf::Message;
use crate::profile::{EventKind, Profile, Sampler, UNKNOWN_THREAD};
use crate::schema::Field;
use crate::{Event, Trace};

/// The types of `TrackEvent`.
const SLICE_BEGIN: u8 = 1;
const SLICE_END: u8 = 2;
const INSTANT: u8 = 3;
const COUNTER: u8 = 4;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Track {
    Named(&'static str),
    Counter(String),
    Thread(u32, u32),
}

#[derive(Default)]
struct Thread {
    /// Whether its birth or a context switch has named it.
    named: bool,
    /// Its process, if a marker or a stack has told it.
    pid: Option<u32>,
}

pub(super) struct Tracks {
    ids: HashMap<Track, u64>,
    marker: Option<(u16, Field)>,
    switch: Option<u16>,
    /// The event that tells of a new task, and its field for that task.
    birth: Option<(u16, Field)>,
    threads: HashMap<i32, Thread>,
    /// The thread of the last event.
    last: i32,
}

impl Tracks {
    pub fn new(trace: &Trace) -> Self {
        let field =
            |event, name| trace.formats().find(event).and_then(|format| Some((format.id, format.field(name)?.clone())));
        let (marker, birth) = (field("ftrace/print", "buf"), field("task/task_newtask", "pid"));
        let switch = trace.formats().find("sched_switch").map(|format| format.id);
        Self { ids: HashMap::default(), marker, switch, birth, threads: HashMap::default(), last: 0 }
    }

    /// Names a profile's processes and threads.
    pub fn start(&mut self, profile: &Profile, out: &mut Message) {
        packet(out, sequence::TRACKS, |out| out.number(field::SEQUENCE_FLAGS, STATE_CLEARED));
        let latest: BTreeMap<_, _> = profile.threads().map(|(_, pid, tid, name)| (tid, (pid, name))).collect();
        self.threads.extend(latest.keys().map(|&tid| (tid as i32, Thread { named: true, pid: None })));
        process_tree(out, latest.into_iter().map(|(tid, (pid, name))| (pid, tid, name)));
    }

    /// Names the threads that no event has named. One whose process is not known is taken for a process.
    pub fn finish(&self, sampler: &Sampler, out: &mut Message) {
        let unnamed = self
            .threads
            .iter()
            .filter(|(_, thread)| !thread.named)
            .map(|(&tid, thread)| (thread.pid.unwrap_or(tid as u32), tid as u32));
        let mut threads: Vec<_> = unnamed.map(|(pid, tid)| (pid, tid, sampler.thread_name(tid, u64::MAX))).collect();
        threads.sort_unstable();
        process_tree(out, threads.into_iter().filter(|thread| thread.2 != UNKNOWN_THREAD));
    }

    #[inline]
    pub fn add(&mut self, event: &Event<'_>, profile: &Profile, out: &mut Message) {
        let (type_id, tid, time) = (event.type_id(), event.pid(), event.time());
        if tid != self.last || Some(type_id) == self.switch {
            self.threads.entry(tid).or_default().named |= Some(type_id) == self.switch;
            self.last = tid;
        }
        if let Some((_, child)) = self.birth.as_ref().filter(|birth| birth.0 == type_id) {
            self.threads.entry(child.integer(event.data()) as i32).or_default().named = true;
        }
        if let Some(lost) = event.lost() {
            let name = lost.count().map_or("Events lost".to_owned(), |count| format!("{count} events lost"));
            self.event(out, Track::Named("Lost events"), time, INSTANT, |out| {
                annotate(out.bytes(23, name), "cpu", event.cpu())
            });
        }
        if let Some(text) =
            self.marker.as_ref().filter(|marker| marker.0 == type_id).map(|marker| marker.1.text(event.data()))
        {
            self.add_marker(event, text, out);
        } else if let Some(count) = profile.count(event) {
            self.event(out, Track::Counter(counter_name(&count)), time, COUNTER, |out| out.number(30, count.scaled()));
        } else if let Some(sample) =
            profile.sample(event).filter(|sample| profile.events()[sample.event.index()].kind == EventKind::Blocked)
        {
            let track = Track::Thread(sample.pid, sample.tid);
            self.event(out, track.clone(), time.saturating_sub(sample.period), SLICE_BEGIN, |out| {
                out.bytes(23, "blocked")
            });
            self.event(out, track, time, SLICE_END, |out| out);
        }
    }

    /// A marker that Perfetto does not parse becomes an instant.
    fn add_marker(&mut self, event: &Event<'_>, text: &[u8], out: &mut Message) {
        match super::atrace_arguments(text) {
            Some(rest) => {
                let pid =
                    rest.split(|&byte| byte == b'|').next().and_then(|pid| str::from_utf8(pid).ok()?.parse().ok());
                let thread = self.threads.entry(event.pid()).or_default();
                thread.pid = pid.filter(|&pid| pid != 0).or(thread.pid);
            }
            None => self.event(out, Track::Named("Markers"), event.time(), INSTANT, |out| {
                annotate(out.text(23, text.trim_ascii_end()), "tid", event.pid() as u32)
            }),
        }
    }

    fn event(
        &mut self,
        out: &mut Message,
        track: Track,
        time: u64,
        kind: u8,
        body: impl FnOnce(&mut Message) -> &mut Message,
    ) {
        let next = self.ids.len() as u64 + 1;
        let id = *self.ids.entry(track).or_insert_with_key(|track| {
            packet(out, sequence::TRACKS, |out| {
                out.nested(field::TRACK_DESCRIPTOR, |out| match track {
                    Track::Named(name) => out.number(1, next).bytes(2, name),
                    Track::Counter(name) => out.number(1, next).bytes(2, name).bytes(8, []),
                    Track::Thread(pid, tid) => out.number(1, next).nested(4, |out| out.number(1, *pid).number(2, *tid)),
                })
            });
            next
        });
        packet(out, sequence::TRACKS, |out| {
            out.number(field::TIMESTAMP, time)
                .nested(field::TRACK_EVENT, |out| body(out.number(9, kind).number(11, id)))
        });
    }
}

fn annotate<'a>(out: &'a mut Message, name: &str, value: u32) -> &'a mut Message {
    out.nested(4, |out| out.bytes(10, name).number(3, value))
}

fn process_tree<'a>(out: &mut Message, threads: impl Iterator<Item = (u32, u32, &'a str)>) {
    packet(out, sequence::TRACKS, |out| {
        out.nested(field::PROCESS_TREE, |out| {
            for (pid, tid, name) in threads.filter(|thread| thread.1 as i32 > 0) {
                if pid == tid {
                    out.nested(1, |out| out.number(1, pid).bytes(3, name));
                }
                out.nested(2, |out| out.number(1, tid).bytes(2, name).number(3, pid));
            }
            out
        })
    });
}
