//! `dump`: a file's structure, in trace-cmd's layout.

use std::io::Write;
use std::process::ExitCode;

use trace_rs::format::{BufferOption, Codec, Decoder, Endian, RawOption, TraceOption, Version, id, until_nul};
use trace_rs::profile::Quality;
use trace_rs::read::StoredSection;
use trace_rs::{Result, Trace};

use crate::input::{self, Input};
use crate::terminal::Stdout;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Check every section, page and record
    #[arg(short, long)]
    validate: bool,
    /// Show everything
    #[arg(long)]
    all: bool,
    /// Show the size of each part, and a profile's quality [default]
    #[arg(long)]
    summary: bool,
    /// Show the description of a page's header
    #[arg(long)]
    head_page: bool,
    /// Show the description of a record's header
    #[arg(long)]
    head_event: bool,
    /// Show the formats of ftrace's own events
    #[arg(long)]
    ftrace_events: bool,
    /// Show the event systems
    #[arg(long)]
    systems: bool,
    /// Show the formats of the other events
    #[arg(long)]
    events: bool,
    /// Show the kernel's symbols
    #[arg(long)]
    kallsyms: bool,
    /// Show the kernel's constant strings
    #[arg(long)]
    printk: bool,
    /// Show the names of tasks
    #[arg(long)]
    cmd_lines: bool,
    /// Show the kernel's modules
    #[arg(long)]
    modules: bool,
    /// Show the options, PID_SYMBOLS among them
    #[arg(long)]
    options: bool,
    /// Show where each CPU's data is
    #[arg(long)]
    flyrecord: bool,
    /// Show the clock
    #[arg(long)]
    clock: bool,
    /// Show the descriptions of sections
    #[arg(long)]
    strings: bool,
    /// Show the sections
    #[arg(long)]
    sections: bool,
    /// trace-cmd's log level; there is no log to make longer here
    #[arg(long, value_name = "LEVEL", num_args = 0..=1, require_equals = true)]
    verbose: Option<Option<String>>,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let mut parts = [
        &mut args.summary,
        &mut args.head_page,
        &mut args.head_event,
        &mut args.ftrace_events,
        &mut args.systems,
        &mut args.events,
        &mut args.kallsyms,
        &mut args.printk,
        &mut args.cmd_lines,
        &mut args.modules,
        &mut args.options,
        &mut args.flyrecord,
        &mut args.clock,
        &mut args.strings,
        &mut args.sections,
    ];
    parts.iter_mut().for_each(|part| **part |= args.all);
    args.summary |= !parts.iter().any(|part| **part) && !args.validate;

    let trace = input::open(args.input.path())?;
    let mut dump = Dump { trace: &trace, show: &args, out: Stdout::new(), strings: Vec::new() };
    dump.file()?;
    if args.validate {
        trace_rs::validate(&trace)?;
        put!(dump, trace.damage().is_empty(), "File {} is a valid trace-cmd file\n", trace.name());
    }
    dump.out.flush()?;
    Ok(input::finish(&[trace]))
}

/// Prints if a condition holds.
macro_rules! put {
    ($dump:expr, $shown:expr, $($text:tt)*) => {
        if $shown {
            write!($dump.out, $($text)*)?;
        }
    };
}
use put;

struct Dump<'a> {
    trace: &'a Trace,
    show: &'a Args,
    out: Stdout,
    /// The descriptions of sections.
    strings: Vec<u8>,
}

