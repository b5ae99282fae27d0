//! Importing the files of perf and simpleperf.

mod counts;
mod facts;
mod feed;
mod header;
mod host;
mod reader;
mod simpleperf;
mod stream;

use std::cell::RefCell;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::rc::Rc;

use self::facts::Facts;
use self::feed::Feed;
use self::host::RecordedHost;
use self::reader::Reader;
use super::MissingBinary;
use super::attr::flag;
use super::pipeline::Pipeline;
use crate::format::id;
use crate::output::Output;
use crate::profile::{Machine, ProfileWriter};
use crate::symbolize::Search;
use crate::{Error, ErrorKind, Result, limits};

/// What an import found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Imported {
    /// The samples that were stored.
    pub samples: u64,
    /// The counter readings that were stored.
    pub counts: u64,
    /// The records that the kernel had dropped.
    pub lost: u64,
    /// The binaries that had samples but could not be used.
    pub missing: Vec<MissingBinary>,
    /// What the file held that a trace.dat does not carry, such as `branch records`.
    pub left_out: Vec<&'static str>,
    /// Whether the recording does not say which CPU took some samples. They are stored as CPU 0's.
    pub lacks_cpus: bool,
    /// What was wrong with the file. All that was readable has been stored.
    pub damage: Vec<Error>,
}

/// A perf.data to import.
pub enum Input<'a> {
    /// An open file, whose date helps to tell whether a binary has changed since.
    File(File),
    /// Any other source, such as the output of `perf record -o -`.
    Stream(&'a mut dyn Read),
}

/// Turns a perf.data into a self-contained trace.dat. `progress` is told what share of a file has been read.
///
/// Binaries are used only if their build ids match. One that has none in the recording is used if the recording is
/// from this machine and the file has not changed since, or if it is under the sysroot.
pub fn import(input: Input, output: Output, search: &Search, progress: &dyn Fn(f64)) -> Result<Imported> {
    search.check()?;
    let (mut file, stream) = match input {
        Input::File(file) => (Some(file), None),
        Input::Stream(stream) => (None, Some(stream)),
    };
    let meta = file.as_ref().map(File::metadata).transpose()?.filter(|meta| meta.is_file());
    let mut empty = io::empty();
    let source: &mut dyn Read = stream.or(file.as_mut().map(|file| file as _)).unwrap_or(&mut empty);
    let mut start = Vec::new();
    source.take(header::PIPE_HEADER as u64).read_to_end(&mut start)?;
    let (big_endian, is_pipe) = header::sniff(&start)?;
    let mut job = Job { big_endian, file: meta.clone(), search, facts: Facts::default(), damage: Vec::new() };
    if is_pipe {
        let len = meta.map_or(f64::INFINITY, |meta| meta.len() as f64);
        return job.run(source, header::PIPE_HEADER as u64, output, &|done| progress(done as f64 / len));
    }
    // A file's header points to its end, so one that comes through a pipe is put on disk first.
    let spool = |source: &mut dyn Read| {
        let mut spool = tempfile::tempfile()?;
        io::copy(&mut start.chain(source), &mut spool).map(|_| spool)
    };
    let spooled =
        meta.is_none().then(|| spool(source)).transpose().map_err(|error| Error::io("cannot copy the input", error))?;
    let mut file = spooled.or(file).ok_or_else(|| Error::invalid("there is no input"))?;
    let data = header::read(&file, big_endian, &mut job.facts, &mut job.damage)?;
    file.seek(SeekFrom::Start(data.offset.min(i64::MAX as u64)))?;
    job.run(&mut file.take(data.len), data.offset, output, &|done| progress(done as f64 / data.len as f64))
}

struct Job<'a> {
    big_endian: bool,
    file: Option<Metadata>,
    search: &'a Search,
    facts: Facts,
    damage: Vec<Error>,
}

impl Job<'_> {
    fn run(mut self, records: &mut dyn Read, offset: u64, output: Output, progress: &dyn Fn(u64)) -> Result<Imported> {
        let writer = ProfileWriter::new(output, &machine(&self.facts), false)?;
        let facts = Rc::new(RefCell::new(self.facts));
        let host = RecordedHost { facts: facts.clone(), search: self.search.clone(), file: self.file, same_boot: None };
        let pipeline = Pipeline::new(writer, Box::new(host), self.search.clone())?;
        let mut feed = Feed::new(self.big_endian, facts.clone(), pipeline);
        match Reader::new(records, offset, &mut feed).run(progress) {
            Err(error) if error.kind() == ErrorKind::Damaged => self.damage.push(error),
            read => read?,
        }
        feed.finish(offset);
        if let Some((count, at)) = feed.malformed {
            self.damage
                .push(Error::damaged(format!("{count} malformed records were skipped")).in_section("data").at(at));
        }
        if facts.borrow().attrs.is_empty() {
            return Err(self
                .damage
                .pop()
                .unwrap_or_else(|| Error::damaged("the recording ends before it describes an event")));
        }
        let (samples, counts, lost) = (feed.pipeline.samples, feed.counts.stored, feed.pipeline.lost);
        let mut finished = feed.pipeline.finish()?;
        finished.error.map_or(Ok(()), Err)?;
        let facts = facts.borrow();
        finished.writer.set_machine(&machine(&facts));
        finished.writer.add_lines(id::PRINTK, &facts.printk);
        finished.writer.finish()?;
        let left_out = feed.left_out.into_iter().collect();
        Ok(Imported {
            samples,
            counts,
            lost,
            missing: finished.missing,
            left_out,
            lacks_cpus: feed.lacks_cpus,
            damage: self.damage,
        })
    }
}

fn machine(facts: &Facts) -> Machine {
    let clock = match facts.attrs.first().filter(|attr| attr.flag(flag::USE_CLOCKID)).map(|attr| attr.clockid) {
        Some(1) => "mono",
        Some(4) => "mono_raw",
        Some(7) => "boot",
        Some(11) => "tai",
        _ => "perf",
    };
    let word = |name: &Option<String>| {
        name.as_deref().filter(|name| !name.is_empty()).unwrap_or("unknown").replace(char::is_whitespace, "_")
    };
    let names = [&facts.host, &facts.release, &facts.machine];
    let uname = if names.iter().any(|name| name.is_some()) {
        format!("Linux {}", names.map(word).join(" "))
    } else {
        String::new()
    };
    Machine { cpus: facts.cpus.clamp(1, limits::CPUS as u32), clock: clock.into(), uname }
}
