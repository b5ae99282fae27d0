//! Ring-buffer pages and the headers of their records.

use std::ops::Range;

use byteorder::{BigEndian, ByteOrder, LittleEndian};

use super::{Endian, Layout, Lost};
use crate::{Error, Result, limits};

/// In a page's commit word: the bits that count the bytes of records.
pub(crate) const COMMIT_MASK: u64 = (1 << 27) - 1;
/// In a page's commit word: events were lost before this page.
pub(crate) const EVENTS_LOST: u64 = 1 << 31;
/// In a page's commit word: their number follows the records.
pub(crate) const LOSS_COUNTED: u64 = 1 << 30;

/// The bits of a record's time delta.
pub(crate) const DELTA_BITS: u32 = 27;
/// The bits of a time that an absolute time record carries.
pub(crate) const ABSOLUTE_BITS: u32 = 59;
/// The largest payload whose size fits in the record's type.
pub(crate) const SHORT_PAYLOAD: usize = 112;

/// Record types. Those from 1 to 28 are events with that many words of payload, and 31 is an absolute time.
pub(crate) mod kind {
    pub const LONG_EVENT: u32 = 0;
    pub const PADDING: u32 = 29;
    pub const TIME_EXTEND: u32 = 30;
}

impl Layout {
    /// Bytes before a page's first record.
    pub fn page_header_size(&self) -> usize {
        8 + self.long_size
    }

    /// The largest event payload that a page holds.
    pub fn largest_payload(&self, page_size: usize) -> usize {
        page_size - self.page_header_size() - 8
    }
}

/// Refuses a page size that no kernel has.
pub(crate) fn check_size(page_size: u32) -> Result<()> {
    if page_size < 64 || !page_size.is_multiple_of(4) {
        return Err(Error::damaged(format!("{page_size} is not a page size")));
    }
    limits::check("bytes in a page", page_size.into(), limits::PAGE_BYTES)
}

/// The word that starts a record.
#[inline]
pub(crate) fn record_header(endian: Endian, kind: u32, delta: u32) -> u32 {
    match endian {
        Endian::Little => delta << 5 | kind,
        Endian::Big => kind << DELTA_BITS | delta,
    }
}

/// One page, with its header checked.
#[derive(Clone, Copy, Debug)]
pub struct Page<'a> {
    /// The time that the first record's delta counts from.
    pub time: u64,
    /// What was lost before this page.
    pub lost: Option<Lost>,
    /// The header and the records, as far as they are there.
    used: &'a [u8],
    /// Whether the records go on past the bytes that are there.
    cut: bool,
    layout: Layout,
}

impl<'a> Page<'a> {
    /// Reads the header of a page of `page_size` bytes, of which `bytes` may be only the start.
    pub fn parse(bytes: &'a [u8], page_size: usize, layout: Layout) -> Result<Self> {
        let start = layout.page_header_size();
        let commit = bytes.get(8..start).ok_or_else(|| Error::damaged("a page's header is cut off"))?;
        let commit = layout.endian.unsigned(commit);
        let end = start + (commit & COMMIT_MASK) as usize;
        if end > page_size {
            let claimed = end - start;
            return Err(Error::damaged(format!("a page of {page_size} bytes claims {claimed} bytes of records")));
        }
        let count = bytes.get(end..end + layout.long_size).filter(|_| commit & LOSS_COUNTED != 0);
        let lost = count.map_or(Lost::Uncounted, |count| Lost::Counted(layout.endian.unsigned(count)));
        Ok(Self {
            time: layout.endian.unsigned(&bytes[..8]),
            lost: (commit & EVENTS_LOST != 0).then_some(lost),
            used: &bytes[..end.min(bytes.len())],
            cut: end > bytes.len(),
            layout,
        })
    }

    /// Calls `visit` with each event's raw time and the place of its payload in the page.
    ///
    /// At a bad record it stops with an error; the events before it have been visited.
    #[inline]
    pub fn events(&self, visit: impl FnMut(u64, Range<usize>)) -> Result<()> {
        let stop = match self.layout.endian {
            Endian::Little => self.walk::<LittleEndian>(|word| (word & 31, word >> 5), visit),
            Endian::Big => self.walk::<BigEndian>(|word| (word >> DELTA_BITS, word & COMMIT_MASK as u32), visit),
        };
        match stop {
            _ if self.cut => Err(Error::damaged("a page is cut off")),
            Err(at) => Err(Error::damaged(format!("the record at byte {at} of a page does not fit in it"))),
            Ok(()) => Ok(()),
        }
    }

    #[inline]
    fn walk<B: ByteOrder>(
        &self,
        split: impl Fn(u32) -> (u32, u32),
        mut visit: impl FnMut(u64, Range<usize>),
    ) -> Result<(), usize> {
        let (page, mut time, mut at) = (self.used, self.time, self.layout.page_header_size());
        while at < page.len() {
            let word = |index: usize| page.get(at + 4 * index..at + 4 * index + 4).map(B::read_u32).ok_or(at);
            let (record_kind, delta) = split(word(0)?);
            let long_end = || word(1).map(|length| (at + 4).saturating_add(length as usize));
            let payload = match record_kind {
                1..kind::PADDING => at + 4..at + 4 + 4 * record_kind as usize,
                kind::LONG_EVENT if word(1)? <= 4 => return Err(at),
                kind::LONG_EVENT => at + 8..long_end()?.saturating_add(3) & !3,
                kind::PADDING if delta == 0 => break,
                kind::PADDING => {
                    at = long_end().ok().filter(|&end| end <= page.len()).ok_or(at)?;
                    time = time.wrapping_add(delta.into());
                    continue;
                }
                _ => {
                    let value = u64::from(word(1)?) << DELTA_BITS | u64::from(delta);
                    let base =
                        if record_kind == kind::TIME_EXTEND { time } else { time >> ABSOLUTE_BITS << ABSOLUTE_BITS };
                    (time, at) = (base.wrapping_add(value), at + 8);
                    continue;
                }
            };
            if payload.end > page.len() {
                return Err(at);
            }
            (time, at) = (time.wrapping_add(delta.into()), payload.end);
            visit(time, payload);
        }
        Ok(())
    }
}
