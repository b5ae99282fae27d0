//! Copying chosen runs of events, and all metadata, to a new file.

use super::Target;
use crate::format::{Blob, Codec, Compression, Lost, Metadata, MetadataView, RawOption, TraceOption, Version, id};
use crate::output::Output;
use crate::read::{Piece, Place};
use crate::write::{BufferPlan, FileWriter, PageBuilder, Plan, Settings};
use crate::{ErrorKind, Event, Events, Result, Trace, limits, parallel, schema, validate};

/// A run of one CPU's events, and the buffer that it goes to.
pub(super) struct Part {
    buffer: usize,
    cpu: u32,
    pieces: Box<dyn Iterator<Item = Piece> + Send>,
}

impl Part {
    /// What each stream of `events` has passed since `starts`. `buffer` maps the input's buffers to the output's.
    pub fn between(events: &Events, starts: &[Place], buffer: impl Fn(usize) -> usize) -> Vec<Self> {
        let streams = events.streams().zip(events.places()).enumerate();
        let part = |(index, (stream, end)): (usize, (crate::read::Stream, Place))| Self {
            buffer: buffer(stream.buffer),
            cpu: stream.cpu,
            pieces: Box::new(events.pieces(index, starts[index], end)),
        };
        streams.map(part).collect()
    }
}

/// Writes a file whose buffers are `buffers`: each the place of one of the input's, if it has one, and a name.
pub(super) fn copy(
    trace: &Trace,
    mut output: Output,
    target: &Target,
    buffers: &[(Option<usize>, String)],
    mut parts: Vec<Part>,
) -> Result<()> {
    trace.check_data_size()?;
    parts.sort_by_key(|part| (part.buffer, part.cpu));
    let plan = plan(trace, target, buffers);
    let (compression, page_sizes) =
        (plan.header.compression, plan.buffers.iter().map(|buffer| buffer.page_size as usize).collect::<Vec<_>>());
    let write = || {
        let mut file = FileWriter::start(output.seekable()?, plan)?;
        let mut codec = Codec::default();
        trace.latency_text(|text| {
            let mut blob = Blob::plain(text.to_vec());
            codec.convert(&mut blob, compression)?;
            file.append(0, 0, &blob)
        })?;
        let events = copy_events(trace, parts, &page_sizes, &Target { compression, ..target.clone() }, &mut file)?;
        file.finish(events)
    };
    write().map_err(|error| output.failure(error))?;
    output.commit()
}

fn plan(trace: &Trace, target: &Target, buffers: &[(Option<usize>, String)]) -> Plan {
    let clock = trace.clock_name().filter(|clock| clock.len() <= limits::LABEL_BYTES);
    let buffer_plan = |(from, name): &(Option<usize>, String)| {
        let source = &trace.buffers()[from.unwrap_or(0)];
        BufferPlan {
            name: name.clone(),
            clock: source.clock.clone().or_else(|| clock.clone()),
            page_size: source.page_size,
        }
    };
    let mut buffers: Vec<_> =
        buffers.iter().take(if trace.is_latency() { 1 } else { usize::MAX }).map(buffer_plan).collect();
    if target.version == Version::V6 {
        // That version has one page size, so smaller pages are repacked. trace-cmd reads the top buffer by TRACECLOCK.
        let largest = buffers.iter().map(|buffer| buffer.page_size).fold(0, u32::max);
        buffers.iter_mut().for_each(|buffer| buffer.page_size = largest);
        buffers[0].clock = clock.clone().or(buffers[0].clock.take());
    }
    let Target { version, compression, .. } = *target;
    let settings = Settings {
        version,
        compression,
        layout: trace.layout(),
        page_size: buffers[0].page_size,
        ..Settings::default()
    };
    let header = crate::format::Header { long_size: trace.header().long_size, ..settings.header() };
    let sections = sections(trace, &settings, target.only_valid_records);
    let options = options(trace, version, clock).chain(target.extra_options.iter().cloned()).collect();
    let budget = Some(limits::OUTPUT_BYTES.budget("bytes of output", trace.size()));
    Plan { header, cpus: trace.cpus(), sections, options, buffers, latency: trace.is_latency(), budget }
}

