//! The names that a print format gives to the values of fields.

use super::kernel::Kernel;
use super::{compile, helpers};
use crate::Trace;
use crate::expr::{Call, IntType, Text, Value};
use crate::schema::EventFormat;

/// The rows of one `__print_flags` or `__print_symbolic`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameTable {
    /// The field that is named.
    pub field: String,
    /// What joins the names of flags. Nothing if the rows name whole values.
    pub delimiter: Option<String>,
    /// Each value or flag, and its name.
    pub names: Vec<(u64, String)>,
}

/// The tables in an event's print format, each of which names the values of one field.
pub fn name_tables(trace: &Trace, format: &EventFormat) -> Vec<NameTable> {
    let values = compile::arguments(&format.print_fmt, &format.fields, &Kernel::new(trace)).unwrap_or_default();
    let mut texts: Vec<&Text> =
        values.iter().rev().filter_map(|value| if let Value::Text(text) = value { Some(text) } else { None }).collect();
    let mut tables = Vec::new();
    while let Some(text) = texts.pop() {
        match text {
            Text::Select(_, parts, _) => texts.extend(parts.iter().rev()),
            Text::Joined(parts, _) => texts.extend(parts.iter().rev()),
            Text::Call(call, _) => tables.extend(table_of(call, format)),
            _ => {}
        }
    }
    tables
}

fn table_of(call: &Call, format: &EventFormat) -> Option<NameTable> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (value, delimiter, rows) = match (call.name.trim_end_matches("_u64"), &call.arguments[..]) {
        ("__print_flags", [value, delimiter, rows @ ..]) => (value, Some(text(delimiter.literal()?)), rows),
        ("__print_symbolic", [value, rows @ ..]) => (value, None, rows),
        _ => return None,
    };
    let mut only = None;
    value.number(IntType::U64).ok()?.depends_only_on(&mut only).then_some(())?;
    let place = only?.place();
    let field =
        format.fields.iter().find(|field| place.start >= field.offset && place.end <= field.offset + field.size)?;
    let names = helpers::table(rows, IntType::U64).ok()?.iter().map(|(value, name)| (*value, text(name))).collect();
    Some(NameTable { field: field.name.clone(), delimiter, names })
}
