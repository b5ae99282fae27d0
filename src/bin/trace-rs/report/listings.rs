//! What `report` prints in place of events: the file's tables, and facts about it.

use std::io::Write;

use trace_rs::format::{Endian, TraceOption, id};
use trace_rs::print::{self, EventPattern, Printer, Style};
use trace_rs::schema::{Kallsyms, Printk};
use trace_rs::{Events, Result, Trace};

use super::arguments::Flags;
use crate::input;

/// Lists the formats that do not compile, and tells whether they all do.
pub fn check_events(traces: &[Trace]) -> bool {
    let mut failed = false;
    for trace in traces {
        let printer = Printer::new(trace, Style::default());
        for error in trace.formats().iter().filter_map(|format| printer.check(format).err()) {
            input::warn(error);
            failed = true;
        }
    }
    !failed
}

/// The text of the listing that the flags ask for, if they ask for one.
pub fn chosen(flags: &Flags, traces: &[Trace], style: &Style) -> Result<Option<Vec<u8>>> {
    let (mut text, first) = (Vec::new(), &traces[0]);
    let out = &mut text;
    if flags.page_size {
        writeln!(out, "file page size is {}, and host page size is {}", first.header().page_size, host_page_size())?;
    } else if flags.endian {
        let name = |big: bool| if big { "big" } else { "little" };
        let (file, host) = (name(first.layout().endian == Endian::Big), name(cfg!(target_endian = "big")));
        writeln!(out, "file is {file} endian and host is {host} endian")?;
    } else if flags.events || flags.event.is_some() {
        formats(out, first, flags.event.as_ref().filter(|_| !flags.events))?;
    } else if flags.functions {
        let other = style.kallsyms.clone().map(Kallsyms::parse).transpose()?;
        functions(out, other.as_ref().unwrap_or_else(|| first.kallsyms()))?;
    } else if flags.printk {
        strings(out, first)?;
    } else if flags.event_names {
        let mut names: Vec<_> = first.formats().names().map(|(_, system, name)| (system, name)).collect();
        names.sort_unstable();
        names.iter().try_for_each(|(system, name)| writeln!(out, "{system}:{name}"))?;
    } else if flags.cpus || flags.first_event || flags.last_event {
        traces.iter().try_for_each(|trace| cpus(out, trace, flags))?;
    } else if flags.version || flags.uname || flags.stat {
        let name =
            |trace: &'_ Trace| trace.name().rsplit(std::path::is_separator).next().unwrap_or_default().to_owned();
        let width = traces.iter().map(|trace| name(trace).len()).max().unwrap_or(0);
        for trace in traces {
            if traces.len() > 1 {
                write!(out, "{:>width$}: ", name(trace))?;
            }
            about(out, trace, flags)?;
        }
    } else {
        return Ok(None);
    }
    Ok(Some(text))
}

fn line(out: &mut Vec<u8>, text: &[u8]) {
    out.extend_from_slice(text);
    out.push(b'\n');
}

/// The size of this machine's pages, which Linux hands to every process as `AT_PAGESZ`.
fn host_page_size() -> usize {
    const AT_PAGESZ: usize = 6;
    let vector = std::fs::read("/proc/self/auxv").unwrap_or_default();
    let words: Vec<_> = vector.as_chunks().0.iter().map(|word| usize::from_ne_bytes(*word)).collect();
    words.as_chunks().0.iter().find(|[key, _]| *key == AT_PAGESZ).map_or(4096, |[_, size]| *size)
}

fn formats(out: &mut Vec<u8>, trace: &Trace, pattern: Option<&EventPattern>) -> Result<()> {
    // As in trace-cmd, the tracers' own formats are left to `dump --ftrace-events`.
    let wanted = |system, name| system != "ftrace" && pattern.is_none_or(|pattern| pattern.matches(system, name));
    let mut system = "";
    for format in trace.formats().iter().filter(|format| wanted(&format.system, &format.name)) {
        if std::mem::replace(&mut system, &format.system) != format.system {
            writeln!(out, "\nsystem: {system}")?;
        }
        line(out, &format.text);
    }
    Ok(())
}

