//! Opening the input of a reading command, and telling of its damage afterwards.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use trace_rs::{Error, Result, Trace, limits};

/// The one file that a command reads.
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

/// Opens a trace.dat; `-` is standard input.
pub fn open(path: &Path) -> Result<Trace> {
    if path == Path::new("-") { Trace::from_reader(io::stdin().lock(), "standard input") } else { Trace::open(path) }
}

/// Writes a line to standard error. The text may come from a trace, so control characters are escaped.
pub fn warn(message: impl Display) {
    let escape = |c: char| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.to_string() };
    let _ = writeln!(io::stderr(), "trace-rs: {}", message.to_string().chars().map(escape).collect::<String>());
}

/// Tells of the damage that was met in `traces`, and gives the command's exit status.
pub fn finish(traces: &[Trace]) -> ExitCode {
    let damaged = traces.iter().filter(|trace| report_damage(trace)).count();
    if damaged == 0 {
        return ExitCode::SUCCESS;
    }
    warn("all that is readable was used; `trace-rs recover -i FILE -o OUT` saves it as a sound file");
    ExitCode::FAILURE
}

/// Tells of the damage that was met in `trace`, and whether there was any.
pub fn report_damage(trace: &Trace) -> bool {
    let damage = trace.damage();
    for error in damage.iter().take(limits::DAMAGE_REPORTS) {
        warn(format_args!("{} is damaged: {error}", trace.name()));
    }
    if damage.len() > limits::DAMAGE_REPORTS {
        warn(format_args!("{} has more damage than is listed", trace.name()));
    }
    !damage.is_empty()
}

/// Reads a time in seconds, such as `75678.923853`, to the nanosecond.
pub fn parse_seconds(text: &str) -> Result<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = !text.is_empty() && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let nanos = format!("{whole}{fraction:0<9.9}").parse().ok().filter(|_| digits);
    nanos.ok_or_else(|| Error::invalid("give a time in seconds, such as 75678.923853"))
}
