//! pprof's `profile.proto`, compressed with gzip.

use std::io::Write;

use foldhash::HashMap;

use super::protobuf::Message;
use crate::profile::{EventInfo, EventKind, FrameId, ModuleKind, Totals};
use crate::{Error, Result, limits};

/// The numbers of the fields of `Profile`.
mod field {
    pub const SAMPLE_TYPE: u32 = 1;
    pub const SAMPLE: u32 = 2;
    pub const MAPPING: u32 = 3;
    pub const LOCATION: u32 = 4;
    pub const FUNCTION: u32 = 5;
    pub const STRING_TABLE: u32 = 6;
    pub const DURATION_NANOS: u32 = 10;
    pub const PERIOD_TYPE: u32 = 11;
    pub const PERIOD: u32 = 12;
    pub const COMMENT: u32 = 13;
}

struct Encoder<'a> {
    totals: &'a Totals,
    out: Message,
    strings: HashMap<String, u64>,
    /// By name and source file.
    functions: HashMap<(u64, u64), u64>,
    /// By module, offset and name: processes that load a file at different addresses share its locations.
    locations: HashMap<(u32, u64, Option<&'a str>), u64>,
    /// For each frame its location, or 0.
    frames: Vec<u64>,
}

/// Writes totals with two values each, their count and their time or period, and labelled with their thread.
///
/// A location's address is its offset in the mapping's file.
pub fn pprof(totals: &Totals, out: impl Write) -> Result<()> {
    let info = |total: &crate::profile::Total| &totals.profile.events()[total.event.index()];
    let first =
        info(totals.totals.first().ok_or_else(|| Error::invalid("nothing to convert: no sample or event matches"))?);
    let waits = totals.totals.iter().any(|total| matches!(info(total).kind, EventKind::Blocked | EventKind::Call));
    // Cycles become time only to be added to waits.
    let timed =
        totals.totals.iter().all(|total| info(total).period_is_time || waits && totals.nanoseconds(total).is_some());
    let (kind, unit) = match (timed, waits) {
        (true, true) => ("wall", "nanoseconds"),
        (true, false) => ("cpu", "nanoseconds"),
        _ => (if let [only] = &totals.events[..] { only.as_str() } else { "events" }, "count"),
    };
    let frames = vec![0; totals.profile.frame_count()];
    let mut encoder = Encoder {
        totals,
        out: Message::default(),
        strings: HashMap::default(),
        functions: HashMap::default(),
        locations: HashMap::default(),
        frames,
    };
    encoder.string("");
    for (field, kind, unit) in
        [(field::SAMPLE_TYPE, "samples", "count"), (field::SAMPLE_TYPE, kind, unit), (field::PERIOD_TYPE, kind, unit)]
    {
        let (kind, unit) = (encoder.string(kind), encoder.string(unit));
        encoder.out.nested(field, |out| out.number(1, kind).number(2, unit));
    }
    let period = EventInfo { period_is_time: false, ..first.clone() }.nanoseconds(0).filter(|_| timed);
    encoder
        .out
        .number(field::PERIOD, period.unwrap_or(1))
        .number(field::DURATION_NANOS, totals.span.1.saturating_sub(totals.span.0));
    let mut quality = crate::profile::Quality::default();
    quality.add(totals);
    for comment in [quality.to_string()].into_iter().chain(quality.notes) {
        let comment = encoder.string(&comment);
        encoder.out.number(field::COMMENT, comment);
    }
    encoder.mappings();

    let mut out = flate2::write::GzEncoder::new(out, flate2::Compression::new(2));
    let ([thread, event, tid, pid], mut locations) =
        (["thread", "event", "tid", "pid"].map(|key| encoder.string(key)), Vec::new());
    let visits = limits::FRAME_VISITS.budget("frames gone through", totals.input_size);
    for total in &totals.totals {
        locations.clear();
        locations.extend(totals.profile.frame_ids(total.stack).map(|frame| encoder.location(frame)));
        visits.spend(locations.len())?;
        let value = totals.nanoseconds(total).filter(|_| timed).unwrap_or(total.period).min(i64::MAX as u64);
        // A label has a key and either a string or a number.
        let texts =
            [(thread, 2, encoder.string(totals.thread_name(total))), (event, 2, encoder.string(&info(total).name))];
        let labels = texts.into_iter().chain([(tid, 3, total.tid.into()), (pid, 3, total.pid.into())]);
        encoder.out.nested(field::SAMPLE, |out| {
            out.packed(1, locations.iter().copied()).packed(2, [total.count, value].into_iter());
            labels.fold(out, |out, (key, field, value)| out.nested(3, |out| out.number(1, key).number(field, value)))
        });
        if encoder.out.0.len() > 1 << 16 {
            out.write_all(&std::mem::take(&mut encoder.out.0))?;
        }
    }
    out.write_all(&encoder.out.0)?;
    Ok(out.finish()?.flush()?)
}

impl Encoder<'_> {
    fn string(&mut self, text: &str) -> u64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            self.out.bytes(field::STRING_TABLE, text);
            self.strings.insert(text.to_owned(), self.strings.len() as u64);
            self.strings.len() as u64 - 1
        })
    }

    /// pprof takes the first mapping for the program.
    fn mappings(&mut self) {
        let mut modules: Vec<_> = self.totals.profile.modules().iter().zip(1u64..).collect();
        modules.sort_by_key(|(module, _)| {
            module.kind != ModuleKind::User || !module.path.starts_with('/') || module.path.contains(".so")
        });
        for (module, id) in modules {
            let build_id: String = module.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
            let (path, build_id) = (self.string(&module.path), self.string(&build_id));
            self.out.nested(field::MAPPING, |out| {
                out.number(1, id).number(3, u64::MAX).number(5, path).number(6, build_id);
                // It has its functions, files, lines and inline frames, so pprof does not look for the binary.
                (7..=10).fold(out, |out, field| out.number(field, true))
            });
        }
    }

    fn location(&mut self, frame: FrameId) -> u64 {
        if self.frames[frame.index()] == 0 {
            let host = self.totals.profile.frame(frame);
            let next = self.locations.len() as u64 + 1;
            self.frames[frame.index()] =
                *self.locations.entry((host.module_id.0, host.offset, host.function)).or_insert(next);
            if self.frames[frame.index()] == next {
                let levels = self.totals.profile.expand(frame);
                let lines: Vec<_> =
                    levels.map(|level| (self.function(&level.label(), level.file.unwrap_or("")), level.line)).collect();
                self.out.nested(field::LOCATION, |out| {
                    out.number(1, next).number(2, host.module_id.0 + 1).number(3, host.offset);
                    lines.iter().fold(out, |out, &(function, line)| {
                        out.nested(4, |out| out.number(1, function).number(2, line))
                    })
                });
            }
        }
        self.frames[frame.index()]
    }

    /// A function has no system name, which keeps pprof from shortening one that is demangled already.
    fn function(&mut self, name: &str, file: &str) -> u64 {
        let (key, next) = ((self.string(name), self.string(file)), self.functions.len() as u64 + 1);
        *self.functions.entry(key).or_insert_with(|| {
            self.out.nested(field::FUNCTION, |out| out.number(1, next).number(2, key.0).number(4, key.1));
            next
        })
    }
}
