//! Laying out a file of either version around event data that comes CPU by CPU.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use crate::format::{
    Blob, BufferOption, Codec, Compression, CpuExtent, Encoder, Header, MAGIC, RawOption, SectionHeader, Version, id,
    keyword, section_name,
};
use crate::limits::{self, Budget};
use crate::{Error, Result};

/// A buffer that is going to be written.
#[derive(Clone, Debug)]
pub(crate) struct BufferPlan {
    pub name: String,
    pub clock: Option<String>,
    pub page_size: u32,
}

/// Everything in a file but the event data.
pub(crate) struct Plan {
    pub header: Header,
    pub cpus: u32,
    /// The six sections that every file has, in order, and then any others.
    pub sections: Vec<(u16, Blob)>,
    /// The options that hold no offset.
    pub options: Vec<RawOption>,
    /// The top buffer first.
    pub buffers: Vec<BufferPlan>,
    /// Whether the only buffer holds latency text, which comes as the data of CPU 0.
    pub latency: bool,
    /// For a copy, what the pages and their padding may come to.
    pub budget: Option<Budget>,
}

/// Writes a file front to back, and then goes back to fill in offsets, sizes and, last of all, the magic number.
///
/// All options come before the event data, so that a copy that is cut short still has its table of CPUs.
pub(crate) struct FileWriter<'a> {
    out: BufWriter<&'a mut File>,
    at: u64,
    plan: Plan,
    patches: Vec<(u64, Vec<u8>)>,
    /// For each buffer, its option as far as it is known and where that option's payload goes.
    tables: Vec<(BufferOption, u64)>,
    /// How many buffers have been begun.
    begun: usize,
    /// The chunks of the last CPU so far.
    chunks: u32,
    /// For each buffer, where its description is in the strings section.
    descriptions: Vec<u32>,
    plain: PlainSizes,
}

/// What a reader will hold against the size of the file.
#[derive(Default)]
struct PlainSizes {
    metadata: u64,
    data: u64,
    /// The largest chunk of the CPU that is being written, and the sum of those of the CPUs before it.
    largest: u64,
    largest_before: u64,
}

impl<'a> FileWriter<'a> {
    pub fn start(file: &'a mut File, plan: Plan) -> Result<Self> {
        let streams = plan.buffers.len() as u64 * u64::from(plan.cpus);
        limits::check("CPUs in all buffers", streams, limits::STREAMS)?;
        let table = |buffer: &BufferPlan| {
            let clock = buffer.clock.clone().unwrap_or_else(|| "local".to_owned());
            (
                BufferOption {
                    name: buffer.name.clone(),
                    clock,
                    page_size: buffer.page_size,
                    ..BufferOption::default()
                },
                0,
            )
        };
        let (tables, out) = (plan.buffers.iter().map(table).collect(), BufWriter::with_capacity(128 << 10, file));
        let mut writer = Self {
            out,
            at: 0,
            plan,
            patches: vec![],
            tables,
            begun: 0,
            chunks: 0,
            descriptions: vec![],
            plain: PlainSizes::default(),
        };
        let header = writer.plan.header.clone();
        let mut out = writer.encoder();
        out.bytes(&[0; MAGIC.len()]).string((header.version as u8).to_string());
        out.bytes(&[header.endian as u8, header.long_size]).u32(header.page_size);
        match header.version {
            Version::V6 => writer.start_v6(out)?,
            Version::V7 => writer.start_v7(out)?,
        }
        Ok(writer)
    }

    fn start_v6(&mut self, mut out: Encoder) -> Result<()> {
        self.put(&out.take())?;
        let mut options = std::mem::take(&mut self.plan.options);
        for (section, blob) in std::mem::take(&mut self.plan.sections) {
            let data = Codec::default().plain_bytes(blob)?;
            if id::METADATA.contains(&section) {
                self.put(&data)?;
            } else {
                options.push(RawOption { id: id::INLINE + section, data });
            }
        }
        self.put(&out.u32(self.plan.cpus).bytes(keyword::OPTIONS).take())?;
        options.iter().try_for_each(|option| self.put_option(option).map(drop))?;
        (1..self.tables.len()).try_for_each(|buffer| self.reserve_buffer_option(buffer))?;
        self.plan.options = options;
        self.put(&out.u16(id::DONE).take())
    }

