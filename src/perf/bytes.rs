//! Reading perf's structures, in either byte order.

use crate::symbolize::elf::c_string;

/// The bytes that remain of a structure. Every read is `None` past their end.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bytes<'a> {
    pub rest: &'a [u8],
    pub big_endian: bool,
}

macro_rules! integers {
    ($($name:ident),*) => {$(
        #[inline]
        pub(crate) fn $name(&mut self) -> Option<$name> {
            let (bytes, rest) = self.rest.split_first_chunk()?;
            self.rest = rest;
            Some(if self.big_endian { $name::from_be_bytes(*bytes) } else { $name::from_le_bytes(*bytes) })
        }
    )*};
}

impl<'a> Bytes<'a> {
    pub(crate) fn new(rest: &'a [u8], big_endian: bool) -> Self {
        Self { rest, big_endian }
    }

    /// Bytes from this machine's kernel.
    pub(crate) fn native(rest: &'a [u8]) -> Self {
        Self::new(rest, cfg!(target_endian = "big"))
    }

    integers!(u16, u32, u64);

    /// The next `len` bytes.
    #[inline]
    pub(crate) fn take(&mut self, len: u64) -> Option<Self> {
        let (taken, rest) = self.rest.split_at_checked(usize::try_from(len).ok()?)?;
        self.rest = rest;
        Some(Self { rest: taken, ..*self })
    }

    /// The next `count` 64-bit words.
    #[inline]
    pub(crate) fn take_words(&mut self, count: u64) -> Option<Self> {
        self.take(count.checked_mul(8)?)
    }

    /// What remains after `offset` bytes.
    #[inline]
    pub(crate) fn at(mut self, offset: u64) -> Option<Self> {
        self.take(offset)?;
        Some(self)
    }

    #[inline]
    pub(crate) fn words(mut self) -> impl Iterator<Item = u64> + Clone {
        std::iter::from_fn(move || self.u64())
    }

    /// What remains, up to its first NUL.
    pub(crate) fn c_string(self) -> &'a [u8] {
        c_string(self.rest, 0)
    }

    /// A string stored after its 32-bit length.
    pub(crate) fn string(&mut self) -> Option<String> {
        let len = self.u32()?;
        Some(String::from_utf8_lossy(self.take(len.into())?.c_string()).into_owned())
    }
}
