//! Iterating over events, samples and counts.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};
use trace_rs::print::{Printer, Style};
use trace_rs::profile::{self, FrameId, Sampler};
use trace_rs::read::Batch;
use trace_rs::schema::{Field, Value};
use trace_rs::{Events, Trace};

use crate::errors::{exception, raise_damage};
use crate::trace::record;

/// The events that are read at a time, without the GIL.
const BATCH: usize = 1024;

record!(Frame { function: Option<String>, label: String, address: u64, module: String, offset: u64, file: Option<String>, line: Option<u32>, inline: bool });
record!(Sample { event: String, id: u64, ip: u64, pid: u32, tid: u32, comm: String, time: u64, cpu: u32, period: u64, stack: Py<PyTuple> });
record!(Count { event: String, time: u64, cpu: Option<u32>, thread: Option<u32>, value: u64, enabled: u64, running: u64, scaled: u64 });

#[derive(Clone, Copy)]
pub enum Kind {
    Events { type_id: Option<u16>, cpu: Option<u32> },
    Samples,
    Counts,
}

enum Item {
    Event(Event),
    Sample(profile::Sample),
    Count(Count),
}

#[pyclass(module = "trace_rs")]
pub struct Items {
    trace: Trace,
    kind: Kind,
    /// Nothing once the end has been reached.
    events: Option<Events>,
    sampler: Sampler,
    printer: Arc<Mutex<Printer>>,
    ready: VecDeque<Item>,
    /// For each frame, its objects from the innermost inlined function out. They cannot change, so samples share them.
    frames: Vec<Vec<Py<Frame>>>,
}

impl Items {
    pub fn new(trace: &Trace, kind: Kind, start: Option<u64>, end: Option<u64>) -> Self {
        let mut events = trace.events();
        events.seek(start.unwrap_or(0));
        events.stop_after(end.unwrap_or(u64::MAX));
        let sampler = Sampler::new(trace, events.streams().len());
        let sampler = if matches!(kind, Kind::Samples) { sampler } else { sampler.without_calls() };
        let printer = Arc::new(Mutex::new(Printer::new(trace, Style::default())));
        Self {
            trace: trace.clone(),
            kind,
            events: Some(events),
            sampler,
            printer,
            ready: VecDeque::new(),
            frames: Vec::new(),
        }
    }

    fn read_batch(&mut self) {
        let (mut batch, mut samples) = (Batch::default(), Vec::new());
        if !self.events.as_mut().is_some_and(|events| batch.fill(events, BATCH)) {
            self.events = None;
            self.sampler.finish(&mut samples);
        }
        let batch = Arc::new(batch);
        for (index, event) in batch.iter().enumerate() {
            match self.kind {
                Kind::Events { type_id, cpu }
                    if type_id.is_none_or(|id| id == event.type_id()) && cpu.is_none_or(|cpu| cpu == event.cpu()) =>
                {
                    let comm = self.sampler.thread_name(event.pid() as u32, event.time()).to_owned();
                    let is_sample = self.sampler.profile().is_tracepoint_type(event.type_id());
                    self.ready.push_back(Item::Event(Event {
                        batch: batch.clone(),
                        index,
                        comm,
                        is_sample,
                        printer: self.printer.clone(),
                    }));
                }
                Kind::Counts => self.ready.extend(self.sampler.profile().count(&event).map(|count| {
                    let profile::Count { time, cpu, thread, value, enabled, running, .. } = count;
                    Item::Count(Count {
                        event: count.event.into(),
                        time,
                        cpu,
                        thread,
                        value,
                        enabled,
                        running,
                        scaled: count.scaled(),
                    })
                })),
                _ => {}
            }
            self.sampler.add(&event, &mut samples);
        }
        self.ready.extend(samples.into_iter().filter(|_| matches!(self.kind, Kind::Samples)).map(Item::Sample));
    }

    fn sample(&mut self, py: Python<'_>, sample: profile::Sample) -> PyResult<Sample> {
        let profile = self.sampler.profile();
        self.frames.resize_with(profile.frame_count(), Vec::new);
        let mut stack = Vec::new();
        for id in profile.frame_ids(sample.stack) {
            if self.frames[id.index()].is_empty() {
                self.frames[id.index()] = frames_at(py, profile, id)?;
            }
            stack.extend(self.frames[id.index()].iter().map(|frame| frame.clone_ref(py)));
        }
        let profile::Sample { id, ip, pid, tid, time, cpu, period, .. } = sample;
        let (event, comm) =
            (profile.events()[sample.event.index()].name.clone(), self.sampler.thread_name(tid, time).to_owned());
        Ok(Sample { event, id, ip, pid, tid, comm, time, cpu, period, stack: PyTuple::new(py, stack)?.unbind() })
    }
}

