//! A live stream of forks, exits, names and samples.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;
use trace_rs::record::{self, Event, Happening};

use crate::errors::exception;
use crate::forks::{Owned, lock};
use crate::sampling::{event_list, target, wait};
use crate::trace::record;

record!(Notice {
    kind: &'static str,
    time: u64,
    cpu: u32,
    pid: u32,
    tid: u32,
    parent_pid: Option<u32>,
    parent_tid: Option<u32>,
    comm: Option<String>,
    exec: bool,
    event: Option<String>,
    id: Option<u64>,
    ip: Option<u64>,
    period: Option<u64>,
    lost: Option<u64>,
});

#[pyclass(frozen, module = "trace_rs")]
pub struct Watcher {
    inner: Owned<record::Watcher>,
    events: Vec<Event>,
    descriptor: i32,
    #[pyo3(get)]
    pid: Option<u32>,
    /// What iteration has read and not yet given.
    ready: Mutex<VecDeque<Notice>>,
}

impl Watcher {
    fn with<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&mut record::Watcher) -> T + Send) -> PyResult<T> {
        py.detach(|| self.inner.lock().map(|mut inner| work(&mut inner))).map_err(exception)
    }

    fn notice(&self, record::Notice { time, cpu, pid, tid, what }: record::Notice) -> Notice {
        let (parent_pid, parent_tid, comm, event, id, ip, period, lost) = Default::default();
        let bare = Notice {
            kind: "lost",
            time,
            cpu,
            pid,
            tid,
            parent_pid,
            parent_tid,
            comm,
            exec: false,
            event,
            id,
            ip,
            period,
            lost,
        };
        match what {
            Happening::Fork { parent_pid, parent_tid } => {
                Notice { kind: "fork", parent_pid: Some(parent_pid), parent_tid: Some(parent_tid), ..bare }
            }
            Happening::Exit { parent_pid } => Notice { kind: "exit", parent_pid: Some(parent_pid), ..bare },
            Happening::Comm { name, exec } => Notice { kind: "comm", comm: Some(name), exec, ..bare },
            Happening::Sample { event, id, ip, period } => {
                let event = self.events.get(event).map(|event| event.name().to_owned());
                Notice { kind: "sample", event, id: Some(id), ip: Some(ip), period: Some(period), ..bare }
            }
            Happening::Lost { count } => Notice { lost: Some(count), ..bare },
        }
    }
}

#[pymethods]
impl Watcher {
    #[new]
    #[pyo3(signature = (*, pid=None, argv=None, events=None, frequency=999))]
    fn new(
        py: Python<'_>,
        pid: Option<u32>,
        argv: Option<Vec<PathBuf>>,
        events: Option<&str>,
        frequency: u32,
    ) -> PyResult<Self> {
        let (target, events) = (target(pid, argv)?, event_list(events)?);
        let inner = py.detach(|| record::Watcher::start(&target, &events, frequency)).map_err(exception)?;
        Ok(Self {
            descriptor: inner.as_fd().as_raw_fd(),
            pid: inner.child_pid().or(pid),
            inner: Owned::new(inner),
            events,
            ready: Mutex::default(),
        })
    }

    fn fileno(&self) -> i32 {
        self.descriptor
    }

    fn read(&self, py: Python<'_>) -> PyResult<Vec<Notice>> {
        let fresh = self.with(py, |inner| inner.read())?;
        Ok(lock(&self.ready).drain(..).chain(fresh.into_iter().map(|notice| self.notice(notice))).collect())
    }

    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        wait(py, timeout, |time| {
            !lock(&self.ready).is_empty() || self.inner.lock().ok().is_none_or(|inner| inner.wait(Some(time)))
        })
    }

    #[getter]
    fn ended(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.with(py, |inner| inner.has_ended())? && lock(&self.ready).is_empty())
    }

    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |inner| _ = inner.stop())
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Notice>> {
        while lock(&self.ready).is_empty() && !self.ended(py)? {
            self.wait(py, None)?;
            let notices = self.read(py)?;
            lock(&self.ready).extend(notices);
        }
        Ok(lock(&self.ready).pop_front())
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: Bound<'_, PyAny>) -> PyResult<()> {
        if self.inner.is_inherited() { Ok(()) } else { self.stop(py) }
    }
}
