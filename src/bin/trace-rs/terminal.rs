//! Standard output and progress, as they should be on a terminal and off one.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Buffered standard output. On a terminal it escapes control characters, since a trace's text is a stranger's.
pub struct Stdout {
    out: BufWriter<StdoutLock<'static>>,
    terminal: bool,
    colour: bool,
}

impl Stdout {
    pub fn new() -> Self {
        let terminal = io::stdout().is_terminal();
        let colour = terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { out: BufWriter::with_capacity(64 << 10, io::stdout().lock()), terminal, colour }
    }

    /// Writes `text` in the style of an SGR code, such as `1` for bold, if colour is wanted.
    pub fn styled(&mut self, code: &str, text: impl std::fmt::Display) -> io::Result<()> {
        if !self.colour || code.is_empty() {
            return write!(self, "{text}");
        }
        write!(self.out, "\x1b[{code}m")?;
        write!(self, "{text}")?;
        self.out.write_all(b"\x1b[0m")
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.terminal {
            return self.out.write(bytes);
        }
        self.out.write_all(trace_rs::print::escape_controls(bytes, &mut Vec::new())).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// `text` with its control characters spelt out.
pub fn escape_controls(text: &str) -> String {
    String::from_utf8_lossy(trace_rs::print::escape_controls(text.as_bytes(), &mut Vec::new())).into_owned()
}

/// A progress bar on standard error, if that is a terminal. It shows only once the work turns out to be long.
pub fn progress(doing: &'static str) -> impl Fn(f64) + Sync {
    const STEPS: f64 = 1000.0;
    let style =
        ProgressStyle::with_template("{msg} {bar:30} {percent}%").unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar =
        ProgressBar::new(STEPS as u64).with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
    move |share| {
        if !bar.is_hidden() && bar.elapsed() > Duration::from_millis(300) {
            bar.set_position((share * STEPS) as u64);
        }
    }
}
