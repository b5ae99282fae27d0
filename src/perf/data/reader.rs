//! The records of a perf.data, as they come: perf's own are acted on, and the kernel's are sorted.

use std::io::{self, Read};

use zstd::stream::raw::{Decoder, Operation};

use super::counts::cpu_list;
use super::feed::Feed;
use super::stream::{Chunks, Held, Next};
use crate::perf::attr::{Attr, kind::TRACEPOINT};
use crate::perf::bytes::Bytes;
use crate::perf::record::Raw;
use crate::{Error, Result, limits};

/// The types of the records that perf and simpleperf add to the kernel's.
mod kind {
    pub const ATTR: u32 = 64;
    pub const EVENT_TYPE: u32 = 65;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const ID_INDEX: u32 = 69;
    pub const AUXTRACE: u32 = 71;
    pub const THREAD_MAP: u32 = 73;
    pub const CPU_MAP: u32 = 74;
    pub const STAT_CONFIG: u32 = 75;
    pub const STAT: u32 = 76;
    pub const STAT_ROUND: u32 = 77;
    pub const EVENT_UPDATE: u32 = 78;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
    pub const SIMPLEPERF_KALLSYMS: u32 = 32_769;
    pub const SIMPLEPERF_SPLIT: u32 = 32_772;
    pub const SIMPLEPERF_SPLIT_END: u32 = 32_773;
    pub const SIMPLEPERF_EVENT_ID: u32 = 32_774;
    pub const SIMPLEPERF_TRACING_DATA: u32 = 32_777;
}

/// No record compresses to less than a byte, because each has a time of its own.
const RECORD_ALLOWANCE: u64 = 1 << 20;

pub(super) struct Reader<'a> {
    input: &'a mut dyn Read,
    /// The file offset of the first record.
    offset: u64,
    outer: Chunks,
    /// All compressed records together are one zstd stream, and the records inside run across them.
    inner: Chunks,
    decoder: Option<Decoder<'static>>,
    inner_records: u64,
    /// The pieces of a record that simpleperf split.
    pieces: Vec<u8>,
    feed: &'a mut Feed,
}

/// Decompresses one record's share of the stream.
struct Inflate<'a>(&'a mut Decoder<'static>, &'a [u8]);

