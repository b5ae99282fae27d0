//! The C interface. `include/trace_rs.h` is made from these files, and its top has the rules for every function.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod cursor;
mod fields;
mod symbols;
mod trace;

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use library::{Error, Result};

/// Bytes that are not NUL-terminated: print them with `"%.*s", (int)text.size, text.data`. `data` is never NULL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct trace_rs_text {
    pub data: *const c_char,
    pub size: usize,
}

impl trace_rs_text {
    fn of(bytes: &(impl AsRef<[u8]> + ?Sized)) -> Self {
        let bytes = bytes.as_ref();
        Self { data: if bytes.is_empty() { c"".as_ptr() } else { bytes.as_ptr().cast() }, size: bytes.len() }
    }
}

impl Default for trace_rs_text {
    fn default() -> Self {
        Self::of("")
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Why this thread's last failed call failed. The text lasts until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_error() -> *const c_char {
    LAST_ERROR.try_with(|error| error.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cold]
fn set_error(message: &dyn std::fmt::Display) {
    let _ = LAST_ERROR
        .try_with(|error| error.replace(CString::new(message.to_string().replace('\0', " ")).unwrap_or_default()));
}

/// Runs the body of a function, and gives `failure` for an error or a panic.
#[inline]
fn guard<T>(failure: T, body: impl FnOnce() -> Result<T>) -> T {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => return value,
        Ok(Err(error)) => set_error(&error),
        Err(_) => set_error(&"internal error in trace-rs"),
    }
    failure
}

#[inline]
fn given<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| Error::invalid("an argument is NULL"))
}

unsafe fn string<'a>(pointer: *const c_char) -> Result<&'a CStr> {
    // SAFETY: the caller passes NULL or a C string.
    given((!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }))
}
