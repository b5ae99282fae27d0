//! One field of an event, and how to read it from a payload.

use nom::bytes::complete::{tag, take_till};
use nom::character::complete::{multispace0, usize as number};
use nom::combinator::opt;
use nom::sequence::delimited;
use nom::{IResult, Parser};

use crate::format::{Endian, Layout, until_nul};

/// Where a field's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldKind {
    /// One value in `size` bytes.
    Scalar,
    /// Elements in `size` bytes.
    Array,
    /// Elements from `offset` to the end of the record.
    Tail,
    /// Elements whose length and place in the payload the field holds.
    DataLoc,
    /// The same, with the place counted from the end of the field.
    RelLoc,
}

/// A handle on one field. Resolve it once, then read it from each event's payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// Such as `prev_comm`.
    pub name: String,
    /// The C type of the value or of one element, such as `unsigned long` or `const char *`.
    pub type_name: String,
    /// Where it starts in the payload.
    pub offset: usize,
    /// The size that the format states.
    pub size: usize,
    /// Whether the value or its elements are signed.
    pub signed: bool,
    /// Bytes in one element; for a scalar, `size`.
    pub element_size: usize,
    /// Where its bytes are.
    pub kind: FieldKind,
    /// The byte order of the trace.
    pub endian: Endian,
    /// Whether it holds characters.
    text: bool,
}

/// The value of a field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// A signed integer.
    Signed(i64),
    /// An unsigned integer or a pointer.
    Unsigned(u64),
    /// Characters, without the NUL. They need not be UTF-8.
    Text(&'a [u8]),
    /// An array of integers, or the bytes of a struct.
    List(Integers<'a>),
}

/// The elements of an array, each wide enough to be exact whatever its sign.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Integers<'a> {
    bytes: &'a [u8],
    size: usize,
    signed: bool,
    endian: Endian,
}

impl Iterator for Integers<'_> {
    type Item = i128;

    #[inline]
    fn next(&mut self) -> Option<i128> {
        let bytes = self.bytes.split_off(..self.size)?;
        Some(if self.signed { self.endian.signed(bytes).into() } else { self.endian.unsigned(bytes).into() })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.bytes.len() / self.size, Some(self.bytes.len() / self.size))
    }
}

impl ExactSizeIterator for Integers<'_> {}

