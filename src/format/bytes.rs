//! Integers and strings in a file's byte order.

use byteorder::{BigEndian, ByteOrder, LittleEndian};

use crate::{Error, Result};

/// A byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endian {
    /// The lowest byte first.
    Little,
    /// The highest byte first.
    Big,
}

impl Endian {
    /// The unsigned integer in `bytes`, or 0 unless there are one to eight of them.
    #[inline]
    pub fn unsigned(self, bytes: &[u8]) -> u64 {
        match self {
            Self::Little => read::<LittleEndian>(bytes),
            Self::Big => read::<BigEndian>(bytes),
        }
    }

    /// The signed integer in `bytes`, or 0 unless there are one to eight of them.
    #[inline]
    pub fn signed(self, bytes: &[u8]) -> i64 {
        let unused = 64u32.wrapping_sub(8 * bytes.len() as u32) % 64;
        (self.unsigned(bytes) << unused) as i64 >> unused
    }

    /// Fills `bytes`, of which there are at most eight, with the low bytes of `value`.
    #[inline]
    pub fn store(self, bytes: &mut [u8], value: u64) {
        match self {
            Self::Little => bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]),
            Self::Big => bytes.copy_from_slice(&value.to_be_bytes()[8 - bytes.len()..]),
        }
    }
}

#[inline]
fn read<B: ByteOrder>(bytes: &[u8]) -> u64 {
    match bytes.len() {
        8 => B::read_u64(bytes),
        4 => B::read_u32(bytes).into(),
        2 => B::read_u16(bytes).into(),
        1 => bytes[0].into(),
        odd @ (3 | 5..=7) => B::read_uint(bytes, odd),
        _ => 0,
    }
}

/// Takes values off the front of a slice, and fails where it ends too soon.
#[derive(Clone, Debug)]
pub struct Decoder<'a> {
    rest: &'a [u8],
    endian: Endian,
}

impl<'a> Decoder<'a> {
    /// Starts at the front of `bytes`.
    pub fn new(bytes: &'a [u8], endian: Endian) -> Self {
        Self { rest: bytes, endian }
    }

    /// What has not been taken.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// The next `count` bytes.
    #[inline]
    pub fn bytes(&mut self, count: u64) -> Result<&'a [u8]> {
        let left = self.rest.len();
        let taken = usize::try_from(count).ok().and_then(|count| self.rest.split_off(..count));
        taken.ok_or_else(|| too_short(count, left as u64))
    }

    /// An unsigned integer of `size` bytes.
    #[inline]
    pub fn unsigned(&mut self, size: u64) -> Result<u64> {
        Ok(self.endian.unsigned(self.bytes(size)?))
    }

    /// Two bytes.
    #[inline]
    pub fn u16(&mut self) -> Result<u16> {
        Ok(self.unsigned(2)? as u16)
    }

    /// Four bytes.
    #[inline]
    pub fn u32(&mut self) -> Result<u32> {
        Ok(self.unsigned(4)? as u32)
    }

    /// Eight bytes.
    #[inline]
    pub fn u64(&mut self) -> Result<u64> {
        self.unsigned(8)
    }

    /// Bytes that follow their count, which takes `size` bytes.
    pub fn counted(&mut self, size: u64) -> Result<&'a [u8]> {
        let count = self.unsigned(size)?;
        self.bytes(count)
    }

    /// A string that ends in a NUL, without it.
    pub fn string(&mut self) -> Result<&'a [u8]> {
        let end = memchr::memchr(0, self.rest).ok_or_else(|| Error::damaged("a string has no end"))?;
        Ok(&self.bytes(end as u64 + 1)?[..end])
    }

    /// The same as text.
    pub fn text(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(self.string()?).into_owned())
    }
}

#[cold]
fn too_short(needed: u64, left: u64) -> Error {
    Error::damaged(format!("{needed} bytes are needed where {left} are left"))
}

/// Appends values to a vector.
#[derive(Clone, Debug)]
pub struct Encoder {
    bytes: Vec<u8>,
    endian: Endian,
}

impl Encoder {
    /// Starts with no bytes.
    pub fn new(endian: Endian) -> Self {
        Self { bytes: Vec::new(), endian }
    }

    /// Hands over what was appended, and starts again.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }

    /// Bytes as they are.
    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    /// The low `size` bytes of `value`.
    pub fn unsigned(&mut self, size: usize, value: u64) -> &mut Self {
        let mut word = [0; 8];
        self.endian.store(&mut word[..size], value);
        self.bytes(&word[..size])
    }

    /// Two bytes.
    pub fn u16(&mut self, value: u16) -> &mut Self {
        self.unsigned(2, value.into())
    }

    /// Four bytes.
    pub fn u32(&mut self, value: u32) -> &mut Self {
        self.unsigned(4, value.into())
    }

    /// Eight bytes.
    pub fn u64(&mut self, value: u64) -> &mut Self {
        self.unsigned(8, value)
    }

    /// The count of `bytes` in `size` bytes, and then the bytes.
    pub fn counted(&mut self, size: usize, bytes: &[u8]) -> &mut Self {
        self.unsigned(size, bytes.len() as u64).bytes(bytes)
    }

    /// A string and its NUL.
    pub fn string(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.bytes(text.as_ref()).bytes(&[0])
    }
}

/// Appends an unsigned LEB128 number, as the profile's tables and protocol buffers have them.
#[inline]
pub(crate) fn push_varint(out: &mut Vec<u8>, mut value: u64) {
    while value > 127 {
        out.push(value as u8 | 128);
        value >>= 7;
    }
    out.push(value as u8);
}
