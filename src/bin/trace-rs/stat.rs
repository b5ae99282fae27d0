//! `stat`: counting events.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use indicatif::HumanCount;
use serde::Serialize;
use trace_rs::record::{Event, Flag, Grouping, Row, Stat};
use trace_rs::{Error, Result};

use crate::input;
use crate::target::{self, TargetArgs};
use crate::terminal::Stdout;

const DEFAULT_EVENTS: &str =
    "task-clock,context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  trace-rs stat -- make
  trace-rs stat --pid 1234 -e task-clock,instructions:u -I 1000 --per-thread
  trace-rs stat -a -I 100 -o counts.dat --duration 5")]
pub struct Args {
    /// Print the counts of every MS milliseconds, instead of the total at the end
    #[arg(short = 'I', long, alias = "interval-print", value_name = "MS", value_parser = clap::value_parser!(u32).range(1..))]
    interval: Option<u32>,
    /// Count each CPU separately
    #[arg(short = 'A', long, alias = "no-aggr", conflicts_with = "per_thread")]
    per_cpu: bool,
    /// Count each thread separately
    #[arg(long)]
    per_thread: bool,
    /// Also store the counts as events in this trace.dat
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write a line of JSON for each count, with its raw value and its times in nanoseconds
    #[arg(short, long)]
    json: bool,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(Serialize)]
struct Line<'a> {
    seconds: f64,
    event: &'a str,
    cpu: Option<u32>,
    thread: Option<u32>,
    comm: Option<&'a str>,
    supported: bool,
    value: Option<u64>,
    scaled: Option<u64>,
    enabled: Option<u64>,
    running: Option<u64>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.output.as_deref().is_some_and(input::is_stdin) {
        return Err(Error::invalid("the counts are printed on standard output; give a file with -o"));
    }
    let (target, events) = (args.target.target()?, args.target.events()?);
    let events = if events.is_empty() { Event::parse_list(DEFAULT_EVENTS)? } else { events };
    let grouping = match (args.per_cpu, args.per_thread) {
        (true, _) => Grouping::Cpu,
        (_, true) => Grouping::Thread,
        _ => Grouping::Total,
    };
    let stop = Flag::on_stop_signals()?;
    let mut stat = Stat::start(&target, &events, grouping, args.output.as_deref())?;
    if !stat.is_complete() {
        input::warn("threads kept starting while the counters were opened, so a few may be missing from the counts");
    }
    let counted = count(&args, &mut stat, &stop);
    if let Some(missed) = stat.missed_time() {
        input::warn(format_args!(
            "{:.2} s of CPU time were not counted, as happens in a set-id or unreadable program; count with -a, as root",
            missed.as_secs_f64()
        ));
    }
    let exit = stat.finish()?;
    counted.map(|()| target::exit_code(exit))
}

fn count(args: &Args, stat: &mut Stat, stop: &Flag) -> Result<()> {
    let (end, mut out) = (args.target.duration.unwrap_or(Duration::MAX), Stdout::new());
    let mut last = Duration::ZERO;
    loop {
        // Readings keep to a fixed grid, however long each takes.
        let next =
            args.interval.map(u128::from).map(|ms| Duration::from_millis(((last.as_millis() / ms + 1) * ms) as u64));
        let until = next.map_or(end, |next| next.min(end));
        let ended = stat.wait(Some(until), Some(stop))? || until == end;
        let (now, rows) = (stat.elapsed(), stat.read()?);
        for row in &rows {
            print(args, &mut out, &stat.events()[row.event], row, now, now - last)?;
        }
        if args.interval.is_none() && !args.json {
            writeln!(out, "\n{:>18.6} seconds elapsed", now.as_secs_f64())?;
        }
        out.flush()?;
        last = now;
        if ended {
            return Ok(());
        }
    }
}

fn print(args: &Args, out: &mut Stdout, event: &Event, row: &Row, now: Duration, span: Duration) -> io::Result<()> {
    let (thread, count) = (row.thread.as_ref(), row.count);
    if args.json {
        let line = Line {
            seconds: now.as_secs_f64(),
            event: event.name(),
            cpu: row.cpu,
            thread: thread.map(|thread| thread.0),
            comm: thread.map(|thread| thread.1.as_str()),
            supported: count.is_some(),
            value: count.map(|count| count.value),
            scaled: count.map(|count| count.scaled()),
            enabled: count.map(|count| count.enabled),
            running: count.map(|count| count.running),
        };
        serde_json::to_writer(&mut *out, &line)?;
        return writeln!(out);
    }
    let mut line = if args.interval.is_some() { format!("{:>12.6}  ", now.as_secs_f64()) } else { String::new() };
    if args.per_cpu {
        line += &format!("{:<7}", row.cpu.map_or(String::new(), |cpu| format!("CPU{cpu}")));
    } else if args.per_thread {
        let unowned = if count.is_some() { "(starting threads)" } else { "" };
        line += &format!("{:<24}", thread.map_or(unowned.to_owned(), |(tid, name)| format!("{name}-{tid}")));
    }
    let seconds = span.as_secs_f64().max(1e-9);
    let (value, unit, rate) = match count {
        None => ("<not supported>".to_owned(), "", String::new()),
        Some(count) if count.running == 0 && count.enabled > 0 => ("<not counted>".to_owned(), "", String::new()),
        Some(count) if event.is_clock() => {
            let nanoseconds = count.scaled() as f64;
            (format!("{:.2}", nanoseconds / 1e6), "msec", format!("# {:>14.3} CPUs", nanoseconds / 1e9 / seconds))
        }
        Some(count) => {
            let rate = HumanCount((count.scaled() as f64 / seconds).round() as u64).to_string();
            (HumanCount(count.scaled()).to_string(), "", format!("# {rate:>14} a second"))
        }
    };
    line += &format!("{value:>18} {unit:<4} {:<24} {rate}", event.name());
    if let Some(count) = count.filter(|count| 0 < count.running && count.running < count.enabled) {
        line += &format!("  (scaled: ran {:.1}% of the time)", 100.0 * count.running as f64 / count.enabled as f64);
    }
    writeln!(out, "{}", line.trim_end())
}
