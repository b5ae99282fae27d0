//! The buffer that text is built in, and its fast ways to add numbers and short strings.
//!
//! The buffer is kept longer than its text. Each writer stores a fixed number of bytes, which takes a few instructions
//! and no branch, and then counts only those that belong to the text.

/// A reusable buffer of text.
#[derive(Default)]
pub(super) struct Out {
    bytes: Vec<u8>,
    len: usize,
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

#[inline(always)]
fn eight_hex_digits(value: u32) -> [u8; 8] {
    let value = u64::from(value);
    let value = (value | value << 16) & 0x0000_ffff_0000_ffff;
    let value = (value | value << 8) & 0x00ff_00ff_00ff_00ff;
    let nibbles = (value | value << 4) & (0x0f * ONES);
    let letters = (nibbles + 6 * ONES) >> 4 & ONES;
    (nibbles + ZEROS + letters * u64::from(b'a' - b'9' - 1)).to_be_bytes()
}

impl Out {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn text(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// The text from `start` on.
    pub fn since(&mut self, start: usize) -> &mut [u8] {
        &mut self.bytes[start..self.len]
    }

    #[inline(always)]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    #[inline(always)]
    fn room(&mut self, count: usize) -> &mut [u8] {
        let end = self.len + count;
        if end > self.bytes.len() {
            self.grow(end);
        }
        &mut self.bytes[self.len..end]
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self, needed: usize) {
        self.bytes.resize(needed + 4096, 0);
    }

    /// Adds the first `used` of these bytes.
    #[inline(always)]
    pub fn first<const N: usize>(&mut self, bytes: &[u8; N], used: usize) {
        self.room(N).copy_from_slice(bytes);
        self.len += used;
    }

    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8]) {
        self.room(bytes.len()).copy_from_slice(bytes);
        self.len += bytes.len();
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
        self.room(count).fill(byte);
        self.len += count;
    }

    /// Puts `count` copies of `byte` before the text from `start` on.
    pub fn insert(&mut self, start: usize, byte: u8, count: usize) {
        let end = self.len;
        self.repeat(byte, count);
        self.bytes.copy_within(start..end, start + count);
        self.bytes[start..start + count].fill(byte);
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
        self.padded(value, 1);
    }

    #[inline(always)]
    pub fn signed(&mut self, value: i64) {
        self.first(b"-", usize::from(value < 0));
        self.decimal(value.unsigned_abs());
    }

    /// Adds a value in hexadecimal, with zeros before it to make `digits`, which is from 1 to 16.
    #[inline(always)]
    pub fn hex(&mut self, value: u64, digits: u32) {
        let digits = digits.max((67 - value.leading_zeros()) / 4);
        let value = value << (64 - 4 * digits);
        let room = self.room(16);
        room[..8].copy_from_slice(&eight_hex_digits((value >> 32) as u32));
        room[8..].copy_from_slice(&eight_hex_digits(value as u32));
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
