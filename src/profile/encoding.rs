//! The tables as bytes: segments of varints, each of which adds entries to one table.

use super::tables::{Line, Location, Reuse, Tables, ThreadName};
use super::{Binding, EventInfo, EventKind, FrameId, LocationId, Module, ModuleId, ModuleKind, StackId};
use crate::format::{Blob, Codec, Compression, Decoder, Encoder, Endian, RawOption, id};
use crate::{Error, ErrorKind, Result, limits};

/// Raised only for a change that an older reader would misread. New kinds of segment need none.
pub(super) const VERSION: u32 = 1;

/// The kinds of segment, in the order in which they can refer to each other.
mod tag {
    pub const STRINGS: u64 = 1;
    pub const EVENTS: u64 = 2;
    pub const MODULES: u64 = 3;
    pub const LOCATIONS: u64 = 4;
    pub const FRAMES: u64 = 5;
    pub const STACKS: u64 = 6;
    pub const THREADS: u64 = 7;
    pub const REUSES: u64 = 8;
    pub const NOTES: u64 = 9;
    pub const LOSSES: u64 = 10;
}

const EVENT_KINDS: [EventKind; 4] = [EventKind::Cpu, EventKind::Blocked, EventKind::Other, EventKind::Tracepoint];
const MODULE_KINDS: [ModuleKind; 4] = [ModuleKind::User, ModuleKind::Kernel, ModuleKind::Jit, ModuleKind::Marker];
const BINDINGS: [Binding; 3] = [Binding::Local, Binding::Global, Binding::Weak];

/// Appends varints and counted bytes.
#[derive(Default)]
pub(super) struct Varints(pub Vec<u8>);

impl Varints {
    #[inline]
    pub fn number(&mut self, value: impl Into<u64>) -> &mut Self {
        crate::format::push_varint(&mut self.0, value.into());
        self
    }

    /// `value` as its zigzag distance from `last`, which it then replaces.
    #[inline]
    pub fn step(&mut self, last: &mut u64, value: impl Into<u64>) -> &mut Self {
        let value = value.into();
        let distance = value.wrapping_sub(std::mem::replace(last, value)) as i64;
        self.number((distance << 1 ^ distance >> 63) as u64)
    }

    #[inline]
    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.number(bytes.as_ref().len() as u64).0.extend_from_slice(bytes.as_ref());
        self
    }

    /// A segment of `entries`, unless there are none.
    fn segment<T>(
        &mut self,
        tag: u64,
        entries: impl Iterator<Item = T>,
        mut put: impl FnMut(&mut Self, T) -> &mut Self,
    ) {
        let mut body = Self::default();
        entries.fold(&mut body, &mut put);
        if !body.0.is_empty() {
            self.number(tag).bytes(body.0);
        }
    }
}

/// Takes varints and counted bytes off a slice.
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn number(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let Some(&byte) = self.0.split_off_first() else { break };
            value |= u64::from(byte & 127) << shift;
            if byte < 128 {
                return Ok(value);
            }
        }
        Err(Error::damaged("a number has no end"))
    }

    #[inline]
    pub fn step(&mut self, last: &mut u64) -> Result<u64> {
        let zigzag = self.number()?;
        *last = last.wrapping_add(zigzag >> 1 ^ (zigzag & 1).wrapping_neg());
        Ok(*last)
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let count = self.number()?;
        let mut input = Decoder::new(self.0, Endian::Little);
        input.bytes(count).inspect(|_| self.0 = input.rest())
    }

    pub fn text(&mut self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| Error::damaged("a string is not UTF-8"))
    }

    #[inline]
    fn index(&mut self, entries: usize) -> Result<u32> {
        below(self.number()?, entries)
    }

    fn choice<T: Copy>(&mut self, choices: &[T]) -> Result<T> {
        Ok(choices[self.index(choices.len())? as usize])
    }
}

#[inline]
fn below(index: u64, entries: usize) -> Result<u32> {
    if index >= entries as u64 {
        return Err(Error::damaged(format!("entry {index} is referred to where there are {entries}")));
    }
    Ok(index as u32)
}

/// How many entries of each table have been written, by tag.
pub(super) struct Written([usize; 11]);

impl Default for Written {
    fn default() -> Self {
        // The empty string and the empty stack are never stored.
        Self(std::array::from_fn(|tag| matches!(tag as u64, tag::STRINGS | tag::STACKS).into()))
    }
}

impl Written {
    fn news<'a, T>(&mut self, tag: u64, table: &'a [T]) -> impl Iterator<Item = (&'a T, u32)> + use<'a, T> {
        let first = std::mem::replace(&mut self.0[tag as usize], table.len());
        table[first..].iter().zip(first as u32..)
    }
}

