//! Timestamps as text.

use super::out::Out;
use crate::read::Trace;

/// Whether a trace's times are shown as seconds. Those of other clocks are shown as the clock's own count.
pub fn counts_nanoseconds(trace: &Trace) -> bool {
    let known = |clock: &str| {
        matches!(clock, "local" | "global" | "uptime" | "perf" | "tai" | "tsc2nsec") || clock.starts_with("mono")
    };
    let scaled = trace.options_with(&[crate::format::id::TSC2NSEC]).next().is_some();
    !trace.clock_settings().raw && (scaled || trace.clock_name().is_none_or(|clock| known(&clock)))
}

/// A time of a trace as `report` shows it, with the blanks that align it.
pub fn time_text(trace: &Trace, time: u64, nanoseconds: bool) -> String {
    let mut out = Out::default();
    Timestamps::default().write(&mut out, Times::of(trace, nanoseconds), time);
    String::from_utf8_lossy(out.text()).into_owned()
}

/// How a trace's times are shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Times {
    Microseconds,
    Nanoseconds,
    /// The clock's own count.
    Ticks,
}

impl Times {
    pub fn of(trace: &Trace, nanoseconds: bool) -> Self {
        match (counts_nanoseconds(trace), nanoseconds) {
            (true, false) => Self::Microseconds,
            (true, true) => Self::Nanoseconds,
            (false, _) => Self::Ticks,
        }
    }
}

/// Prints times, keeping the text of the latest whole second.
#[derive(Default)]
pub(super) struct Timestamps {
    second: Option<u64>,
    text: [u8; 16],
    len: usize,
}

impl Timestamps {
    #[inline(always)]
    pub fn write(&mut self, out: &mut Out, times: Times, time: u64) {
        match times {
            Times::Microseconds => {
                let time = time.wrapping_add(500) / 1000;
                self.seconds(out, time / 1_000_000);
                let fraction = (time % 1_000_000) as u32;
                [fraction / 1000, fraction].into_iter().for_each(|digits| out.three_digits(digits));
            }
            Times::Nanoseconds => {
                self.seconds(out, time / 1_000_000_000);
                let fraction = (time % 1_000_000_000) as u32;
                [fraction / 1_000_000, fraction / 1000, fraction]
                    .into_iter()
                    .for_each(|digits| out.three_digits(digits));
            }
            Times::Ticks => {
                out.blanks(11usize.saturating_sub(time.max(1).ilog10() as usize));
                out.decimal(time);
            }
        }
    }

    #[inline(always)]
    fn seconds(&mut self, out: &mut Out, second: u64) {
        if self.second == Some(second) { out.first(&self.text, self.len) } else { self.new_second(out, second) }
    }

    #[cold]
    fn new_second(&mut self, out: &mut Out, second: u64) {
        let start = out.len();
        out.decimal(second);
        out.align_right(start, 5);
        out.byte(b'.');
        let text = out.since(start);
        (self.second, self.len) = (Some(second), text.len());
        self.text[..self.len].copy_from_slice(text);
    }
}