fn frames_at(py: Python<'_>, profile: &profile::Profile, id: FrameId) -> PyResult<Vec<Py<Frame>>> {
    let object = |frame: profile::Frame<'_>| Frame {
        function: frame.function.map(str::to_owned),
        label: frame.label().into_owned(),
        address: frame.address,
        module: frame.module.path.clone(),
        offset: frame.offset,
        file: frame.file.map(str::to_owned),
        line: Some(frame.line).filter(|&line| line > 0),
        inline: frame.inline,
    };
    profile.expand(id).map(|frame| Py::new(py, object(frame))).collect()
}

#[pymethods]
impl Items {
    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        while self.ready.is_empty() && self.events.is_some() {
            py.detach(|| self.read_batch());
            py.check_signals()?;
        }
        match self.ready.pop_front() {
            Some(Item::Event(event)) => event.into_py_any(py).map(Some),
            Some(Item::Sample(sample)) => self.sample(py, sample)?.into_py_any(py).map(Some),
            Some(Item::Count(count)) => count.into_py_any(py).map(Some),
            None => self.trace.refuse_latency().map_err(exception).and(raise_damage(&self.trace)).map(|()| None),
        }
    }
}

/// An event keeps its pages, and decodes only what is asked for.
#[pyclass(frozen, module = "trace_rs")]
pub struct Event {
    batch: Arc<Batch>,
    index: usize,
    #[pyo3(get)]
    comm: String,
    /// Whether it is a tracepoint's record with a sample after it.
    is_sample: bool,
    printer: Arc<Mutex<Printer>>,
}

impl Event {
    fn inner(&self) -> trace_rs::Event<'_> {
        self.batch.get(self.index).expect("the index is that of an event in the batch")
    }

    fn payload(&self) -> &[u8] {
        if self.is_sample { profile::Sample::tracepoint_data(self.inner().data()) } else { self.inner().data() }
    }
}

pub fn value<'py>(py: Python<'py>, field: &Field, payload: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    match field.value(payload) {
        Value::Signed(value) => value.into_bound_py_any(py),
        Value::Unsigned(value) => value.into_bound_py_any(py),
        Value::Text(text) => String::from_utf8_lossy(text).into_bound_py_any(py),
        Value::List(values) => values.collect::<Vec<_>>().into_bound_py_any(py),
    }
}

#[pymethods]
impl Event {
    #[getter]
    fn time(&self) -> u64 {
        self.inner().time()
    }

    #[getter]
    fn cpu(&self) -> u32 {
        self.inner().cpu()
    }

    #[getter]
    fn pid(&self) -> i32 {
        self.inner().pid()
    }

    #[getter]
    fn system(&self) -> &str {
        self.inner().format().map_or("unknown", |format| &format.system)
    }

    #[getter]
    fn name(&self) -> &str {
        self.inner().format().map_or("unknown", |format| &format.name)
    }

    #[getter]
    fn instance(&self) -> &str {
        &self.inner().trace().buffers()[self.inner().buffer()].name
    }

    #[getter]
    fn lost(&self) -> i128 {
        self.inner().lost().map_or(0, |lost| lost.count().map_or(-1, i128::from))
    }

    #[getter]
    fn data<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, self.payload())
    }

    #[getter]
    fn text(&self) -> String {
        String::from_utf8_lossy(self.printer.lock().unwrap_or_else(PoisonError::into_inner).text(&self.inner()))
            .into_owned()
    }

    #[getter]
    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let fields = PyDict::new(py);
        for field in self.inner().format().map_or(&[][..], |format| format.own_fields()) {
            fields.set_item(&field.name, value(py, field, self.payload())?)?;
        }
        Ok(fields)
    }

    fn __getitem__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let field = self.inner().format().and_then(|format| format.field(name));
        value(py, field.ok_or_else(|| PyKeyError::new_err(name.to_owned()))?, self.payload())
    }

    fn __contains__(&self, name: &str) -> bool {
        self.inner().format().is_some_and(|format| format.field(name).is_some())
    }

    fn __repr__(&self) -> String {
        format!("<Event {}:{} time={} cpu={} pid={}>", self.system(), self.name(), self.time(), self.cpu(), self.pid())
    }
}