impl Tables {
    /// Appends the entries that are not yet `written`.
    pub fn encode(&self, written: &mut Written, out: &mut Varints) {
        out.segment(tag::STRINGS, written.news(tag::STRINGS, &self.string_ends), |out, (_, id)| {
            out.bytes(self.string(id))
        });
        out.segment(tag::EVENTS, written.news(tag::EVENTS, &self.events), |out, (event, _)| {
            out.bytes(&event.name).number(event.kind as u8).number(event.period_is_time).number(event.frequency);
            out.bytes(&event.attr).number(event.type_id)
        });
        out.segment(tag::MODULES, written.news(tag::MODULES, &self.modules), |out, (module, _)| {
            out.bytes(&module.path).bytes(&module.build_id).number(module.kind as u8)
        });
        out.segment(tag::LOCATIONS, written.news(tag::LOCATIONS, &self.locations), |out, (location, _)| {
            out.number(location.module.0)
                .number(location.function)
                .number(location.offset.wrapping_sub(location.into_function));
            out.number(location.function_size).number(location.binding as u8).number(location.into_function);
            let lines = &self.lines[location.lines.start as usize..location.lines.end as usize];
            lines.iter().fold(out.number(lines.len() as u64), |out, line| {
                out.number(line.function).number(line.file).number(line.line)
            })
        });
        let (mut last_location, mut last_bias) = (0, 0);
        out.segment(tag::FRAMES, written.news(tag::FRAMES, &self.frames), |out, (&(location, address), _)| {
            let bias = address.wrapping_sub(self.locations[location.index()].offset);
            out.step(&mut last_location, location.0).step(&mut last_bias, bias)
        });
        out.segment(tag::STACKS, written.news(tag::STACKS, &self.stacks), |out, (&(callers, frame), id)| {
            out.number(id - callers.0).number(frame.0)
        });
        out.segment(tag::THREADS, written.news(tag::THREADS, &self.threads), |out, (thread, _)| {
            out.number(thread.time).number(thread.pid).number(thread.tid).number(thread.name)
        });
        out.segment(tag::REUSES, written.news(tag::REUSES, &self.reuses), |out, (reuse, _)| {
            out.number(reuse.pid).number(reuse.time).number(reuse.frame.0)
        });
        out.segment(tag::NOTES, written.news(tag::NOTES, &self.notes), |out, (&note, _)| out.number(note));
        out.segment(tag::LOSSES, written.news(tag::LOSSES, &self.losses), |out, (loss, _)| {
            out.number(loss.0).number(loss.1)
        });
    }

    /// Adds the entries of one segment, checking all that they refer to. An unknown kind is passed over.
    pub fn decode_segment(&mut self, tag: u64, body: &[u8], file_size: u64) -> Result<()> {
        let (input, mut last_location, mut last_bias) = (&mut Fields(body), 0, 0);
        while !input.0.is_empty() {
            let strings = self.string_ends.len();
            let entries = match tag {
                tag::STRINGS => self.push_string(input.text()?) as usize,
                tag::EVENTS => {
                    let (name, kind) = (check_label(input.text()?)?.to_owned(), input.choice(&EVENT_KINDS)?);
                    let (period_is_time, frequency) = (input.number()? != 0, input.number()?);
                    let (attr, type_id) = (input.bytes()?.to_vec(), input.index(1 << 16)? as u16);
                    limits::check("kinds of sample", self.events.len() as u64 + 1, limits::SAMPLE_KINDS)?;
                    push(&mut self.events, EventInfo { name, kind, period_is_time, frequency, attr, type_id })
                }
                tag::MODULES => {
                    let (path, build_id) = (input.text()?.to_owned(), input.bytes()?.to_vec());
                    limits::check("modules", self.modules.len() as u64 + 1, limits::MODULES)?;
                    push(&mut self.modules, Module { path, build_id, kind: input.choice(&MODULE_KINDS)? })
                }
                tag::LOCATIONS => {
                    let location = self.decode_location(input)?;
                    push(&mut self.locations, location).max(self.lines.len())
                }
                tag::FRAMES => {
                    let location = LocationId(below(input.step(&mut last_location)?, self.locations.len())?);
                    let address = input.step(&mut last_bias)?.wrapping_add(self.locations[location.index()].offset);
                    push(&mut self.frames, (location, address))
                }
                tag::STACKS => {
                    let callers = (self.stacks.len() as u64).wrapping_sub(input.number()?);
                    let callers = below(callers, self.stacks.len())
                        .map_err(|_| Error::damaged("the tree of stacks has a cycle"))?;
                    push(&mut self.stacks, (StackId(callers), FrameId(input.index(self.frames.len())?)))
                }
                tag::THREADS => {
                    let (time, pid, tid) = (input.number()?, input.number()? as u32, input.number()? as u32);
                    let name = input.index(strings)?;
                    check_label(self.string(name))?;
                    push(&mut self.threads, ThreadName { time, pid, tid, name })
                }
                tag::REUSES => {
                    let (pid, time) = (input.number()? as u32, input.number()?);
                    push(&mut self.reuses, Reuse { pid, time, frame: FrameId(input.index(self.frames.len())?) })
                }
                tag::NOTES => push(&mut self.notes, input.index(strings)?),
                tag::LOSSES => push(&mut self.losses, (input.number()?, input.number()?)),
                _ => return Ok(()),
            };
            limits::check("entries in a table of the profile", entries as u64, limits::TABLE_ENTRIES)?;
            limits::RESIDENT_BYTES.check("bytes in the profile's tables", self.resident_bytes() as u64, file_size)?;
        }
        Ok(())
    }

