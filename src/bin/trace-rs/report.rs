//! `trace-rs report`: events in time order, as `trace-cmd report` prints them.

mod arguments;
mod listings;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

pub use arguments::Args;
use arguments::{File, Flags};
use trace_rs::print::{self, Filter, Report, ReportSettings, Style};
use trace_rs::profile::Profile;
use trace_rs::read::ClockSettings;
use trace_rs::{Error, ErrorKind, Events, Result, Trace};

use crate::input;

/// trace-cmd's exit status when `--check-events` finds a format that does not compile.
const BAD_FORMATS: u8 = 22;

pub fn run(Args { flags, files }: Args) -> Result<ExitCode> {
    if let Some(flag) = flags.unsupported() {
        return Err(Error::new(ErrorKind::Unsupported, format!("report does not have trace-cmd's {flag}")));
    }
    let paths: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
    let mut formats_compile = true;
    let status = input::with_traces(&paths, &flags.binaries, |traces| {
        if flags.check_events {
            formats_compile = listings::check_events(traces);
            return Ok(());
        }
        let mut traces: Vec<_> =
            traces.iter().zip(&files).map(|(trace, file)| trace.with_clock(clock(file, &flags))).collect();
        if flags.align_ts && !flags.first_event && !flags.last_event {
            align(&mut traces);
        }
        report(&flags, &files, &traces)
    })?;
    Ok(if formats_compile { status } else { BAD_FORMATS.into() })
}

fn report(flags: &Flags, files: &[File], traces: &[Trace]) -> Result<()> {
    let (style, mut out) = (style(flags)?, Stdout::new()?);
    let warn = |message: &str| {
        if !flags.quiet {
            input::warn(message);
        }
    };
    if let Some(text) = listings::chosen(flags, traces, &style)? {
        return Ok(out.write_all(&text)?);
    }
    let filters =
        files.iter().zip(traces).map(|(file, trace)| filter(file, trace, flags, &warn)).collect::<Result<_>>()?;
    if flags.filter_test {
        for (rule, excludes) in files.iter().flat_map(|file| &file.filters) {
            writeln!(out, " {}'{rule}'", if *excludes { "not " } else { "" })?;
        }
        return Ok(());
    }
    Report::new(filters, settings(flags, style, traces)?).write(&mut out, warn)
}

/// Standard output for large writes from any thread. On a terminal it escapes control characters.
struct Stdout {
    out: Box<dyn Write + Send>,
    terminal: bool,
}

impl Stdout {
    fn new() -> io::Result<Self> {
        // The standard library's line buffer would search every write for its last newline.
        let out = cfg_select! {
            unix => std::fs::File::from(std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?),
            _ => io::stdout(),
        };
        Ok(Self { out: Box::new(out), terminal: io::stdout().is_terminal() })
    }
}

impl Write for Stdout {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        if !self.terminal {
            return self.out.write(text);
        }
        self.out.write_all(print::escape_controls(text, &mut Vec::new())).map(|()| text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

fn clock(file: &File, flags: &Flags) -> ClockSettings {
    ClockSettings {
        raw: flags.raw_ts,
        no_date: flags.nodate,
        offset: file.offset,
        ticks_per_second: file.ticks_per_second.map(|ticks| ticks as f64),
    }
}

/// Moves all times so that the first event is at 0.
fn align(traces: &mut [Trace]) {
    let start = Events::new(traces, |_| true).next_readable().map_or(0, |event| event.time());
    for trace in traces {
        let settings = trace.clock_settings();
        *trace = trace.with_clock(ClockSettings { offset: settings.offset.wrapping_sub_unsigned(start), ..settings });
    }
}

fn style(flags: &Flags) -> Result<Style> {
    let mut style = Style::default();
    style.handlers = !flags.no_plugins && !flags.no_system_plugins;
    style.unhandled_events.clone_from(&flags.no_handler);
    style.raw = flags.raw;
    style.raw_events.clone_from(&flags.raw_events);
    style.nanoseconds = flags.nanoseconds;
    flags.options.iter().try_for_each(|option| style.set_option(option))?;
    if let Some(path) = &flags.kallsyms {
        style.kallsyms = Some(
            std::fs::read(path).map_err(|error| Error::io(format_args!("cannot read {}", path.display()), error))?,
        );
    }
    Ok(style)
}

fn filter(file: &File, trace: &Trace, flags: &Flags, warn: &dyn Fn(&str)) -> Result<Filter> {
    let mut filter = Filter::new(trace);
    for (rule, excludes) in &file.filters {
        if *excludes { filter.exclude(rule) } else { filter.include(rule) }
            .map_err(|error| error.context(trace.name()))?;
    }
    for name in filter.unknown_fields() {
        warn(&format!("no event of the filter has a field `{name}`, so a comparison with it is false"));
    }
    let mut pids = flags.pid.clone();
    // A profile knows a thread's name at each time, and ftrace only its last.
    let profile = (!flags.comm.is_empty() && Profile::is_in(trace)).then(|| Profile::read(trace));
    for name in &flags.comm {
        let is_known = if let Some(profile) = &profile {
            filter.include_name(name);
            profile.threads().any(|(.., known)| known == name)
        } else {
            let before = pids.len();
            pids.extend(trace.cmdlines().iter().filter(|task| task.1 == name.as_bytes()).map(|task| task.0));
            pids.len() > before
        };
        if !is_known {
            warn(&format!("{} has no task called {name:?}", trace.name()));
        }
    }
    if !flags.pid.is_empty() || !flags.comm.is_empty() {
        filter.include_tasks(pids);
    }
    Ok(filter)
}

fn settings(flags: &Flags, style: Style, traces: &[Trace]) -> Result<ReportSettings> {
    if flags.wakeups && traces.len() > 1 {
        return Err(Error::invalid("-w works on one file at a time"));
    }
    let time = |flag: &str, text: &Option<String>| {
        let parse = |text: &str| match print::counts_nanoseconds(&traces[0]) {
            true => input::parse_seconds(text),
            false => {
                text.parse().map_err(|_| Error::invalid("this trace's times are whole numbers, so give one of those"))
            }
        };
        text.as_deref().map(parse).transpose().map_err(|error| error.context(flag))
    };
    let mut settings = ReportSettings::default();
    // A time that is copied from the report stands for all that round to it.
    let (before, after) = if print::counts_nanoseconds(&traces[0]) && !style.nanoseconds { (500, 499) } else { (0, 0) };
    let slack = |time: u64, slack: u64| if time.is_multiple_of(1000) { slack } else { 0 };
    settings.from = time("--from", &flags.from)?.map(|time| time.saturating_sub(slack(time, before)));
    settings.to = time("--to", &flags.to)?.map(|time| time.saturating_add(slack(time, after)));
    if settings.from.zip(settings.to).is_some_and(|(from, to)| from > to) {
        return Err(Error::invalid("--from is later than --to"));
    }
    settings.style = style;
    settings.latency_format = flags.latency;
    settings.time_differences = flags.ts_diff;
    settings.check_times = flags.ts_check;
    settings.wakeups = flags.wakeups;
    settings.hide_interrupts = flags.no_irqs;
    settings.hide_soft_interrupts = flags.no_softirqs;
    settings.cpus = (!flags.cpu.is_empty()).then(|| flags.cpu.concat());
    Ok(settings)
}
