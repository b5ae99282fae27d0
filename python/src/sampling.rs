//! Sampling a process or a command.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use trace_rs::record::{self, Event, Options, Recording, Target};

use crate::errors::{exception, usage};
use crate::events::Items;
use crate::forks::Owned;
use crate::trace::Trace;

/// How long a wait goes without looking for Python's signals.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

pub fn target(pid: Option<u32>, argv: Option<Vec<PathBuf>>) -> PyResult<Target> {
    match (pid, argv) {
        (Some(pid), None) => Ok(Target::pid(pid)),
        (None, Some(argv)) if !argv.is_empty() => Ok(Target::command(argv.into_iter().map(OsString::from))),
        _ => Err(usage("give exactly one of pid and argv")),
    }
}

pub fn event_list(list: Option<&str>) -> PyResult<Vec<Event>> {
    list.map_or(Ok(Vec::new()), Event::parse_list).map_err(exception)
}

fn seconds(value: Option<f64>) -> PyResult<Option<Duration>> {
    value
        .map(Duration::try_from_secs_f64)
        .transpose()
        .map_err(|_| usage("a time must be a number of seconds, 0 or more"))
}

/// Repeats a short wait without the GIL until it succeeds or `timeout` has passed, so that Ctrl-C gets through.
pub fn wait(py: Python<'_>, timeout: Option<f64>, once: impl Fn(Duration) -> bool + Sync) -> PyResult<bool> {
    let deadline = seconds(timeout)?.and_then(|timeout| Instant::now().checked_add(timeout));
    loop {
        let left = deadline.map_or(SIGNAL_CHECK, |deadline| deadline.saturating_duration_since(Instant::now()));
        let done = py.detach(|| once(left.min(SIGNAL_CHECK)));
        if done || left.is_zero() {
            return Ok(done);
        }
        py.check_signals()?;
    }
}

#[derive(Default)]
enum State {
    #[default]
    New,
    Running(record::Sampler),
    Done(Recording),
}

#[pyclass(frozen, module = "trace_rs")]
pub struct Sampler {
    target: Target,
    options: Options,
    state: Owned<State>,
}

impl Sampler {
    /// Runs `work` on the state without the GIL, so that no thread holds one lock and waits for the other.
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut State) -> trace_rs::Result<T> + Send,
    ) -> PyResult<T> {
        py.detach(|| work(&mut *self.state.lock()?)).map_err(exception)
    }

    fn recorded<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Recording) -> trace_rs::Result<T> + Send,
    ) -> PyResult<T> {
        self.with(py, |state| match state {
            State::Done(recording) => work(recording),
            _ => Err(trace_rs::Error::invalid("there is no recording yet: call run(), or start() and stop()")),
        })
    }

    fn begin(&self, py: Python<'_>, duration: Option<Duration>) -> PyResult<()> {
        self.with(py, |state| match state {
            State::Running(_) => Err(trace_rs::Error::invalid("the sampler is running already")),
            _ => record::Sampler::start(&self.target, &Options { duration, ..self.options.clone() })
                .map(|sampler| *state = State::Running(sampler)),
        })
    }
}

#[pymethods]
impl Sampler {
    #[new]
    #[pyo3(signature = (*, pid=None, argv=None, frequency=999, events=None, off_cpu=false, stack_size=None))]
    fn new(
        pid: Option<u32>,
        argv: Option<Vec<PathBuf>>,
        frequency: u32,
        events: Option<&str>,
        off_cpu: bool,
        stack_size: Option<u32>,
    ) -> PyResult<Self> {
        let options = Options { frequency, events: event_list(events)?, off_cpu, stack_size, ..Options::default() };
        Ok(Self { target: target(pid, argv)?, options, state: Owned::new(State::New) })
    }

    fn start(&self, py: Python<'_>) -> PyResult<()> {
        self.begin(py, None)
    }

    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        let once = |time| {
            if let Ok(State::Running(sampler)) = self.state.lock().as_deref() { sampler.wait(Some(time)) } else { true }
        };
        let ended = wait(py, timeout, once)?;
        if ended { self.stop(py).map(|()| true) } else { Ok(false) }
    }

    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |state| {
            *state = match std::mem::take(state) {
                State::Running(sampler) => State::Done(sampler.stop()?),
                other => other,
            };
            Ok(())
        })
    }

    #[pyo3(signature = (duration=None))]
    fn run(this: Bound<'_, Self>, duration: Option<f64>) -> PyResult<Bound<'_, Self>> {
        this.get().begin(this.py(), seconds(duration)?)?;
        let waited = this.get().wait(this.py(), None);
        this.get().stop(this.py()).and(waited).map(|_| this)
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().start(this.py()).map(|()| this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: Bound<'_, PyAny>) -> PyResult<()> {
        if self.state.is_inherited() { Ok(()) } else { self.stop(py) }
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        self.recorded(py, |recording| recording.save(path))
    }

    fn trace(&self, py: Python<'_>) -> PyResult<Trace> {
        self.recorded(py, Recording::open).map(Trace::from)
    }

    fn samples(&self, py: Python<'_>) -> PyResult<Items> {
        Ok(self.trace(py)?.samples(py, None, None))
    }

    #[getter]
    fn lost(&self, py: Python<'_>) -> PyResult<u64> {
        self.recorded(py, |recording| Ok(recording.lost))
    }

    #[getter]
    fn returncode(&self, py: Python<'_>) -> PyResult<Option<i32>> {
        self.with(py, |state| {
            Ok(if let State::Done(recording) = state { recording.exit.and_then(return_code) } else { None })
        })
    }
}

/// As in `subprocess`: a signal is its negative number.
fn return_code(exit: record::Exit) -> Option<i32> {
    const SIGTERM: i32 = 15;
    match exit {
        record::Exit::Status(status) => status.code().or(status.signal().map(|signal| -signal)),
        record::Exit::Stopped => Some(-SIGTERM),
    }
}
