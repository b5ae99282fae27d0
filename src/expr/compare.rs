//! What filters add to C: comparisons of strings, and fields that an event lacks.

use super::num::Operation;
use super::parser::Parser;
use super::{Compiled, IntType, Num, Pattern, Value};

impl Parser<'_> {
    /// `left mark right`, or `None` if plain C applies.
    pub(super) fn filter_operation(&mut self, mark: &str, left: &Value, right: &Value) -> Compiled<Option<Value>> {
        let about_strings = matches!(mark, "==" | "!=" | "=~" | "!~" | "~");
        let test = match (left, right) {
            // As in the kernel's filters, a word needs no quotes.
            (Value::Memory(_) | Value::Task, Value::Absent(word)) if about_strings => {
                self.absent.pop();
                string_test(mark, left, word.as_bytes())?
            }
            (Value::Absent(_), _) | (_, Value::Absent(_)) => {
                let compares = about_strings || matches!(mark, "<" | ">" | "<=" | ">=");
                let absent = if matches!(left, Value::Absent(_)) { left } else { right };
                return Ok(Some(if compares { Value::int(Num::ZERO, IntType::INT) } else { absent.clone() }));
            }
            (Value::Memory(a), Value::Memory(b)) if matches!(mark, "==" | "!=") => {
                Num::node(Operation::SameString, [a.span.start.clone(), b.span.start.clone()])?
            }
            _ => match (left.literal(), right.literal()) {
                (None, Some(text)) if about_strings => string_test(mark, left, text)?,
                (Some(text), None) if matches!(mark, "==" | "!=") => string_test(mark, right, text)?,
                (None, None) if matches!((left, right), (Value::Int(_), Value::Int(_))) => return Ok(None),
                (None, None) if about_strings => return Err("a string field is compared with a number".into()),
                _ => return Err(format!("`{mark}` does not work on strings")),
            },
        };
        Ok(Some(Value::int(if mark.starts_with('!') { test.not()? } else { test }, IntType::INT)))
    }
}

fn string_test(mark: &str, subject: &Value, text: &[u8]) -> Compiled<Num> {
    let pattern = match mark {
        "~" => Pattern::glob(&String::from_utf8_lossy(text))?,
        "=~" | "!~" => Pattern::search(&String::from_utf8_lossy(text))?,
        _ => Pattern::Exact(super::unescape(text).into()),
    };
    match subject {
        Value::Task => Num::node(Operation::TaskMatches(pattern), []),
        Value::Memory(memory) => {
            Num::node(Operation::StringMatches(pattern), [memory.span.start.clone(), memory.span.len.clone()])
        }
        _ => Num::node(Operation::AddressMatches(pattern), [subject.number(IntType::U64)?]),
    }
}
