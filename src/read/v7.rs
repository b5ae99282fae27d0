//! The structure of a version 7 file.

use std::collections::BTreeSet;

use super::container::{Body, Buffer, Container, StoredSection};
use super::salvage;
use crate::format::{BufferOption, Codec, CpuExtent, Decoder, RawOption, Version, id, section_name};
use crate::{Error, Result, limits};

/// The smallest options section holds only DONE.
const SMALLEST_OPTIONS: u64 = 14;

pub(super) fn read(file: &mut Container, start: u64) -> Result<()> {
    let word = file.source.array::<8>(start).map_err(|error| error.in_section("file header"))?;
    file.first_options = file.header.endian.unsigned(&word);
    walk_sections(file, start + 8)?;

    let mut chain = Chain::default();
    let followed = chain.follow(file, file.first_options);
    if file.tolerate(followed)?.is_none() {
        for section in file.sections.clone().iter().filter(|section| section.header.id == id::DONE) {
            if chain.seen.insert(section.offset) {
                let read = chain.read_one(file, section.offset);
                file.tolerate(read)?;
            }
        }
    }

    let options = std::mem::take(&mut file.options);
    for option in &options {
        let followed = follow_option(file, option).map_err(|error| error.in_section(section_name(option.id)));
        file.tolerate(followed)?;
    }
    file.options = options;
    salvage::adopt_sections(file)?;

    let stored =
        file.bodies.iter().filter_map(|(_, body)| if let Body::Stored(section) = body { Some(section) } else { None });
    let plain = stored.filter_map(|section| file.sizes(section).ok()).map(|(_, plain)| plain);
    // A section that is too large by itself is refused when it is needed, and costs only itself.
    let size = file.source.size();
    let usable = plain.filter(|&plain| plain <= limits::RESIDENT_BYTES.of(size).min(limits::SECTION_BYTES));
    limits::RESIDENT_BYTES.check("bytes of metadata after decompression", usable.sum(), size)
}

/// Lists the sections that follow each other from `offset`.
fn walk_sections(file: &mut Container, mut offset: u64) -> Result<()> {
    while offset < file.source.size() {
        let section = file.section_at(offset).map_err(|error| error.in_section("section header"));
        let Some(section) = file.tolerate(section)? else { break };
        if section.header.id == id::DONE && section.header.size < SMALLEST_OPTIONS {
            break;
        }
        file.sections.push(section);
        limits::check("sections", file.sections.len() as u64, limits::OPTIONS)?;
        let whole = file.source.check(section.body(), section.header.size);
        file.tolerate(whole.map_err(|error| error.in_section(section_name(section.header.id))))?;
        offset = section.end();
    }
    Ok(())
}

/// The options sections that have been read.
#[derive(Default)]
struct Chain {
    seen: BTreeSet<u64>,
    plain_bytes: u64,
    codec: Codec,
}

impl Chain {
    fn follow(&mut self, file: &mut Container, mut offset: u64) -> Result<()> {
        loop {
            if !self.seen.insert(offset) {
                return Err(Error::damaged("the chain of options sections is a cycle")
                    .in_section("options")
                    .at(offset));
            }
            offset = self.read_one(file, offset)?;
            if offset == 0 {
                return Ok(());
            }
        }
    }

    /// Adds the options of one section, and gives the offset of the next.
    fn read_one(&mut self, file: &mut Container, offset: u64) -> Result<u64> {
        let mut read = || {
            let mut section = expect_section(file, offset, id::DONE)?;
            // The options before a cut are still good.
            section.header.size = section.header.size.min(file.source.size() - section.body());
            let blob = file.blob(&section)?;
            self.plain_bytes += blob.plain_size as u64;
            limits::OPTION_BYTES.check("bytes of options", self.plain_bytes, file.source.size())?;
            let bytes = self.codec.plain_bytes(blob)?;
            let mut input = Decoder::new(&bytes, file.header.endian);
            loop {
                let (id, data) = (input.u16()?, input.counted(4)?);
                file.add_option(id, data)?;
                if id == id::DONE {
                    return Decoder::new(data, file.header.endian).u64();
                }
            }
        };
        read().map_err(|error| error.in_section("options").at(offset))
    }
}

fn expect_section(file: &Container, offset: u64, id: u16) -> Result<StoredSection> {
    let section = file.section_at(offset)?;
    if section.header.id != id {
        return Err(Error::damaged(format!("the section has id {}, not {id}", section.header.id)).at(offset));
    }
    Ok(section)
}

/// Finds the section that an option points to.
fn follow_option(file: &mut Container, option: &RawOption) -> Result<()> {
    let endian = file.header.endian;
    if id::names_section(option.id) {
        let section = expect_section(file, Decoder::new(&option.data, endian).u64()?, option.id)?;
        file.bodies.retain(|(id, _)| *id != option.id);
        file.bodies.push((option.id, Body::Stored(section)));
    } else if matches!(option.id, id::BUFFER | id::BUFFER_TEXT) {
        let BufferOption { offset, name, clock, page_size, cpus } = BufferOption::decode(option, Version::V7, endian)?;
        let section = expect_section(file, offset, option.id);
        // The table of CPUs is enough to read a buffer whose section header is bad.
        let section = file.tolerate(section.map_err(|error| error.in_section(section_name(option.id))))?;
        let compressed = file.header.compression != Default::default()
            && section.is_none_or(|section| section.header.is_compressed());
        let mut buffer = Buffer {
            name,
            clock: Some(clock).filter(|clock| !clock.is_empty()),
            clock_text: None,
            page_size,
            cpus,
            compressed,
            offset,
        };
        if option.id == id::BUFFER {
            file.add_buffer(buffer)?;
        } else if let Some(section) = section {
            buffer.cpus = vec![CpuExtent { cpu: 0, offset: section.body(), size: section.header.size }];
            file.latency = Some(Buffer { page_size: file.header.page_size, ..buffer });
        }
    }
    Ok(())
}
