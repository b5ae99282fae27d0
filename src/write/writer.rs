//! Writing a trace from events.

use std::io::{Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

use super::{BufferPlan, FileWriter, PageBuilder, Plan};
use crate::format::{Blob, Codec, Compression, Endian, Header, Layout, Lost, Metadata, TraceOption, Version, id, page};
use crate::output::Output;
use crate::{Error, Result, limits};

/// The form of a new file. The default is version 7 with zstd, little endian, 8-byte longs and 4 KiB pages.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The version of the container. Version 6 is never compressed.
    pub version: Version,
    /// How to compress.
    pub compression: Compression,
    /// The byte order and `long` size that the events' payloads have.
    pub layout: Layout,
    /// Bytes in a page of the top buffer.
    pub page_size: u32,
    /// The number of CPUs. It grows if events come on higher ones.
    pub cpus: u32,
    /// The clock of the top buffer, such as `mono`.
    pub clock: String,
}

impl Default for Settings {
    fn default() -> Self {
        let layout = Layout { endian: Endian::Little, long_size: 8 };
        Self {
            version: Version::V7,
            compression: Compression::Zstd,
            layout,
            page_size: 4096,
            cpus: 1,
            clock: "local".into(),
        }
    }
}

impl Settings {
    pub(crate) fn header(&self) -> Header {
        let compression = if self.version == Version::V6 { Compression::None } else { self.compression };
        Header {
            version: self.version,
            endian: self.layout.endian,
            long_size: self.layout.long_size as u8,
            page_size: self.page_size,
            compression,
            compression_version: compression.version().to_owned(),
        }
    }

    /// The plain bytes to put in a chunk. A reader holds one chunk of each stream, so many streams get smaller ones.
    pub(crate) fn chunk_size(streams: usize) -> usize {
        ((8 << 20) / streams.max(1)).clamp(16 << 10, 128 << 10)
    }
}

/// A buffer of a [`Writer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferId(usize);

impl BufferId {
    /// The top buffer.
    pub const TOP: Self = Self(0);
}

/// One CPU of one buffer.
struct CpuData {
    builder: PageBuilder,
    /// Full pages that are not yet a chunk.
    pages: Vec<u8>,
    /// The offset in the spool, stored size and plain size of each chunk.
    chunks: Vec<(u64, u32, u32)>,
}

/// Writes a trace.dat. Events wait in a scratch file, so memory does not grow with their number.
///
/// Nothing appears at the output until [`finish`](Self::finish) succeeds.
pub struct Writer {
    output: Output,
    settings: Settings,
    buffers: Vec<(BufferPlan, Vec<CpuData>)>,
    spool: Spool,
    events: u64,
}

struct Spool {
    file: SpooledTempFile,
    size: u64,
    compression: Compression,
    codec: Codec,
    packed: Vec<u8>,
}

impl Writer {
    /// Starts a file.
    pub fn new(output: Output, settings: Settings) -> Result<Self> {
        if !matches!(settings.layout.long_size, 4 | 8) {
            return Err(Error::invalid("a long has 4 or 8 bytes"));
        }
        limits::check("CPUs", settings.cpus.into(), limits::CPUS)?;
        let file = tempfile::spooled_tempfile_in(4 << 20, output.scratch_folder());
        let spool = Spool {
            file,
            size: 0,
            compression: settings.header().compression,
            codec: Codec::default(),
            packed: Vec::new(),
        };
        let mut writer = Self { output, settings: settings.clone(), buffers: Vec::new(), spool, events: 0 };
        writer.add_buffer("", &settings.clock, settings.page_size)?;
        Ok(writer)
    }

    /// Replaces the number of CPUs and the clock that the settings gave.
    pub(crate) fn set_machine(&mut self, cpus: u32, clock: &str) -> Result<()> {
        limits::check("CPUs", cpus.into(), limits::CPUS)?;
        self.settings.cpus = self.settings.cpus.max(cpus);
        limits::check("bytes in the name of a clock", clock.len() as u64, limits::LABEL_BYTES as u64)?;
        if !clock.is_empty() {
            (self.settings.clock, self.buffers[0].0.clock) = (clock.to_owned(), Some(clock.to_owned()));
        }
        Ok(())
    }

    /// Adds an instance. In version 6 its pages must be of the top buffer's size.
    pub fn add_buffer(&mut self, name: &str, clock: &str, page_size: u32) -> Result<BufferId> {
        page::check_size(page_size).map_err(|error| Error::invalid(error.to_string()))?;
        if self.settings.version == Version::V6 && page_size != self.settings.page_size {
            return Err(Error::invalid("all buffers of a version 6 file have one page size"));
        }
        if self.buffers.iter().any(|(buffer, _)| buffer.name == name)
            || name.contains('\0')
            || name.len() > limits::LABEL_BYTES
        {
            return Err(Error::invalid(format!("{name:?} cannot name another buffer")));
        }
        limits::check("buffers", self.buffers.len() as u64 + 1, limits::BUFFERS)?;
        self.buffers.push((BufferPlan { name: name.to_owned(), clock: Some(clock.to_owned()), page_size }, Vec::new()));
        Ok(BufferId(self.buffers.len() - 1))
    }

