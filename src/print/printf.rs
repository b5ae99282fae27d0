//! The conversions of the kernel's `printf`: how they are written, and what they do with an integer.

use super::out::Out;
use crate::expr::{Compiled, IntType};
use crate::limits;

/// A width or a precision.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Count {
    #[default]
    Absent,
    Given(usize),
    /// `*`
    FromArgument,
}

/// One conversion, such as `%-8llx`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Spec {
    pub left: bool,
    pub zeros: bool,
    pub alternate: bool,
    /// What stands before a signed number that is not negative: `+` or a blank.
    pub sign: Option<u8>,
    pub width: Count,
    pub precision: Count,
    /// The size of the argument in bytes.
    pub size: u8,
    /// Whether that is the size of a `long`, whatever it is.
    pub long: bool,
    pub letter: u8,
}

/// A stretch of a format: plain text, and the conversion after it.
#[derive(Debug, Default)]
pub(super) struct Piece {
    pub text: Vec<u8>,
    /// `None` in the last piece.
    pub spec: Option<Spec>,
    /// The letters and digits after `%p`.
    pub extension: Vec<u8>,
}

/// Splits a format at its conversions.
pub(super) fn parse(format: &[u8], long_size: u8) -> Compiled<Vec<Piece>> {
    let (mut pieces, mut text) = (Vec::new(), Vec::new());
    let mut rest = crate::format::until_nul(format);
    while let [first, after @ ..] = rest {
        rest = after;
        if *first != b'%' {
            text.push(*first);
            continue;
        }
        let spec = conversion(&mut rest, long_size)?;
        match spec.letter {
            b'%' => text.push(b'%'),
            b'd' | b'i' | b'u' | b'x' | b'X' | b'o' | b'c' | b's' | b'p' => {
                let length = rest.iter().take_while(|byte| spec.letter == b'p' && byte.is_ascii_alphanumeric()).count();
                pieces.push(Piece {
                    text: std::mem::take(&mut text),
                    spec: Some(spec),
                    extension: rest[..length].into(),
                });
                rest = &rest[length..];
            }
            // Not a conversion, so the percent sign is only text.
            _ => {
                text.push(b'%');
                rest = after;
            }
        }
    }
    pieces.push(Piece { text, ..Piece::default() });
    Ok(pieces)
}

fn conversion(rest: &mut &[u8], long_size: u8) -> Compiled<Spec> {
    let mut spec = Spec { size: 4, ..Spec::default() };
    while let [flag @ (b'-' | b'0' | b'#' | b'+' | b' '), after @ ..] = *rest {
        match flag {
            b'-' => spec.left = true,
            b'0' => spec.zeros = true,
            b'#' => spec.alternate = true,
            _ => spec.sign = spec.sign.max(Some(*flag)),
        }
        *rest = after;
    }
    spec.width = count(rest)?;
    if let [b'.', after @ ..] = *rest {
        *rest = after;
        let precision = count(rest)?;
        spec.precision = if precision == Count::Absent { Count::Given(0) } else { precision };
    }
    spec.long = matches!(*rest, [b'l' | b'z' | b'Z' | b't', next, ..] if *next != b'l');
    (spec.size, *rest) = match *rest {
        [b'h', b'h', after @ ..] => (1, after),
        [b'h', after @ ..] => (2, after),
        [b'l', b'l', after @ ..] | [b'L' | b'q' | b'j', after @ ..] => (8, after),
        [b'l' | b'z' | b'Z' | b't', after @ ..] => (long_size, after),
        _ => (4, *rest),
    };
    spec.letter = rest.split_off_first().copied().unwrap_or(0);
    Ok(spec)
}

fn count(rest: &mut &[u8]) -> Compiled<Count> {
    if let [b'*', after @ ..] = *rest {
        *rest = after;
        return Ok(Count::FromArgument);
    }
    let mut count = None;
    while let [digit @ b'0'..=b'9', after @ ..] = *rest {
        let value = count.unwrap_or(0) * 10 + usize::from(digit - b'0');
        if value > limits::PRINTF_WIDTH {
            return Err(format!("a width is over the limit of {}", limits::PRINTF_WIDTH));
        }
        (count, *rest) = (Some(value), after);
    }
    Ok(count.map_or(Count::Absent, Count::Given))
}

impl Count {
    pub fn given(self) -> Option<usize> {
        if let Self::Given(count) = self { Some(count) } else { None }
    }
}

impl Spec {
    /// The type that the argument of an integer conversion is converted to.
    pub fn argument_type(self) -> IntType {
        IntType { size: if self.letter == b'c' { 1 } else { self.size }, signed: matches!(self.letter, b'd' | b'i') }
    }

    /// Whether there is no width and no precision.
    pub fn is_bare(self) -> bool {
        self.width == Count::Absent && self.precision == Count::Absent
    }

    /// Replaces each `*` with the next of the arguments.
    pub fn resolved(mut self, mut argument: impl FnMut() -> i32) -> Self {
        let limited = |count: i32| Count::Given((count.unsigned_abs() as usize).min(limits::PRINTF_WIDTH));
        if self.width == Count::FromArgument {
            let width = argument();
            self.left |= width < 0;
            self.width = limited(width);
        }
        if self.precision == Count::FromArgument {
            let precision = argument();
            self.precision = if precision < 0 { Count::Absent } else { limited(precision) };
        }
        self
    }

    /// Pads the text from `start` on to the width.
    pub fn pad(self, out: &mut Out, start: usize) {
        match self.width {
            Count::Given(width) if self.left => out.align_left(start, width),
            Count::Given(width) => out.align_right(start, width),
            _ => {}
        }
    }

    /// Cuts the string from `start` on to the precision, and pads it.
    pub fn fit_string(self, out: &mut Out, start: usize) {
        if let Count::Given(precision) = self.precision {
            out.truncate(start + precision);
        }
        self.pad(out, start);
    }

    /// Adds a value that has the [`argument_type`](Self::argument_type).
    pub fn integer(self, out: &mut Out, value: u64) {
        let start = out.len();
        let signed = self.argument_type().signed;
        let negative = signed && (value as i64) < 0;
        let value = if negative { value.wrapping_neg() } else { value };
        match self.letter {
            b'c' => {
                out.first(&[value as u8], usize::from(value != 0));
                return self.pad(out, start);
            }
            _ if negative => out.byte(b'-'),
            _ if signed => out.push(self.sign.as_slice()),
            b'x' | b'X' if self.alternate && value != 0 => out.push(&[b'0', self.letter]),
            _ => {}
        }
        let digits = out.len();
        match self.letter {
            _ if value == 0 && self.precision == Count::Given(0) => {}
            b'x' | b'X' => out.hex(value, 1),
            b'o' => {
                out.first(b"0", usize::from(self.alternate && value != 0));
                (0..value.bit_width().div_ceil(3).max(1))
                    .rev()
                    .for_each(|digit| out.byte(b'0' + (value >> (3 * digit) & 7) as u8));
            }
            _ => out.decimal(value),
        }
        if self.letter == b'X' {
            out.since(digits).make_ascii_uppercase();
        }
        let zeros = match (self.precision, self.width) {
            (Count::Given(precision), _) => precision.saturating_sub(out.len() - digits),
            (_, Count::Given(width)) if self.zeros && !self.left => width.saturating_sub(out.len() - start),
            _ => 0,
        };
        if zeros > 0 {
            out.insert(digits, b'0', zeros);
        }
        self.pad(out, start);
    }
}