/// Lists the printk table line by line, since the kernel repeats addresses in it.
fn strings(out: &mut Vec<u8>, trace: &Trace) -> Result<()> {
    let text = trace.view(id::PRINTK, |view| Ok(view.text(id::PRINTK)?.to_vec())).unwrap_or_default();
    let mut strings = Vec::new();
    for entry in text.split(|&byte| byte == b'\n') {
        strings.extend(Printk::parse(entry.to_vec())?.iter().map(|(address, string)| (address, string.to_vec())));
    }
    strings.sort_unstable();
    for (address, string) in strings {
        write!(out, "{address:016x} ")?;
        line(out, &string);
    }
    Ok(())
}

fn functions(out: &mut Vec<u8>, kallsyms: &Kallsyms) -> Result<()> {
    let symbols: Vec<_> = kallsyms.iter().collect();
    for symbol in symbols.chunk_by(|a, b| a.address == b.address).flat_map(|aliases| aliases.iter().rev()) {
        write!(out, "{:016x} ", symbol.address)?;
        out.extend_from_slice(symbol.name);
        if let Some(module) = symbol.module {
            out.extend([b" [", module, b"]"].concat());
        }
        out.push(b'\n');
    }
    Ok(())
}

fn cpus(out: &mut Vec<u8>, trace: &Trace, flags: &Flags) -> Result<()> {
    writeln!(out, "List of CPUs in {} with data:", trace.name())?;
    let mut listed: Vec<_> = trace.buffers()[0].cpus.iter().map(|extent| extent.cpu).collect();
    listed.sort_unstable();
    for cpu in listed {
        let mut events = Events::new(std::slice::from_ref(trace), |stream| stream.buffer == 0 && stream.cpu == cpu);
        let Some(first) = events.next_readable().map(|event| event.time()) else { continue };
        write!(out, "  {cpu}")?;
        if flags.first_event {
            write!(out, "\tFirst event:{}", print::time_text(trace, first, flags.nanoseconds))?;
        }
        if flags.last_event {
            events.seek_to_end();
            // An error is damage, which the trace lists. The event before it will do.
            let last = std::iter::repeat_with(|| events.previous().map(|event| event.map(|event| event.time())))
                .find_map(Result::ok);
            write!(
                out,
                "\tLast event:{}",
                print::time_text(trace, last.flatten().unwrap_or(first), flags.nanoseconds)
            )?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn about(out: &mut Vec<u8>, trace: &Trace, flags: &Flags) -> Result<()> {
    writeln!(out, "cpus={}", trace.cpus())?;
    if !flags.uname && !flags.version {
        return statistics(out, trace);
    }
    if !flags.version {
        match trace.options_with(&[id::UNAME]).last() {
            Some(TraceOption::Uname(text)) => line(out, text),
            _ => line(out, b" uname was not recorded in this file"),
        }
    }
    match trace.options_with(&[id::VERSION]).last() {
        Some(TraceOption::Version(text)) => line(out, text),
        _ => line(out, b" version was not recorded in this file"),
    }
    Ok(())
}

fn statistics(out: &mut Vec<u8>, trace: &Trace) -> Result<()> {
    writeln!(out, "\nKernel buffer statistics:")?;
    writeln!(out, "  Note: \"entries\" are the entries left in the kernel ring buffer and are not")?;
    writeln!(out, "        recorded in the trace data. They should all be zero.\n")?;
    let before = out.len();
    for option in trace.options_with(&[id::CPUSTAT]) {
        if let TraceOption::CpuStat(text) = option {
            line(out, text);
        }
    }
    let ending: &[u8] = if out.len() == before { b" No stats in this file" } else { b"" };
    line(out, ending);
    let mut extents = vec![(0, 0); if trace.buffers()[0].cpus.is_empty() { 0 } else { trace.cpus() as usize }];
    trace.buffers()[0].cpus.iter().for_each(|extent| extents[extent.cpu as usize] = (extent.offset, extent.size));
    for (cpu, (offset, size)) in extents.into_iter().enumerate() {
        writeln!(out, "CPU{cpu} data recorded at offset={offset:#x}\n    {size} bytes in size")?;
    }
    Ok(())
}
