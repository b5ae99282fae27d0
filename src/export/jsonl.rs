//! JSON lines: an object for each event.

use std::io::Write;
use std::sync::OnceLock;

use super::{ENOUGH_BYTES, Source, check_event_bytes};
use crate::print::{Printer, Style};
use crate::profile::addresses::AddressNames;
use crate::profile::{EventKind, Frame, FrameId, Learned, NameLearner, Profile, Sample, ThreadNames};
use crate::read::Batch;
use crate::schema::{EventFormat, Field, Value};
use crate::{Event, Result};

/// The parts of a line that depend only on the event's format.
struct Shape<'a> {
    /// Up to the time.
    start: Vec<u8>,
    /// Each field with what comes before its value.
    fields: Vec<(Vec<u8>, &'a Field)>,
    needs_text: bool,
}

struct Lines<'a> {
    profile: &'a Profile,
    addresses: AddressNames,
    shapes: Vec<OnceLock<Shape<'a>>>,
    /// The objects of each frame and of what is inlined there, each followed by a comma.
    frames: Vec<OnceLock<Box<[u8]>>>,
}

/// The work on one batch.
#[derive(Default)]
struct Job {
    learned: Learned,
    text: Vec<u8>,
    /// The first event that has no text yet.
    next: usize,
    printer: Option<Printer>,
}

/// Writes an object for each event. `docs/converting.md` lists the keys.
pub fn jsonl(source: Source<'_>, mut out: impl Write + Send) -> Result<()> {
    let (trace, mut events) = (source.trace, source.events()?);
    let profile = &Profile::read(trace);
    let (names, mut learner) = (ThreadNames::new(trace, profile), NameLearner::new(trace));
    let lines = Lines {
        profile,
        addresses: AddressNames::new(trace, profile),
        shapes: std::iter::repeat_with(OnceLock::new).take(trace.formats().id_limit()).collect(),
        frames: std::iter::repeat_with(OnceLock::new).take(profile.frame_count()).collect(),
    };
    let make_text = |batch: &Batch, Job { learned, text, next, printer }: &mut Job| {
        text.clear();
        for (index, event) in batch.iter().enumerate().skip(*next) {
            lines.write(
                text,
                &event,
                trace.formats().get(event.type_id()),
                names.in_batch(&event, index, learned),
                printer,
            )?;
            *next = index + 1;
            if text.len() >= ENOUGH_BYTES {
                break;
            }
        }
        Ok(())
    };
    events.pipeline(
        if profile.events().is_empty() { 4096 } else { 64 },
        Job::default,
        |batch, job| {
            learner.follow(batch, &mut job.learned);
            job.next = 0;
            Ok(())
        },
        make_text,
        |batch, job| {
            (source.progress)(batch.progress());
            out.write_all(&job.text)?;
            while job.next < batch.len() {
                make_text(batch, job)?;
                out.write_all(&job.text)?;
            }
            Ok(())
        },
    )?;
    Ok(out.flush()?)
}

