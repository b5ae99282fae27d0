//! Opening the input of a reading command, and telling of its damage afterwards.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use trace_rs::output::{Access, Output};
use trace_rs::perf::Source;
use trace_rs::{Error, ErrorKind, Result, Trace, limits};

use crate::import::Binaries;
use crate::terminal::escape_controls;

// The one file that a command reads. A doc comment here would replace the command's own in its help.
#[derive(clap::Args)]
pub struct Input {
    /// The file to read; - is standard input [default: trace.dat]
    #[arg(short = 'i', long = "input", value_name = "FILE")]
    flag: Option<PathBuf>,
    /// The same as -i
    #[arg(value_name = "FILE", conflicts_with = "flag")]
    positional: Option<PathBuf>,
}

impl Input {
    pub fn path(&self) -> &Path {
        self.flag.as_deref().or(self.positional.as_deref()).unwrap_or(Path::new(DEFAULT))
    }
}

/// The file that is read when none is named.
pub const DEFAULT: &str = "trace.dat";
const STDIN: &str = "standard input";

/// Opens a trace.dat; `-` is standard input.
pub fn open(path: &Path) -> Result<Trace> {
    if is_stdin(path) {
        return redirected().unwrap_or_else(|| Trace::from_reader(io::stdin().lock(), STDIN));
    }
    Trace::open(path).inspect(|_| warn_of_unfinished(path))
}

/// Opens a trace.dat or a perf.data.
pub fn open_any(path: &Path, binaries: &Binaries) -> Result<Trace> {
    if is_stdin(path) {
        return redirected().unwrap_or_else(|| binaries.open(Source::Stream(&mut io::stdin().lock(), STDIN)));
    }
    binaries.open(Source::Path(path)).inspect(|_| warn_of_unfinished(path))
}

/// The trace.dat that standard input is redirected from, if it is. That needs no copy, and has its own access.
fn redirected() -> Option<Result<Trace>> {
    #[cfg(unix)]
    {
        let mut file = std::fs::File::from(std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned().ok()?);
        (file.metadata().ok()?.is_file() && io::Seek::stream_position(&mut file).ok()? == 0).then_some(())?;
        Some(Trace::from_file(file, STDIN))
            .filter(|opened| !matches!(opened, Err(error) if error.kind() == ErrorKind::NotATrace))
    }
    #[cfg(not(unix))]
    None
}

fn warn_of_unfinished(path: &Path) {
    if !trace_rs::profile::unfinished(path).is_empty() {
        let name = path.display();
        warn(format_args!("another recording to {name} is unfinished; `trace-rs recover -i {name} -o OUT` saves it"));
    }
}

/// Runs a command on traces, and then tells of their damage, also if it failed.
pub fn with_traces(
    paths: &[PathBuf],
    binaries: &Binaries,
    command: impl FnOnce(&[Trace]) -> Result<()>,
) -> Result<ExitCode> {
    let traces = paths.iter().map(|path| open_any(path, binaries)).collect::<Result<Vec<_>>>()?;
    conclude(&traces, command(&traces))
}

/// Tells of the damage that a command met in `traces`, also if it failed, and gives its exit status.
pub fn conclude(traces: &[Trace], done: Result<()>) -> Result<ExitCode> {
    match done {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(error),
        done => {
            let status = finish(traces);
            done.map(|()| status)
        }
    }
}

/// Starts an output, unless it would replace one of the inputs.
pub fn create_output(path: &Path, inputs: &[impl AsRef<Path>], access: Access) -> Result<Output> {
    let is_output = |input: &Path| path.is_file() && same_file::is_same_file(input, path).unwrap_or(false);
    if inputs
        .iter()
        .map(|input| if is_stdin(input.as_ref()) { Path::new("/dev/stdin") } else { input.as_ref() })
        .any(is_output)
    {
        return Err(Error::invalid(format!(
            "{} is the input, and is not written over; choose another name with -o",
            path.display()
        )));
    }
    Output::create(path, access)
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Writes a line to standard error. The text may come from a trace, so control characters are escaped.
pub fn warn(message: impl Display) {
    let _ = writeln!(io::stderr(), "trace-rs: {}", escape_controls(&message.to_string()));
}

/// Tells of the damage that was met in `traces`, and gives the command's exit status.
pub fn finish(traces: &[Trace]) -> ExitCode {
    let damaged = traces.iter().filter(|trace| report_damage(trace)).count();
    if damaged == 0 {
        return ExitCode::SUCCESS;
    }
    if traces.iter().flat_map(Trace::damage).any(|error| error.kind() == ErrorKind::Damaged) {
        warn("all that is readable was used; `trace-rs recover -i FILE -o OUT` saves it as a sound file");
    }
    ExitCode::FAILURE
}

/// Tells of the damage that was met in `trace`, and whether there was any.
pub fn report_damage(trace: &Trace) -> bool {
    let damage = trace.damage();
    for error in damage.iter().take(limits::DAMAGE_REPORTS) {
        let state = if error.kind() == ErrorKind::Damaged { "is damaged" } else { "cannot be read in full" };
        warn(format_args!("{} {state}: {error}", trace.name()));
    }
    if damage.len() > limits::DAMAGE_REPORTS {
        warn(format_args!("{} has more damage than is listed", trace.name()));
    }
    !damage.is_empty()
}

/// Reads the start of a span of time. A time that is copied from `report` stands for all that round to it.
pub fn parse_start(text: &str) -> Result<u64> {
    parse_seconds(text).map(|time| time.saturating_sub(if has_microseconds(text) { 500 } else { 0 }))
}

/// The same for its end.
pub fn parse_end(text: &str) -> Result<u64> {
    parse_seconds(text).map(|time| time.saturating_add(if has_microseconds(text) { 499 } else { 0 }))
}

fn has_microseconds(text: &str) -> bool {
    text.split_once('.').is_some_and(|(_, fraction)| fraction.len() == 6)
}

/// Reads a time in seconds, such as `75678.923853`, to the nanosecond.
pub fn parse_seconds(text: &str) -> Result<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = !text.is_empty() && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let nanos = format!("{whole}{fraction:0<9.9}").parse().ok().filter(|_| digits);
    nanos.ok_or_else(|| Error::invalid("give a time in seconds, such as 75678.923853"))
}