    fn decode_location(&mut self, input: &mut Fields<'_>) -> Result<Location> {
        let strings = self.string_ends.len();
        let (module, function) = (ModuleId(input.index(self.modules.len())?), input.index(strings)?);
        let (start, function_size, binding) = (input.number()?, input.number()?, input.choice(&BINDINGS)?);
        let (into_function, count, first) = (input.number()?, input.number()?, self.lines.len() as u32);
        limits::check("inline frames at one address", count, limits::STACK_DEPTH)?;
        for _ in 0..count {
            self.lines.push(Line {
                function: input.index(strings)?,
                file: input.index(strings)?,
                line: input.number()? as u32,
            });
        }
        let (offset, lines) = (start.wrapping_add(into_function), first..self.lines.len() as u32);
        Ok(Location { module, offset, function, into_function, function_size, binding, lines })
    }

    /// The PROFILE option. Stock tools refuse compressed options sections, so it compresses itself.
    pub fn to_option(&self) -> Result<RawOption> {
        let (mut plain, mut packed) = (Varints::default(), Vec::new());
        self.encode(&mut Written::default(), &mut plain);
        limits::check("bytes in the profile's tables", plain.0.len() as u64, limits::SECTION_BYTES)?;
        Codec::default().pack(&plain.0, Compression::Zstd, &mut packed)?;
        let data = Encoder::new(Endian::Little).u32(VERSION).u32(plain.0.len() as u32).bytes(&packed).take();
        Ok(RawOption { id: id::PROFILE, data })
    }

    pub fn from_option(data: &[u8], file_size: u64) -> Result<Self> {
        let mut input = Decoder::new(data, Endian::Little);
        check_version(input.u32()?)?;
        let plain_size = input.u32()?;
        limits::check("bytes in the profile's tables", plain_size.into(), limits::SECTION_BYTES)?;
        limits::RESIDENT_BYTES.check("bytes in the profile's tables", plain_size.into(), file_size)?;
        let blob =
            Blob { compression: Compression::Zstd, plain_size: plain_size as usize, bytes: input.rest().to_vec() };
        let plain = Codec::default().plain_bytes(blob)?;
        let (mut tables, mut input) = (Self::default(), Fields(&plain));
        while !input.0.is_empty() {
            tables.decode_segment(input.number()?, input.bytes()?, file_size)?;
        }
        limits::VIEW_BYTES.check("bytes in the names of all frames", tables.spelt_bytes(), file_size)?;
        tables.check_depth().map(|()| tables)
    }

    pub fn check_depth(&self) -> Result<()> {
        let mut depths = vec![0u32; self.stacks.len()];
        for (id, &(callers, frame)) in self.stacks.iter().enumerate().skip(1) {
            depths[id] = depths[callers.index()] + self.location_of(frame).lines.len().max(1) as u32;
            limits::check("frames in a stack", depths[id].into(), limits::STACK_DEPTH)?;
        }
        Ok(())
    }
}

pub(super) fn check_version(version: u32) -> Result<()> {
    if version > VERSION {
        let message = format!(
            "the profile's tables are of version {version}, and this trace-rs reads up to {VERSION}; upgrade it"
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(())
}

fn check_label(name: &str) -> Result<&str> {
    limits::check("bytes in the name of a thread or an event", name.len() as u64, limits::LABEL_BYTES as u64)
        .map(|()| name)
}

fn push<T>(table: &mut Vec<T>, entry: T) -> usize {
    table.push(entry);
    table.len()
}