impl Dump<'_> {
    fn file(&mut self) -> Result<()> {
        let (header, summary) = (self.trace.header(), self.show.summary);
        let order = if header.endian == Endian::Big { "1\t[Big" } else { "0\t[Little" };
        put!(self, summary, "\n Tracing meta data in file {}:\n\t[Initial format]\n", self.trace.name());
        put!(self, summary, "\t\t{}\t[Version]\n\t\t{order} endian]\n", header.version as u8);
        put!(
            self,
            summary,
            "\t\t{}\t[Bytes in a long]\n\t\t{}\t[Page size, bytes]\n",
            header.long_size,
            header.page_size
        );
        match header.version {
            Version::V6 => self.version_6()?,
            Version::V7 => self.version_7()?,
        }
        if summary && let Some(quality) = Quality::of(self.trace)? {
            writeln!(self.out, "\t[Profile, {quality}]")?;
            quality.advice().iter().try_for_each(|advice| writeln!(self.out, "\t\t{advice}"))?;
        }
        Ok(())
    }

    fn version_6(&mut self) -> Result<()> {
        let (trace, Args { summary, flyrecord, clock, .. }) = (self.trace, self.show);
        id::METADATA.into_iter().try_for_each(|section| self.metadata(section))?;
        let Some(cpus) = trace.stated_cpus() else { return Ok(()) };
        put!(self, *summary, "\t{cpus} [CPUs with tracing data]\n");
        if trace.first_options().is_some() {
            self.options()?;
        }
        if trace.is_latency() {
            put!(self, *summary, "\t[Latency tracing data]\n");
            return Ok(());
        }
        put!(self, *summary || *flyrecord, "\t[Flyrecord tracing data]\n");
        let blank_zero = |number: u64| if number == 0 { String::new() } else { number.to_string() };
        for extent in &trace.buffers()[0].cpus {
            let (offset, size) = (blank_zero(extent.offset), blank_zero(extent.size));
            put!(self, *flyrecord, "\t {offset:>10} {size:>10}\t[offset, size of cpu {}]\n", extent.cpu);
        }
        let name = trace.buffers()[0].clock_text.as_deref().unwrap_or(" No tracing clock saved in the file");
        put!(self, *summary || *clock, "\t[Tracing clock]\n\t\t{name}\n");
        // This finds the CPUs whose data is cut off.
        trace.events();
        Ok(())
    }

    fn version_7(&mut self) -> Result<()> {
        let (trace, show) = (self.trace, self.show);
        put!(self, show.summary, "\t\t{}\t[Compression algorithm]\n", trace.header().compression.name());
        put!(self, show.summary, "\t\t{}\t[Compression version]\n", trace.header().compression_version);
        for section in trace.sections().iter().filter(|section| section.header.id == id::STRINGS) {
            let Some(body) =
                trace.tolerate(trace.stored_body(section).and_then(|blob| Codec::default().plain_bytes(blob)))
            else {
                continue;
            };
            trace_rs::limits::check("bytes of descriptions", (self.strings.len() + body.len()) as u64, 1 << 20)?;
            put!(self, show.strings, "\t[String @ offset]\n");
            for string in body.split_inclusive(|&byte| byte == 0) {
                put!(
                    self,
                    show.strings,
                    "\t\t\"{}\" @ {}\n",
                    String::from_utf8_lossy(until_nul(string)),
                    self.strings.len()
                );
                self.strings.extend(string);
            }
        }
        for section in trace.sections().iter().filter(|_| show.sections) {
            let (header, description) = (section.header, self.description(section));
            put!(self, header.id > id::MODULES_FILE, "Unknown section id {}: {description}", header.id);
            let size = match header.id {
                _ if !header.is_compressed() => format!("{} bytes", header.size),
                id::BUFFER | id::BUFFER_TEXT => format!("{} compressed bytes", header.size),
                _ => {
                    let Some(blob) = trace.tolerate(trace.stored_body(section)) else { continue };
                    format!("{} compressed, {} uncompressed", blob.bytes.len(), blob.plain_size)
                }
            };
            writeln!(
                self.out,
                "\t[Section {:2} @ {:<16}\t\"{description}\", flags {:#X}, {size}]",
                header.id, section.offset, header.flags
            )?;
        }
        self.options()?;
        let mut seen = Vec::new();
        for option in trace.raw_options().iter().rev().filter(|option| id::names_section(option.id)) {
            if !seen.contains(&option.id) {
                seen.push(option.id);
                self.section_header(self.offset_in(option), self.wants(option.id))?;
                self.metadata(option.id)?;
            }
        }
        put!(self, show.summary || show.sections, "\t[{} sections]\n", trace.sections().len());
        Ok(())
    }

    /// Whether the contents of a metadata section were asked for.
    fn wants(&self, section: u16) -> bool {
        match section {
            id::HEADER_INFO => self.show.head_page || self.show.head_event,
            id::FTRACE_EVENTS => self.show.ftrace_events,
            id::EVENT_FORMATS => self.show.systems || self.show.events,
            id::KALLSYMS => self.show.kallsyms,
            id::PRINTK => self.show.printk,
            id::CMDLINES => self.show.cmd_lines,
            id::MODULES_FILE => self.show.modules,
            _ => false,
        }
    }

    fn metadata(&mut self, section: u16) -> Result<()> {
        let (show, wanted) = (self.show, self.wants(section));
        if !wanted && !show.summary {
            return Ok(());
        }
        if let Some(size) = self.trace.text_size(section).filter(|_| !wanted) {
            return Ok(writeln!(self.out, "\t[{}, {size} bytes]", text_title(section))?);
        }
        let (mut text, endian) = (Vec::new(), self.trace.layout().endian);
        let add = |text: &mut Vec<u8>, shown: bool, bytes: &[u8]| {
            if shown {
                text.extend_from_slice(until_nul(bytes));
                text.push(b'\n');
            }
        };
        let mut written = Ok(());
        self.trace.view(section, |view| {
            let count = |bytes: &[u8]| Decoder::new(bytes, endian).u32();
            match section {
                id::HEADER_INFO => {
                    for ((name, shown), bytes) in
                        [("page", show.head_page), ("event", show.head_event)].into_iter().zip(view.headers()?)
                    {
                        add(
                            &mut text,
                            show.summary || shown,
                            format!("\t[Header {name}, {} bytes]", bytes.len()).as_bytes(),
                        );
                        add(&mut text, shown, bytes);
                    }
                }
                id::FTRACE_EVENTS => {
                    writeln!(text, "\t[Ftrace format, {} events]", count(view.rest())?)?;
                    view.formats(|format| add(&mut text, wanted, format))?;
                }
                id::EVENT_FORMATS => {
                    writeln!(text, "\t[Events format, {} systems]", count(view.rest())?)?;
                    view.systems(|name, view| {
                        let line =
                            format!("\t\t{} {} [system, events]", String::from_utf8_lossy(name), count(view.rest())?);
                        add(&mut text, show.systems, line.as_bytes());
                        view.formats(|format| add(&mut text, show.events, format))
                    })?;
                }
                id::MODULES_FILE => {
                    writeln!(
                        text,
                        "\t[Saved modules]\n{}\n[{} bytes]",
                        String::from_utf8_lossy(view.rest()),
                        view.rest().len()
                    )?;
                }
                id::BTF_FILE => {}
                _ => {
                    let bytes = view.text(section)?;
                    let heading = format!("\t[{}, {} bytes]\n", text_title(section), bytes.len());
                    // These texts are too large to copy.
                    let parts = [heading.as_bytes(), until_nul(bytes), b"\n"];
                    written =
                        parts.iter().take(if wanted { 3 } else { 1 }).try_for_each(|part| self.out.write_all(part));
                }
            }
            Ok(())
        });
        Ok(written.and_then(|()| self.out.write_all(&text))?)
    }

    fn description(&self, section: &StoredSection) -> String {
        let rest = self.strings.get(section.header.description as usize..).filter(|rest| !rest.is_empty());
        rest.map_or("Unknown".into(), |rest| {
            String::from_utf8_lossy(until_nul(&rest[..rest.len().min(1024)])).into_owned()
        })
    }

    fn offset_in(&self, option: &RawOption) -> u64 {
        Decoder::new(&option.data, self.trace.layout().endian).u64().unwrap_or(0)
    }

    fn section_header(&mut self, offset: u64, shown: bool) -> Result<()> {
        if shown
            && self.trace.header().version == Version::V7
            && let Ok(section) = self.trace.section_at(offset)
        {
            let (header, description) = (section.header, self.description(&section));
            writeln!(
                self.out,
                "\t[Section {} @ {offset}: \"{description}\", flags {:#X}, {} bytes]",
                header.id, header.flags, header.size
            )?;
        }
        Ok(())
    }

    fn options(&mut self) -> Result<()> {
        let (trace, show) = (self.trace, self.show);
        self.section_header(trace.first_options().unwrap_or(0), show.options)?;
        for option in trace.raw_options() {
            match option.id {
                id::BUFFER | id::BUFFER_TEXT => self.buffer_option(option)?,
                id::TRACECLOCK if show.options || show.clock => {
                    put!(self, show.options, "\t\t[Option TRACECLOCK, {} bytes]\n", option.data.len());
                    self.text(&option.data)?;
                }
                _ if show.options => self.option(option)?,
                _ => {}
            }
        }
        put!(self, show.summary || show.options, "\t[{} options]\n", trace.raw_options().len());
        Ok(())
    }

    fn text(&mut self, bytes: &[u8]) -> Result<()> {
        self.out.write_all(until_nul(bytes))?;
        Ok(self.out.write_all(b"\n")?)
    }

    fn buffer_option(&mut self, option: &RawOption) -> Result<()> {
        let (header, shown) = (self.trace.header(), self.show.options || self.show.flyrecord);
        let Ok(BufferOption { offset, name, clock, page_size, cpus }) =
            BufferOption::decode(option, header.version, header.endian)
        else {
            return Ok(());
        };
        self.section_header(offset, self.show.flyrecord)?;
        put!(self, shown, "\t\t[Option BUFFER, {} bytes]\n{offset} [offset]\n\"{name}\" [name]\n", option.data.len());
        if header.version == Version::V6 {
            return Ok(());
        }
        put!(self, shown, "\"{clock}\" [clock]\n");
        let mut data = "latency data".to_owned();
        if option.id == id::BUFFER {
            put!(self, shown, "{page_size} [Page size, bytes]\n{} [CPUs]:\n", cpus.len());
            for extent in &cpus {
                put!(self, shown, "   {} {}\t{}\t[id, data offset and size]\n", extent.cpu, extent.offset, extent.size);
            }
            let size = cpus.iter().fold(0u64, |sum, extent| sum.wrapping_add(extent.size));
            data = format!("{page_size} page size, {} cpus, {size} bytes flyrecord data", cpus.len());
        }
        put!(self, self.show.summary, "\t[buffer \"{name}\", \"{clock}\" clock, {data}]\n");
        Ok(())
    }

    fn option(&mut self, option: &RawOption) -> Result<()> {
        let (size, offset) = (option.data.len(), self.offset_in(option));
        let decoded = self.trace.tolerate(option.decode(self.trace.layout().endian));
        let Some((name, decoded)) = option_name(option.true_id()).zip(decoded) else {
            return Ok(writeln!(self.out, " {} {size}\t[Unknown option, size - skipping]", option.id)?);
        };
        put!(self, matches!(decoded, TraceOption::Tsc2Nsec(_)), "\n");
        write!(self.out, "\t\t[Option {name}, {size} bytes]")?;
        put!(self, id::names_section(option.id), " @ {offset}");
        writeln!(self.out)?;
        match decoded {
            TraceOption::CpuCount(count) => writeln!(self.out, "{count}")?,
            TraceOption::TraceId(trace_id) => writeln!(self.out, "{trace_id:#X}")?,
            TraceOption::Tsc2Nsec(tsc) => {
                writeln!(self.out, "{} {} {} [multiplier, shift, offset]", tsc.multiplier, tsc.shift, tsc.offset)?
            }
            TraceOption::TimeShift(shift) => {
                writeln!(self.out, "{:#X} [peer's trace id]\n{:#X} [peer's protocol flags]", shift.peer, shift.flags)?;
                writeln!(self.out, "{:#X} [peer's CPU count]", shift.cpus.len())?;
                for (cpu, samples) in shift.cpus.iter().enumerate() {
                    writeln!(self.out, "{} [samples count for CPU {cpu}]", samples.len())?;
                }
                for at in shift.cpus.iter().flatten() {
                    writeln!(
                        self.out,
                        "\t{} {} {} {}[offset * scaling >> fraction @ time]",
                        at.offset, at.scaling as i64, at.fraction, at.time
                    )?;
                }
            }
            TraceOption::Guest(guest) => {
                writeln!(
                    self.out,
                    "{} [Guest name]\n{:#X} [trace id]\n{} [Guest CPUs]",
                    guest.name,
                    guest.trace_id,
                    guest.cpus.len()
                )?;
                guest
                    .cpus
                    .iter()
                    .try_for_each(|(cpu, pid)| writeln!(self.out, "  {cpu} {pid} [guest cpu, host pid]"))?;
            }
            TraceOption::Other(id::DONE, _) => {
                writeln!(self.out, "{offset}")?;
                put!(self, offset != 0, "\n\n");
                self.section_header(offset, offset != 0)?;
            }
            TraceOption::Other(..) => {}
            _ if size == 0 => {}
            _ => self.text(&option.data)?,
        }
        Ok(())
    }
}

