//! Stacks in ordinary ftrace recordings: `kernel_stack`, `user_stack` and function_graph.

use foldhash::HashMap;

use super::addresses::{AddressNames, Addresses, Named};
use super::calls::Calls;
use super::samples::Span;
use super::{
    Builder, EventId, EventInfo, EventKind, FrameId, Function, ModuleKind, Profile, Sample, StackId, TRUNCATED,
};
use crate::schema::Field;
use crate::{Event, Trace};

/// Interns the frames of ftrace's addresses, naming each once.
struct Frames {
    names: AddressNames,
    known: HashMap<(Option<u32>, u64), FrameId>,
}

impl Frames {
    fn push_all(&mut self, builder: &mut Builder, callers: StackId, addresses: &Addresses) -> StackId {
        let callers = if addresses.cut { push_truncated(builder, callers) } else { callers };
        addresses
            .list
            .iter()
            .rev()
            .fold(callers, |callers, &address| self.push(builder, callers, addresses.pid, address))
    }

    /// The stack in which `callers` called an address in a process, or in the kernel.
    fn push(&mut self, builder: &mut Builder, callers: StackId, pid: Option<u32>, address: u64) -> StackId {
        let frame = *self.known.entry((pid, address)).or_insert_with(|| {
            let Named { function, function_start, module, base, .. } = self.names.name(pid, address);
            let module =
                builder.module(&module, &[], if pid.is_some() { ModuleKind::User } else { ModuleKind::Kernel });
            let function = function.as_deref().map(|name| Function {
                name,
                start: function_start.wrapping_sub(base),
                ..Function::default()
            });
            let location = builder.add_location(module, address - base, function, &[]);
            builder.frame(location, address)
        });
        builder.push(callers, frame)
    }
}

fn push_truncated(builder: &mut Builder, callers: StackId) -> StackId {
    let marker = builder.marker(TRUNCATED);
    builder.push(callers, marker)
}

/// A task, a soft interrupt, a hard one and an NMI. Each can come between an event and its stack in those before it.
const CONTEXTS: usize = 4;

/// The place of an event's stream and context among all.
#[inline]
fn slot(event: &Event<'_>) -> usize {
    let flags = event.data().get(2).copied().unwrap_or(0);
    let context = if flags & 0x40 != 0 {
        3
    } else if flags & 0x08 != 0 {
        2
    } else {
        usize::from(flags & 0x10 != 0)
    };
    event.stream_index() * CONTEXTS + context
}

/// The stacks that followed one event on a stream, which make one sample.
#[derive(Default)]
struct Pending {
    /// The type, thread and time of the last event that was no stack.
    trigger: Option<(u16, i32, u64)>,
    sample: Option<Sample>,
    kernel: Option<Addresses>,
    user: Option<Addresses>,
    /// The place of a probe, which stands in for a user stack.
    probe: Option<Addresses>,
}

struct GraphFields {
    type_id: u16,
    function: Field,
    depth: Field,
    /// The times of the call and of the return, which only an exit has.
    times: Option<(Field, Field)>,
}

/// Makes samples of ftrace's stacks and timed calls.
pub(super) struct FtraceSamples {
    frames: Frames,
    pending: Vec<Pending>,
    graph: Vec<GraphFields>,
    /// By buffer, thread and, for the idle threads that share id 0, CPU.
    calls: HashMap<(usize, i32, u32), Calls>,
    kinds: HashMap<Option<u16>, EventId>,
    first_time: Option<u64>,
    /// The time that calls are cut to.
    pub span: Span,
}

impl FtraceSamples {
    pub fn new(trace: &Trace, profile: &Profile, streams: usize) -> Self {
        let graph = ["funcgraph_entry", "fgraph_retaddr_entry", "funcgraph_exit"].into_iter().filter_map(|name| {
            let format = trace.formats().find(name)?;
            let field =
                |name: &str| format.fields.iter().find(|field| field.name.rsplit('.').next() == Some(name)).cloned();
            Some(GraphFields {
                type_id: format.id,
                function: field("func")?,
                depth: field("depth")?,
                times: field("calltime").zip(field("rettime")),
            })
        });
        Self {
            frames: Frames { names: AddressNames::new(trace, profile), known: HashMap::default() },
            pending: std::iter::repeat_with(Pending::default).take(streams * CONTEXTS).collect(),
            graph: graph.collect(),
            calls: HashMap::default(),
            kinds: HashMap::default(),
            first_time: None,
            span: Span::ALL,
        }
    }

    /// The kind of the samples that follow events of a type, or of timed calls.
    fn kind(&mut self, builder: &mut Builder, type_id: Option<u16>) -> EventId {
        *self.kinds.entry(type_id).or_insert_with(|| {
            let Some(type_id) = type_id else {
                return builder.event(EventInfo {
                    name: "function_graph".into(),
                    kind: EventKind::Call,
                    period_is_time: true,
                    ..EventInfo::default()
                });
            };
            builder.event(EventInfo {
                name: event_name(self.frames.names.trace(), type_id),
                kind: EventKind::Stack,
                type_id,
                ..EventInfo::default()
            })
        })
    }

