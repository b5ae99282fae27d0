//! A live stream of what tasks do.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::event::Rate;
use super::rings::Rings;
use super::streams::{Item, Streams};
use super::target::Subject;
use super::{Event, Exit, Flag, Target, plan, refusal, system};
use crate::perf::record::{Record, Stamp};
use crate::{Error, Result};

/// How many notices wait for a reader that has stopped reading. Further ones are counted as lost.
const QUEUE: usize = 1 << 20;

/// Something that happened to a thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// Nanoseconds of CLOCK_MONOTONIC.
    pub time: u64,
    /// The CPU that it happened on.
    pub cpu: u32,
    /// The process. For a fork, the new thread's.
    pub pid: u32,
    /// The thread. For a fork, the new one.
    pub tid: u32,
    /// What happened.
    pub what: Happening,
}

/// The kinds of [`Notice`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Happening {
    /// A thread or process started.
    Fork {
        /// The process that started it.
        parent_pid: u32,
        /// The thread that started it.
        parent_tid: u32,
    },
    /// A thread ended.
    Exit {
        /// The parent of its process.
        parent_pid: u32,
    },
    /// A thread took a new name.
    Comm {
        /// The name.
        name: String,
        /// Whether it did so by running another program.
        exec: bool,
    },
    /// A thread was sampled.
    Sample {
        /// The event's index in the list that was given.
        event: usize,
        /// The kernel's id for the event.
        id: u64,
        /// The instruction pointer.
        ip: u64,
        /// How much of the event the sample stands for.
        period: u64,
    },
    /// Notices were dropped because they were not read in time.
    Lost {
        /// How many, or 0 if that is unknown.
        count: u64,
    },
}

#[derive(Default)]
struct Queue {
    notices: Vec<Notice>,
    dropped: u64,
    ended: bool,
}

struct Shared {
    queue: Mutex<Queue>,
    ready: Flag,
    stop: Flag,
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Reports forks, exits, new names and samples as they happen.
///
/// Its descriptor ([`AsFd`]) is readable for as long as notices are waiting, and for good once the target has ended,
/// so `select`, `epoll` or a GUI's loop can wait on it.
///
/// ```
/// use trace_rs::record::{Happening, Target, Watcher};
///
/// let watcher = Watcher::start(&Target::command(["sh", "-c", "true & wait"]), &[], 0)?;
/// let mut forks = 0;
/// while !watcher.has_ended() {
///     watcher.wait(None);
///     forks += watcher.read().iter().filter(|notice| matches!(notice.what, Happening::Fork { .. })).count();
/// }
/// assert_eq!(forks, 1);
/// # Ok::<(), trace_rs::Error>(())
/// ```
pub struct Watcher {
    shared: Arc<Shared>,
    child: Option<u32>,
    reader: Option<JoinHandle<Option<Exit>>>,
}

impl Watcher {
    /// Starts watching. Each of `events`, which may be none, is also sampled `frequency` times a second, or every
    /// time if it is a tracepoint.
    pub fn start(target: &Target, events: &[Event], frequency: u32) -> Result<Self> {
        let mut subject = Subject::new(target)?;
        let visible = refusal::kernel_is_visible();
        let sampled = |event: &Event| {
            let event = if visible { event.clone() } else { event.clone().user_only() };
            plan::sampling(&event, Rate::Frequency(frequency.into())).map(|attr| (event, attr))
        };
        let events = events.iter().map(sampled).collect::<Result<_>>()?;
        let rings = Rings::new(&subject.target.cpu_list()?, 512 << 10, true)?;
        let mut streams = Streams::open(&subject, rings, events, false)?;
        let shared = Arc::new(Shared { queue: Mutex::default(), ready: Flag::new()?, stop: Flag::new()? });
        streams.start(&mut subject)?;
        let (child, theirs) = (subject.child_pid(), shared.clone());
        let reader =
            std::thread::Builder::new().name("trace-rs watch".into()).spawn(move || watch(subject, streams, &theirs));
        Ok(Self { shared, child, reader: Some(reader.map_err(|error| Error::io("cannot start a thread", error))?) })
    }

    /// The process that was started, if the target has a command.
    pub fn child_pid(&self) -> Option<u32> {
        self.child
    }

    /// Takes the notices that are waiting, in time order. Never blocks.
    pub fn read(&self) -> Vec<Notice> {
        let mut queue = self.shared.queue();
        if !queue.ended {
            self.shared.ready.lower();
        }
        let mut notices = std::mem::take(&mut queue.notices);
        if let (count @ 1.., Some(last)) = (std::mem::take(&mut queue.dropped), notices.last()) {
            notices.push(Notice { what: Happening::Lost { count }, ..*last });
        }
        notices
    }

    /// Waits until the descriptor is readable, the time is up or a signal arrives, and says whether it is readable.
    pub fn wait(&self, timeout: Option<Duration>) -> bool {
        self.shared.ready.wait(timeout)
    }

    /// Whether the target has ended and every notice has been read.
    pub fn has_ended(&self) -> bool {
        let queue = self.shared.queue();
        queue.ended && queue.notices.is_empty()
    }

    /// Stops watching, and ends the command if it still runs. The notices so far can still be read.
    pub fn stop(&mut self) -> Option<Exit> {
        self.shared.stop.raise();
        self.reader.take()?.join().ok()?
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.ready.as_fd()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.stop();
    }
}

fn watch(mut subject: Subject, mut streams: Streams, shared: &Shared) -> Option<Exit> {
    loop {
        let ended = subject.has_ended() || shared.stop.is_raised();
        let mut queue = shared.queue();
        streams.drain(|item| match notice(item) {
            Some(_) if queue.notices.len() >= QUEUE => queue.dropped += 1,
            notice => queue.notices.extend(notice),
        });
        queue.ended = ended;
        if ended || !queue.notices.is_empty() {
            shared.ready.raise();
        }
        drop(queue);
        if ended {
            return subject.finish();
        }
        let descriptors = streams.descriptors().chain(subject.descriptors()).chain([shared.stop.as_fd()]);
        system::wait(descriptors, Some(Duration::from_millis(200)));
    }
}

pub(super) fn notice(item: Item) -> Option<Notice> {
    let (stamp, what) = match item {
        Item::Sample(event, attr, raw) => {
            let sample = raw.sample(attr)?;
            (sample.stamp, Happening::Sample { event, id: sample.stamp.id, ip: sample.ip, period: sample.period })
        }
        Item::Record(stamp, Record::Fork(task)) => {
            let what = Happening::Fork { parent_pid: task.parent_pid, parent_tid: task.parent_tid };
            (Stamp { pid: task.pid, tid: task.tid, ..stamp }, what)
        }
        Item::Record(stamp, Record::Exit(task)) => {
            (Stamp { pid: task.pid, tid: task.tid, ..stamp }, Happening::Exit { parent_pid: task.parent_pid })
        }
        Item::Record(stamp, Record::Comm { pid, tid, name, exec }) => {
            (Stamp { pid, tid, ..stamp }, Happening::Comm { name: String::from_utf8_lossy(name).into_owned(), exec })
        }
        Item::Record(stamp, Record::Lost(count)) => (stamp, Happening::Lost { count }),
        Item::Gap => (Stamp { time: system::now(), ..Stamp::default() }, Happening::Lost { count: 0 }),
        Item::Record(..) => return None,
    };
    Some(Notice { time: stamp.time, cpu: stamp.cpu, pid: stamp.pid, tid: stamp.tid, what })
}
