//! Events as `FtraceEventBundle`s.

use std::sync::OnceLock;

use foldhash::{HashMap, HashSet};

use super::states::States;
use super::{STATE_CLEARED, check_batch_bytes, field, packet, sequence};
use crate::export::protobuf::Message;
use crate::print::{Printer, Style};
use crate::profile::addresses::AddressNames;
use crate::profile::{Profile, Sample, Switch};
use crate::read::Batch;
use crate::schema::{EventFormat, Field, Value};
use crate::{Event, Events, Result, Trace};

const SCHED_WAKING: u32 = 20;
const GENERIC: u32 = 327;
/// The number of `prev_state` in its message.
const PREV_STATE: u32 = 4;
/// How many of the first events show which types each stream has.
const SURVEYED: usize = 100_000;
const WAKEUP_FIELDS: &str = "comm pid prio success target_cpu";

/// The events that Perfetto draws something for: the field of `FtraceEvent`, and the fields of that message from 1 up.
const NATIVE: [(&str, u32, &str); 18] = [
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
    ("fgraph_retaddr_entry", 437, "depth func"),
    ("funcgraph_exit", 438, "calltime depth func overrun rettime"),
];

enum Shape<'a> {
    /// Samples and counts, which have packets of their own.
    Elsewhere,
    Native {
        messages: Vec<u32>,
        fields: Vec<(u32, &'a Field)>,
        function: Option<&'a Field>,
        states: Option<States>,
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
    /// For each type, its shape where it is drawn, and where it only repeats another buffer's event.
    shapes: Vec<[OnceLock<Box<Shape<'a>>>; 2]>,
    /// The types and streams that do so.
    repeats: HashSet<(u16, usize)>,
    /// Perfetto follows only `sched_waking`, so in a trace without it each `sched_wakeup` is written as one too.
    lacks_waking: bool,
    /// Whether the threads are drawn from `sched/sched_switch`.
    draws_tracepoint: bool,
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
        let id = |name| trace.formats().find(name).map(|format| format.id);
        let (wakeup, waking, has_instances) = (id("sched_wakeup"), id("sched_waking"), trace.buffers().len() > 1);
        let (mut counts, mut wakeups, mut lacks_waking) = (HashMap::default(), 0, true);
        for _ in 0..SURVEYED {
            let is_settled = !has_instances && (waking.is_none() || !lacks_waking || wakeups >= 100);
            let Some(event) = events.next_readable().filter(|_| !is_settled) else { break };
            lacks_waking &= Some(event.type_id()) != waking;
            wakeups += usize::from(Some(event.type_id()) == wakeup);
            *counts.entry((event.type_id(), event.cpu(), event.stream_index())).or_default() += 1;
        }
        let shapes = std::iter::repeat_with(Default::default).take(trace.formats().id_limit()).collect();
        let (addresses, repeats) = (AddressNames::new(trace, profile), repeats(trace, counts));
        let draws_tracepoint = sched_switch_is_whole(trace, profile);
        Self { trace, profile, addresses, shapes, repeats, lacks_waking, draws_tracepoint }
    }

    fn shape(&self, format: &'a EventFormat, is_repeat: bool) -> Shape<'a> {
        if self.profile.is_own_type(format.id) && (self.profile.is_sample_type(format.id) || format.name == "counter") {
            return Shape::Elsewhere;
        }
        let drawn_as = match (format.system.as_str(), format.name.as_str()) {
            ("perf", Switch::SECOND_NAME) => "sched_switch",
            ("sched", "sched_switch") if !self.draws_tracepoint => "",
            ("ftrace" | "sched" | "power" | "irq" | "task", name) if !is_repeat => name,
            _ => "",
        };
        if let Some(&(name, message, fields)) = NATIVE.iter().find(|native| native.0 == drawn_as) {
            // Some kernels leave the pid out of `task_rename`.
            let field = |name| format.field(name).or_else(|| format.field("common_pid").filter(|_| name == "pid"));
            let fields =
                (1..).zip(fields.split(' ')).filter_map(|(number, name)| Some((number, field(name)?))).collect();
            let also = (name == "sched_wakeup" && self.lacks_waking).then_some(SCHED_WAKING);
            let native = Shape::Native {
                messages: [message].into_iter().chain(also).collect(),
                fields,
                function: format.field("func"),
                states: States::new(self.trace, format),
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
        let needs_text = format.needs_printk() || format.system == "ftrace" && format.name == "function";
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
        let is_repeat = self.repeats.contains(&(type_id, event.stream_index()));
        let shape = &self.shapes[usize::from(type_id)][usize::from(is_repeat)];
        let shape = match &**shape.get_or_init(|| self.shape(format, is_repeat).into()) {
            Shape::Marker(text, shapes) => &shapes[usize::from(super::atrace_arguments(text.text(data)).is_none())],
            shape => shape,
        };
        match shape {
            Shape::Elsewhere | Shape::Marker(..) => {}
            Shape::Native { messages, fields, function, states } => {
                functions.extend(function.map(|function| function.unsigned(data)));
                for &message in messages {
                    wrap(out, event, message, |out| {
                        fields.iter().fold(out, |out, &(number, field)| match (field.value(data), states) {
                            (Value::Text(text), _) => out.text(number, text),
                            (_, Some(states)) if number == PREV_STATE => {
                                out.number(number, states.translate(field.unsigned(data)))
                            }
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

/// Whether `sched_switch` tells who runs. Where perf samples it for chosen processes, it fires only as they leave a CPU,
/// so most of its events do not follow from the one before.
fn sched_switch_is_whole(trace: &Trace, profile: &Profile) -> bool {
    let sampled = trace.formats().find("sched:sched_switch").filter(|format| profile.is_tracepoint_type(format.id));
    let Some((id, next)) = sampled.and_then(|format| Some((format.id, format.field("next_pid")?))) else { return true };
    let (mut events, mut running, mut balance) = (trace.events().only(|format| format.id == id), HashMap::default(), 0);
    for _ in 0..SURVEYED {
        let Some(event) = events.next_readable() else { break };
        let expected = running.insert(event.cpu(), next.integer(event.data()) as i32);
        balance += expected.map_or(0, |expected| if expected == event.pid() { 1 } else { -1 });
    }
    balance > 0 && trace.formats().find(&format!("perf:{}", Switch::SECOND_NAME)).is_none()
}

/// A tracepoint that is on in two buffers is in both, and Perfetto must draw it once. For each type and CPU, this gives
/// the streams besides the one that has most of it. ftrace's own events go to one buffer only.
fn repeats(trace: &Trace, counts: HashMap<(u16, u32, usize), u32>) -> HashSet<(u16, usize)> {
    let is_tracepoint = |id| trace.formats().get(id).is_some_and(|format| format.system != "ftrace");
    let ranked = counts.into_iter().map(|((id, cpu, stream), count)| ((id, cpu), !count, stream));
    let mut ranked: Vec<_> = ranked.filter(|entry| is_tracepoint(entry.0.0)).collect();
    ranked.sort_unstable();
    ranked.chunk_by(|a, b| a.0 == b.0).flat_map(|same| &same[1..]).map(|&((id, _), _, stream)| (id, stream)).collect()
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