    /// Takes in the next event, and appends the samples that it completes.
    #[inline]
    pub fn add(&mut self, builder: &mut Builder, event: &Event<'_>, samples: &mut Vec<Sample>) {
        let (place, type_id) = (slot(event), event.type_id());
        (place + 1..(place + 1).next_multiple_of(CONTEXTS)).rev().for_each(|inner| self.flush(builder, inner, samples));
        if self.frames.names.is_stack(type_id) {
            return self.add_stack(builder, event, samples);
        }
        self.flush(builder, place, samples);
        self.pending[place].trigger = Some((type_id, event.pid(), event.time()));
        self.first_time.get_or_insert(event.time());
        if self.frames.names.holds_addresses(type_id) {
            self.add_stack(builder, event, samples);
        }
        if let Some(fields) = self.graph.iter().position(|fields| fields.type_id == type_id) {
            self.add_call(builder, event, fields, samples);
        }
    }

    /// Whether the trace starts as one of function_graph does.
    pub fn has_calls(&self) -> bool {
        let mut events = self.frames.names.trace().events();
        let mut types = std::iter::from_fn(|| events.next_readable().map(|event| event.type_id())).take(4096);
        types.any(|id| self.graph.iter().any(|fields| fields.type_id == id))
    }

    /// Stops timing calls.
    pub fn ignore_calls(&mut self) {
        self.graph.clear();
    }

    fn add_stack(&mut self, builder: &mut Builder, event: &Event<'_>, samples: &mut Vec<Sample>) {
        let Some(addresses) = self.frames.names.addresses(event.type_id(), event.pid(), event.data()) else { return };
        let (place, pid) = (slot(event), addresses.pid);
        let Pending { sample, kernel, user, .. } = &self.pending[place];
        if user.is_some()
            || (kernel.is_some() && pid.is_none())
            || sample.is_some_and(|sample| sample.tid != event.pid() as u32)
        {
            self.flush(builder, place, samples);
        }
        if self.pending[place].sample.is_none() {
            let trigger =
                self.pending[place].trigger.take().filter(|trigger| trigger.1 == event.pid() && event.lost().is_none());
            let (type_id, tid, time) = trigger.unwrap_or((event.type_id(), event.pid(), event.time()));
            let (kind, ip) = (self.kind(builder, Some(type_id)), addresses.list.first().copied().unwrap_or(0));
            let sample = Sample {
                event: kind,
                time,
                cpu: event.cpu(),
                pid: tid as u32,
                tid: tid as u32,
                ip,
                period: 1,
                ..Sample::default()
            };
            self.pending[place].sample = Some(sample);
        }
        let pending = &mut self.pending[place];
        match pid.zip(pending.sample.as_mut()) {
            Some((pid, sample)) if !self.frames.names.is_stack(event.type_id()) => {
                (sample.pid, pending.probe) = (pid, Some(addresses))
            }
            Some((pid, sample)) => (sample.pid, pending.user) = (pid, Some(addresses)),
            None => pending.kernel = Some(addresses),
        }
    }

    #[inline]
    fn flush(&mut self, builder: &mut Builder, place: usize, samples: &mut Vec<Sample>) {
        let pending = &mut self.pending[place];
        if let Some(mut sample) = pending.sample.take() {
            for addresses in [pending.user.take().or(pending.probe.take()), pending.kernel.take()].iter().flatten() {
                sample.stack = self.frames.push_all(builder, sample.stack, addresses);
            }
            samples.push(sample);
        }
    }

    pub fn complete(&mut self, builder: &mut Builder, event: &Event<'_>, samples: &mut Vec<Sample>) {
        if self.pending[slot(event)].sample.is_some_and(|sample| sample.time <= event.time()) {
            self.flush(builder, slot(event), samples);
        }
    }

    pub fn finish(&mut self, builder: &mut Builder, samples: &mut Vec<Sample>) {
        (0..self.pending.len()).for_each(|place| self.flush(builder, place, samples));
    }

    fn add_call(&mut self, builder: &mut Builder, event: &Event<'_>, fields: usize, samples: &mut Vec<Sample>) {
        /// Deeper than the kernel's own stack of return addresses.
        const DEEPEST: i64 = 1024;
        let kind = self.kind(builder, None);
        let (fields, data, tid) = (&self.graph[fields], event.data(), event.pid());
        let (function, depth) = (fields.function.unsigned(data), fields.depth.integer(data).clamp(0, DEEPEST) as usize);
        let calls = self.calls.entry((event.buffer(), tid, if tid == 0 { event.cpu() } else { 0 })).or_default();
        if event.lost().is_some() {
            *calls = Calls::default();
        }
        let entry = calls.close(depth, function).filter(|_| fields.times.is_some());
        let stack = entry.map(|entry| entry.stack).unwrap_or_else(|| {
            let callers = calls
                .caller()
                .unwrap_or_else(|| if depth == 0 { StackId::EMPTY } else { push_truncated(builder, StackId::EMPTY) });
            self.frames.push(builder, callers, None, function)
        });
        let Some((called, returned)) = &fields.times else { return calls.enter(depth, function, stack) };
        let (called, time) = (called.unsigned(data), event.time());
        let mut duration = returned.unsigned(data).saturating_sub(called);
        if entry.is_none() {
            // What it did before the trace began is not known.
            duration = duration.min(time.saturating_sub(self.first_time.unwrap_or(0)));
        }
        let (tid, period) = (tid as u32, calls.leave(entry, depth, called, self.span.part(time, duration)));
        samples.push(Sample {
            event: kind,
            id: 0,
            time: event.time(),
            cpu: event.cpu(),
            pid: tid,
            tid,
            ip: function,
            period,
            stack,
        });
    }
}

/// `system:name`, as perf spells it.
pub(super) fn event_name(trace: &Trace, type_id: u16) -> String {
    trace
        .formats()
        .get(type_id)
        .map_or_else(|| format!("unknown:type_{type_id}"), |format| format!("{}:{}", format.system, format.name))
}
