//! The buffer that text is built in, and its fast ways to add numbers and short strings.
//!
//! Each writer stores a fixed number of bytes and then counts only those that belong to the text. The buffer has a fixed
//! size, a power of two, so that masking the length stands in for every check of bounds. Adding a short string thus
//! takes a few instructions and no branch.

use crate::limits;

/// Text past this wraps around, which whoever reads it learns from [`Out::is_overfull`].
const CAPACITY: usize = limits::EVENT_TEXT_BYTES;
/// The most bytes that one store of a fixed size may take.
const SLACK: usize = 128;
const _: () = assert!(CAPACITY.is_power_of_two());

/// A reusable buffer of text. Only the part that has been used takes up memory.
pub(super) struct Out {
    bytes: Box<[u8; CAPACITY + SLACK]>,
    len: usize,
}

impl Default for Out {
    fn default() -> Self {
        Self { bytes: zeroed(), len: 0 }
    }
}

/// An array that is too large to be built on the stack.
pub(super) fn zeroed<const N: usize>() -> Box<[u8; N]> {
    vec![0; N].try_into().unwrap_or_else(|_| unreachable!("the vector has the array's length"))
}

/// A constant string that is quick to copy.
#[derive(Clone, Debug, Default)]
pub(super) struct Snippet {
    head: [u8; 32],
    head_len: u8,
    tail: Box<[u8]>,
}

impl Snippet {
    pub fn new(text: &[u8]) -> Self {
        let (first, tail) = text.split_at(text.len().min(32));
        let mut head = [0; 32];
        head[..first.len()].copy_from_slice(first);
        Self { head, head_len: first.len() as u8, tail: tail.into() }
    }

    pub fn is_empty(&self) -> bool {
        self.head_len == 0
    }
}

const ONES: u64 = 0x0101_0101_0101_0101;
const ZEROS: u64 = b'0' as u64 * ONES;

/// The eight decimal digits of a value below 10^8, one in each byte, the first in the lowest.
#[inline(always)]
fn eight_digits(value: u64) -> u64 {
    let high = u64::from(value as u32 / 10_000);
    let fours = high | (value - high * 10_000) << 32;
    let hundreds = (fours * 10_486) >> 20 & 0x0000_007f_0000_007f;
    let pairs = hundreds | (fours - hundreds * 100) << 16;
    let tens = (pairs * 103) >> 10 & 0x000f_000f_000f_000f;
    tens | (pairs - tens * 10) << 8
}

/// The three digits of each value below 1000, the first in the lowest byte, and in the highest how many are leading zeros.
static THOUSAND: [u32; 1000] = {
    let (mut table, mut value) = ([0; 1000], 0);
    while value < 1000 {
        let zeros = (value < 100) as u32 + (value < 10) as u32;
        table[value as usize] = ((value / 100) | (value / 10 % 10) << 8 | (value % 10) << 16 | zeros << 24) + 0x30_3030;
        value += 1;
    }
    table
};

static HEX_PAIRS: [[u8; 2]; 256] = {
    let (mut table, mut byte) = ([[0; 2]; 256], 0);
    while byte < 256 {
        table[byte] = [b"0123456789abcdef"[byte >> 4], b"0123456789abcdef"[byte & 15]];
        byte += 1;
    }
    table
};

impl Out {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is too much text for the buffer, so that its content is of no use.
    #[inline(always)]
    pub fn is_overfull(&self) -> bool {
        self.len >= CAPACITY
    }

    #[inline(always)]
    pub fn text(&self) -> &[u8] {
        &self.bytes[..self.len.min(CAPACITY)]
    }

