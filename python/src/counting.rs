//! Counting events on chosen CPUs and threads.

use pyo3::prelude::*;
use trace_rs::record::{self, Event, Scope};

use crate::errors::{exception, usage};
use crate::trace::record;

record!(Reading { value: u64, enabled: u64, running: u64, scaled: u64 });

#[pyclass(module = "trace_rs")]
pub struct Counters {
    events: Vec<Event>,
    scope: Scope,
    open: Option<record::Counters>,
    /// The process whose `with` block they count. A forked child shares them, and must not stop them as it leaves.
    entered_by: u32,
}

/// The numbers in any iterable, in order and each once.
fn numbers(values: Option<Bound<'_, PyAny>>) -> PyResult<Vec<u32>> {
    let Some(values) = values else { return Ok(Vec::new()) };
    let all: std::collections::BTreeSet<u32> =
        values.try_iter()?.map(|value| value?.extract()).collect::<PyResult<_>>()?;
    Ok(all.into_iter().collect())
}

impl Counters {
    fn opened(&self) -> PyResult<&record::Counters> {
        self.open.as_ref().ok_or_else(|| usage("the counters are not open: call open(), or use them in `with`"))
    }

    fn index(&self, event: &str) -> PyResult<usize> {
        let found = self.events.iter().position(|known| known.name() == event);
        found.ok_or_else(|| usage(&format!("{event:?} is not one of the events {:?}", self.events())))
    }
}

#[pymethods]
impl Counters {
    #[new]
    #[pyo3(signature = (events, *, cpus=None, threads=None, pid=None, inherit=false))]
    fn new(
        events: &str,
        cpus: Option<Bound<'_, PyAny>>,
        threads: Option<Bound<'_, PyAny>>,
        pid: Option<u32>,
        inherit: bool,
    ) -> PyResult<Self> {
        let threads = match pid {
            Some(_) if threads.is_some() => return Err(usage("give at most one of threads and pid")),
            Some(pid) => record::threads_of(pid).map_err(exception)?,
            None => numbers(threads)?,
        };
        Ok(Self {
            events: Event::parse_list(events).map_err(exception)?,
            scope: Scope { cpus: numbers(cpus)?, threads, inherit },
            open: None,
            entered_by: 0,
        })
    }

    #[getter]
    fn events(&self) -> Vec<&str> {
        self.events.iter().map(Event::name).collect()
    }

    #[getter]
    fn cpus(&self) -> &[u32] {
        self.open.as_ref().map_or(&self.scope.cpus, record::Counters::cpus)
    }

    #[getter]
    fn threads(&self) -> &[u32] {
        self.open.as_ref().map_or(&self.scope.threads, record::Counters::threads)
    }

    fn open(&mut self, py: Python<'_>) -> PyResult<()> {
        self.open = Some(py.detach(|| record::Counters::open(&self.events, &self.scope)).map_err(exception)?);
        Ok(())
    }

    fn close(&mut self) {
        self.open = None;
    }

    fn enable(&self) -> PyResult<()> {
        self.opened()?.enable().map_err(exception)
    }

    fn disable(&self) -> PyResult<()> {
        self.opened()?.disable().map_err(exception)
    }

    fn is_supported(&self, event: &str) -> PyResult<bool> {
        Ok(self.opened()?.is_supported(self.index(event)?))
    }

    #[pyo3(signature = (event, cpu=None, thread=None))]
    fn read(&self, event: &str, cpu: Option<u32>, thread: Option<u32>) -> PyResult<Reading> {
        let count = self.opened()?.read(self.index(event)?, cpu, thread).map_err(exception)?;
        Ok(Reading { value: count.value, enabled: count.enabled, running: count.running, scaled: count.scaled() })
    }

    fn __enter__(mut this: PyRefMut<'_, Self>) -> PyResult<PyRefMut<'_, Self>> {
        let py = this.py();
        this.entered_by = std::process::id();
        this.open(py).and_then(|()| this.enable()).map(|()| this)
    }

    /// The counts stay readable after the block.
    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: Bound<'_, PyAny>) -> PyResult<()> {
        if self.open.is_some() && self.entered_by == std::process::id() { self.disable() } else { Ok(()) }
    }
}
