//! Sampling a target into a trace.dat.

use std::io;
use std::mem::DropGuard;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use tempfile::TempDir;

use super::session::{Outcome, Session};
use super::{Event, Exit, Flag, Target};
use crate::output::{Access, Output};
use crate::perf::MissingBinary;
use crate::symbolize::Search;
use crate::{Error, ErrorKind, Result, Trace};

/// How to sample.
#[derive(Clone, Debug)]
pub struct Options {
    /// The file to write. An earlier one is kept as `NAME.old`. Without it, the recording is a temporary file.
    pub output: Option<PathBuf>,
    /// The events. By default cycles where there is a working counter, and otherwise cpu-clock.
    pub events: Vec<Event>,
    /// Samples a second, for each event that is no tracepoint. The default is 999.
    pub frequency: u32,
    /// Instead of a frequency, how many occurrences of an event make a sample.
    pub period: Option<u64>,
    /// When to stop, if the target has not ended by then.
    pub duration: Option<Duration>,
    /// Whether to record where threads block, and for how long.
    pub off_cpu: bool,
    /// Whether to store context switches, which is the default.
    pub switches: bool,
    /// How many bytes of stack each sample copies, up to [`MAX_STACK_SIZE`](super::MAX_STACK_SIZE). By default as
    /// many as the frequency and the rings allow. With 0, only frame pointers are followed.
    pub stack_size: Option<u32>,
    /// Where else to look for debug files.
    pub search: Search,
    /// A flag that stops the recording when it is raised. It is raised when the recording is stopped otherwise too.
    pub stop: Option<Flag>,
}

impl Default for Options {
    fn default() -> Self {
        let (output, events, period, duration, stack_size, search, stop) = Default::default();
        Self {
            output,
            events,
            frequency: 999,
            period,
            duration,
            off_cpu: false,
            switches: true,
            stack_size,
            search,
            stop,
        }
    }
}

/// What was chosen for a recording.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Setup {
    /// The names of the events that are sampled.
    pub events: Vec<String>,
    /// Whether any of them is sampled at the frequency or period that was given. By default a tracepoint is not.
    pub has_rate: bool,
    /// Whether this user may sample the kernel. If not, its share is shown as [`IN_KERNEL`](crate::perf::IN_KERNEL).
    pub kernel_is_visible: bool,
    /// The bytes of stack that each sample of the first event copies.
    pub stack_size: u32,
    /// The bytes in each CPU's ring.
    pub ring_size: usize,
    /// The process that was started, if the target has a command.
    pub child: Option<u32>,
}

/// How far a recording has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The samples taken.
    pub samples: u64,
    /// The records that the kernel dropped.
    pub lost: u64,
}

pub(super) struct Shared {
    pub stop: Flag,
    done: Flag,
    pub samples: AtomicU64,
    pub lost: AtomicU64,
}

/// A recording in progress, on threads of its own. Dropping it stops it, and still completes its file.
///
/// ```
/// use trace_rs::profile::Profile;
/// use trace_rs::record::{Options, Sampler, Target};
///
/// let target = Target::command(["sh", "-c", "i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done"]);
/// let recording = Sampler::start(&target, &Options::default())?.finish()?;
/// let profile = Profile::read(&recording.open()?);
/// assert!(profile.stack_count() > 1);
/// # Ok::<(), trace_rs::Error>(())
/// ```
pub struct Sampler {
    setup: Setup,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Result<Outcome>>>,
    path: PathBuf,
    folder: Option<TempDir>,
}

impl Sampler {
    /// Starts sampling, and the target's command if it has one. Whatever stands in the way is reported here.
    pub fn start(target: &Target, options: &Options) -> Result<Self> {
        let temporary = || tempfile::Builder::new().prefix("trace-rs-").tempdir();
        let folder = options.output.is_none().then(temporary).transpose();
        let folder = folder.map_err(|error| Error::io("cannot create a temporary folder", error))?;
        let path = folder
            .as_ref()
            .map(|folder| folder.path().join("trace.dat"))
            .or(options.output.clone())
            .unwrap_or_default();
        let stop = options.stop.clone().map_or_else(Flag::new, Ok)?;
        let shared = Arc::new(Shared { stop, done: Flag::new()?, samples: 0.into(), lost: 0.into() });
        let (target, options, output) = (target.clone(), options.clone(), path.clone());
        // Raises `done` however the thread ends.
        let progress = DropGuard::new(shared.clone(), |shared| shared.done.raise());
        let (started, setup) = mpsc::channel();
        let record = move || {
            let (session, setup) = Session::start(&target, &options, &output, options.output.is_some())?;
            _ = started.send(setup);
            session.run(options.duration, &progress)
        };
        let thread = std::thread::Builder::new().name("trace-rs rings".into()).spawn(record);
        let thread = thread.map_err(|error| Error::io("cannot start a thread", error))?;
        match setup.recv() {
            Ok(setup) => Ok(Self { setup, shared, thread: Some(thread), path, folder }),
            Err(_) => Err(join(Some(thread)).err().unwrap_or_else(crashed)),
        }
    }

    /// What was chosen.
    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// The counts so far.
    pub fn progress(&self) -> Progress {
        Progress {
            samples: self.shared.samples.load(Ordering::Relaxed),
            lost: self.shared.lost.load(Ordering::Relaxed),
        }
    }

    /// Waits until the recording is complete, the time is up or a signal arrives, and says whether it is complete.
    pub fn wait(&self, timeout: Option<Duration>) -> bool {
        self.shared.done.wait(timeout)
    }

    /// Waits for the target to end or for [`Options::duration`], and completes the file.
    pub fn finish(mut self) -> Result<Recording> {
        let Outcome { duration, lost, missing, exit } = join(self.thread.take())?;
        let (path, setup) = (self.path.clone(), self.setup.clone());
        Ok(Recording { path, setup, duration, lost, missing, exit, _folder: self.folder.take() })
    }

    /// Stops now, ends the command if it still runs, and completes the file.
    pub fn stop(self) -> Result<Recording> {
        self.shared.stop.raise();
        self.finish()
    }
}

fn crashed() -> Error {
    Error::new(ErrorKind::Io, "the thread that reads the samples crashed")
}

fn join(thread: Option<JoinHandle<Result<Outcome>>>) -> Result<Outcome> {
    thread.and_then(|thread| thread.join().ok()).unwrap_or_else(|| Err(crashed()))
}

impl Drop for Sampler {
    fn drop(&mut self) {
        if self.thread.is_some() {
            self.shared.stop.raise();
            _ = join(self.thread.take());
        }
    }
}

/// A finished recording.
#[derive(Debug)]
pub struct Recording {
    /// Its file. Without [`Options::output`], that is removed when this is dropped.
    pub path: PathBuf,
    /// What was chosen for it.
    pub setup: Setup,
    /// For how long it sampled.
    pub duration: Duration,
    /// The records that the kernel dropped.
    pub lost: u64,
    /// The binaries whose frames have no names because they could not be opened.
    pub missing: Vec<MissingBinary>,
    /// How the command ended, if the target had one.
    pub exit: Option<Exit>,
    _folder: Option<TempDir>,
}

impl Recording {
    /// Opens it for reading.
    pub fn open(&self) -> Result<Trace> {
        Trace::open(&self.path)
    }

    /// Copies it to a file that only its owner can read. An earlier one is kept as `NAME.old`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut output = Output::create(path, Access::Private)?.keeping_old();
        let unreadable = |error| Error::io(format_args!("cannot read {}", self.path.display()), error);
        io::copy(&mut std::fs::File::open(&self.path).map_err(unreadable)?, &mut output)?;
        output.commit()
    }
}
