//! Events as `FtraceEventBundle`s.

use std::sync::OnceLock;

use foldhash::HashSet;

use super::{STATE_CLEARED, check_batch_bytes, field, packet, sequence};
use crate::export::protobuf::Message;
use crate::print::{Printer, Style};
use crate::profile::addresses::AddressNames;
use crate::profile::{Profile, Sample};
use crate::read::Batch;
use crate::schema::{EventFormat, Field, Value};
use crate::{Event, Events, Result, Trace};

const SCHED_WAKING: u32 = 20;
const GENERIC: u32 = 327;
const WAKEUP_FIELDS: &str = "comm pid prio success target_cpu";

/// The events that Perfetto draws something for: the field of `FtraceEvent`, and the fields of that message from 1 up.
const NATIVE: [(&str, u32, &str); 17] = [
    ("print", 3, "ip buf"),
    ("sched_switch", 4, "prev_comm prev_pid prev_prio prev_state next_comm next_pid next_prio"),
    ("cpu_frequency", 11, "state cpu_id"),
    ("cpu_frequency_limits", 12, "min_freq max_freq cpu_id"),
    ("cpu_idle", 13, "state cpu_id"),
    ("sched_wakeup", 17, WAKEUP_FIELDS),
    ("sched_waking", SCHED_WAKING, WAKEUP_FIELDS),
    ("softirq_entry", 24, "vec"),
    ("softirq_exit", 25, "vec"),
    ("irq_handler_entry", 36, "irq name"),
    ("irq_handler_exit", 37, "irq ret"),
    ("sched_wakeup_new", 114, WAKEUP_FIELDS),
    ("task_newtask", 235, "pid comm clone_flags oom_score_adj"),
    ("task_rename", 236, "pid oldcomm newcomm oom_score_adj"),
    ("sched_process_free", 240, "comm pid prio"),
    ("funcgraph_entry", 437, "depth func"),
    ("funcgraph_exit", 438, "calltime depth func overrun rettime"),
];

