//! The module `trace_rs._native`: Python objects over the Rust library. `trace_rs/_native.pyi` documents them.

#[cfg(target_os = "linux")]
mod counting;
mod errors;
mod events;
#[cfg(target_os = "linux")]
mod forks;
#[cfg(target_os = "linux")]
mod sampling;
mod script;
mod trace;
#[cfg(target_os = "linux")]
mod watching;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[cfg(target_os = "linux")]
    #[pymodule_export]
    use crate::{
        counting::{Counters, Reading},
        sampling::Sampler,
        watching::{Notice, Watcher},
    };
    #[pymodule_export]
    use crate::{
        events::{Count, Event, Frame, Sample},
        script::{Context, run_script},
        trace::{EventType, Mapping, Symbol, Table, Trace, open},
    };
}