    /// The text from `start` on.
    pub fn since(&mut self, start: usize) -> &mut [u8] {
        &mut self.bytes[start.min(CAPACITY)..self.len.min(CAPACITY)]
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Shortens the text, unless it is overfull.
    #[inline(always)]
    pub fn truncate(&mut self, len: usize) {
        if !self.is_overfull() {
            self.len = self.len.min(len);
        }
    }

    /// The next `count` bytes, where `count` is at most [`SLACK`].
    #[inline(always)]
    fn room(&mut self, count: usize) -> &mut [u8] {
        &mut self.bytes[self.len % CAPACITY..][..count]
    }

    /// Lengthens the text, and gives the new part if it fits.
    #[inline(always)]
    fn extend(&mut self, count: usize) -> Option<&mut [u8]> {
        let start = self.len % CAPACITY;
        self.len += count;
        self.bytes[start..].get_mut(..count)
    }

    /// Adds the first `used` of these bytes.
    #[inline(always)]
    pub fn first<const N: usize>(&mut self, bytes: &[u8; N], used: usize) {
        const { assert!(N <= SLACK) };
        self.room(N).copy_from_slice(bytes);
        self.len += used;
    }

    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8]) {
        if let Some(room) = self.extend(bytes.len()) {
            room.copy_from_slice(bytes);
        }
    }

    #[inline(always)]
    pub fn byte(&mut self, byte: u8) {
        self.first(&[byte], 1);
    }

    #[inline(always)]
    pub fn snippet(&mut self, snippet: &Snippet) {
        self.first(&snippet.head, snippet.head_len.into());
        if !snippet.tail.is_empty() {
            self.push(&snippet.tail);
        }
    }

    #[inline(always)]
    pub fn blanks(&mut self, count: usize) {
        if count <= 64 { self.first(&[b' '; 64], count) } else { self.repeat(b' ', count) }
    }

    pub fn repeat(&mut self, byte: u8, count: usize) {
        if let Some(room) = self.extend(count) {
            room.fill(byte);
        }
    }

    /// Puts `count` copies of `byte` before the text from `start` on.
    pub fn insert(&mut self, start: usize, byte: u8, count: usize) {
        self.repeat(byte, count);
        if !self.is_overfull() {
            self.since(start).rotate_right(count);
        }
    }

    /// Pads the text from `start` on to `width`, with blanks before it.
    pub fn align_right(&mut self, start: usize, width: usize) {
        self.insert(start, b' ', width.saturating_sub(self.len - start));
    }

    /// Pads the text from `start` on to `width`, with blanks after it.
    #[inline(always)]
    pub fn align_left(&mut self, start: usize, width: usize) {
        self.blanks(width.saturating_sub(self.len - start));
    }

    /// Adds the bytes before the first NUL.
    #[inline(always)]
    pub fn c_string(&mut self, bytes: &[u8]) {
        match <&[u8; 16]>::try_from(bytes) {
            // The size of a task's name, which is by far the most common string.
            Ok(name) => {
                const ALL: u128 = u128::MAX / 255;
                let word = u128::from_le_bytes(*name);
                let nuls = word.wrapping_sub(ALL) & !word & (ALL << 7);
                self.first(name, nuls.trailing_zeros() as usize / 8);
            }
            Err(_) => self.push(crate::format::until_nul(bytes)),
        }
    }

    /// Adds a value in decimal, with zeros before it to make `digits`, which is from 1 to 8.
    #[inline(always)]
    pub fn padded(&mut self, value: u64, digits: u32) {
        if value >= 100_000_000 {
            return self.long_decimal(value);
        }
        let word = eight_digits(value);
        let skipped = (word | 1 << (64 - 8 * digits)).trailing_zeros() / 8;
        self.first(&((word + ZEROS) >> (8 * skipped)).to_le_bytes(), 8 - skipped as usize);
    }

    #[inline(never)]
    fn long_decimal(&mut self, value: u64) {
        self.decimal(value / 100_000_000);
        self.first(&(eight_digits(value % 100_000_000) + ZEROS).to_le_bytes(), 8);
    }

    #[inline(always)]
    pub fn decimal(&mut self, value: u64) {
        match THOUSAND.get(value.min(1000) as usize) {
            Some(&digits) => self.first(&(digits >> (8 * (digits >> 24))).to_le_bytes(), 3 - (digits >> 24) as usize),
            None => self.padded(value, 1),
        }
    }

    /// Adds the last three decimal digits of a value.
    #[inline(always)]
    pub fn three_digits(&mut self, value: u32) {
        self.first(&THOUSAND[value as usize % 1000].to_le_bytes(), 3);
    }

    #[inline(always)]
    pub fn signed(&mut self, value: i64) {
        self.first(b"-", usize::from(value < 0));
        self.decimal(value.unsigned_abs());
    }

    /// Adds a value in hexadecimal, with zeros before it to make `digits`, which is from 1 to 16.
    #[inline(always)]
    pub fn hex(&mut self, value: u64, digits: u32) {
        let digits = digits.max(value.bit_width().div_ceil(4));
        let value = value << (64 - 4 * digits);
        let (bytes, (room, _)) = (value.to_be_bytes(), self.room(16).as_chunks_mut());
        (0..4).for_each(|at| room[at] = HEX_PAIRS[usize::from(bytes[at])]);
        if digits > 8 {
            (4..8).for_each(|at| room[at] = HEX_PAIRS[usize::from(bytes[at])]);
        }
        self.len += digits as usize;
    }

    /// Adds `0x` and a value.
    #[inline(always)]
    pub fn address(&mut self, value: u64) {
        self.push(b"0x");
        self.hex(value, 1);
    }

    /// Adds a value as the C library prints `%p`.
    #[inline(always)]
    pub fn pointer(&mut self, value: u64) {
        if value == 0 { self.push(b"(nil)") } else { self.address(value) }
    }

    /// Adds each item, with `separator` between them.
    pub fn join<T>(&mut self, items: impl IntoIterator<Item = T>, separator: &[u8], mut add: impl FnMut(&mut Self, T)) {
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.push(separator);
            }
            add(self, item);
        }
    }

    /// Adds two hexadecimal digits for each byte.
    pub fn hex_bytes(&mut self, bytes: &[u8], separator: &[u8]) {
        self.join(bytes, separator, |out, &byte| out.hex(byte.into(), 2));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_match_the_standard_library() {
        let edges = (0..64).map(|bit| 1u64 << bit).chain((0..20).map(|power| 10u64.pow(power)));
        for value in edges.flat_map(|edge| [edge - 1, edge, edge + 1, !edge]).chain((0..200_000).map(|n| n * 499)) {
            let mut out = Out::default();
            out.decimal(value);
            out.signed(value as i64);
            out.padded(value, 6);
            out.hex(value, 1);
            out.hex(value, 8);
            let expected = format!("{value}{}{value:06}{value:x}{value:08x}", value as i64);
            assert_eq!(out.text(), expected.as_bytes());
        }
    }

    #[test]
    fn a_name_ends_at_its_first_nul() {
        for (name, expected) in [(b"ab\0\x01cdefghijklmn", &b"ab"[..]), (b"0123456789abcdef", b"0123456789abcdef")] {
            let mut out = Out::default();
            out.c_string(name);
            assert_eq!(out.text(), expected);
        }
    }
}