/// The metadata sections, still compressed where they can stay so. A damaged one is made anew of what it yielded.
fn sections(trace: &Trace, settings: &Settings, repairs: bool) -> Vec<(u16, Blob)> {
    let (compression, lacks_formats) = (settings.header().compression, repairs && trace.formats_are_damaged());
    let (mut codec, mut plain) = (Codec::default(), Vec::new());
    let mut sound = |section| {
        let stored = trace
            .stored_section(section)
            .filter(|_| !(lacks_formats && matches!(section, id::FTRACE_EVENTS | id::EVENT_FORMATS)))?;
        let mut check = || {
            let is_plain = stored.compression == Compression::None;
            let body = if is_plain { &stored.bytes } else { codec.unpack(&stored, &mut plain).map(|()| &plain)? };
            let mut view = MetadataView::new(body, settings.layout.endian);
            match section {
                id::HEADER_INFO => schema::kernel_long_size(view.headers()?[0], settings.layout).map(drop),
                _ => view.skip(section),
            }?;
            // Version 6 has no sizes of sections, so nothing may follow their contents.
            Ok(body.len() - if id::METADATA.contains(&section) { view.rest().len() } else { 0 })
        };
        let size = trace.tolerate(check().map_err(|error| trace.locate(section, error)))?;
        if size == stored.plain_size && stored.compression == compression {
            return Some(stored);
        }
        let mut body = if stored.compression == Compression::None { stored.bytes } else { std::mem::take(&mut plain) };
        body.truncate(size);
        Some(Blob::plain(body))
    };
    let spares = std::cell::LazyCell::new(|| {
        let mut metadata = Metadata::default();
        trace.formats().iter().for_each(|format| metadata.add_format(&format.system, format.text.clone()));
        let counts = if lacks_formats { trace.count_events() } else { Vec::new() };
        let lost = |&id: &u16| {
            counts.get(usize::from(id)) > Some(&0) && trace.formats().get(id).is_none() && !validate::is_ftrace_own(id)
        };
        (0..=u16::MAX).filter(lost).for_each(|id| metadata.add_format("unknown", stand_in_format(id)));
        metadata.sections(settings.layout, settings.page_size)
    });
    let remade = |section| spares.iter().find(|(id, _)| *id == section).cloned();
    let all = id::METADATA.into_iter().chain([id::BTF_FILE, id::MODULES_FILE]);
    all.filter_map(|section| match sound(section) {
        Some(blob) => Some((section, blob)),
        None if id::METADATA.contains(&section) => remade(section),
        None => None,
    })
    .collect()
}