impl Read for Inflate<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            let status = self.0.run_on_buffers(self.1, into)?;
            self.1 = &self.1[status.bytes_read..];
            if status.bytes_written > 0 || self.1.is_empty() {
                return Ok(status.bytes_written);
            }
        }
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(input: &'a mut dyn Read, offset: u64, feed: &'a mut Feed) -> Self {
        let (outer, inner, pieces) = Default::default();
        Self { input, offset, outer, inner, decoder: None, inner_records: 0, pieces, feed }
    }

    /// Reads to the end, or to damage that hides where the next record starts.
    pub(super) fn run(mut self, progress: &dyn Fn(u64)) -> Result<()> {
        loop {
            let at = self.offset + self.outer.taken;
            let result = match self.outer.next(self.feed.big_endian) {
                Next::Record(held) => self.outer_record(held, at),
                Next::Broken => Err(Error::damaged("a record has no length, so the rest cannot be read")),
                Next::More if self.feed.pipeline.has_failed() => return Ok(()),
                Next::More if self.fill()? => {
                    progress(self.outer.taken);
                    continue;
                }
                Next::More if self.outer.unread().is_empty() && self.inner.unread().is_empty() => return Ok(()),
                Next::More => Err(Error::damaged("the last record is cut short")),
            };
            result.map_err(|error| error.in_section("data").at(at))?;
        }
    }

    fn fill(&mut self) -> Result<bool> {
        self.outer.fill(self.input).map_err(|error| Error::io("cannot read the recording", error))
    }

    /// Passes on the bytes that follow a record without being counted in its length.
    fn payload(&mut self, mut len: u64, mut sink: impl FnMut(&[u8])) -> Result<()> {
        while len > 0 {
            if self.outer.unread().is_empty() && !self.fill()? {
                return Err(Error::damaged("the last record is cut short"));
            }
            let part = len.min(self.outer.unread().len() as u64) as usize;
            sink(&self.outer.unread()[..part]);
            self.outer.skip(part);
            len -= part as u64;
        }
        Ok(())
    }

    #[inline]
    fn outer_record(&mut self, held: Held, at: u64) -> Result<()> {
        let Some(mut raw) = held.raw(self.feed.big_endian) else { return Ok(()) };
        match raw.kind {
            kind::COMPRESSED => self.inflate(raw.body.rest, at),
            kind::COMPRESSED2 => {
                let packed = raw.body.u64().and_then(|len| raw.body.take(len));
                self.inflate(packed.ok_or_else(|| Error::damaged("a compressed record is too short"))?.rest, at)
            }
            kind::AUXTRACE => {
                self.feed.leave_out("processor traces");
                self.payload(raw.body.u64().unwrap_or(0), |_| ())
            }
            // simpleperf puts the data inside the record.
            kind::TRACING_DATA if raw.body.rest.len() <= 8 => {
                let (len, mut data) = (raw.body.u32().unwrap_or(0).into(), Vec::new());
                limits::check("bytes in a section", len, limits::SECTION_BYTES)?;
                self.payload(len, |bytes| data.extend_from_slice(bytes))?;
                let added = self.feed.facts.borrow_mut().add_tracing_data(&data);
                self.feed.check(added, at);
                Ok(())
            }
            _ => self.record(held, at),
        }
    }

    fn inflate(&mut self, packed: &[u8], at: u64) -> Result<()> {
        let mut decoder = self.decoder.take().map_or_else(Decoder::new, Ok)?;
        let mut stream = Inflate(&mut decoder, packed);
        loop {
            let filled = self.inner.fill(&mut stream);
            loop {
                match self.inner.next(self.feed.big_endian) {
                    Next::Record(held) => self.record(held, at)?,
                    Next::Broken => return Err(Error::damaged("a compressed record holds no records")),
                    Next::More => break,
                }
                self.inner_records += 1;
            }
            limits::PERF_RECORD_BYTES.check("decompressed bytes", self.inner.taken, self.outer.taken)?;
            limits::check("decompressed records", self.inner_records, self.outer.taken + RECORD_ALLOWANCE)?;
            if !filled.map_err(|error| Error::damaged(format!("a compressed record cannot be unpacked: {error}")))? {
                break;
            }
        }
        self.decoder = Some(decoder);
        Ok(())
    }

    #[inline]
    fn record(&mut self, held: Held, at: u64) -> Result<()> {
        match held.raw(self.feed.big_endian) {
            Some(raw) if raw.kind >= kind::ATTR => self.tool_record(&raw, at),
            _ => {
                self.feed.kernel_record(held, at);
                Ok(())
            }
        }
    }

    fn tool_record(&mut self, raw: &Raw, at: u64) -> Result<()> {
        let mut body = raw.body;
        let understood = match raw.kind {
            kind::FINISHED_ROUND => {
                self.feed.end_round(at);
                Some(())
            }
            kind::ATTR => {
                let attr = body.at(4).and_then(|mut size| body.take(size.u32()?.max(64).into())).and_then(Attr::parse);
                attr.map(|attr| self.feed.facts.borrow_mut().add_attr(attr, body)).transpose()?
            }
            kind::SIMPLEPERF_SPLIT => {
                limits::check("bytes in a section", self.pieces.len() as u64, limits::SECTION_BYTES)?;
                self.pieces.extend_from_slice(body.rest);
                Some(())
            }
            kind::SIMPLEPERF_SPLIT_END => {
                let whole = std::mem::take(&mut self.pieces);
                Raw::new(Bytes::new(&whole, body.big_endian)).and_then(|raw| self.describe(&raw))
            }
            _ => self.describe(raw),
        };
        self.feed.check(understood, at);
        Ok(())
    }

    /// Takes in a record that describes the recording. `None` if it is malformed.
    fn describe(&mut self, raw: &Raw) -> Option<()> {
        let Feed { facts, counts, pipeline, .. } = &mut *self.feed;
        let (facts, mut body) = (&mut *facts.borrow_mut(), raw.body);
        let text = |bytes: Bytes| String::from_utf8_lossy(bytes.c_string()).into_owned();
        match raw.kind {
            kind::FEATURE => {
                let number = body.u64()?;
                (body.rest.is_empty() || facts.add_feature(number, body).is_some()).then_some(())?;
            }
            kind::BUILD_ID => facts.add_build_id(raw)?,
            kind::EVENT_TYPE => _ = facts.type_names.insert((TRACEPOINT, body.u64()?), text(body)),
            kind::TRACING_DATA | kind::SIMPLEPERF_TRACING_DATA => facts.add_tracing_data(body.at(4)?.rest)?,
            kind::SIMPLEPERF_KALLSYMS => facts.kallsyms = body.at(4)?.c_string().to_vec(),
            kind::ID_INDEX => {
                for _ in 0..body.u64()? {
                    let (id, _ring, cpu, _tid) = (body.u64()?, body.u64()?, body.u64()?, body.u64()?);
                    facts.id_cpus.extend((cpu < limits::CPUS).then_some((id, cpu as u32)));
                }
            }
            kind::SIMPLEPERF_EVENT_ID => {
                for _ in 0..body.u64()? {
                    let (event, id) = (usize::try_from(body.u64()?).ok()?, body.u64()?);
                    facts.ids.extend((event < facts.attrs.len()).then_some((id, event)));
                }
            }
            kind::EVENT_UPDATE => match (body.u64()?, facts.ids.get(&body.u64()?)) {
                (2, Some(&event)) => _ = facts.names.insert(event, text(body)),
                (3, Some(&event)) => counts.own_cpus.extend(cpu_list(body).map(|cpus| (event, cpus))),
                _ => {}
            },
            kind::CPU_MAP => counts.cpus = cpu_list(body).unwrap_or_default(),
            kind::THREAD_MAP => counts.set_threads(body)?,
            kind::STAT_CONFIG => counts.configure(body)?,
            kind::STAT => counts.add(body, facts)?,
            kind::STAT_ROUND => counts.end_round(body, facts, pipeline)?,
            _ => {}
        }
        Some(())
    }
}
