//! `convert`: to another form of trace.dat, or to the format of another tool.

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::ValueEnum;
use trace_rs::export::{self, Source};
use trace_rs::format::{Compression, Version, id};
use trace_rs::output::Access;
use trace_rs::profile::Grouping;
use trace_rs::read::ClockSettings;
use trace_rs::rewrite::{self, Selection, Splitter, Target};
use trace_rs::{Error, Metered, Result, Trace, limits};

use crate::import::Binaries;
use crate::stacks::StackArgs;
use crate::{input, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The file to read; - is standard input. Several are summed for folded and flamegraph [default: trace.dat]
    #[arg(short, long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// The file to write, or the folder for parquet; - is standard output [default: -, for the text formats]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The same as -o
    #[arg(value_name = "OUTPUT", conflicts_with = "output")]
    last: Option<PathBuf>,
    /// The format to write [default: by the output's name, and otherwise dat]
    #[arg(long, value_enum, value_name = "FORMAT")]
    to: Option<Format>,
    /// The version of a trace.dat [default: 7]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(6..=7))]
    file_version: Option<u8>,
    /// The compression of a version 7 trace.dat [default: zstd]
    #[arg(long, value_parser = ["any", "none", "zstd", "zlib"])]
    compression: Option<String>,
    /// Colour a flame graph by the change from this profile
    #[arg(long, value_name = "BASE")]
    diff: Option<PathBuf>,
    /// The heading of a flame graph [default: the input's name]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// Name the user addresses of a `trace-cmd record --proc-map` recording from its binaries
    #[arg(long, help_heading = "Finding binaries")]
    symbolize: bool,
    #[command(flatten)]
    binaries: Binaries,
    #[command(flatten)]
    stacks: StackArgs,
    /// Stop at this time
    #[arg(long, value_name = "SECS", value_parser = input::parse_end)]
    until: Option<u64>,
    /// Take the trace's clock to tick this often in a second
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u64).range(1..))]
    ts2secs: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// trace.dat (.dat)
    Dat,
    /// A line for each stack: thread;root;…;leaf weight (.folded, .txt)
    Folded,
    /// An interactive flame graph (.svg)
    Flamegraph,
    /// For go tool pprof (.pprof, .pb.gz)
    Pprof,
    /// For profiler.firefox.com (.json, .json.gz)
    Firefox,
    /// For ui.perfetto.dev (.pftrace, .perfetto-trace)
    Perfetto,
    /// A folder with a table for each event (.parquet)
    Parquet,
    /// A JSON object for each event (.jsonl, .ndjson)
    Jsonl,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        Ok(match name.trim_end_matches(".gz").rsplit_once('.').map(|(_, extension)| extension) {
            Some("folded" | "collapsed" | "txt") => Self::Folded,
            Some("svg") => Self::Flamegraph,
            Some("pprof" | "pb") => Self::Pprof,
            Some("json") => Self::Firefox,
            Some("pftrace" | "perfetto-trace" | "perfetto") => Self::Perfetto,
            Some("parquet") => Self::Parquet,
            Some("jsonl" | "ndjson") => Self::Jsonl,
            Some(other @ ("png" | "jpg" | "pdf" | "html" | "csv" | "xlsx")) => {
                let known = ".dat, .svg, .folded, .pprof, .json, .pftrace, .parquet or .jsonl";
                return Err(Error::invalid(format!(
                    "there is no .{other} format; end the name in {known}, or give --to"
                )));
            }
            _ => Self::Dat,
        })
    }

    fn name(self) -> String {
        self.to_possible_value().map_or(String::new(), |value| value.get_name().to_owned())
    }

    fn has_times(self) -> bool {
        matches!(self, Self::Firefox | Self::Perfetto | Self::Parquet | Self::Jsonl)
    }

    fn is_text(self) -> bool {
        matches!(self, Self::Folded | Self::Flamegraph | Self::Firefox | Self::Jsonl)
    }
}

impl Args {
    /// Refuses the flags that the format could only ignore.
    fn check(&self, format: Format) -> Result<()> {
        let sums = [Format::Folded, Format::Flamegraph];
        let exports = Format::value_variants().split_first().map_or(&[][..], |(_dat, others)| others);
        let flags: [(bool, &str, &[Format]); 7] = [
            (self.ts2secs.is_some(), "--ts2secs", exports),
            (self.input.len() > 1, "More than one -i", &sums),
            (self.stacks.shapes(), "--focus, --ignore or --no-inline", &sums),
            (self.stacks.picks_threads(), "--thread or --pid", &[Format::Folded, Format::Flamegraph, Format::Pprof]),
            (
                self.stacks.picks_events(),
                "--event",
                &[Format::Folded, Format::Flamegraph, Format::Pprof, Format::Firefox],
            ),
            (self.diff.is_some() || self.title.is_some(), "--diff or --title", &[Format::Flamegraph]),
            (
                self.file_version.is_some() || self.compression.is_some(),
                "--file-version or --compression",
                &[Format::Dat],
            ),
        ];
        if let Some((_, flag, formats)) = flags.iter().find(|(given, _, formats)| *given && !formats.contains(&format))
        {
            let formats: Vec<_> = formats.iter().map(|format| format.name()).collect();
            return Err(Error::invalid(format!(
                "{flag} does not go with {}; it is for --to {}",
                format.name(),
                formats.join(", ")
            )));
        }
        if self.file_version == Some(6) && matches!(self.compression.as_deref(), Some("zstd" | "zlib")) {
            return Err(Error::invalid("version 6 has no compression; leave out --compression, or choose version 7"));
        }
        Ok(())
    }