    fn start_v7(&mut self, mut out: Encoder) -> Result<()> {
        let compression = self.plan.header.compression;
        self.put(&out.string(compression.name()).string(&self.plan.header.compression_version).u64(0).take())?;
        let first_options = self.at - 8;
        let mut strings = self.encoder();
        let mut described = 0;
        let mut describe = |text: &str| {
            strings.string(text);
            described += text.len() as u32 + 1;
            described - text.len() as u32 - 1
        };

        let mut options = Vec::new();
        for (section, blob) in std::mem::take(&mut self.plan.sections) {
            options.push(RawOption { id: section, data: out.u64(self.at).take() });
            self.put_section(section, describe(section_name(section)), blob)?;
        }
        options.append(&mut self.plan.options);
        let kind = section_name(self.buffer_id());
        self.descriptions =
            self.plan.buffers.iter().map(|buffer| describe(&format!("{kind} {}", buffer.name))).collect();
        let options_description = describe(section_name(id::DONE));
        self.put_section(id::STRINGS, describe(section_name(id::STRINGS)), Blob::plain(strings.take()))?;

        self.patches.push((first_options, out.u64(self.at).take()));
        let section = self.open_section(id::DONE, options_description, false)?;
        options.iter().try_for_each(|option| self.put_option(option).map(drop))?;
        (0..self.tables.len()).try_for_each(|buffer| self.reserve_buffer_option(buffer))?;
        self.put_option(&RawOption { id: id::DONE, data: vec![0; 8] })?;
        self.close_section(section);
        Ok(())
    }

    /// Appends whole pages, compressed as the file is, to a CPU. Buffers and their CPUs must come in order.
    pub fn append(&mut self, buffer: usize, cpu: u32, chunk: &Blob) -> Result<()> {
        if chunk.plain_size == 0 {
            return Ok(());
        }
        while self.begun <= buffer {
            self.next_buffer()?;
        }
        if self.tables[buffer].0.cpus.last().is_none_or(|last| last.cpu != cpu) {
            self.end_cpu();
            self.list_idle_cpus(cpu);
            self.tables[buffer].0.cpus.push(CpuExtent { cpu, offset: self.at, size: 0 });
            if self.is_compressed() {
                self.put(&[0; 4])?;
            }
        }
        self.chunks += 1;
        self.plain.data += chunk.plain_size as u64;
        self.plain.largest = self.plain.largest.max(chunk.plain_size as u64);
        self.spend(chunk.plain_size)?;
        self.put_blob(chunk)
    }

    fn spend(&self, bytes: usize) -> Result<()> {
        self.plan.budget.as_ref().map_or(Ok(()), |budget| budget.spend(bytes))
    }

    /// Data that compresses extremely well is past the limits that a reader sets by a file's size. Padding makes up for that.
    fn pad_to_limits(&mut self, events: u64) -> Result<()> {
        let resident = limits::RESIDENT_BYTES.least_size(self.plain.metadata.max(self.plain.largest_before));
        let least =
            resident.max(limits::EVENT_BYTES.least_size(self.plain.data)).max(limits::EVENTS.least_size(events));
        if self.at < least {
            let start = self.open_section(id::PADDING, 0, false)?;
            self.at += io::copy(&mut io::repeat(0).take(least.saturating_sub(self.at)), &mut self.out)?;
            self.close_section(start);
        }
        Ok(())
    }

    /// Completes a file that holds this many events.
    pub fn finish(mut self, events: u64) -> Result<()> {
        while self.begun < self.tables.len() {
            self.next_buffer()?;
        }
        self.end_buffer();
        self.pad_to_limits(events)?;
        self.patches.push((0, MAGIC.to_vec()));
        let file = self.out.into_inner().map_err(|error| error.into_error())?;
        for (offset, bytes) in &self.patches {
            file.seek(SeekFrom::Start(*offset))?;
            file.write_all(bytes)?;
        }
        Ok(())
    }

    fn next_buffer(&mut self) -> Result<()> {
        if self.begun > 0 {
            self.end_buffer();
        }
        let buffer = self.begun;
        self.begun += 1;
        self.tables[buffer].0.offset = self.at;
        let mut out = self.encoder();
        if self.plan.header.version == Version::V7 {
            self.open_section(self.buffer_id(), self.descriptions[buffer], self.is_compressed())?;
        } else if self.plan.latency {
            out.bytes(keyword::LATENCY);
        } else {
            out.bytes(keyword::FLYRECORD).bytes(&vec![0; 16 * self.plan.cpus as usize]);
            if self.plan.options.iter().any(|option| option.id == id::TRACECLOCK) {
                out.counted(8, format!("[{}]", self.tables[buffer].0.clock).as_bytes());
            }
        }
        self.put(&out.take())?;
        if self.is_compressed() || self.plan.latency {
            return Ok(());
        }
        let page_size = self.tables[buffer].0.page_size.into();
        let padding = (self.at.next_multiple_of(page_size) - self.at) as usize;
        self.spend(padding)?;
        self.put(&vec![0; padding])
    }

