//! Finding the data of a version 7 file whose options are lost, by walking it from the start.

use super::chunks::Chunk;
use super::container::{Body, Buffer, Container, StoredSection};
use crate::format::{Compression, CpuExtent, TraceOption, active_clock, id, section_name};
use crate::{Error, Result, limits};

/// Takes in the sections that no option points to.
pub(super) fn adopt_sections(file: &mut Container) -> Result<()> {
    let mut recorded = Recorded::from_options(file);
    let mut nth_buffer = 0;
    for section in file.sections.clone() {
        let section_id = section.header.id;
        let compressed = section.header.is_compressed() && file.header.compression != Compression::None;
        let buffer = |name, cpus| Buffer {
            name,
            clock: recorded.clock.clone(),
            clock_text: None,
            page_size: file.header.page_size,
            cpus,
            compressed,
            offset: section.offset,
        };
        if id::names_section(section_id) && file.body(section_id).is_none() {
            file.bodies.push((section_id, Body::Stored(section)));
        } else if section_id == id::BUFFER_TEXT && file.latency.is_none() {
            let text = CpuExtent { cpu: 0, offset: section.body(), size: section.header.size };
            file.latency = Some(buffer(String::new(), vec![text]));
        } else if section_id == id::BUFFER {
            nth_buffer += 1;
            if file.buffers.iter().any(|known| known.offset == section.offset) {
                continue;
            }
            let mut lost = buffer(String::new(), Vec::new());
            let (name, busy_cpus) = recorded.buffers.get_mut(nth_buffer - 1).map_or_default(std::mem::take);
            lost.name = if name.is_empty() && nth_buffer > 1 { format!("instance{}", nth_buffer - 1) } else { name };
            let spans = if compressed { chunk_spans(file, &section) } else { page_spans(file, &section)? };
            let numbers = if spans.len() <= busy_cpus.len() { busy_cpus } else { (0..spans.len() as u32).collect() };
            lost.cpus = spans
                .iter()
                .zip(numbers)
                .map(|(&(offset, end), cpu)| CpuExtent { cpu, offset, size: end - offset })
                .collect();
            let message = "the table of CPUs is lost, so the CPU numbers are inferred from the order of the data";
            file.note(Error::damaged(message).in_section(section_name(id::BUFFER)).at(section.offset));
            let added = file.add_buffer(lost);
            file.tolerate(added)?;
        }
    }
    // trace-cmd ends a file with the strings, and converts a trace without events to one without a buffer.
    let is_complete = file.sections.last().is_some_and(|last| last.header.id == id::STRINGS);
    if !is_complete && file.latency.is_none() && file.buffers.iter().all(|buffer| buffer.offset == 0) {
        file.note(Error::damaged("the file ends before its event data").at(file.source.size()));
    }
    Ok(())
}

/// What the options that survive say about the buffers.
struct Recorded {
    clock: Option<String>,
    /// The name of each buffer, and the CPUs on which its statistics show events.
    buffers: Vec<(String, Vec<u32>)>,
}

impl Recorded {
    fn from_options(file: &Container) -> Self {
        let (mut clock, mut buffers, mut current, mut cpu) = (None, Vec::new(), (String::new(), Vec::new()), 0);
        for option in file.options.iter().filter(|option| matches!(option.id, id::CPUSTAT | id::TRACECLOCK)) {
            let statistics = match option.decode(file.header.endian) {
                Ok(TraceOption::CpuStat(text)) => String::from_utf8_lossy(text),
                _ => {
                    clock = active_clock(&option.data);
                    continue;
                }
            };
            for line in statistics.lines().filter_map(|line| line.split_once(": ")) {
                match line {
                    ("Buffer", name) => buffers.push(std::mem::replace(&mut current, (name.to_owned(), Vec::new()))),
                    ("CPU", number) => cpu = number.parse().unwrap_or(cpu),
                    ("entries" | "read events", count) if count != "0" && current.1.last() != Some(&cpu) => {
                        current.1.push(cpu)
                    }
                    _ => {}
                }
            }
        }
        buffers.push(current);
        Self { clock, buffers }
    }
}

/// Where a section ends. A writer that was killed leaves its size at 0.
fn section_end(file: &Container, section: &StoredSection) -> u64 {
    let unfinished = section.header.size == 0 && file.sections.last() == Some(section);
    if unfinished { file.source.size() } else { section.end().min(file.source.size()) }
}

/// Each CPU's compressed data: a count and that many chunks, perhaps after padding to a page boundary.
fn chunk_spans(file: &Container, section: &StoredSection) -> Vec<(u64, u64)> {
    let (end, page_size) = (section_end(file, section), u64::from(file.header.page_size));
    let (mut spans, mut at) = (Vec::new(), section.body());
    while at < end && (spans.len() as u64) < limits::CPUS {
        let Ok(count) = file.source.array::<4>(at).map(|word| file.header.endian.unsigned(&word)) else { break };
        let start = at;
        at += 4;
        // A count of 0 was never filled in, and the chunks run to the end.
        for _ in 0..if count == 0 { u64::MAX } else { count } {
            let Some(chunk) = Chunk::at(file, at, u64::MAX).filter(|_| at < end) else { break };
            at = chunk.end();
        }
        if at == start + 4 {
            at = (start + 1).next_multiple_of(page_size);
        } else {
            spans.push((start, at));
        }
    }
    spans
}

/// Each CPU's plain pages. Nothing parts one CPU from the next, but time goes back there.
fn page_spans(file: &Container, section: &StoredSection) -> Result<Vec<(u64, u64)>> {
    let (end, page_size) = (section_end(file, section), u64::from(file.header.page_size));
    let (mut spans, mut last_time) = (Vec::<(u64, u64)>::new(), 0);
    for at in (section.body().next_multiple_of(page_size)..end.saturating_sub(15)).step_by(page_size as usize) {
        let header = file.source.array::<16>(at)?;
        let (time, page_end) = (file.header.endian.unsigned(&header[..8]), end.min(at + page_size));
        let full = spans.len() as u64 == limits::CPUS;
        match spans.last_mut() {
            Some(span) if time >= last_time || header == [0; 16] || full => span.1 = page_end,
            _ => spans.push((at, page_end)),
        }
        last_time = if header == [0; 16] { last_time } else { time };
    }
    Ok(spans)
}
