//! The macros and functions of print formats that return text.

use super::compile::Builder;
use super::kernel::Kernel;
use super::out::Out;
use super::pointer::{self, Naming};
use super::program::Input;
use super::{decoders, scsi};
use crate::expr::{Call, Compiled, IntType, Num, Span, Value};
use crate::limits;

/// The rows of `__print_flags` or `__print_symbolic`.
pub(super) type Table = Vec<(u64, Vec<u8>)>;

/// Reads `{ key, "name" }` rows up to one without a name. A key that the kernel left unexpanded can match nothing.
pub(super) fn table(rows: &[Value], ty: IntType) -> Compiled<Table> {
    let mut table = Table::new();
    for row in rows {
        let Value::List(row, _) = row else { return Err("a row of a table is not in braces".into()) };
        let [key, name] = &row[..] else { break };
        let Some(name) = name.literal() else { break };
        table.extend(key.number(ty)?.constant().map(|key| (key, name.to_vec())));
    }
    Ok(table)
}

/// Adds the name of each row whose bits are all set, and then any bits left over.
pub(super) fn flags<'a>(
    out: &mut Out,
    mut value: u64,
    separator: &[u8],
    rows: impl IntoIterator<Item = (u64, &'a [u8])>,
) {
    let mut before: &[u8] = b"";
    for (mask, name) in rows {
        if mask != 0 && value & mask == mask {
            value &= !mask;
            out.push(std::mem::replace(&mut before, separator));
            out.push(name);
        }
    }
    if value != 0 {
        out.push(before);
        out.address(value);
    }
}

fn span(value: &Value) -> Compiled<Span> {
    value.span().ok_or_else(|| "it reads kernel memory outside the event".into())
}

/// The first `count` bytes of an array, or as many as the event holds.
fn counted<'a>(array: &Span, count: u64, data: &'a [u8]) -> &'a [u8] {
    let bytes = array.onward(data);
    &bytes[..(count as i64).clamp(0, bytes.len() as i64) as usize]
}

