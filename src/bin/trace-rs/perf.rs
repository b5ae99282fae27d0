//! `perf`: sampling call stacks into a trace.dat.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar};
use trace_rs::profile::{self, CallTree, Selection, Totals, View};
use trace_rs::record::{Flag, Options, Recording, Sampler};
use trace_rs::symbolize::Search;
use trace_rs::{Error, Result};

use crate::input;
use crate::target::{self, TargetArgs};
use crate::terminal::escape_controls;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  trace-rs perf -- cargo build
  trace-rs perf --pid 1234 --duration 10 --off-cpu
  trace-rs perf -a -e cpu-clock,sched:sched_waking -- sleep 5")]
pub struct Args {
    /// The file to write; an earlier one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = input::DEFAULT)]
    output: PathBuf,
    /// Samples a second
    #[arg(short = 'F', long = "freq", value_name = "HZ", default_value_t = Options::default().frequency)]
    frequency: u32,
    /// Instead of a frequency, take a sample every N occurrences of the event
    #[arg(short, long, value_name = "N", conflicts_with = "frequency")]
    count: Option<u64>,
    /// Also record where threads block, and for how long
    #[arg(long)]
    off_cpu: bool,
    /// Leave out context switches, which show in a timeline when each thread ran
    #[arg(long)]
    no_switches: bool,
    /// Bytes of stack to copy for each sample, up to 65528; 0 follows only frame pointers
    /// [default: 65528, or 32768 above 2500 Hz]
    #[arg(long, value_name = "BYTES")]
    stack_size: Option<u32>,
    /// Another folder of debug files, by name or under .build-id/
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// Ask the servers in DEBUGINFOD_URLS for debug files that are not found here
    #[arg(long)]
    debuginfod: bool,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// Accepted for the fingers that know perf: stacks are always recorded
    #[arg(short = 'g', hide = true)]
    _stacks: bool,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let target = args.target.target()?;
    if is_stdout(&args.output) && (io::stdout().is_terminal() || !target.command.is_empty()) {
        return Err(Error::invalid("standard output is a terminal or is the command's; give a file with -o"));
    }
    for journal in profile::unfinished(&args.output) {
        let journal = journal.display();
        input::warn(format_args!("an unfinished recording is kept; `trace-rs recover -i {journal} -o OUT` saves it"));
    }
    let options = Options {
        output: Some(args.output.clone()),
        events: args.target.events()?,
        frequency: args.frequency,
        period: args.count,
        duration: args.target.duration,
        off_cpu: args.off_cpu,
        switches: !args.no_switches,
        stack_size: args.stack_size,
        search: Search { sysroot: None, debug_dirs: args.debug_dir, debuginfod: args.debuginfod },
        stop: Some(Flag::on_stop_signals()?),
    };
    let sampler = Sampler::start(&target, &options)?;
    let stack_size = sampler.setup().stack_size;
    if args.stack_size.is_some_and(|asked| asked > stack_size + 8) {
        input::warn(format_args!("the rings only hold stacks of {stack_size} bytes; raise `ulimit -l` for more"));
    }
    if io::stderr().is_terminal() && !args.quiet {
        show_progress(&sampler);
    }
    let recording = sampler.finish()?;
    if !args.quiet {
        let rate = args.count.map_or(format!("{} Hz", args.frequency), |count| format!("a period of {count}"));
        // The terminal may have gone, which is one of the ways to stop.
        let _ = io::stderr().write_all(escape_controls(&summary(&recording, &rate)?).as_bytes());
    }
    Ok(target::exit_code(recording.exit))
}

fn is_stdout(path: &Path) -> bool {
    let pipe = |path: &Path| {
        path.metadata()
            .ok()
            .filter(|file| file.file_type().is_fifo() || file.is_file())
            .map(|file| (file.dev(), file.ino()))
    };
    path == Path::new("-") || pipe(path).is_some_and(|own| Some(own) == pipe(Path::new("/dev/stdout")))
}

fn show_progress(sampler: &Sampler) {
    let (bar, started) = (ProgressBar::new_spinner(), Instant::now());
    let events = sampler.setup().events.join(", ");
    while !sampler.wait(Some(Duration::from_millis(200))) {
        let (progress, seconds) = (sampler.progress(), started.elapsed().as_secs());
        let (samples, lost) = (progress.samples, progress.lost);
        bar.set_message(format!("sampling {events}: {seconds} s, {samples} samples, {lost} lost (Ctrl-C stops)"));
        bar.tick();
    }
    bar.finish_and_clear();
}

/// A path as one word for a shell.
fn quoted(path: &Path) -> String {
    let path = path.to_string_lossy();
    let is_plain = path.chars().all(|c| c.is_alphanumeric() || "/._-+:@".contains(c));
    if is_plain { path.into_owned() } else { format!("'{}'", path.replace('\'', r"'\''")) }
}

fn summary(recording: &Recording, rate: &str) -> Result<String> {
    let (path, events) = (&recording.path, recording.setup.events.join(", "));
    let rate = if recording.setup.has_rate { format!(" at {rate}") } else { String::new() };
    let mut text =
        format!("Sampled {events}{rate} for {:.2} s into {}", recording.duration.as_secs_f64(), path.display());
    let Some(size) =
        path.metadata().ok().filter(|meta| meta.is_file() && !input::is_stdin(path)).map(|meta| meta.len())
    else {
        return Ok(format!("{text}, {} lost\n", recording.lost));
    };
    let mut tree = CallTree::new(View::default())?;
    tree.add(&Totals::read(&recording.open()?, &Selection::default(), &|_| ())?)?;
    let _ = writeln!(text, " ({})\n{}", HumanBytes(size), tree.quality);
    for (rank, weights) in tree.weights().iter().filter(|weights| weights.own > 0).take(5).enumerate() {
        let (label, share) = (&tree.labels()[weights.label as usize], 100.0 * weights.own as f64 / tree.total() as f64);
        let name = &label.name[..label.name.floor_char_boundary(90)];
        let more = if name.len() < label.name.len() { "..." } else { "" };
        let line = format!("{}{share:7.1}%  {name}{more}  {}", if rank == 0 { "\n" } else { "" }, label.file);
        let _ = writeln!(text, "{}", line.trim_end());
    }
    let missing = recording.missing.iter().take(5).map(|file| format!("no names for {}: {}", file.path, file.reason));
    for (number, advice) in tree.quality.advice().into_iter().chain(missing).enumerate() {
        let _ = writeln!(text, "{}note: {advice}", if number == 0 { "\n" } else { "" });
    }
    let input = if path == Path::new(input::DEFAULT) { String::new() } else { format!(" -i {}", quoted(path)) };
    let _ = writeln!(
        text,
        "\nNext:\n  trace-rs top{input}\n  trace-rs report{input}\n  trace-rs convert{input} -o flamegraph.svg"
    );
    Ok(text)
}
