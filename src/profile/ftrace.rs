//! Stacks in ordinary ftrace recordings: `kernel_stack`, `user_stack` and function_graph.

use foldhash::HashMap;

use super::addresses::{AddressNames, Addresses, Named};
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

/// A thread's calls that function_graph has seen start and not end.
#[derive(Default)]
struct Calls {
    /// The depth, function and stack of each.
    open: Vec<(usize, u64, StackId)>,
    /// Each depth at which calls have ended under the current caller, in order, and their time.
    ended: Vec<(usize, u64)>,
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
            pending: std::iter::repeat_with(Pending::default).take(streams).collect(),
            graph: graph.collect(),
            calls: HashMap::default(),
            kinds: HashMap::default(),
            first_time: None,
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
        let (stream, type_id) = (event.stream_index(), event.type_id());
        if self.frames.names.is_stack(type_id) {
            return self.add_stack(builder, event, samples);
        }
        self.flush(builder, stream, samples);
        self.pending[stream].trigger = Some((type_id, event.pid(), event.time()));
        self.first_time.get_or_insert(event.time());
        if self.frames.names.holds_addresses(type_id) {
            self.add_stack(builder, event, samples);
        }
        if let Some(fields) = self.graph.iter().position(|fields| fields.type_id == type_id) {
            self.add_call(builder, event, fields, samples);
        }
    }

    /// Stops timing calls.
    pub fn ignore_calls(&mut self) {
        self.graph.clear();
    }

    fn add_stack(&mut self, builder: &mut Builder, event: &Event<'_>, samples: &mut Vec<Sample>) {
        let Some(addresses) = self.frames.names.addresses(event.type_id(), event.pid(), event.data()) else { return };
        let (stream, pid) = (event.stream_index(), addresses.pid);
        let Pending { sample, kernel, user, .. } = &self.pending[stream];
        if user.is_some()
            || (kernel.is_some() && pid.is_none())
            || sample.is_some_and(|sample| sample.tid != event.pid() as u32)
        {
            self.flush(builder, stream, samples);
        }
        if self.pending[stream].sample.is_none() {
            let trigger = self.pending[stream]
                .trigger
                .take()
                .filter(|trigger| trigger.1 == event.pid() && event.lost().is_none());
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
            self.pending[stream].sample = Some(sample);
        }
        let pending = &mut self.pending[stream];
        match pid.zip(pending.sample.as_mut()) {
            Some((pid, sample)) if !self.frames.names.is_stack(event.type_id()) => {
                (sample.pid, pending.probe) = (pid, Some(addresses))
            }
            Some((pid, sample)) => (sample.pid, pending.user) = (pid, Some(addresses)),
            None => pending.kernel = Some(addresses),
        }
    }

    #[inline]
    fn flush(&mut self, builder: &mut Builder, stream: usize, samples: &mut Vec<Sample>) {
        let pending = &mut self.pending[stream];
        if let Some(mut sample) = pending.sample.take() {
            for addresses in [pending.user.take().or(pending.probe.take()), pending.kernel.take()].iter().flatten() {
                sample.stack = self.frames.push_all(builder, sample.stack, addresses);
            }
            samples.push(sample);
        }
    }

    pub fn complete(&mut self, builder: &mut Builder, event: &Event<'_>, samples: &mut Vec<Sample>) {
        if self.pending[event.stream_index()].sample.is_some_and(|sample| sample.time <= event.time()) {
            self.flush(builder, event.stream_index(), samples);
        }
    }

    pub fn finish(&mut self, builder: &mut Builder, samples: &mut Vec<Sample>) {
        (0..self.pending.len()).for_each(|stream| self.flush(builder, stream, samples));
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
        let mut started = None;
        while let Some(open) = calls.open.pop_if(|open| open.0 >= depth) {
            started = Some(open).filter(|open| (open.0, open.1) == (depth, function) && fields.times.is_some());
        }
        let stack = started.map(|open| open.2).unwrap_or_else(|| {
            let callers = match calls.open.last() {
                Some(caller) => caller.2,
                None if depth == 0 => StackId::EMPTY,
                None => push_truncated(builder, StackId::EMPTY),
            };
            self.frames.push(builder, callers, None, function)
        });
        let mut in_callees = 0;
        while let Some((deeper, time)) = calls.ended.pop_if(|ended| ended.0 > depth) {
            in_callees = if deeper == depth + 1 { time } else { 0 };
        }
        let Some((called, returned)) = &fields.times else { return calls.open.push((depth, function, stack)) };
        let mut duration = returned.unsigned(data).saturating_sub(called.unsigned(data));
        if started.is_none() {
            // What it did before the trace began is not known.
            duration = duration.min(event.time().saturating_sub(self.first_time.unwrap_or(0)));
        }
        let earlier = calls.ended.pop_if(|ended| ended.0 == depth).map_or(0, |ended| ended.1);
        calls.ended.push((depth, earlier.saturating_add(duration)));
        let (tid, period) = (tid as u32, duration.saturating_sub(in_callees));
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