    /// Adds an event, whose payload starts with the common fields. Each CPU's events should come in time order.
    pub fn event(&mut self, buffer: BufferId, cpu: u32, time: u64, payload: &[u8]) -> Result<()> {
        let chunk_size = Settings::chunk_size(self.buffers.len() * self.settings.cpus as usize);
        let data = cpu_data(&mut self.buffers, &mut self.settings, buffer, cpu)?;
        data.builder.push(time, payload, &mut data.pages)?;
        self.events += 1;
        if data.pages.len() >= chunk_size {
            self.spool.add(data).map_err(|error| self.output.failure(error))?;
        }
        Ok(())
    }

    /// Marks a loss before the CPU's next event. The count is left out if that event fills a page.
    pub fn lost(&mut self, buffer: BufferId, cpu: u32, lost: Lost) -> Result<()> {
        cpu_data(&mut self.buffers, &mut self.settings, buffer, cpu).map(|data| data.builder.lose(lost))
    }

    /// Writes the file and puts it in its place. TRACECLOCK is added unless `metadata` has it, and CPUCOUNT is set.
    pub fn finish(mut self, mut metadata: Metadata) -> Result<()> {
        let Settings { layout, page_size, mut cpus, .. } = self.settings;
        if let Some(option) = metadata.options.iter().find(|option| id::is_structure(option.id)) {
            return Err(Error::invalid(format!(
                "option {} describes the file's structure, and only the writer adds it",
                option.id
            )));
        }
        for option in metadata.options.extract_if(.., |option| option.true_id() == id::CPUCOUNT) {
            if let Ok(TraceOption::CpuCount(count)) = option.decode(layout.endian) {
                cpus = cpus.max(count);
            }
        }
        limits::check("CPUs", cpus.into(), limits::CPUS)?;
        if !metadata.options.iter().any(|option| option.id == id::TRACECLOCK) {
            let clock = format!("[{}]\n", self.settings.clock);
            metadata.options.insert(0, TraceOption::TraceClock(clock.as_bytes()).encode(layout.endian));
        }
        metadata.options.insert(0, TraceOption::CpuCount(cpus).encode(layout.endian));
        let (buffers, data): (Vec<_>, Vec<_>) = self.buffers.into_iter().unzip();
        let options = std::mem::take(&mut metadata.options);
        let sections = metadata.sections(layout, page_size);
        drop(metadata);
        let plan =
            Plan { header: self.settings.header(), cpus, sections, options, buffers, latency: false, budget: None };
        let write = || {
            let (mut file, mut blob) = (FileWriter::start(self.output.seekable()?, plan)?, Blob::default());
            for (buffer, cpus) in data.into_iter().enumerate() {
                for (mut data, cpu) in cpus.into_iter().zip(0..) {
                    data.builder.flush(&mut data.pages);
                    self.spool.add(&mut data)?;
                    for &chunk in &data.chunks {
                        self.spool.read(chunk, &mut blob)?;
                        file.append(buffer, cpu, &blob)?;
                    }
                }
            }
            file.finish(self.events)
        };
        write().map_err(|error| self.output.failure(error))?;
        self.output.commit()
    }
}

fn cpu_data<'a>(
    buffers: &'a mut [(BufferPlan, Vec<CpuData>)],
    settings: &mut Settings,
    buffer: BufferId,
    cpu: u32,
) -> Result<&'a mut CpuData> {
    let (plan, cpus) = buffers.get_mut(buffer.0).ok_or_else(|| Error::invalid("the buffer is another writer's"))?;
    if cpus.len() <= cpu as usize {
        limits::check("CPUs", u64::from(cpu) + 1, limits::CPUS)?;
        let builder = || PageBuilder::new(settings.layout, plan.page_size as usize);
        cpus.resize_with(cpu as usize + 1, || CpuData { builder: builder(), pages: Vec::new(), chunks: Vec::new() });
        settings.cpus = settings.cpus.max(cpu + 1);
    }
    Ok(&mut cpus[cpu as usize])
}

impl Spool {
    /// Makes a chunk of a CPU's full pages.
    fn add(&mut self, data: &mut CpuData) -> Result<()> {
        if !data.pages.is_empty() {
            self.codec.pack(&data.pages, self.compression, &mut self.packed)?;
            self.file.seek(SeekFrom::Start(self.size))?;
            self.file.write_all(&self.packed)?;
            data.chunks.push((self.size, self.packed.len() as u32, data.pages.len() as u32));
            self.size += self.packed.len() as u64;
            data.pages.clear();
        }
        Ok(())
    }

    fn read(&mut self, (offset, stored, plain): (u64, u32, u32), blob: &mut Blob) -> Result<()> {
        (blob.compression, blob.plain_size) = (self.compression, plain as usize);
        blob.bytes.resize(stored as usize, 0);
        self.file.seek(SeekFrom::Start(offset))?;
        Ok(self.file.read_exact(&mut blob.bytes)?)
    }
}