fn text_title(section: u16) -> &'static str {
    match section {
        id::KALLSYMS => "Kallsyms",
        id::PRINTK => "Trace printk",
        _ => "Saved command lines",
    }
}

fn option_name(option: u16) -> Option<&'static str> {
    Some(match option {
        id::DONE => "DONE",
        id::DATE => "DATE",
        id::CPUSTAT => "CPUSTAT",
        id::UNAME => "UNAME",
        id::HOOK => "HOOK",
        id::OFFSET => "OFFSET",
        id::CPUCOUNT => "CPUCOUNT",
        id::VERSION => "VERSION",
        id::PROCMAPS => "PROCMAPS",
        id::TRACEID => "TRACEID",
        id::TIME_SHIFT => "TimeShift",
        id::GUEST => "GUEST",
        id::TSC2NSEC => "TSC2NSEC",
        id::HEADER_INFO => "HEADERS",
        id::FTRACE_EVENTS => "FTRACE EVENTS",
        id::EVENT_FORMATS => "EVENT FORMATS",
        id::KALLSYMS => "KALLSYMS",
        id::PRINTK => "PRINTK",
        id::CMDLINES => "CMDLINES",
        id::LAST_BOOT_INFO => "LAST_BOOT_INFO",
        id::MODULES_FILE => "MODULES_FILE",
        id::PID_SYMBOLS => "PID_SYMBOLS",
        id::PROFILE => "PROFILE",
        _ => return None,
    })
}
