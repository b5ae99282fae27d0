//! Stacks in ordinary ftrace recordings: `kernel_stack`, `user_stack` and function_graph.

use foldhash::HashMap;

use super::{
    Builder, EventId, EventInfo, EventKind, FrameId, Function, ModuleKind, Profile, Sample, StackId, Symbols, TRUNCATED,
};
use crate::schema::Field;
use crate::{Event, Trace, limits};

/// Names the addresses in ftrace's events, from kallsyms and PID_SYMBOLS.
pub struct AddressNames {
    trace: Trace,
    symbols: Symbols,
    /// The type id and fields of `kernel_stack` and of `user_stack`: the callers, and the count or the process.
    kernel: Option<(u16, Field, Option<Field>)>,
    user: Option<(u16, Field, Option<Field>)>,
    frames: HashMap<(Option<u32>, u64), FrameId>,
}

impl AddressNames {
    /// Prepares to name the addresses of a trace.
    pub fn new(trace: &Trace, profile: &Profile) -> Self {
        let fields = |name, second| {
            let format = trace.formats().find(name)?;
            Some((format.id, format.field("caller")?.clone(), format.field(second).cloned()))
        };
        let (kernel, user) = (fields("ftrace/kernel_stack", "size"), fields("ftrace/user_stack", "tgid"));
        let symbols = if user.is_some() { Symbols::read(trace, profile) } else { Symbols::default() };
        Self { trace: trace.clone(), symbols, kernel, user, frames: HashMap::default() }
    }

    /// Whether events of this type are stacks.
    #[inline]
    pub fn is_stack_type(&self, type_id: u16) -> bool {
        [&self.kernel, &self.user].into_iter().flatten().any(|(id, ..)| *id == type_id)
    }

    /// The stack that an event holds, on top of `callers`; and its process, if it is a user stack.
    pub fn stack(
        &mut self,
        builder: &mut Builder,
        event: &Event<'_>,
        callers: StackId,
    ) -> Option<(StackId, Option<u32>)> {
        let (pid, addresses) = self.addresses(event)?;
        Some((self.push_all(builder, callers, pid, &addresses), pid))
    }

    /// The process of a user stack, and the addresses from the leaf up.
    fn addresses(&self, event: &Event<'_>) -> Option<(Option<u32>, Vec<u64>)> {
        let (data, is) = (event.data(), |fields: &&(u16, Field, Option<Field>)| fields.0 == event.type_id());
        let (pid, caller, count) = match (self.kernel.as_ref().filter(is), self.user.as_ref().filter(is)) {
            // Old kernels leave the count at 0, and end the list with all ones.
            (Some((_, caller, size)), _) => {
                (None, caller, size.as_ref().map(|size| size.unsigned(data)).filter(|&size| size > 0))
            }
            (_, Some((_, caller, tgid))) => {
                (Some(tgid.as_ref().map_or(event.pid() as u32, |tgid| tgid.unsigned(data) as u32)), caller, None)
            }
            _ => return None,
        };
        let all_ones = u64::MAX >> (64 - 8 * caller.element_size.clamp(1, 8));
        let addresses = caller
            .integers(data)
            .map(|address| address as u64 & all_ones)
            .take_while(|&address| address != 0 && address != all_ones);
        Some((pid, addresses.take(count.unwrap_or(u64::MAX).min(limits::STACK_DEPTH / 2) as usize).collect()))
    }

    fn push_all(&mut self, builder: &mut Builder, mut stack: StackId, pid: Option<u32>, addresses: &[u64]) -> StackId {
        // A user stack has room for a fixed number of frames, and one that fills it is cut.
        let room = self.user.as_ref().map(|(_, caller, _)| caller.size / caller.element_size.max(1));
        if pid.is_some() && room == Some(addresses.len()) {
            let marker = builder.marker(TRUNCATED);
            stack = builder.push(stack, marker);
        }
        addresses.iter().rev().fold(stack, |callers, &address| {
            let frame = self.frame(builder, pid, address);
            builder.push(callers, frame)
        })
    }