    fn end_cpu(&mut self) {
        self.plain.largest_before += std::mem::take(&mut self.plain.largest);
        let (chunks, compressed, mut out) = (std::mem::take(&mut self.chunks), self.is_compressed(), self.encoder());
        if let Some(extent) = self.tables[self.begun - 1].0.cpus.last_mut().filter(|_| chunks > 0) {
            extent.size = self.at - extent.offset;
            self.patches.extend(compressed.then(|| (extent.offset, out.u32(chunks).take())));
        }
    }

    /// Every CPU is listed: trace-cmd's `convert` loses data if there are gaps.
    fn list_idle_cpus(&mut self, before: u32) {
        let listed = &mut self.tables[self.begun - 1].0.cpus;
        listed.extend((listed.len() as u32..before).map(|cpu| CpuExtent { cpu, offset: self.at, size: 0 }));
    }

    fn end_buffer(&mut self) {
        self.end_cpu();
        self.list_idle_cpus(self.plan.cpus);
        let (Header { version, endian, .. }, (table, payload)) =
            (self.plan.header.clone(), self.tables[self.begun - 1].clone());
        if payload != 0 {
            self.patches.push((payload, table.encode(self.buffer_id(), version, endian).data));
        }
        if version == Version::V7 {
            self.close_section(table.offset);
        } else if !self.plan.latency {
            let mut out = self.encoder();
            let rows = table.cpus.iter().fold(&mut out, |out, extent| out.u64(extent.offset).u64(extent.size));
            self.patches.push((table.offset + keyword::FLYRECORD.len() as u64, rows.take()));
        }
    }

    fn reserve_buffer_option(&mut self, buffer: usize) -> Result<()> {
        let cpus = vec![CpuExtent { cpu: 0, offset: 0, size: 0 }; self.plan.cpus as usize];
        let full_size = BufferOption { cpus, ..self.tables[buffer].0.clone() };
        let option = full_size.encode(self.buffer_id(), self.plan.header.version, self.plan.header.endian);
        self.tables[buffer].1 = self.put_option(&option)?;
        Ok(())
    }

    fn buffer_id(&self) -> u16 {
        if self.plan.latency { id::BUFFER_TEXT } else { id::BUFFER }
    }

    fn is_compressed(&self) -> bool {
        self.plan.header.compression != Compression::None
    }

    fn encoder(&self) -> Encoder {
        Encoder::new(self.plan.header.endian)
    }

    fn open_section(&mut self, id: u16, description: u32, compressed: bool) -> Result<u64> {
        let (start, mut out) = (self.at, self.encoder());
        SectionHeader { id, flags: compressed.into(), description, size: 0 }.encode(&mut out);
        self.put(&out.take()).map(|()| start)
    }

    fn close_section(&mut self, start: u64) {
        self.patches.push((start + 8, self.encoder().u64(self.at - start - SectionHeader::SIZE).take()));
    }

    fn put_section(&mut self, section: u16, description: u32, mut blob: Blob) -> Result<()> {
        limits::check("bytes in a section", blob.plain_size as u64, limits::SECTION_BYTES)?;
        self.plain.metadata += blob.plain_size as u64;
        Codec::default().convert(&mut blob, self.plan.header.compression)?;
        let start = self.open_section(section, description, self.is_compressed())?;
        self.put_blob(&blob)?;
        self.close_section(start);
        Ok(())
    }

    fn put_blob(&mut self, blob: &Blob) -> Result<()> {
        debug_assert_eq!(blob.compression, self.plan.header.compression);
        if self.is_compressed() {
            self.put(&self.encoder().u32(blob.bytes.len() as u32).u32(blob.plain_size as u32).take())?;
        }
        self.put(&blob.bytes)
    }

    /// Gives the offset of the payload.
    fn put_option(&mut self, option: &RawOption) -> Result<u64> {
        let size = u32::try_from(option.data.len()).map_err(|_| Error::invalid("an option has more than 4 GiB"))?;
        self.put(&self.encoder().u16(option.true_id()).u32(size).take())?;
        self.put(&option.data).map(|()| self.at - u64::from(size))
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.at += bytes.len() as u64;
        Ok(self.out.write_all(bytes)?)
    }
}
