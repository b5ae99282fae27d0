//! An open trace, its look-ups and its tables.

use std::path::PathBuf;
use std::sync::OnceLock;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use trace_rs::arrow::EventBatches;
use trace_rs::perf;
use trace_rs::profile::{Profile, Symbols};
use trace_rs::symbolize::Search;

use crate::errors::exception;
use crate::events::{Items, Kind};

#[pyclass(frozen, module = "trace_rs")]
pub struct Trace {
    pub inner: trace_rs::Trace,
    symbols: OnceLock<Symbols>,
}

#[pyfunction]
#[pyo3(signature = (path, *, sysroot=None, debug_dirs=Vec::new()))]
pub fn open(py: Python<'_>, path: PathBuf, sysroot: Option<PathBuf>, debug_dirs: Vec<PathBuf>) -> PyResult<Trace> {
    let search = Search { sysroot, debug_dirs, debuginfod: false };
    let opened = py.detach(|| perf::open(perf::Source::Path(&path), &search, &|_| ()));
    opened.map(|(trace, _)| trace.into()).map_err(exception)
}

impl From<trace_rs::Trace> for Trace {
    fn from(inner: trace_rs::Trace) -> Self {
        Self { inner, symbols: OnceLock::new() }
    }
}

impl Trace {
    fn symbols(&self, py: Python<'_>) -> &Symbols {
        let read = || Symbols::read(&self.inner, &Profile::read(&self.inner));
        self.symbols.get().unwrap_or_else(|| py.detach(|| self.symbols.get_or_init(read)))
    }
}

#[pymethods]
impl Trace {
    #[getter]
    fn name(&self) -> &str {
        self.inner.name()
    }

    #[getter]
    fn cpus(&self) -> u32 {
        self.inner.cpus()
    }

    #[getter]
    fn host(&self) -> Option<String> {
        self.inner.host_name()
    }

    #[getter]
    fn damage(&self) -> Vec<String> {
        self.inner.damage().iter().map(ToString::to_string).collect()
    }

    #[pyo3(signature = (*, recorded=false))]
    fn event_types(&self, py: Python<'_>, recorded: bool) -> Vec<EventType> {
        let counts = recorded.then(|| py.detach(|| self.inner.count_events()));
        let formats = self
            .inner
            .formats()
            .iter()
            .filter(|format| counts.as_ref().is_none_or(|counts| counts[usize::from(format.id)] > 0));
        let fields = |format: &trace_rs::schema::EventFormat| {
            format.own_fields().iter().map(|field| field.name.clone()).collect()
        };
        formats
            .map(|format| EventType {
                system: format.system.clone(),
                name: format.name.clone(),
                fields: fields(format),
            })
            .collect()
    }

    #[pyo3(signature = (name=None, *, cpu=None, start=None, end=None))]
    fn events(
        &self,
        py: Python<'_>,
        name: Option<&str>,
        cpu: Option<u32>,
        start: Option<u64>,
        end: Option<u64>,
    ) -> PyResult<Items> {
        let type_id =
            name.map(|name| self.inner.format(name).map(|format| format.id)).transpose().map_err(exception)?;
        Ok(py.detach(|| Items::new(&self.inner, Kind::Events { type_id, cpu }, start, end)))
    }

    #[pyo3(signature = (*, start=None, end=None))]
    pub fn samples(&self, py: Python<'_>, start: Option<u64>, end: Option<u64>) -> Items {
        py.detach(|| Items::new(&self.inner, Kind::Samples, start, end))
    }

    fn counts(&self, py: Python<'_>) -> Items {
        py.detach(|| Items::new(&self.inner, Kind::Counts, None, None))
    }

    #[pyo3(signature = (pid, address, time=None))]
    fn lookup(&self, py: Python<'_>, pid: u32, address: u64, time: Option<u64>) -> Option<Symbol> {
        let found = self.symbols(py).lookup_at(pid, address, time.unwrap_or(u64::MAX))?;
        Some(Symbol {
            file: found.file().into(),
            name: found.name().into(),
            vma_start: found.vma_start,
            vma_near: found.vma_near,
        })
    }

    fn mapping(&self, py: Python<'_>, pid: u32, address: u64) -> Option<Mapping> {
        self.symbols(py).mapping(pid, address).map(|found| Mapping {
            start: found.start,
            end: found.end,
            path: found.path.clone(),
        })
    }

    fn table(&self, name: String) -> PyResult<Table> {
        self.inner.refuse_latency().and(self.inner.format(&name)).map_err(exception)?;
        Ok(Table { trace: self.inner.clone(), name })
    }

    fn __repr__(&self) -> String {
        format!("<trace_rs.Trace {:?}>", self.inner.name())
    }
}

/// Defines a read-only Python class of plain values, which prints as its fields.
macro_rules! record {
    ($name:ident { $($field:ident: $kind:ty),* $(,)? }) => {
        #[pyclass(frozen, get_all, module = "trace_rs")]
        pub struct $name {
            $(pub $field: $kind,)*
        }

        #[pymethods]
        impl $name {
            fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
                let fields = [$(format!("{}={}", stringify!($field), this.getattr(stringify!($field))?.repr()?),)*];
                Ok(format!("{}({})", stringify!($name), fields.join(", ")))
            }
        }
    };
}
pub(crate) use record;

record!(EventType { system: String, name: String, fields: Vec<String> });
record!(Symbol { file: String, name: String, vma_start: u64, vma_near: u64 });
record!(Mapping { start: u64, end: u64, path: String });

#[pyclass(frozen, module = "trace_rs")]
pub struct Table {
    trace: trace_rs::Trace,
    name: String,
}

#[pymethods]
impl Table {
    /// Each call starts a new stream, since DuckDB asks more than once.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The protocol lets a producer keep to its own schema.
        drop(requested_schema);
        let batches = py.detach(|| EventBatches::new(&self.trace, &self.name)).map_err(exception)?;
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), c"arrow_array_stream")
    }
}
