//! An event as its fields: ` name=value` for each.

use std::sync::atomic::{AtomicU32, Ordering};

use super::compile::{Bound, Builder};
use super::out::Out;
use super::pointer::Naming;
use super::printf::{Count, Spec};
use crate::expr::{IntType, Load, Num};
use crate::schema::{EventFormat, Field, FieldKind};

/// The arrays of an event that may hold text, each with its bit in [`BinaryFields`].
fn text_fields(event: &EventFormat) -> impl Iterator<Item = (&Field, u32)> {
    let may_be_text = |field: &&Field| {
        field.kind != FieldKind::Scalar && ["char", "u8", "s8"].iter().any(|word| field.type_name.contains(word))
    };
    event.own_fields().iter().filter(may_be_text).zip((0..).map(|index| 1u32.checked_shl(index).unwrap_or(0)))
}

#[inline]
fn is_printable(bytes: &[u8]) -> bool {
    bytes.iter().find(|byte| !matches!(byte, b' '..=b'~' | b'\t'..=b'\r')).is_none_or(|&byte| byte == 0)
}

/// Remembers which arrays of a kind of event have held something that is not text. As in trace-cmd, they are shown as
/// bytes from then on.
pub(super) struct BinaryFields {
    fields: Vec<(Field, u32)>,
    seen: AtomicU32,
}

impl BinaryFields {
    /// Nothing if the event has no array that may hold text.
    pub fn new(event: &EventFormat) -> Option<Self> {
        let fields: Vec<_> = text_fields(event).map(|(field, bit)| (field.clone(), bit)).collect();
        (!fields.is_empty()).then(|| Self { fields, seen: AtomicU32::new(0) })
    }

    /// Looks at the next event, and gives a bit for each array that is to be shown as bytes.
    pub fn observe(&self, data: &[u8]) -> u32 {
        let binary = self.fields.iter().filter(|(field, _)| !is_printable(field.bytes(data)));
        let seen = binary.fold(self.seen.load(Ordering::Relaxed), |seen, (_, bit)| seen | bit);
        self.seen.store(seen, Ordering::Relaxed);
        seen
    }
}

impl Builder<'_> {
    /// Adds every field of an event. One that `conversions` print as it is keeps that conversion.
    pub fn fields(&mut self, event: &EventFormat, mut conversions: &[Bound<'_>]) {
        let (mut next, mut texts) = (0, text_fields(event).peekable());
        for (index, field) in event.fields.iter().enumerate().skip(event.fields.len() - event.own_fields().len()) {
            self.literal(format!(" {}=", field.name).as_bytes());
            let Some(ty) = IntType::of_size(field.size, field.signed).filter(|_| field.kind == FieldKind::Scalar)
            else {
                // A marker's text is shown whatever is in it.
                if field.kind == FieldKind::Tail && field.is_text() && event.name != "raw_data" {
                    let field = field.clone();
                    texts.next();
                    self.routine(move |out, input, _| out.c_string(field.bytes(input.data)));
                    continue;
                }
                self.array_field(field, texts.next_if(|text| std::ptr::eq(text.0, field)).map(|text| text.1));
                continue;
            };
            let load = |ty| Num::Load(Load::new(field.offset, ty, self.kernel.big_endian));
            let (value, bits) = (load(ty), load(IntType::unsigned(ty.size)));
            let shows_field =
                |&at: &usize| conversions[at].arguments.last().and_then(|value| value.field()) == Some(index);
            let Some(at) = (next..conversions.len()).chain(0..next).find(shows_field) else {
                self.scalar_field(field, value, bits);
                continue;
            };
            let bound = &conversions[at];
            if bound.piece.text.ends_with(b"0x") {
                self.literal(b"0x");
            }
            if let Some(naming) = Naming::of(&bound.piece.extension) {
                self.function(bits, move |out, kernel, address| {
                    naming.try_write(out, kernel, address);
                    out.push(b" (");
                    out.address(address);
                    out.byte(b')');
                });
            } else if self.conversion(bound).is_err() {
                self.scalar_field(field, value, bits);
            }
            next = at + 1;
            // trace-cmd looks no further once it has used the very end of the format.
            if matches!(&conversions[next..], [last] if last.piece.text.is_empty()) {
                (conversions, next) = (&[], 0);
            }
        }
    }

    /// A pointer, an unsigned long or a long of four bytes is taken for an address.
    fn scalar_field(&mut self, field: &Field, value: Num, bits: Num) {
        let spec = |letter, width| Spec { letter, width, size: 8, ..Spec::default() };
        if field.type_name.contains('*') || (field.type_name.contains("long") && (!field.signed || field.size == 4)) {
            self.literal(b"0x");
            return self.integer(spec(b'x', Count::Absent), Vec::new(), bits);
        }
        let width = if field.signed && field.size == 2 { Count::Given(2) } else { Count::Absent };
        self.integer(spec(if field.signed { b'd' } else { b'u' }, width), Vec::new(), value);
    }

    /// `text_bit` is the array's bit in [`BinaryFields`], if it may hold text.
    fn array_field(&mut self, field: &Field, text_bit: Option<u32>) {
        let field = field.clone();
        self.routine(move |out: &mut Out, input, _| {
            let bytes = field.bytes(input.data);
            if text_bit.is_some_and(|bit| input.detail & bit == 0) && is_printable(bytes) {
                return out.c_string(bytes);
            }
            out.push(b"ARRAY[");
            out.hex_bytes(bytes, b", ");
            out.byte(b']');
        });
    }
}
