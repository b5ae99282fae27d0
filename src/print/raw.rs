//! An event as its fields: ` name=value` for each.

use super::compile::{Bound, Builder};
use super::out::Out;
use super::pointer::Naming;
use super::printf::{Count, Spec};
use crate::expr::{IntType, Load, Num};
use crate::format::until_nul;
use crate::schema::{EventFormat, Field, FieldKind};

impl Builder<'_> {
    /// Adds every field of an event. One that `conversions` print as it is keeps that conversion.
    pub fn fields(&mut self, event: &EventFormat, conversions: &[Bound<'_>]) {
        let mut next = 0;
        for (index, field) in event.fields.iter().enumerate().skip(event.fields.len() - event.own_fields().len()) {
            self.literal(format!(" {}=", field.name).as_bytes());
            let Some(ty) = IntType::of_size(field.size, field.signed).filter(|_| field.kind == FieldKind::Scalar)
            else {
                self.array_field(field);
                continue;
            };
            let value = Num::Load(Load::new(field.offset, ty, self.kernel.big_endian));
            let shows_field =
                |&at: &usize| conversions[at].arguments.last().and_then(|value| value.field()) == Some(index);
            let Some(at) = (next..conversions.len()).chain(0..next).find(shows_field) else {
                self.scalar_field(field, value);
                continue;
            };
            next = at + 1;
            let bound = &conversions[at];
            if bound.piece.text.ends_with(b"0x") {
                self.literal(b"0x");
            }
            if let Some(naming) = Naming::of(&bound.piece.extension) {
                self.function(value, move |out, kernel, address| {
                    naming.try_write(out, kernel, address);
                    out.push(b" (");
                    out.address(address);
                    out.byte(b')');
                });
            } else if self.conversion(bound).is_err() {
                self.scalar_field(field, value);
            }
        }
    }

    /// A pointer or an unsigned long is taken for an address.
    fn scalar_field(&mut self, field: &Field, value: Num) {
        let long = field.type_name.contains("long") && !field.signed;
        let hex = long || field.type_name.contains('*');
        if hex {
            self.literal(b"0x");
        }
        let letter = if hex {
            b'x'
        } else if field.signed {
            b'd'
        } else {
            b'u'
        };
        let width = if letter == b'd' && field.size == 2 { Count::Given(2) } else { Count::Absent };
        self.integer(Spec { letter, width, size: 8, ..Spec::default() }, Vec::new(), value);
    }

    fn array_field(&mut self, field: &Field) {
        let field = field.clone();
        let may_be_text = ["char", "u8", "s8"].iter().any(|word| field.type_name.contains(word));
        self.routine(move |out: &mut Out, input, _| {
            let bytes = field.bytes(input.data);
            let text = until_nul(bytes);
            if may_be_text && text.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\t'..=b'\r')) {
                return out.push(text);
            }
            out.push(b"ARRAY[");
            out.hex_bytes(bytes, b", ");
            out.byte(b']');
        });
    }
}