/// A format for events whose own is lost, so that their times, tasks and bytes can still be read.
fn stand_in_format(id: u16) -> String {
    schema::format_text(&format!("type_{id}"), id, &[("u8 data[]", 0, false)], r#""[format lost]""#)
}

/// The options that are sound and hold no offset. Version 7 has only options for the clock and the count of CPUs.
fn options(trace: &Trace, version: Version, clock: Option<String>) -> impl Iterator<Item = RawOption> {
    let endian = trace.layout().endian;
    let count = TraceOption::CpuCount(trace.cpus()).encode(endian);
    let has_count = trace.raw_options().iter().any(|option| option.true_id() == id::CPUCOUNT);
    let added = (!has_count && version == Version::V7).then(|| count.clone());
    let sound = move |option: &&RawOption| match validate::check_option(option, trace) {
        Err(error) if error.kind() == ErrorKind::Damaged => trace.tolerate(Err(error)).unwrap_or(false),
        _ => true,
    };
    let kept = trace.raw_options().iter().filter(|option| !id::is_structure(option.id)).filter(sound);
    let updated =
        kept.map(move |option| match (option.true_id(), clock.as_ref().filter(|_| option.id == id::TRACECLOCK)) {
            (id::CPUCOUNT, _) => count.clone(),
            (_, Some(clock))
                if version == Version::V7 && crate::format::active_clock(&option.data).as_ref() != Some(clock) =>
            {
                TraceOption::TraceClock(format!("[{clock}]\n").as_bytes()).encode(endian)
            }
            _ => option.clone(),
        });
    updated.chain(added)
}

/// Pieces of one CPU in a row, and the chunks that they become.
#[derive(Default)]
struct Job {
    buffer: usize,
    cpu: u32,
    pieces: Vec<Piece>,
    codec: Codec,
    pages: Vec<u8>,
    chunks: Vec<Blob>,
    /// How many of `chunks` are in use. The others keep their memory.
    filled: usize,
    events: u64,
}

/// Gives the number of events.
fn copy_events(
    trace: &Trace,
    parts: Vec<Part>,
    page_sizes: &[usize],
    target: &Target,
    file: &mut FileWriter<'_>,
) -> Result<u64> {
    let chunk_size = Settings::chunk_size(parts.len());
    let mut parts = parts.into_iter().peekable();
    let fill = |job: &mut Job| {
        job.pieces.clear();
        while let Some(part) = parts.peek_mut() {
            (job.buffer, job.cpu) = (part.buffer, part.cpu);
            let mut size = 0;
            while size < chunk_size
                && let Some(piece) = part.pieces.next()
            {
                size += piece.plain_size().max(page_sizes[part.buffer]);
                job.pieces.push(piece);
            }
            if !job.pieces.is_empty() {
                return Ok(true);
            }
            parts.next();
        }
        Ok(false)
    };
    let work = |job: &mut Job| job.run(trace, page_sizes[job.buffer], target);
    let mut events = 0;
    let sink = |job: &mut Job| {
        events += std::mem::take(&mut job.events);
        job.chunks[..job.filled].iter().try_for_each(|chunk| file.append(job.buffer, job.cpu, chunk))
    };
    parallel::ordered(Job::default, || (), fill, work, sink).map(|()| events)
}

impl Job {
    fn run(&mut self, trace: &Trace, page_size: usize, target: &Target) -> Result<()> {
        let compression = target.compression;
        let valid = |event: &Event<'_>| !target.only_valid_records || validate::is_valid(event);
        self.filled = 0;
        let pieces = std::mem::take(&mut self.pieces);
        for piece in &pieces {
            let loaded = piece.load();
            self.events += loaded.most_events() as u64;
            match loaded
                .whole_pages(page_size)
                .filter(|_| !target.only_valid_records || loaded.events().all(|event| valid(&event)))
            {
                Some(_) if compression != Compression::None && piece.compression() == compression => {
                    self.pack(compression)?;
                    piece.read_stored(next_chunk(&mut self.chunks, &mut self.filled))?;
                }
                Some(pages) => self.pages.extend_from_slice(pages),
                None => {
                    let mut builder = PageBuilder::new(trace.layout(), page_size);
                    for event in loaded.events() {
                        event.lost().into_iter().for_each(|lost| builder.lose(lost));
                        if valid(&event) {
                            builder.push(event.time(), event.data(), &mut self.pages)?;
                        } else {
                            builder.lose(Lost::Counted(1));
                        }
                        // An event can take a page of its own, if it follows a loss or a step back in time.
                        limits::check("bytes in a chunk", (self.pages.len() + page_size) as u64, limits::CHUNK_BYTES)?;
                    }
                    builder.flush(&mut self.pages);
                }
            }
        }
        self.pieces = pieces;
        self.pack(compression)
    }

    /// Makes a chunk of the pages so far.
    fn pack(&mut self, compression: Compression) -> Result<()> {
        if self.pages.is_empty() {
            return Ok(());
        }
        let chunk = next_chunk(&mut self.chunks, &mut self.filled);
        (chunk.compression, chunk.plain_size) = (compression, self.pages.len());
        match compression {
            Compression::None => std::mem::swap(&mut self.pages, &mut chunk.bytes),
            _ => self.codec.pack(&self.pages, compression, &mut chunk.bytes)?,
        }
        self.pages.clear();
        Ok(())
    }
}

fn next_chunk<'a>(chunks: &'a mut Vec<Blob>, filled: &mut usize) -> &'a mut Blob {
    *filled += 1;
    chunks.resize_with(chunks.len().max(*filled), Blob::default);
    &mut chunks[*filled - 1]
}