impl Builder<'_> {
    /// Adds the text that a call returns.
    pub fn helper(&mut self, call: &Call) -> Compiled<()> {
        let name = &call.name[..];
        let long = if name.ends_with("_u64") { IntType::U64 } else { self.kernel.long() };
        match (name, &call.arguments[..]) {
            ("__print_flags" | "__print_flags_u64", [value, separator, rows @ ..]) => {
                let (separator, table) = (separator.literal().unwrap_or_default().to_vec(), table(rows, long)?);
                self.named(value.number(long)?, move |out, _, value| {
                    flags(out, value, &separator, table.iter().map(|(mask, name)| (*mask, &name[..])));
                });
            }
            ("__print_symbolic" | "__print_symbolic_u64", [value, rows @ ..]) => {
                let table = table(rows, long)?;
                self.named(value.number(long)?, move |out, _, value| match table.iter().find(|row| row.0 == value) {
                    Some((_, name)) => out.push(name),
                    None => out.address(value),
                });
            }
            ("__print_hex" | "__print_hex_str", [array, count]) => {
                let separator: &[u8] = if name == "__print_hex" { b" " } else { b"" };
                let (array, count) = (span(array)?, count.number(IntType::INT)?);
                self.routine(move |out, input, _| {
                    out.hex_bytes(counted(&array, count.get(input.data), input.data), separator)
                });
            }
            ("__print_array", [array, count, size]) => {
                self.literal(b"{");
                self.array(array, count, size.number(IntType::INT)?)?;
                self.literal(b"}");
            }
            // The forerunners of __print_array, in some vendors' kernels.
            ("__print_u8_array", [array, count]) => self.array(array, count, Num::Const(1))?,
            ("__print_u16_array", [array, count]) => self.array(array, count, Num::Const(2))?,
            ("__print_u32_array", [array, count]) => self.array(array, count, Num::Const(4))?,
            ("__print_u64_array", [array, count]) => self.array(array, count, Num::Const(8))?,
            ("__print_hex_dump", [prefix, numbering, row, group, array, count, ascii]) => {
                let constant =
                    |value: &Value| value.number(IntType::INT).map(|num| num.constant().unwrap_or(0) as usize);
                let dump = HexDump {
                    prefix: prefix.literal().unwrap_or_default().to_vec(),
                    offsets: numbering.number(IntType::INT)?.constant() != Some(0),
                    row: if constant(row)? == 32 { 32 } else { 16 },
                    group: constant(group)?,
                    ascii: constant(ascii)? != 0,
                };
                let (array, count) = (span(array)?, count.number(IntType::INT)?);
                self.routine(move |out, input, _| {
                    dump.write(out, input.kernel, counted(&array, count.get(input.data), input.data))
                });
            }
            ("__get_bitmask" | "__get_cpumask", [mask]) => {
                let write = if name == "__get_bitmask" { pointer::bit_mask } else { pointer::bit_list };
                let mask = span(mask)?;
                self.routine(move |out, input, _| {
                    let bytes = mask.bytes(input.data);
                    write(out, input.kernel, bytes, 8 * bytes.len());
                });
            }
            ("__get_stacktrace", [stack]) => {
                let stack = span(stack)?;
                self.routine(move |out, input, _| {
                    // Most kernels store the number of frames before them.
                    let frames = input.kernel.longs(stack.bytes(input.data)).skip_while(|&word| word < 4096);
                    for address in frames.take_while(|&address| address != 0) {
                        out.push(b"\n=> ");
                        Naming::Offset.write(out, input.kernel, address);
                    }
                });
            }
            ("scsi_trace_parse_cdb", [_, command, count]) => {
                let (command, count) = (span(command)?, count.number(IntType::INT)?);
                self.routine(move |out, input, _| {
                    scsi::command(out, counted(&command, count.get(input.data), input.data))
                });
            }
            ("nvme_trace_disk_name", [_, disk]) => {
                let disk = span(disk)?;
                self.routine(move |out, input, _| {
                    if disk.bytes(input.data).first().is_some_and(|&first| first != 0) {
                        out.push(b"disk=");
                        out.c_string(disk.bytes(input.data));
                        out.push(b", ");
                    }
                });
            }
            // The rest exist for the formats in `handlers`, which stand in for trace-cmd's plugins.
            ("__format", values) => self.format(values)?,
            ("__guest_symbol", [pid, address]) => {
                let (pid, address) = (pid.number(IntType::INT)?, address.number(IntType::U64)?);
                self.routine(move |out, Input { data, kernel, .. }, _| {
                    kernel.guest_symbol(out, pid.get(data) as i32, address.get(data))
                });
            }
            (_, [value] | [_, value]) => {
                let decoder = decoders::find(name).ok_or_else(|| call.unknown())?;
                self.named(value.number(IntType::U64)?, decoder);
            }
            _ => return Err(call.unknown()),
        }
        Ok(())
    }

    fn named(&mut self, num: Num, function: impl Fn(&mut Out, &Kernel, u64) + Send + Sync + 'static) {
        if num.is_guess() { self.literal(b"?") } else { self.function(num, function) }
    }

    fn array(&mut self, array: &Value, count: &Value, size: Num) -> Compiled<()> {
        let (array, count) = (span(array)?, count.number(IntType::INT)?);
        self.routine(move |out, Input { data, kernel, .. }, _| {
            let size = IntType::of_size(size.get(data) as usize, false).map_or(1, |ty| ty.size);
            let bytes = counted(&array, count.get(data).wrapping_mul(size.into()), data);
            out.join(bytes.chunks_exact(size.into()), b",", |out, element| out.address(kernel.integer(element)));
        });
        Ok(())
    }
}

/// The settings of `__print_hex_dump`.
struct HexDump {
    prefix: Vec<u8>,
    offsets: bool,
    row: usize,
    group: usize,
    ascii: bool,
}

impl HexDump {
    fn write(&self, out: &mut Out, kernel: &Kernel, bytes: &[u8]) {
        out.byte(b'\n');
        for (index, row) in bytes.chunks(self.row).enumerate() {
            out.push(&self.prefix[..self.prefix.len().min(limits::PRINTF_WIDTH)]);
            if self.offsets {
                out.hex((index * self.row) as u64, 8);
                out.push(b": ");
            }
            let group = if matches!(self.group, 2 | 4 | 8) && row.len() % self.group == 0 { self.group } else { 1 };
            let start = out.len();
            out.join(row.chunks(group), b" ", |out, bytes| out.hex(kernel.integer(bytes), 2 * group as u32));
            if self.ascii {
                out.align_left(start, 2 * self.row + self.row / group + 1);
                row.iter()
                    .for_each(|&byte| out.byte(if byte == b' ' || byte.is_ascii_graphic() { byte } else { b'.' }));
            }
            out.byte(b'\n');
        }
    }
}
