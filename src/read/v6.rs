//! The structure of a version 6 file.

use foldhash::HashSet;
use memchr::memmem;

use super::container::{Body, Buffer, Container};
use super::trace::in_buffer;
use crate::format::{BufferOption, CpuExtent, Decoder, MetadataView, Version, active_clock, id, keyword, section_name};
use crate::{Error, Result, limits};

/// The start of the file, read as far as it turns out to be needed: nothing says how long the metadata is.
struct Prefix {
    bytes: Vec<u8>,
    /// How much has been parsed.
    at: usize,
}

impl Prefix {
    /// Runs `parse` on the bytes from `at`, with more of the file each time that it fails. It gives what is left.
    fn parse<T>(&mut self, file: &Container, parse: impl Fn(&[u8]) -> Result<(T, &[u8])>) -> Result<T> {
        loop {
            let have = self.bytes.len() as u64;
            match parse(&self.bytes[self.at..]).map(|(value, rest)| (value, rest.len())) {
                Ok((value, left)) => {
                    self.at = self.bytes.len() - left;
                    return Ok(value);
                }
                Err(error) if have == file.source.size() => return Err(error.at(self.at as u64)),
                Err(error) if have - self.at as u64 >= limits::SECTION_BYTES => {
                    let context = format!("no end within the limit of {} bytes in a section", limits::SECTION_BYTES);
                    return Err(error.context(context).at(self.at as u64));
                }
                Err(_) => {
                    let more = (have / 2).max(128 << 10).min(file.source.size() - have);
                    self.bytes.resize((have + more) as usize, 0);
                    file.source.fill(have, &mut self.bytes[have as usize..])?;
                }
            }
        }
    }
}

pub(super) fn read(file: &mut Container, start: u64) -> Result<()> {
    let mut prefix = Prefix { bytes: file.source.read(0, start)?, at: start as usize };
    read_metadata(file, &mut prefix)?;
    let rest = read_options_and_buffers(file, &mut prefix);
    file.tolerate(rest).map(drop)
}

fn read_metadata(file: &mut Container, prefix: &mut Prefix) -> Result<()> {
    let endian = file.header.endian;
    for section in id::METADATA {
        let start = prefix.at;
        let skipped = prefix.parse(file, |bytes| {
            let mut view = MetadataView::new(bytes, endian);
            view.skip(section).map(|()| ((), view.rest()))
        });
        let whole = file.tolerate(skipped.map_err(|error| error.in_section(section_name(section))))?.is_some();
        if !whole {
            // The events can still be found by the word that follows the count of CPUs.
            let rest = &prefix.bytes[start..];
            let found = [keyword::OPTIONS, keyword::FLYRECORD, keyword::LATENCY]
                .iter()
                .find_map(|word| memmem::find(rest, *word));
            prefix.at += found.map_or(rest.len(), |at| at.saturating_sub(4));
        }
        file.bodies
            .push((section, Body::Read { offset: start as u64, bytes: prefix.bytes[start..prefix.at].to_vec() }));
        if !whole {
            break;
        }
    }
    Ok(())
}

