//! Checking every section, page and record of a trace.

use crate::format::{Codec, RawOption, TraceOption, id, section_name};
use crate::profile::{Profile, Symbols};
use crate::schema::FieldKind;
use crate::{Error, Event, Result, Trace};

/// Reads all of a trace, so that [`Trace::damage`] lists all that is wrong with it. Gives the number of sound events.
pub fn validate(trace: &Trace) -> Result<u64> {
    for section in trace.sections().iter().filter(|section| section.header.id == id::STRINGS) {
        let body = trace.stored_body(section).and_then(|blob| Codec::default().plain_bytes(blob));
        trace.tolerate(body.map_err(|error| error.in_section(section_name(id::STRINGS)).at(section.offset)));
    }
    for section in id::METADATA.into_iter().chain([id::BTF_FILE, id::MODULES_FILE]) {
        trace.view(section, |view| view.skip(section));
    }
    for option in trace.raw_options().iter().filter(|option| option.id != id::PROFILE) {
        trace.tolerate(check_option(option, trace));
    }
    trace.latency_text(|_| Ok(()))?;
    let profile = Profile::read(trace);
    let check = |batch: &crate::read::Batch, sound: &mut usize| {
        *sound = batch.iter().inspect(|event| _ = profile.sample(event)).filter(is_valid).count();
        Ok(())
    };
    let mut total = 0;
    let add = |_: &_, sound: &mut usize| {
        total += *sound as u64;
        Ok(())
    };
    trace.events().pipeline(8192, || 0, |_, _| Ok(()), check, add).map(|()| total)
}

/// Checks that an option's payload is what its id calls for.
pub(crate) fn check_option(option: &RawOption, trace: &Trace) -> Result<()> {
    match option.decode(trace.layout().endian)? {
        TraceOption::PidSymbols(text) => Symbols::default().add(text).map_err(|error| error.in_section("PID_SYMBOLS")),
        TraceOption::Other(id::PROFILE, data) => {
            Profile::from_option(data, trace.size()).map(drop).map_err(|error| error.in_section("profile tables"))
        }
        _ => Ok(()),
    }
}

/// Whether a record fits its format. If not, that is listed as damage.
#[inline]
pub(crate) fn is_valid(event: &Event<'_>) -> bool {
    event.trace().tolerate(check_event(event).map_err(|error| event.locate(error))).is_some()
}

/// The kernel has a few records of its own, such as blktrace's, that no format file describes.
pub(crate) fn is_ftrace_own(type_id: u16) -> bool {
    (1..32).contains(&type_id)
}

/// Checks that a record holds the fields that its format gives it.
#[inline]
fn check_event(event: &Event<'_>) -> Result<()> {
    let (Some(format), data) = (event.format(), event.data()) else {
        let message = || Error::damaged(format!("a record has type {}, which no format describes", event.type_id()));
        let is_excused =
            is_ftrace_own(event.type_id()) || (event.data().len() >= 8 && event.trace().formats_are_damaged());
        return if is_excused { Ok(()) } else { Err(message()) };
    };
    let missing = format.fields.iter().find(|field| match field.kind {
        // The bounds of ftrace's own arrays are only what the kernel happened to declare.
        FieldKind::Array | FieldKind::Tail => false,
        FieldKind::Scalar => field.offset + field.size > data.len(),
        FieldKind::DataLoc | FieldKind::RelLoc => {
            field.size == 4 && field.bytes(data).len() as u64 != field.unsigned(data) >> 16
        }
    });
    missing.map_or(Ok(()), |field| {
        Err(Error::damaged(format!("a record of {} is too short for its field {}", format.name, field.name)))
    })
}