impl<'a> Lines<'a> {
    #[inline]
    fn write(
        &self,
        out: &mut Vec<u8>,
        event: &Event<'_>,
        format: Option<&'a EventFormat>,
        comm: &str,
        printer: &mut Option<Printer>,
    ) -> Result<()> {
        let start = out.len();
        let shape = format.map(|format| self.shapes[usize::from(format.id)].get_or_init(|| Shape::new(format)));
        match shape {
            Some(shape) => out.extend_from_slice(&shape.start),
            None => out.extend(format!(r#"{{"system":"unknown","event":"type_{}","time":"#, event.type_id()).bytes()),
        }
        number(out, "", event.time());
        number(out, r#","cpu":"#, event.cpu());
        number(out, r#","pid":"#, event.pid());
        string(out, r#","comm":"#, comm.as_bytes());
        if event.buffer() > 0 {
            string(out, r#","instance":"#, event.trace().buffers()[event.buffer()].name.as_bytes());
        }
        if let Some(lost) = event.lost() {
            number(out, r#","lost":"#, lost.count().map_or(-1, i128::from));
        }
        let sample = self.profile.sample(event);
        let of_tracepoint =
            sample.filter(|sample| self.profile.events()[sample.event.index()].kind == EventKind::Tracepoint);
        let data = if of_tracepoint.is_some() { Sample::tracepoint_data(event.data()) } else { event.data() };
        out.extend_from_slice(br#","fields":{"#);
        for (key, field) in shape.map_or(&[][..], |shape| &shape.fields) {
            out.extend_from_slice(key);
            match field.value(data) {
                Value::Signed(value) => number(out, "", value),
                Value::Unsigned(value) => number(out, "", value),
                Value::Text(text) => string(out, "", text),
                Value::List(values) => list(out, "", values),
            }
            check_event_bytes(out.len() - start)?;
        }
        if shape.is_none() {
            list(out, r#""data":"#, data.iter().map(|&byte| byte.into()));
        }
        out.push(b'}');
        if shape.is_some_and(|shape| shape.needs_text) {
            let printer = printer.get_or_insert_with(|| Printer::new(event.trace(), Style::default()));
            string(out, r#","text":"#, printer.text(event));
        }
        if let Some(Sample { id, ip, period, pid, .. }) = of_tracepoint {
            out.extend(format!(r#","sample":{{"id":{id},"ip":{ip},"period":{period},"tgid":{pid}}}"#).bytes());
        }
        if sample.is_some() || self.addresses.holds_addresses(event.type_id()) {
            self.write_frames(out, event, sample)?;
        }
        out.extend_from_slice(b"}\n");
        Ok(())
    }

    fn write_frames(&self, out: &mut Vec<u8>, event: &Event<'_>, sample: Option<Sample>) -> Result<()> {
        let start = out.len();
        out.extend_from_slice(br#","frames":["#);
        for id in sample.into_iter().flat_map(|sample| self.profile.frame_ids(sample.stack)) {
            out.extend_from_slice(self.frames[id.index()].get_or_init(|| self.frame_objects(id)));
            check_event_bytes(out.len() - start)?;
        }
        for named in self.addresses.frames(event.type_id(), event.pid(), event.data()).filter(|_| sample.is_none()) {
            frame_start(out, named.function.as_deref(), named.address, &named.module, named.address - named.base);
            out.extend_from_slice(br#","file":null,"line":null,"inline":false},"#);
            check_event_bytes(out.len() - start)?;
        }
        out.pop_if(|last| *last == b',');
        out.push(b']');
        Ok(())
    }

    fn frame_objects(&self, id: FrameId) -> Box<[u8]> {
        let mut out = Vec::new();
        for Frame { function, address, module, offset, file, line, inline, .. } in self.profile.expand(id) {
            frame_start(&mut out, function, address, &module.path, offset);
            string_or_null(&mut out, r#","file":"#, file);
            let line = if line == 0 { "null".to_owned() } else { line.to_string() };
            out.extend(format!(r#","line":{line},"inline":{inline}}},"#).bytes());
        }
        out.into()
    }
}

impl<'a> Shape<'a> {
    fn new(format: &'a EventFormat) -> Self {
        let mut start = Vec::new();
        string(&mut start, r#"{"system":"#, format.system.as_bytes());
        string(&mut start, r#","event":"#, format.name.as_bytes());
        start.extend_from_slice(br#","time":"#);
        let key = |(index, name): (usize, String)| {
            let mut key = Vec::new();
            string(&mut key, if index == 0 { "" } else { "," }, name.as_bytes());
            key.push(b':');
            key
        };
        Self {
            start,
            needs_text: format.needs_printk(),
            fields: format.distinct_names(&[]).into_iter().enumerate().map(key).zip(format.own_fields()).collect(),
        }
    }
}

fn frame_start(out: &mut Vec<u8>, function: Option<&str>, address: u64, module: &str, offset: u64) {
    string_or_null(out, r#"{"function":"#, function);
    number(out, r#","address":"#, address);
    string(out, r#","module":"#, module.as_bytes());
    number(out, r#","offset":"#, offset);
}

#[inline(always)]
fn number(out: &mut Vec<u8>, before: &str, value: impl itoa::Integer) {
    out.extend_from_slice(before.as_bytes());
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

fn list(out: &mut Vec<u8>, before: &str, values: impl Iterator<Item = i128>) {
    out.extend(before.bytes().chain(*b"["));
    for value in values {
        if value < 0 {
            number(out, "", value as i64)
        } else {
            number(out, "", value as u64)
        }
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b']');
}

#[inline(always)]
fn string(out: &mut Vec<u8>, before: &str, text: &[u8]) {
    out.extend_from_slice(before.as_bytes());
    if text.iter().all(|&byte| (b' '..127).contains(&byte) && byte != b'"' && byte != b'\\') {
        out.push(b'"');
        out.extend_from_slice(text);
        out.push(b'"');
    } else {
        // Writing a string to a vector cannot fail.
        let _ = serde_json::to_writer(out, &String::from_utf8_lossy(text));
    }
}

fn string_or_null(out: &mut Vec<u8>, before: &str, text: Option<&str>) {
    match text {
        Some(text) => string(out, before, text.as_bytes()),
        None => out.extend(before.bytes().chain(*b"null")),
    }
}
