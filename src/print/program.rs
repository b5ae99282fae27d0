//! A compiled print format, and the loop that runs it.

use super::cache::{Cache, Topic};
use super::kernel::Kernel;
use super::out::{Out, Snippet};
use crate::expr::{Load, Num, Span};

/// What an operation works on.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    /// The event's bytes.
    pub data: &'a [u8],
    pub time: u64,
    /// What the events before it have decided, in a form that depends on its kind.
    pub detail: u32,
    pub kernel: &'a Kernel,
}

/// An operation that is too rare to deserve a case of its own.
pub(super) type Routine = Box<dyn Fn(&mut Out, Input<'_>, &mut Cache) + Send + Sync>;

/// Adds one value's text. The common conversions have a case each, with everything but the value settled.
pub(super) enum Op {
    Nothing,
    Signed(Num),
    Unsigned(Num),
    /// With the least number of digits.
    Padded(Num, u32),
    Hex(Num, u32),
    Pointer(Num),
    String(Span),
    Select(Num, Box<[Program; 2]>),
    /// A program whose text depends on one field alone, and so is made once for each value.
    Cached(Topic, Load, Program),
    Routine(Routine),
}

/// Constant text, and the value after it.
pub(super) struct Step {
    pub text: Snippet,
    pub op: Op,
}

pub(super) struct Program(pub Box<[Step]>);

impl Program {
    /// Adds the text for one event.
    #[inline(never)]
    pub fn run(&self, out: &mut Out, input: Input<'_>, cache: &mut Cache) {
        let data = input.data;
        for step in &self.0 {
            out.snippet(&step.text);
            match &step.op {
                Op::Nothing => {}
                Op::Signed(value) => out.signed(value.get(data) as i64),
                Op::Unsigned(value) => out.decimal(value.get(data)),
                Op::Padded(value, digits) => out.padded(value.get(data), *digits),
                Op::Hex(value, digits) => out.hex(value.get(data), *digits),
                Op::Pointer(value) => out.pointer(value.get(data)),
                // Only these can add much. Whoever runs the program sees that the text is past the limit.
                Op::String(_) | Op::Routine(_) if out.is_overfull() => return,
                Op::String(span) => out.c_string(span.bytes(data)),
                Op::Select(condition, programs) => {
                    programs[usize::from(condition.get(data) == 0)].run(out, input, cache)
                }
                Op::Cached(topic, key, program) => {
                    cache.write(out, *topic, key.get(data), |out, cache| program.run(out, input, cache));
                }
                Op::Routine(routine) => routine(out, input, cache),
            }
        }
    }
}
