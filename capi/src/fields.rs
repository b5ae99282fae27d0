//! Types of event, and their fields.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use library::schema::{EventFormat, Field, FieldKind};
use library::{Error, ErrorKind, Result};

use crate::cursor::trace_rs_event;
use crate::trace::trace_rs_trace;
use crate::{given, guard, string, trace_rs_text};

/// A type of event.
#[repr(C)]
pub struct trace_rs_type {
    pub system: trace_rs_text,
    pub name: trace_rs_text,
    /// The number of its fields, without the common ones.
    pub fields: u32,
}

/// A field of a type. Look it up once, and read it from each event. It lasts until its trace is closed.
#[repr(C)]
pub struct trace_rs_field {
    pub name: trace_rs_text,
    /// The C type of the value, or of one element.
    pub type_name: trace_rs_text,
    /// Bytes in the value, or in one element.
    pub element_size: u32,
    pub is_signed: bool,
    pub is_array: bool,
    /// Whether it is an array of characters.
    pub is_text: bool,
    /// For the library's use.
    pub handle: *const std::ffi::c_void,
}

fn missing(what: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("the trace has no such {what}"))
}

fn format(trace: Option<&trace_rs_trace>, type_id: u16) -> Result<&EventFormat> {
    given(trace)?.0.trace.formats().get(type_id).ok_or_else(|| missing("type"))
}

fn describe(field: Option<&Field>, out: Option<&mut MaybeUninit<trace_rs_field>>) -> Result<bool> {
    let field = field.ok_or_else(|| missing("field"))?;
    given(out)?.write(trace_rs_field {
        name: trace_rs_text::of(&field.name),
        type_name: trace_rs_text::of(&field.type_name),
        element_size: field.element_size as u32,
        is_signed: field.signed,
        is_array: field.kind != FieldKind::Scalar,
        is_text: field.is_text(),
        handle: std::ptr::from_ref(field).cast(),
    });
    Ok(true)
}

#[inline]
unsafe fn resolve<'a>(
    field: Option<&'a trace_rs_field>,
    event: Option<&'a trace_rs_event>,
) -> Result<(&'a Field, &'a [u8])> {
    let (handle, event) = (given(field)?.handle.cast::<Field>(), given(event)?);
    // SAFETY: both were filled in by this library, and the caller keeps their trace open and their cursor in place.
    unsafe { Ok((given(handle.as_ref())?, std::slice::from_raw_parts(event.data, event.size as usize))) }
}

/// The id of the type called `name` or `system:name`, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trace_rs_find_type(trace: Option<&trace_rs_trace>, name: *const c_char) -> i32 {
    // SAFETY: the caller passes NULL or a C string.
    guard(-1, || Ok(given(trace)?.0.trace.format(&unsafe { string(name) }?.to_string_lossy())?.id.into()))
}

/// Describes the type that has an id, if there is one.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_get_type(
    trace: Option<&trace_rs_trace>,
    type_id: u16,
    out: Option<&mut MaybeUninit<trace_rs_type>>,
) -> bool {
    guard(false, || {
        let format = format(trace, type_id)?;
        let (system, name) = (trace_rs_text::of(&format.system), trace_rs_text::of(&format.name));
        given(out)?.write(trace_rs_type { system, name, fields: format.own_fields().len() as u32 });
        Ok(true)
    })
}

/// Describes one of a type's own fields, by its place.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_get_field(
    trace: Option<&trace_rs_trace>,
    type_id: u16,
    index: u32,
    out: Option<&mut MaybeUninit<trace_rs_field>>,
) -> bool {
    guard(false, || describe(format(trace, type_id)?.own_fields().get(index as usize), out))
}

/// Describes any of a type's fields, by its name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trace_rs_find_field(
    trace: Option<&trace_rs_trace>,
    type_id: u16,
    name: *const c_char,
    out: Option<&mut MaybeUninit<trace_rs_field>>,
) -> bool {
    // SAFETY: the caller passes NULL or a C string.
    guard(false, || describe(format(trace, type_id)?.field(&unsafe { string(name) }?.to_string_lossy()), out))
}

/// The value of a field that is no array, in this machine's byte order. Cast it if the field is unsigned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trace_rs_field_integer(field: Option<&trace_rs_field>, event: Option<&trace_rs_event>) -> i64 {
    // SAFETY: passed on from the caller.
    guard(0, || unsafe { resolve(field, event) }.map(|(field, data)| field.integer(data)))
}

/// One element of an array, in the same way; 0 past its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trace_rs_field_element(
    field: Option<&trace_rs_field>,
    event: Option<&trace_rs_event>,
    index: usize,
) -> i64 {
    // SAFETY: passed on from the caller.
    guard(0, || {
        unsafe { resolve(field, event) }.map(|(field, data)| field.integers(data).nth(index).unwrap_or(0) as i64)
    })
}

/// The characters of a text field up to its NUL, or all bytes of any other.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trace_rs_field_bytes(
    field: Option<&trace_rs_field>,
    event: Option<&trace_rs_event>,
) -> trace_rs_text {
    guard(Default::default(), || {
        // SAFETY: passed on from the caller.
        let (field, data) = unsafe { resolve(field, event) }?;
        Ok(trace_rs_text::of(if field.is_text() { field.text(data) } else { field.bytes(data) }))
    })
}
