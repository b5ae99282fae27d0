//! `split`: cutting a trace, with trace-cmd's flags.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgAction, ArgMatches};
use trace_rs::output::with_suffix;
use trace_rs::rewrite::{Kept, Limit, Selection, Splitter, Target};
use trace_rs::{Error, Result, Trace};

use crate::input;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("limit").args(["seconds", "millis", "micros", "events", "pages"]))]
pub struct Args {
    /// The file to read; - is standard input
    #[arg(short, long, value_name = "FILE", default_value = input::DEFAULT)]
    input: PathBuf,
    /// The file to write; with -r, the start of the names FILE.0001, FILE.0002, … [default: the input's name and .1]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Stop after N seconds
    #[arg(short, value_name = "N")]
    seconds: Option<NonZeroU64>,
    /// Stop after N milliseconds
    #[arg(short, value_name = "N")]
    millis: Option<NonZeroU64>,
    /// Stop after N microseconds
    #[arg(short = 'u', value_name = "N")]
    micros: Option<NonZeroU64>,
    /// Stop after N events of each buffer
    #[arg(short, value_name = "N")]
    events: Option<NonZeroU64>,
    /// Stop after N pages of each CPU
    #[arg(short, value_name = "N")]
    pages: Option<NonZeroU64>,
    /// Go on with more files until the end
    #[arg(short)]
    repeat: bool,
    /// Apply the limit to each CPU by itself
    #[arg(short = 'c')]
    per_cpu: bool,
    /// Keep only this CPU
    #[arg(short = 'C', value_name = "CPU")]
    cpu: Option<u32>,
    /// Keep this instance [default: all buffers]
    #[arg(short = 'B', value_name = "NAME")]
    buffer: Vec<String>,
    /// Make the instance of the -B before it the top buffer
    #[arg(short = 't', requires = "buffer", action = ArgAction::SetTrue)]
    promote: bool,
    /// Keep the top buffer
    #[arg(long)]
    top: bool,
    /// Make the top buffer an instance of this name
    #[arg(short = 'b', value_name = "NAME", requires = "top")]
    rename: Option<String>,
    /// The first time to keep, in seconds; 0 is the start of the trace
    #[arg(value_parser = input::parse_seconds)]
    start: Option<u64>,
    /// The last time to keep
    #[arg(value_parser = input::parse_seconds)]
    end: Option<u64>,
}

impl Args {
    /// The buffers to keep, in the order of the flags.
    fn buffers(&self, matches: &ArgMatches) -> Result<Vec<Kept>> {
        let places = matches.indices_of("buffer").into_iter().flatten();
        let mut kept: Vec<_> = places
            .zip(&self.buffer)
            .map(|(at, name)| (at, Kept { name: name.clone(), new_name: name.clone() }))
            .collect();
        if self.promote {
            let before = kept.iter_mut().rfind(|(at, _)| Some(*at) < matches.index_of("promote"));
            before.ok_or_else(|| Error::invalid("-t must follow the -B that it promotes"))?.1.new_name.clear();
        }
        if self.top {
            let top = Kept { name: String::new(), new_name: self.rename.clone().unwrap_or_default() };
            kept.push((matches.index_of("top").unwrap_or(0), top));
        }
        kept.sort_by_key(|kept| kept.0);
        Ok(kept.into_iter().map(|kept| kept.1).collect())
    }
}

pub fn run(args: Args, matches: &ArgMatches) -> Result<ExitCode> {
    let time = |count: Option<NonZeroU64>, unit: u64| count.map(|count| Limit::Time(count.get().saturating_mul(unit)));
    let limit = (time(args.seconds, 1_000_000_000).or(time(args.millis, 1_000_000)).or(time(args.micros, 1000)))
        .or(args.events.map(|count| Limit::Events(count.get())))
        .or(args.pages.map(|count| Limit::Pages(count.get())));
    let (start, end) = (args.start, args.end.filter(|&end| end > 0));
    let selection =
        Selection { start, end, limit, per_cpu: args.per_cpu, cpu: args.cpu, buffers: args.buffers(matches)? };

    let trace = input::open(&args.input)?;
    let done = write_parts(&args, &trace, selection);
    input::conclude(&[trace], done)
}

fn write_parts(args: &Args, trace: &Trace, selection: Selection) -> Result<()> {
    let mut splitter = Splitter::new(trace, selection)?;
    if !splitter.has_more() && trace.damage().is_empty() {
        input::warn("no event is in the selection");
    }
    for number in 1.. {
        let path = match &args.output {
            base if args.repeat => with_suffix(base.as_ref().unwrap_or(&args.input), &format!(".{number:04}")),
            Some(path) => path.clone(),
            None => with_suffix(&args.input, ".1"),
        };
        splitter.write_next(input::create_output(&path, &[&args.input], trace.access())?, &Target::like(trace))?;
        if !args.repeat || !splitter.has_more() {
            break;
        }
    }
    Ok(())
}