enum Shape<'a> {
    /// Samples and counts, which have packets of their own.
    Elsewhere,
    Native {
        messages: Vec<u32>,
        fields: Vec<(u32, &'a Field)>,
        function: Option<&'a Field>,
    },
    /// A marker's text, and its shapes for when Perfetto can parse that and for when it would count an error.
    Marker(&'a Field, Box<[Self; 2]>),
    /// The encoded name, the encoded name of each field, and whether only its text makes sense of the event.
    Generic {
        name: Vec<u8>,
        fields: Vec<(Vec<u8>, &'a Field)>,
        needs_text: bool,
    },
}

pub(super) struct Bundles<'a> {
    trace: &'a Trace,
    profile: &'a Profile,
    addresses: AddressNames,
    shapes: Vec<OnceLock<Shape<'a>>>,
    /// Perfetto follows only `sched_waking`, so in a trace without it each `sched_wakeup` is written as one too.
    lacks_waking: bool,
}

/// One thread's space for a batch.
#[derive(Default)]
pub(super) struct Scratch {
    /// By stream: its CPU, and its events so far.
    streams: Vec<(u32, Message)>,
    used: Vec<usize>,
    functions: HashSet<u64>,
    printer: Option<Printer>,
}

impl<'a> Bundles<'a> {
    pub fn new(trace: &'a Trace, profile: &'a Profile, mut events: Events) -> Self {
        let [wakeup, waking] =
            ["sched_wakeup", "sched_waking"].map(|name| trace.formats().find(name).map(|format| format.id));
        let types = std::iter::from_fn(|| events.next_readable().map(|event| Some(event.type_id())))
            .take(if waking.is_some() { 100_000 } else { 0 });
        let lacks_waking = !types.filter(|&id| id == wakeup || id == waking).take(100).any(|id| id == waking);
        let shapes = std::iter::repeat_with(OnceLock::new).take(trace.formats().id_limit()).collect();
        Self { trace, profile, addresses: AddressNames::new(trace, profile), shapes, lacks_waking }
    }

    fn shape(&self, format: &'a EventFormat) -> Shape<'a> {
        if self.profile.is_own_type(format.id) && (self.profile.is_sample_type(format.id) || format.name == "counter") {
            return Shape::Elsewhere;
        }
        let of_kernel = matches!(format.system.as_str(), "ftrace" | "sched" | "power" | "irq" | "task");
        if let Some(&(name, message, fields)) = NATIVE.iter().find(|native| of_kernel && native.0 == format.name) {
            let fields =
                (1..).zip(fields.split(' ')).filter_map(|(number, name)| Some((number, format.field(name)?))).collect();
            let also = (name == "sched_wakeup" && self.lacks_waking).then_some(SCHED_WAKING);
            let native = Shape::Native {
                messages: [message].into_iter().chain(also).collect(),
                fields,
                function: format.field("func"),
            };
            return match format.field("buf") {
                Some(text) => Shape::Marker(text, [native, Self::generic(format)].into()),
                None => native,
            };
        }
        Self::generic(format)
    }

    fn generic(format: &'a EventFormat) -> Shape<'a> {
        let encoded = |name: &str| std::mem::take(&mut Message::default().bytes(1, name).0);
        let fields = format.distinct_names(&[]).iter().map(|name| encoded(name)).zip(format.own_fields()).collect();
        let needs_text = format.system == "ftrace" && matches!(format.name.as_str(), "bprint" | "bputs" | "function");
        Shape::Generic { name: encoded(&format.name), fields, needs_text }
    }

    /// Appends a batch's events, in a bundle for each stream.
    pub fn write(&self, batch: &Batch, scratch: &mut Scratch, out: &mut Message) -> Result<()> {
        let mut bytes = 0;
        for event in batch.iter() {
            let stream = event.stream_index();
            if scratch.streams.len() <= stream {
                scratch.streams.resize_with(stream + 1, Default::default);
            }
            let (cpu, bundle) = &mut scratch.streams[stream];
            if bundle.0.is_empty() {
                scratch.used.push(stream);
                *cpu = event.cpu();
                bundle.number(1, *cpu);
            }
            if event.lost().is_some() {
                bundle.number(3, true);
            }
            let start = bundle.0.len();
            self.write_event(&event, bundle, &mut scratch.functions, &mut scratch.printer);
            bytes += bundle.0.len() - start;
            check_batch_bytes(bytes)?;
        }
        let mut functions: Vec<_> = scratch.functions.drain().collect();
        functions.sort_unstable();
        packet(out, sequence::FTRACE, |out| {
            out.number(field::SEQUENCE_FLAGS, STATE_CLEARED).nested(field::INTERNED_DATA, |out| {
                let symbol = |address| self.addresses.name(None, address).label();
                functions
                    .iter()
                    .fold(out, |out, &address| out.nested(26, |out| out.number(1, address).bytes(2, &*symbol(address))))
            })
        });
        let kept = (8 << 20) / scratch.streams.len().max(1);
        for stream in scratch.used.drain(..) {
            let bundle = &mut scratch.streams[stream].1.0;
            packet(out, sequence::FTRACE, |out| out.bytes(field::FTRACE_EVENTS, &bundle));
            bundle.clear();
            bundle.shrink_to(kept);
        }
        Ok(())
    }

    #[inline]
    fn write_event(
        &self,
        event: &Event<'_>,
        out: &mut Message,
        functions: &mut HashSet<u64>,
        printer: &mut Option<Printer>,
    ) {
        let type_id = event.type_id();
        let data =
            if self.profile.is_sample_type(type_id) { Sample::tracepoint_data(event.data()) } else { event.data() };
        let Some(format) = self.trace.formats().get(type_id) else {
            let (name, bytes) = (format!("type_{type_id}"), list(data.iter().map(|&byte| byte.into())));
            return wrap(out, event, GENERIC, |out| text_field(out.bytes(1, name), "data", bytes.as_bytes()));
        };
        let shape = match self.shapes[usize::from(type_id)].get_or_init(|| self.shape(format)) {
            Shape::Marker(text, shapes) => &shapes[usize::from(super::atrace_arguments(text.text(data)).is_none())],
            shape => shape,
        };
        match shape {
            Shape::Elsewhere | Shape::Marker(..) => {}
            Shape::Native { messages, fields, function } => {
                functions.extend(function.map(|function| function.unsigned(data)));
                for &message in messages {
                    wrap(out, event, message, |out| {
                        fields.iter().fold(out, |out, &(number, field)| match field.value(data) {
                            Value::Text(text) => out.text(number, text),
                            _ => out.number(number, field.integer(data) as u64),
                        })
                    });
                }
            }
            Shape::Generic { name, fields, needs_text } => wrap(out, event, GENERIC, |out| {
                out.raw(name);
                let start = out.0.len();
                for (name, field) in fields {
                    if check_batch_bytes(out.0.len() - start).is_err() {
                        break;
                    }
                    out.nested(2, |out| match field.value(data) {
                        Value::Text(text) => out.raw(name).text(3, text),
                        Value::List(values) => out.raw(name).bytes(3, list(values)),
                        Value::Signed(value) => out.raw(name).number(4, value as u64),
                        Value::Unsigned(value) => out.raw(name).number(5, value),
                    });
                }
                if *needs_text {
                    text_field(
                        out,
                        "text",
                        printer.get_or_insert_with(|| Printer::new(self.trace, Style::default())).text(event),
                    );
                }
                if self.addresses.holds_addresses(type_id) {
                    let names: Vec<_> =
                        self.addresses.frames(type_id, event.pid(), data).map(|named| named.label()).collect();
                    text_field(out, "frames", names.join(" <- ").as_bytes());
                }
                if event.buffer() > 0 {
                    text_field(out, "common_instance", self.trace.buffers()[event.buffer()].name.as_bytes());
                }
                out
            }),
        }
    }
}

/// An `FtraceEvent` that holds one message.
#[inline]
fn wrap(out: &mut Message, event: &Event<'_>, message: u32, body: impl FnOnce(&mut Message) -> &mut Message) {
    out.nested(2, |out| out.number(1, event.time()).number(2, event.pid() as u32).nested(message, body));
}

fn text_field<'a>(out: &'a mut Message, name: &str, text: &[u8]) -> &'a mut Message {
    out.nested(2, |out| out.bytes(1, name).text(3, text))
}

/// A generic field cannot be a list, so it is one as text.
fn list(values: impl Iterator<Item = i128>) -> String {
    let mut text = values.fold(String::from("["), |text, value| text + itoa::Buffer::new().format(value) + ",");
    text.truncate(text.trim_end_matches(',').len());
    text + "]"
}