    fn target(&self) -> Target {
        let compression = self.compression.as_deref().and_then(Compression::from_name).unwrap_or(Compression::Zstd);
        Target {
            version: if self.file_version == Some(6) { Version::V6 } else { Version::V7 },
            compression,
            ..Target::default()
        }
    }
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let path =
        args.output.take().or(args.last.take()).or(args.to.filter(|format| format.is_text()).map(|_| "-".into()));
    let path = path.ok_or_else(|| Error::invalid("name the output with -o, such as `-o out.dat` or `-o flame.svg`"))?;
    let format = args.to.map_or_else(|| Format::of(&path), Ok)?;
    args.check(format)?;
    let to_terminal = input::is_stdin(&path) && std::io::stdout().is_terminal();
    if input::is_stdin(&path) && (format == Format::Parquet || (to_terminal && !format.is_text())) {
        return Err(Error::invalid(format!("{} cannot be written there; name the output with -o", format.name())));
    }
    if args.input.is_empty() {
        args.input.push(input::DEFAULT.into());
    }
    let inputs = [args.input.clone(), Vec::from_iter(args.diff.clone())].concat();
    input::with_traces(&inputs, &args.binaries, |traces| {
        let private = traces.iter().any(|trace| trace.access() == Access::Private);
        let symbolize = |(trace, path): (&Trace, &PathBuf)| args.binaries.symbolized(trace, path);
        let named = args
            .symbolize
            .then(|| traces.iter().zip(&inputs).map(symbolize).collect::<Result<Vec<_>>>())
            .transpose()?;
        let clock =
            ClockSettings { ticks_per_second: args.ts2secs.map(|ticks| ticks as f64), ..ClockSettings::default() };
        let traces: &[Trace] =
            &named.as_deref().unwrap_or(traces).iter().map(|trace| trace.with_clock(clock)).collect::<Vec<_>>();
        if format.has_times() {
            warn_of_clocks(&traces[0]);
        }
        let progress = terminal::progress("Converting");
        let source = Source { trace: &traces[0], from: args.stacks.from, to: args.until, progress: &progress };
        if format == Format::Parquet {
            return export::parquet(source, &path);
        }
        let mut output = input::create_output(&path, &inputs, if private { Access::Private } else { Access::Shared })?;
        match format {
            Format::Dat if source.from.or(source.to).is_none() => {
                return rewrite::convert(source.trace, output, &args.target());
            }
            Format::Dat => {
                let selection = Selection { start: source.from, end: source.to, ..Selection::default() };
                return Splitter::new(source.trace, selection)?.write_next(output, &args.target());
            }
            _ if format != Format::Pprof && path.extension().is_some_and(|extension| extension == "gz") => {
                let mut packed = flate2::write::GzEncoder::new(&mut output, flate2::Compression::fast());
                write(&args, format, source, traces, &mut packed)?;
                packed.finish()?;
            }
            _ => write(&args, format, source, traces, &mut output)?,
        }
        output.commit()
    })
}

/// The other formats count in nanoseconds of one clock. Says where the trace does not, and holds no way to get there.
fn warn_of_clocks(trace: &Trace) {
    let used = trace.buffers().iter().filter(|buffer| buffer.cpus.iter().any(|cpu| cpu.size > 0));
    let clocks: BTreeSet<_> =
        used.filter_map(|buffer| buffer.clock.as_deref()).filter(|clock| !clock.is_empty()).collect();
    let is_scaled =
        trace.clock_settings().ticks_per_second.is_some() || trace.options_with(&[id::TSC2NSEC]).next().is_some();
    for clock in
        clocks.iter().filter(|&&clock| !is_scaled && matches!(clock, "counter" | "uptime" | "x86-tsc" | "ppc-tb"))
    {
        input::warn(format_args!(
            "the ticks of the clock {clock} are written as nanoseconds; --ts2secs HZ says how many a second has"
        ));
    }
    if clocks.len() > 1 {
        let clocks = Vec::from_iter(clocks).join(", ");
        input::warn(format_args!("the instances have different clocks ({clocks}), so their times may not line up"));
    }
}

fn write(
    args: &Args,
    format: Format,
    source: Source<'_>,
    traces: &[Trace],
    out: &mut (dyn Write + Send),
) -> Result<()> {
    let out = match format {
        Format::Folded | Format::Jsonl => Metered::for_events(out, traces),
        Format::Flamegraph => Metered::new(out, limits::VIEW_BYTES, traces),
        _ => Metered::new(out, limits::OUTPUT_BYTES, traces),
    };
    let (traces, base) = traces.split_at(args.input.len());
    let tree = |traces| {
        let tree = args.stacks.tree(traces, args.until, Grouping::ThreadAndFunction)?;
        if !tree.other_events.is_empty() && !args.stacks.picks_events() {
            input::warn(format_args!(
                "this has {}; --event chooses from {} too",
                tree.events.join(", "),
                tree.other_events.join(", ")
            ));
        }
        if tree.quality.lost > 0 {
            input::warn(format_args!("{} samples or events were lost in the recording", tree.quality.lost));
        }
        Ok::<_, Error>(tree)
    };
    match format {
        Format::Folded => export::folded(&tree(traces)?, out),
        Format::Flamegraph => {
            let names = || {
                args.input
                    .iter()
                    .map(|path| path.file_name().unwrap_or_default().to_string_lossy())
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            let base = (!base.is_empty()).then(|| tree(base)).transpose()?;
            export::flamegraph(&tree(traces)?, base.as_ref(), &args.title.clone().unwrap_or_else(names), out)
        }
        Format::Pprof => export::pprof(&args.stacks.totals(source.trace, args.until)?, out),
        Format::Firefox => export::firefox(source, &args.stacks.selection(args.until), out),
        Format::Perfetto => export::perfetto(source, out),
        _ => export::jsonl(source, out),
    }
}
