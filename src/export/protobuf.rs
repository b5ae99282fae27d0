//! Protocol buffers, written field by field straight into a reused buffer.

use crate::format::push_varint;

#[derive(Default)]
pub(super) struct Message(pub Vec<u8>);

impl Message {
    /// An integer of any kind but the zigzag ones; a negative one as its two's complement.
    #[inline]
    pub fn number(&mut self, field: u32, value: impl Into<u64>) -> &mut Self {
        push_varint(&mut self.0, u64::from(field) << 3);
        push_varint(&mut self.0, value.into());
        self
    }

    #[inline]
    pub fn bytes(&mut self, field: u32, bytes: impl AsRef<[u8]>) -> &mut Self {
        push_varint(&mut self.0, u64::from(field) << 3 | 2);
        push_varint(&mut self.0, bytes.as_ref().len() as u64);
        self.raw(bytes.as_ref())
    }

    /// A string, which must be UTF-8.
    #[inline]
    pub fn text(&mut self, field: u32, bytes: &[u8]) -> &mut Self {
        if bytes.is_ascii() { self.bytes(field, bytes) } else { self.bytes(field, &*String::from_utf8_lossy(bytes)) }
    }

    /// Fields that are encoded already.
    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn packed(&mut self, field: u32, values: impl Iterator<Item = u64>) -> &mut Self {
        self.nested(field, |list| {
            values.for_each(|value| push_varint(&mut list.0, value));
            list
        })
    }

    /// A message that `body` writes.
    #[inline]
    pub fn nested(&mut self, field: u32, body: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        push_varint(&mut self.0, u64::from(field) << 3 | 2);
        self.0.push(0);
        let start = self.0.len();
        let length = body(self).0.len() - start;
        if length < 128 {
            self.0[start - 1] = length as u8;
        } else {
            self.widen(start, length);
        }
        self
    }

    /// Makes room for a length of several bytes before the body at `start`.
    fn widen(&mut self, start: usize, length: usize) {
        let mut digits = [0; 10];
        push_varint(&mut self.0, length as u64);
        let count = self.0.len() - start - length;
        digits[..count].copy_from_slice(&self.0[start + length..]);
        self.0.pop();
        self.0.copy_within(start..start + length, start - 1 + count);
        self.0[start - 1..][..count].copy_from_slice(&digits[..count]);
    }
}