fn read_options_and_buffers(file: &mut Container, prefix: &mut Prefix) -> Result<()> {
    let endian = file.header.endian;
    let counted = prefix.parse(file, |bytes| {
        let mut input = Decoder::new(bytes, endian);
        Ok((input.u32()?, input.rest()))
    });
    let stated_cpus = counted.map_err(|error| error.in_section("count of CPUs"))?;
    file.stated_cpus = Some(stated_cpus);
    if file.source.array(prefix.at as u64).is_ok_and(|word| word == *keyword::OPTIONS) {
        file.first_options = prefix.at as u64;
        let options = read_options(file, prefix).map_err(|error| error.in_section("options"));
        if file.tolerate(options)?.is_none() {
            prefix.at += memmem::find(&prefix.bytes[prefix.at..], keyword::FLYRECORD).unwrap_or(0);
        }
    }

    let start = prefix.at as u64;
    if file.source.array(start).is_ok_and(|word| word == *keyword::LATENCY) {
        let offset = start + keyword::LATENCY.len() as u64;
        let cpus = vec![CpuExtent { cpu: 0, offset, size: file.source.size() - offset }];
        file.latency = Some(Buffer { cpus, offset: start, ..file.buffers[0].clone() });
        return Ok(());
    }
    let cpus = file.option_cpus().filter(|&cpus| u64::from(cpus) <= limits::CPUS).unwrap_or(stated_cpus);
    limits::check("CPUs", cpus.into(), limits::CPUS)?;
    let mut tables = vec![Ok(BufferOption { offset: start, ..BufferOption::default() })];
    let instances = file.options.iter().filter(|option| option.id == id::BUFFER);
    tables.extend(instances.map(|option| BufferOption::decode(option, Version::V6, endian)));
    limits::check("buffers", tables.len() as u64, limits::BUFFERS)?;
    // trace-cmd's `split` lists each instance twice, and leaves the first offset at 0.
    let placed: HashSet<_> =
        tables.iter().flatten().filter(|table| table.offset > 0).map(|table| table.name.clone()).collect();
    tables.retain(|table| !table.as_ref().is_ok_and(|table| table.offset == 0 && placed.contains(&table.name)));
    let has_clock = file.options.iter().any(|option| option.id == id::TRACECLOCK);
    for table in tables {
        let added =
            table.and_then(|table| read_table(file, table, cpus, has_clock)).and_then(|buffer| file.add_buffer(buffer));
        file.tolerate(added.map_err(|error| error.in_section("table of CPUs")))?;
    }
    // Nothing else in this version tells of a cut, unless the events are read.
    let extents = file.buffers.iter().flat_map(|buffer| buffer.cpus.iter().map(move |extent| (buffer, extent)));
    extents.filter(|(_, extent)| extent.size > 0).try_for_each(|(buffer, extent)| {
        file.source.check(extent.offset, extent.size).map_err(|error| in_buffer(error, buffer).on_cpu(extent.cpu))
    })
}

fn read_options(file: &mut Container, prefix: &mut Prefix) -> Result<()> {
    let endian = file.header.endian;
    prefix.parse(file, |bytes| {
        let mut input = Decoder::new(bytes, endian);
        input.bytes(keyword::OPTIONS.len() as u64).map(|_| ((), input.rest()))
    })?;
    loop {
        let offset = prefix.at as u64;
        let option = prefix.parse(file, |bytes| {
            let mut input = Decoder::new(bytes, endian);
            let id = input.u16()?;
            let data = if id == id::DONE { None } else { Some(input.counted(4)?.to_vec()) };
            Ok((data.map(|data| (id, data)), input.rest()))
        })?;
        let Some((id, bytes)) = option else { return Ok(()) };
        file.add_option(id, &bytes)?;
        if id::holds_section(id) {
            file.bodies.push((id - id::INLINE, Body::Read { offset, bytes }));
        }
    }
}

fn read_table(file: &Container, table: BufferOption, cpus: u32, has_clock: bool) -> Result<Buffer> {
    let (endian, offset) = (file.header.endian, table.offset);
    if offset == 0 {
        return Err(Error::damaged(format!(
            "the instance {:?} is listed, but its events were never written",
            table.name
        )));
    }
    if file.source.array(offset)? != *keyword::FLYRECORD {
        return Err(Error::damaged("the word flyrecord is missing").at(offset));
    }
    let start = offset + keyword::FLYRECORD.len() as u64;
    let rows = file.source.read(start, 16 * u64::from(cpus))?;
    let extent = |(row, cpu): (&[u8; 16], u32)| CpuExtent {
        cpu,
        offset: endian.unsigned(&row[..8]),
        size: endian.unsigned(&row[8..]),
    };
    let after = file.source.read_up_to(start + rows.len() as u64, if has_clock { 256 } else { 0 })?;
    let clock_text = Decoder::new(&after, endian).counted(8).ok();
    Ok(Buffer {
        name: table.name,
        clock: clock_text.and_then(active_clock),
        clock_text: clock_text.map(|text| String::from_utf8_lossy(crate::format::until_nul(text)).into_owned()),
        page_size: file.header.page_size,
        cpus: rows.as_chunks().0.iter().zip(0..).map(extent).collect(),
        compressed: false,
        offset,
    })
}
