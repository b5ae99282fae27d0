//! The corrections that turn a record's raw time into the time that is shown.

use crate::format::{ShiftSample, TimeShift, TraceOption, Tsc2Nsec};

/// How to correct times. The default applies every correction that the file asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ClockSettings {
    /// Leave times as they were recorded.
    pub raw: bool,
    /// Leave out the file's offset to the time of day.
    pub no_date: bool,
    /// Nanoseconds to add.
    pub offset: i64,
    /// The clock's ticks in a second, to use in place of the file's own scale.
    pub ticks_per_second: Option<f64>,
}

/// A trace's corrections: the shift to the host's clock, then the scale, then the offsets.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock {
    pub settings: ClockSettings,
    shift: TimeShift,
    scale: Scale,
    offset: i64,
}

#[derive(Clone, Copy, Debug, Default)]
enum Scale {
    #[default]
    One,
    Factor(f64),
    Tsc(Tsc2Nsec),
}

impl Clock {
    pub fn new<'a>(options: impl Iterator<Item = TraceOption<'a>>, settings: ClockSettings) -> Self {
        let mut clock = Self { settings, ..Self::default() };
        if settings.raw {
            return clock;
        }
        clock.offset = settings.offset;
        for option in options {
            match option {
                TraceOption::Date(micros) if !settings.no_date => {
                    clock.offset = clock.offset.wrapping_add(micros.wrapping_mul(1000))
                }
                TraceOption::Offset(nanos) => clock.offset = clock.offset.wrapping_add(nanos),
                TraceOption::Tsc2Nsec(tsc) if tsc.multiplier != 0 => clock.scale = Scale::Tsc(tsc),
                TraceOption::TimeShift(shift) => clock.shift = shift,
                _ => {}
            }
        }
        for samples in &mut clock.shift.cpus {
            samples.sort_by_key(|sample| sample.time);
            samples.dedup_by_key(|sample| sample.time);
        }
        if let Some(ticks) = settings.ticks_per_second {
            clock.scale = Scale::Factor(1e9 / ticks);
        }
        clock
    }

    /// Whether times need no correction.
    pub fn is_plain(&self) -> bool {
        self.offset == 0 && self.shift.cpus.is_empty() && matches!(self.scale, Scale::One)
    }

    pub fn correct(&self, time: u64, cpu: u32) -> u64 {
        let interpolate = self.shift.flags & 1 != 0;
        let time = self.shift.cpus.get(cpu as usize).map_or(time, |samples| to_host(time, samples, interpolate));
        let time = match self.scale {
            Scale::One => time,
            Scale::Factor(factor) => (time as f64 * factor) as u64,
            Scale::Tsc(tsc) => scaled(time, tsc.multiplier.into(), tsc.shift.into()),
        };
        time.wrapping_add_signed(self.offset)
    }
}

fn scaled(time: u64, multiplier: u64, shift: u64) -> u64 {
    ((u128::from(time) * u128::from(multiplier)) >> shift.min(127)) as u64
}

fn to_host(time: u64, samples: &[ShiftSample], interpolate: bool) -> u64 {
    match samples {
        [] => time,
        [only] => time.wrapping_add_signed(only.offset),
        _ => {
            let after = samples.partition_point(|sample| sample.time <= time).clamp(1, samples.len() - 1);
            let (a, b) = (samples[after - 1], samples[after]);
            let mut correction = i128::from(a.offset);
            if interpolate {
                let (span, into) = (i128::from(b.time - a.time), i128::from(time) - i128::from(a.time));
                let drift = into.wrapping_mul(i128::from(b.offset) - i128::from(a.offset));
                correction = correction.wrapping_add(drift.wrapping_add(span / 2) / span);
            }
            scaled(time, a.scaling, a.fraction).wrapping_add(correction as u64)
        }
    }
}
