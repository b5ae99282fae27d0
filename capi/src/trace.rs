//! Opening a trace, and what it says of itself.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use library::profile::{Profile, Symbols};

use crate::{given, guard, string, trace_rs_text};

/// An open trace.dat.
pub struct trace_rs_trace(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub trace: library::Trace,
    profile: OnceLock<Profile>,
    symbols: OnceLock<Symbols>,
}

impl Shared {
    pub fn profile(&self) -> &Profile {
        self.profile.get_or_init(|| Profile::read(&self.trace))
    }

    pub fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| Symbols::read(&self.trace, self.profile()))
    }
}

/// Opens a file, or gives NULL. A damaged one opens if its header does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trace_rs_open(path: *const c_char) -> Option<Box<trace_rs_trace>> {
    guard(None, || {
        // SAFETY: the caller passes NULL or a C string.
        let trace = library::Trace::open(OsStr::from_bytes(unsafe { string(path) }?.to_bytes()))?;
        Ok(Some(Box::new(trace_rs_trace(Arc::new(Shared {
            trace,
            profile: OnceLock::new(),
            symbols: OnceLock::new(),
        })))))
    })
}

/// Closes a trace.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_close(trace: Option<Box<trace_rs_trace>>) {
    drop(trace);
}

/// The number of CPUs of the traced machine.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_cpus(trace: Option<&trace_rs_trace>) -> u32 {
    guard(0, || Ok(given(trace)?.0.trace.cpus()))
}

/// The number of buffers: the top one, which is 0, and the instances.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_buffers(trace: Option<&trace_rs_trace>) -> u32 {
    guard(0, || Ok(given(trace)?.0.trace.buffers().len() as u32))
}

/// The name of a buffer; empty for the top one.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_buffer_name(trace: Option<&trace_rs_trace>, buffer: u32) -> trace_rs_text {
    guard(Default::default(), || {
        Ok(given(trace)?
            .0
            .trace
            .buffers()
            .get(buffer as usize)
            .map(|buffer| trace_rs_text::of(&buffer.name))
            .unwrap_or_default())
    })
}

/// Whether any damage has been met so far. If so, `trace_rs_error()` tells of the first.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_is_damaged(trace: Option<&trace_rs_trace>) -> bool {
    guard(true, || given(trace)?.0.trace.check().map(|()| false))
}

/// The name that a thread had at a time; empty if the file does not have it.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_thread_name(trace: Option<&trace_rs_trace>, tid: i32, time: u64) -> trace_rs_text {
    guard(Default::default(), || {
        let shared = &given(trace)?.0;
        let name = shared
            .profile()
            .thread_name(tid as u32, time)
            .map(str::as_bytes)
            .or_else(|| shared.trace.cmdlines().get(tid));
        Ok(trace_rs_text::of(name.unwrap_or(if tid == 0 { b"<idle>" } else { b"" })))
    })
}