    /// The frame of an address in a process, or in the kernel.
    fn frame(&mut self, builder: &mut Builder, pid: Option<u32>, address: u64) -> FrameId {
        *self.frames.entry((pid, address)).or_insert_with(|| {
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            let (path, base, name, start) = match pid {
                None => match self.trace.kallsyms().lookup(address) {
                    Some(symbol) => (
                        format!("[{}]", symbol.module.map_or("kernel.kallsyms".into(), text)),
                        0,
                        text(symbol.name),
                        symbol.address,
                    ),
                    None => (String::new(), 0, String::new(), address),
                },
                Some(pid) => match (self.symbols.lookup(pid, address), self.symbols.mapping(pid, address)) {
                    (Some(symbol), mapping) => (
                        symbol.file().to_owned(),
                        mapping.map_or(0, |mapping| mapping.start),
                        symbol.name().to_owned(),
                        symbol.vma_start,
                    ),
                    (None, Some(mapping)) => (mapping.path.clone(), mapping.start, String::new(), address),
                    (None, None) => (String::new(), 0, String::new(), address),
                },
            };
            let module = builder.module(&path, &[], if pid.is_some() { ModuleKind::User } else { ModuleKind::Kernel });
            let function = Function { name: &name, start: start.wrapping_sub(base), ..Function::default() };
            let location = builder.add_location(module, address - base, Some(function), &[]);
            builder.frame(location, address)
        })
    }
}

/// The stacks that followed one event on a stream, which make one sample.
#[derive(Default)]
struct Pending {
    /// The type, thread and time of the last event that was no stack.
    trigger: Option<(u16, i32, u64)>,
    sample: Option<Sample>,
    kernel: Option<Vec<u64>>,
    user: Option<Vec<u64>>,
}

/// A thread's calls that function_graph has seen start and not end.
#[derive(Default)]
struct Calls {
    /// The depth, function and stack of each.
    open: Vec<(usize, u64, StackId)>,
    /// By depth, the time of the calls that have ended there under the current caller.
    ended: Vec<u64>,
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
    names: AddressNames,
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
            names: AddressNames::new(trace, profile),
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
                name: event_name(&self.names.trace, type_id),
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
        if self.names.is_stack_type(type_id) {
            return self.add_stack(builder, event, samples);
        }
        self.flush(builder, stream, samples);
        self.pending[stream].trigger = Some((type_id, event.pid(), event.time()));
        self.first_time.get_or_insert(event.time());
        if let Some(fields) = self.graph.iter().position(|fields| fields.type_id == type_id) {
            self.add_call(builder, event, fields, samples);
        }
    }

    fn add_stack(&mut self, builder: &mut Builder, event: &Event<'_>, samples: &mut Vec<Sample>) {
        let (stream, Some((pid, addresses))) = (event.stream_index(), self.names.addresses(event)) else { return };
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
            let (kind, ip) = (self.kind(builder, Some(type_id)), addresses.first().copied().unwrap_or(0));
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
            Some((pid, sample)) => (sample.pid, pending.user) = (pid, Some(addresses)),
            None => pending.kernel = Some(addresses),
        }
    }

    #[inline]
    fn flush(&mut self, builder: &mut Builder, stream: usize, samples: &mut Vec<Sample>) {
        let pending = &mut self.pending[stream];
        if let Some(mut sample) = pending.sample.take() {
            for (pid, addresses) in [(Some(sample.pid), pending.user.take()), (None, pending.kernel.take())] {
                sample.stack = self.names.push_all(builder, sample.stack, pid, &addresses.unwrap_or_default());
            }
            samples.push(sample);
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
                None => {
                    let marker = builder.marker(TRUNCATED);
                    builder.push(StackId::EMPTY, marker)
                }
            };
            let frame = self.names.frame(builder, None, function);
            builder.push(callers, frame)
        });
        calls.ended.resize(depth + 2, 0);
        let in_callees = std::mem::take(&mut calls.ended[depth + 1]);
        let Some((called, returned)) = &fields.times else { return calls.open.push((depth, function, stack)) };
        let mut duration = returned.unsigned(data).saturating_sub(called.unsigned(data));
        if started.is_none() {
            // What it did before the trace began is not known.
            duration = duration.min(event.time().saturating_sub(self.first_time.unwrap_or(0)));
        }
        calls.ended[depth] = calls.ended[depth].saturating_add(duration);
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