impl Field {
    /// The `size` bytes at `offset`, or as many as the payload has.
    #[inline]
    fn stated<'a>(&self, payload: &'a [u8]) -> &'a [u8] {
        clipped(payload, self.offset, self.size)
    }

    /// The field's data, as far as the payload holds it.
    #[inline]
    pub fn bytes<'a>(&self, payload: &'a [u8]) -> &'a [u8] {
        match self.kind {
            FieldKind::Scalar | FieldKind::Array => self.stated(payload),
            FieldKind::Tail => clipped(payload, self.offset, payload.len()),
            FieldKind::DataLoc | FieldKind::RelLoc => {
                let word = self.unsigned(payload) as usize;
                let base = if self.kind == FieldKind::RelLoc { self.offset + self.size } else { 0 };
                // The oldest kernels store only the place of a string.
                let length = if self.size == 2 { payload.len() } else { word >> 16 & 0xffff };
                clipped(payload, base + (word & 0xffff), length)
            }
        }
    }

    /// The field's data up to its first NUL.
    #[inline]
    pub fn text<'a>(&self, payload: &'a [u8]) -> &'a [u8] {
        until_nul(self.bytes(payload))
    }

    /// The field's own bytes as an unsigned number; 0 if the payload is too short.
    #[inline]
    pub fn unsigned(&self, payload: &[u8]) -> u64 {
        payload.get(self.offset..self.offset + self.size).map_or(0, |bytes| self.endian.unsigned(bytes))
    }

    /// The same, with the sign extended if the field is signed.
    #[inline]
    pub fn integer(&self, payload: &[u8]) -> i64 {
        match payload.get(self.offset..self.offset + self.size) {
            Some(bytes) if self.signed => self.endian.signed(bytes),
            _ => self.unsigned(payload) as i64,
        }
    }

    /// The field's data as integers of `element_size` bytes.
    #[inline]
    pub fn integers<'a>(&self, payload: &'a [u8]) -> Integers<'a> {
        Integers { bytes: self.bytes(payload), size: self.element_size, signed: self.signed, endian: self.endian }
    }

    /// The value. Which variant it is depends on the field alone, never on the payload.
    #[inline]
    pub fn value<'a>(&self, payload: &'a [u8]) -> Value<'a> {
        match self.kind {
            FieldKind::Scalar if self.signed => Value::Signed(self.integer(payload)),
            FieldKind::Scalar => Value::Unsigned(self.unsigned(payload)),
            _ if self.text => Value::Text(self.text(payload)),
            _ => Value::List(self.integers(payload)),
        }
    }

    /// Whether it is an array of plain `char`.
    pub fn is_text(&self) -> bool {
        self.text
    }

    /// Whether it is one of the fields that every event has.
    pub fn is_common(&self) -> bool {
        self.name.starts_with("common_")
    }

    /// Reads a line such as `field:char comm[16]; offset:8; size:16; signed:0;`.
    pub(crate) fn parse(line: &[u8], layout: Layout) -> Option<Self> {
        let (_, (declaration, offset, size, signed)) = field_line(line).ok()?;
        if offset.max(size) as u64 > crate::limits::PAGE_BYTES {
            return None;
        }
        let declaration = String::from_utf8_lossy(declaration);
        let mut declaration = declaration.trim();
        let mut bound = None;
        if let Some((before, inside)) = declaration.strip_suffix(']').and_then(|text| text.split_once('[')) {
            (declaration, bound) = (before.trim_end(), Some(inside.trim()));
        }
        let (type_name, name) = declaration.split_at(declaration.rfind([' ', '*', ']', '\t'])? + 1);
        let (mut kind, type_name) = match type_name.split_once(' ') {
            Some(("__data_loc", rest)) => (FieldKind::DataLoc, rest),
            Some(("__rel_loc", rest)) => (FieldKind::RelLoc, rest),
            _ if size == 0 => (FieldKind::Tail, type_name),
            _ if bound.is_some() || size > 8 || type_name.contains('[') => (FieldKind::Array, type_name),
            _ => (FieldKind::Scalar, type_name),
        };
        let type_name = type_name.split('[').next()?.trim();
        let count = bound.and_then(|bound| bound.parse::<usize>().ok()).filter(|&count| count > 0);
        let by_count = count.filter(|count| size % count == 0).map(|count| size / count);
        let element_size = match kind {
            FieldKind::Scalar => size,
            _ => by_count.filter(|size| matches!(size, 1 | 2 | 4 | 8)).unwrap_or_else(|| size_of(type_name, layout)),
        };
        // An array of string descriptors, as probes have, is just numbers.
        if bound.is_some() && size > 4 && matches!(kind, FieldKind::DataLoc | FieldKind::RelLoc) {
            kind = FieldKind::Array;
        }
        let characters = matches!(type_name, "char" | "const char") || (type_name.is_empty() && size <= 4);
        Some(Self {
            name: name.to_owned(),
            type_name: type_name.to_owned(),
            offset,
            size,
            signed: signed.map_or_else(|| is_signed(type_name), |signed| signed != 0),
            element_size,
            kind,
            endian: layout.endian,
            text: characters && kind != FieldKind::Scalar && element_size == 1,
        })
    }
}

#[inline]
fn clipped(payload: &[u8], start: usize, length: usize) -> &[u8] {
    let rest = payload.get(start..).unwrap_or_default();
    &rest[..length.min(rest.len())]
}

type FieldLine<'a> = (&'a [u8], usize, usize, Option<usize>);

fn field_line(line: &[u8]) -> IResult<&[u8], FieldLine<'_>> {
    let attribute = |name: &'static str| delimited((multispace0, tag(name)), number, tag(";"));
    let start = (multispace0, tag("field"), opt(tag(" special")), tag(":"));
    let declaration = delimited(start, take_till(|byte| byte == b';'), tag(";"));
    (declaration, attribute("offset:"), attribute("size:"), opt(attribute("signed:"))).parse(line)
}

/// The size of an array's element whose format does not give it away. Unknown types count as bytes.
fn size_of(type_name: &str, layout: Layout) -> usize {
    let bare = type_name.trim_start_matches("const ").trim_start_matches("unsigned ").trim_start_matches('_');
    match bare {
        _ if bare.ends_with('*') => layout.long_size,
        "long" | "long int" | "ulong" | "size_t" | "ssize_t" | "cpumask_t" | "uintptr_t" => layout.long_size,
        "long long" | "u64" | "s64" | "le64" | "be64" | "uint64_t" | "int64_t" | "loff_t" | "sector_t" => 8,
        "int" | "unsigned" | "u32" | "s32" | "le32" | "be32" | "uint32_t" | "int32_t" | "pid_t" | "gid_t" => 4,
        "short" | "u16" | "s16" | "le16" | "be16" | "uint16_t" | "int16_t" => 2,
        _ => 1,
    }
}

/// The sign of a type in a format from before kernels stated it.
fn is_signed(type_name: &str) -> bool {
    matches!(type_name, "int" | "long" | "long long" | "short" | "pid_t" | "s8" | "s16" | "s32" | "s64")
}
