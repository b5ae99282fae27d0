//! The library's errors as the exceptions of `trace_rs.errors`.

use pyo3::prelude::*;
use trace_rs::{Error, ErrorKind, Trace};

pub fn exception(error: Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::NotFound => "NotFoundError",
        ErrorKind::PermissionDenied => "PermissionDeniedError",
        ErrorKind::NotATrace => "NotATraceError",
        ErrorKind::Damaged => "DamagedError",
        ErrorKind::Unsupported => "UnsupportedError",
        ErrorKind::Limit => "LimitError",
        ErrorKind::InvalidInput => "UsageError",
        _ => "SystemCallError",
    };
    Python::attach(|py| {
        let made = py.import("trace_rs.errors").and_then(|errors| errors.call_method1(class, (error.to_string(),)));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

pub fn usage(message: &str) -> PyErr {
    exception(Error::invalid(message))
}

/// Raises the damage that was met, once all that is readable has been given.
pub fn raise_damage(trace: &Trace) -> PyResult<()> {
    trace.check().map_err(exception)
}
