//! `trace-rs report`: events in time order, as `trace-cmd report` prints them.

mod arguments;
mod listings;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

pub use arguments::Args;
use arguments::{File, Flags};
use trace_rs::print::{self, Filter, Report, ReportSettings, Style};
use trace_rs::read::ClockSettings;
use trace_rs::{Error, ErrorKind, Events, Result, Trace};

use crate::input;

pub fn run(Args { flags, files }: Args) -> Result<ExitCode> {
    if let Some(flag) = flags.unsupported() {
        return Err(Error::new(ErrorKind::Unsupported, format!("report does not have trace-cmd's {flag}")));
    }
    let warn = |message: &str| {
        if !flags.quiet {
            input::warn(message);
        }
    };
    let mut traces = files.iter().map(|file| open(file, &flags)).collect::<Result<Vec<_>>>()?;
    if flags.align_ts {
        align(&mut traces);
    }
    let style = style(&flags)?;
    if flags.check_events {
        return Ok(listings::check_events(&traces).unwrap_or_else(|| input::finish(&traces)));
    }
    if let Some(text) = listings::chosen(&flags, &traces, &style)? {
        let mut escaped = Vec::new();
        let text = if io::stdout().is_terminal() { print::escape_controls(&text, &mut escaped) } else { &text };
        io::stdout().write_all(text)?;
        return Ok(input::finish(&traces));
    }
    let filters =
        files.iter().zip(&traces).map(|(file, trace)| filter(file, trace, &flags, &warn)).collect::<Result<_>>();
    // A filter may fail because the formats are damaged, which is then the thing to know.
    let filters = filters.inspect_err(|_| traces.iter().for_each(|trace| _ = input::report_damage(trace)))?;
    if flags.filter_test {
        for (rule, excludes) in files.iter().flat_map(|file| &file.filters) {
            writeln!(io::stdout(), " {}'{rule}'", if *excludes { "not " } else { "" })?;
        }
        return Ok(input::finish(&traces));
    }
    Report::new(filters, settings(&flags, style, &traces)?).write(&mut stdout()?, warn)?;
    Ok(input::finish(&traces))
}

/// Standard output without the standard library's line buffer, which would split each write in two.
#[cfg(unix)]
fn stdout() -> io::Result<std::fs::File> {
    Ok(std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?.into())
}

#[cfg(not(unix))]
fn stdout() -> io::Result<io::Stdout> {
    Ok(io::stdout())
}

fn open(file: &File, flags: &Flags) -> Result<Trace> {
    let settings = ClockSettings {
        raw: flags.raw_ts,
        no_date: flags.nodate,
        offset: file.offset,
        ticks_per_second: file.ticks_per_second.map(|ticks| ticks as f64),
    };
    Ok(input::open(&file.path)?.with_clock(settings))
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
    for name in &flags.comm {
        let before = pids.len();
        pids.extend(trace.cmdlines().iter().filter(|task| task.1 == name.as_bytes()).map(|task| task.0));
        if pids.len() == before {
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
    settings.escape_controls = io::stdout().is_terminal();
    Ok(settings)
}
