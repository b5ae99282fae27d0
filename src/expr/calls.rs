//! The kernel's accessor macros, the compiler's built-ins, and the kernel functions that return numbers.

use super::lex::Token;
use super::num::Operation;
use super::parser::Parser;
use super::types::Type;
use super::value::Memory;
use super::{Compiled, IntType, Num, Text, Value};

impl Parser<'_> {
    /// A call whose `(` has been read.
    pub(super) fn call(&mut self, name: &str) -> Compiled<Value> {
        if let Some(what) = name.strip_prefix("__get_").filter(|&what| what != "buf") {
            let memory = self.named_field()?;
            self.expect(")")?;
            return match what.trim_start_matches("rel_").trim_end_matches("_rel") {
                "str" | "dynamic_array" | "sockaddr" => Ok(Value::Memory(Memory { element: IntType::U8, ..memory })),
                "dynamic_array_len" => Ok(Value::int(memory.span.len, IntType::unsigned(4))),
                what => Text::call(&format!("__get_{what}"), vec![Value::Memory(memory)]).map(Value::Text),
            };
        }
        match name {
            "__print_dynamic_array" => {
                let memory = self.named_field()?;
                self.expect(",")?;
                let size = self.assignment()?;
                self.expect(")")?;
                let count = self.operate("/", Value::int(memory.span.len.clone(), self.long()), size.clone())?;
                Text::call("__print_array", vec![Value::Memory(memory), count, size]).map(Value::Text)
            }
            "__builtin_types_compatible_p" => {
                let first = self.type_name()?;
                self.expect(",")?;
                let same = first == self.type_name()?;
                self.expect(")")?;
                Ok(Value::int(Num::Const(same.into()), IntType::INT))
            }
            _ => {
                let arguments = self.list(Token::Mark(")"))?;
                self.function(name, arguments)
            }
        }
    }

    /// The argument of a macro such as `__get_str`: a field's name, with an index if it is an array of strings.
    fn named_field(&mut self) -> Compiled<Memory> {
        let name = self.word()?;
        let index = self.dotted_field(name)?;
        let field = &self.scope.fields[index];
        if self.eat("[") {
            let element =
                self.expression()?.number(IntType::unsigned(2))?.constant().ok_or("an index is not constant")?;
            self.expect("]")?;
            return Ok(Memory { span: self.scope.located(field, element as usize)?, element: IntType::U8 });
        }
        match self.field(index)? {
            Value::Memory(memory) => Ok(memory),
            // Old kernels declare a descriptor as a plain integer.
            _ => Ok(Memory { span: self.scope.located(field, 0)?, element: IntType::U8 }),
        }
    }

    fn function(&mut self, name: &str, mut arguments: Vec<Value>) -> Compiled<Value> {
        let constant = |value: u64| Value::int(Num::Const(value), IntType::INT);
        let billion = constant(1_000_000_000);
        match (name, &arguments[..]) {
            ("__builtin_expect", [value, _]) | ("likely" | "unlikely", [value]) => Ok(value.clone()),
            ("__builtin_constant_p", [value]) => {
                Ok(constant(value.number(IntType::U64).is_ok_and(|num| num.constant().is_some()).into()))
            }
            ("__builtin_choose_expr", [choice, first, second]) => {
                Ok(if choice.clone().condition()?.constant() == Some(0) { second } else { first }.clone())
            }
            ("__builtin_bswap16" | "__fswab16" | "__swab16", [value]) => swapped(value, 2),
            ("__builtin_bswap32" | "__fswab32" | "__swab32", [value]) => swapped(value, 4),
            ("__builtin_bswap64" | "__fswab64" | "__swab64", [value]) => swapped(value, 8),
            ("__le16_to_cpup", [pointer]) => self.read_ordered(pointer, 2, false),
            ("__le32_to_cpup", [pointer]) => self.read_ordered(pointer, 4, false),
            ("__le64_to_cpup", [pointer]) => self.read_ordered(pointer, 8, false),
            ("__be16_to_cpup", [pointer]) => self.read_ordered(pointer, 2, true),
            ("__be32_to_cpup", [pointer]) => self.read_ordered(pointer, 4, true),
            ("__be64_to_cpup", [pointer]) => self.read_ordered(pointer, 8, true),
            ("jiffies_to_msecs", [value]) => {
                // Where the file does not tell, a jiffy is taken for a millisecond, as in trace-cmd.
                let hz = (self.scope.hz)().unwrap_or(1000);
                let scaled = self.operate("*", self.cast(value.clone(), Type::Int(IntType::U64))?, constant(1000))?;
                let rounded_up = self.operate("+", scaled, constant(hz - 1))?;
                self.operate("/", rounded_up, constant(hz))
            }
            ("is_writable_pte", [value]) => self.operate("&", value.clone(), constant(2)),
            ("__print_ns_to_secs", [value]) => {
                self.operate("/", self.cast(value.clone(), Type::Int(IntType::U64))?, billion)
            }
            ("__print_ns_without_secs", [value]) => {
                self.operate("%", self.cast(value.clone(), Type::Int(IntType::U64))?, billion)
            }
            ("drm_rect_width" | "drm_rect_height", [rectangle]) => {
                let [low, high] = if name.ends_with("width") { ["x1", "x2"] } else { ["y1", "y2"] };
                let (low, high) = (self.member(rectangle.clone(), low)?, self.member(rectangle.clone(), high)?);
                self.operate("-", high, low)
            }
            (_, [value]) if wraps_page_table_entry(name) => Ok(value.clone()),
            ("trace_seq_buffer_ptr", [_]) => Ok(Value::Scratch(self.flow.scratch.len())),
            ("trace_seq_printf", [_, _, ..]) => {
                self.flow.write(Text::call("__format", arguments.split_off(1))?)?;
                Ok(Value::Unset)
            }
            ("trace_seq_puts", [_, text]) => self.flow.write(text.text()?).map(|()| Value::Unset),
            ("trace_seq_putc", [_, letter]) => {
                let format = Value::Text(Text::literal(b"%c"));
                self.flow.write(Text::call("__format", vec![format, letter.clone()])?).map(|()| Value::Unset)
            }
            _ => Text::call(name, arguments).map(Value::Text),
        }
    }

    /// Reads an integer whose byte order is fixed, whatever the kernel's.
    fn read_ordered(&self, pointer: &Value, size: u8, big_endian: bool) -> Compiled<Value> {
        let span = pointer.span().ok_or("it reads kernel memory outside the event")?;
        let ty = IntType::unsigned(size);
        Ok(Value::int(span.start.read(ty, big_endian)?, ty))
    }
}

fn swapped(value: &Value, size: u8) -> Compiled<Value> {
    let ty = IntType::unsigned(size);
    let num = value.number(ty)?;
    let num = match num.constant() {
        Some(value) => Num::Const(value.swap_bytes() >> (64 - 8 * size)),
        None => Num::node(Operation::SwapBytes(ty), [num])?,
    };
    Ok(Value::int(num, ty))
}

/// Whether this is one of x86's conversions between a page-table entry and its number, which change only the type.
fn wraps_page_table_entry(name: &str) -> bool {
    let level = name.strip_prefix("native_make_").or(name.strip_circumfix("native_", "_val"));
    matches!(level, Some("pte" | "pmd" | "pud" | "p4d" | "pgd"))
}
