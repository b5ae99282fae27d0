//! `trace_printk`: a format from the printk table, applied to arguments that the kernel packed in binary.

use super::kernel::Kernel;
use super::out::Out;
use super::pointer;
use super::printf::{self, Piece};
use crate::expr::unescape;
use crate::format::until_nul;

/// The formats that one thread has parsed, by trace and address.
#[derive(Default)]
pub(super) struct Formats(foldhash::HashMap<(usize, u64), Option<Vec<Piece>>>);

impl Formats {
    /// Adds the text of the format at `address`.
    pub fn write(&mut self, out: &mut Out, kernel: &Kernel, address: u64, packed: &[u8]) {
        let pieces = kernel.string(address).and_then(|format| {
            let parse = || printf::parse(&unescape(format), kernel.long_size).ok();
            self.0.entry((std::ptr::from_ref(kernel).addr(), address)).or_insert_with(parse).as_ref()
        });
        let Some(pieces) = pieces else {
            out.push(b"(NO FORMAT FOUND at ");
            out.hex(address, 1);
            return out.push(b")\n");
        };
        let mut arguments = Arguments { kernel, packed, at: 0 };
        for piece in pieces {
            out.push(&piece.text);
            arguments.convert(out, piece);
        }
    }
}

struct Arguments<'a> {
    kernel: &'a Kernel,
    packed: &'a [u8],
    at: usize,
}

impl<'a> Arguments<'a> {
    /// The next integer, or 0 past the end. Each is aligned to its size, but to no more than 4.
    fn integer(&mut self, size: u8) -> u64 {
        let start = self.at.next_multiple_of(size.min(4).into());
        self.at = start + usize::from(size);
        self.packed.get(start..self.at).map_or(0, |bytes| self.kernel.integer(bytes))
    }

    fn string(&mut self) -> &'a [u8] {
        let text = until_nul(self.packed.get(self.at..).unwrap_or_default());
        self.at += text.len() + 1;
        text
    }

    /// Whether the next argument is the text of a `%p` extension. Since Linux 4.16 the kernel prints one that reads
    /// through its pointer at once. Before, it stored the pointer, and a kernel address is never printable.
    fn at_text(&self) -> bool {
        let text = until_nul(self.packed.get(self.at..).unwrap_or_default());
        let mut pointer = Self { ..*self };
        let top = pointer.integer(self.kernel.long_size) >> (8 * self.kernel.long_size - 8);
        let kernel_address = if self.kernel.long_size == 8 { top == 0xff } else { top >= 0x80 };
        !kernel_address || (text.len() > 3 && text.is_ascii())
    }

    fn convert(&mut self, out: &mut Out, piece: &Piece) {
        let Some(spec) = piece.spec else { return };
        let spec = spec.resolved(|| self.integer(4) as i32);
        let start = out.len();
        match spec.letter {
            b's' => {
                out.push(self.string());
                spec.fit_string(out, start);
            }
            b'p' if !pointer::is_by_value(&piece.extension) && self.at_text() => out.push(self.string()),
            b'p' => pointer::by_value(out, self.kernel, &piece.extension, self.integer(self.kernel.long_size)),
            _ => {
                let ty = spec.argument_type();
                let value = self.integer(ty.size);
                // A 32-bit kernel does not restore the sign of a packed long, and neither does trace-cmd.
                spec.integer(out, if spec.long { value } else { ty.wrap(value) });
            }
        }
    }
}
