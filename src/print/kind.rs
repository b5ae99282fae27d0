//! How each kind of event of a trace is printed. This is settled when the first one is met.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use super::cache::{Cache, Topic};
use super::compile::{self, Builder};
use super::function::Function;
use super::graph::Graph;
use super::kernel::Kernel;
use super::out::{Out, Snippet};
use super::program::{Input, Program};
use super::raw::BinaryFields;
use super::time::{Times, Timestamps};
use super::{Style, blktrace, bprint, handlers, stacks};
use crate::expr::{Compiled, Load, Value};
use crate::parallel::lock;
use crate::profile::Sample;
use crate::read::{Event, Trace};
use crate::schema::{EventFormat, Field, Kallsyms};

/// Few real print formats take more steps than this, so only what is beyond it is counted.
const USUAL_STEPS: usize = 128;

/// What follows an event's name.
pub(super) enum Body {
    Program(Program),
    GraphEntry(Graph),
    GraphExit(Graph),
    Function(Function),
    /// The caller's name, the address of the format, and where the arguments start.
    Bprint(Program, Load, usize),
    /// A sample of a profile, with the program of its tracepoint if it has one.
    Sample(Option<Program>, Topic),
    /// The trace has no format for it.
    Unknown,
}

/// What a scheduler event does, for `report -w`.
pub(super) enum Scheduling {
    Wakes { pid: Load, success: Option<Load> },
    Runs { pid: Load, priority: Load },
}

pub(super) struct Kind {
    /// The name in its column.
    pub heading: Snippet,
    pub body: Body,
    /// The tasks whose names it gives, as a pid and a name.
    pub tasks: Vec<(Load, Field)>,
    pub scheduling: Option<Scheduling>,
    /// For an event that is printed as its fields.
    pub binary_fields: Option<BinaryFields>,
    /// Whether its line depends on the events before or after it, or theirs on it.
    pub has_context: bool,
    /// How many steps more than [`USUAL_STEPS`] one event may take.
    pub excess_steps: usize,
}

/// What one thread needs to print, and keeps between events.
#[derive(Default)]
pub(super) struct Workspace {
    pub out: Out,
    pub timestamps: Timestamps,
    formats: bprint::Formats,
}

/// What an event's text takes from the events around it.
#[derive(Clone, Copy, Default)]
pub(super) struct Context<'a> {
    /// The [`detail`](super::sequence::Line::detail) of its line.
    pub detail: u32,
    /// The exit that came straight after an entry of function_graph.
    pub exit: Option<&'a [u8]>,
}

/// The kinds of event of one trace.
pub(super) struct Kinds {
    pub kernel: Kernel,
    pub times: Times,
    pub style: Style,
    by_id: Vec<OnceLock<Box<Kind>>>,
    unknown: Kind,
    warnings: Mutex<Vec<String>>,
    costly: AtomicBool,
}

impl Kinds {
    pub fn new(trace: &Trace, mut style: Style) -> Self {
        let mut kernel = Kernel::new(trace);
        kernel.kallsyms = style.kallsyms.take().and_then(|text| trace.tolerate(Kallsyms::parse(text)));
        Self {
            kernel,
            times: Times::of(trace, style.nanoseconds),
            style,
            // One more, since the blk tracer's id may be the highest.
            by_id: (0..=trace.formats().id_limit()).map(|_| OnceLock::new()).collect(),
            unknown: Kind::new("(NULL)", Body::Unknown),
            warnings: Mutex::default(),
            costly: AtomicBool::new(false),
        }
    }

    #[inline(always)]
    pub fn get(&self, id: u16) -> &Kind {
        self.by_id.get(usize::from(id)).map_or(&self.unknown, |kind| kind.get_or_init(|| Box::new(self.build(id))))
    }

    /// The warnings that have come up since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.warnings))
    }

    /// Whether any kind so far has excess steps.
    pub fn has_costly(&self) -> bool {
        self.costly.load(Ordering::Relaxed)
    }

    #[cold]
    fn build(&self, id: u16) -> Kind {
        self.kernel.format(id).map_or_else(|| Kind::new("(NULL)", Body::Unknown), |event| self.kind_of(event))
    }

    fn kind_of(&self, event: &EventFormat) -> Kind {
        let (raw, load) = (self.style.is_raw(event), |name| self.kernel.load(event, name));
        let handled = !raw && self.style.is_handled(event);
        let arguments = compile::arguments(&event.print_fmt, &event.fields, &self.kernel);
        let steps: usize = arguments.iter().flatten().map(Value::steps).sum();
        let program = || self.program(event, &arguments, raw, handled);
        let body = if handled && self.kernel.profile().is_sample_type(event.id) {
            Body::Sample((event.system != "perf").then(program), Topic::new())
        } else {
            let special = if raw { None } else { self.special_body(event, handled) };
            special.unwrap_or_else(|| Body::Program(program()))
        };
        let mut kind = Kind::new(&event.name, body);
        kind.excess_steps = steps.saturating_sub(USUAL_STEPS);
        self.costly.fetch_or(kind.excess_steps > 0, Ordering::Relaxed);
        let tasks: &[[&str; 2]] = match (&event.system[..], &event.name[..]) {
            ("sched", "sched_switch") => {
                kind.scheduling =
                    load("next_pid").zip(load("next_prio")).map(|(pid, priority)| Scheduling::Runs { pid, priority });
                &[["prev_pid", "prev_comm"], ["next_pid", "next_comm"]]
            }
            ("sched", "sched_wakeup" | "sched_wakeup_new") => {
                kind.scheduling = load("pid").map(|pid| Scheduling::Wakes { pid, success: load("success") });
                &[["pid", "comm"]]
            }
            _ => &[],
        };
        let task = |&[pid, name]: &[&'static str; 2]| Some((load(pid)?, event.field(name)?.clone()));
        kind.tasks = tasks.iter().filter(|_| handled).filter_map(task).collect();
        kind.binary_fields = BinaryFields::new(event).filter(|_| raw);
        kind.has_context = !tasks.is_empty()
            || kind.binary_fields.is_some()
            || self.kernel.profile().threads().next().is_some()
            || matches!(kind.body, Body::GraphEntry(_) | Body::Function(_));
        kind
    }

    /// The body of an event that no print format could describe.
    fn special_body(&self, event: &EventFormat, handled: bool) -> Option<Body> {
        let (kernel, style) = (&self.kernel, &self.style);
        let mut builder = Builder::new(kernel);
        match (&event.system[..], &event.name[..]) {
            ("ftrace", "bprint") => {
                builder.format(&compile::arguments(br#""%ps: ", REC->ip"#, &event.fields, kernel).ok()?).ok()?;
                return Some(Body::Bprint(builder.finish(), kernel.load(event, "fmt")?, event.field("buf")?.offset));
            }
            _ if !handled => return None,
            ("ftrace", "user_stack") if kernel.has_user_symbols() => {
                builder.routine(stacks::user_stack(event, kernel)?)
            }
            ("ftrace", "funcgraph_entry" | "fgraph_retaddr_entry") => {
                return Graph::new(event, kernel, style).map(Body::GraphEntry);
            }
            ("ftrace", "funcgraph_exit") => return Graph::new(event, kernel, style).map(Body::GraphExit),
            ("ftrace", "function" | "func_repeats") => return Function::new(event, kernel, style).map(Body::Function),
            ("ftrace", "blktrace") => builder.routine(|out, input, _| blktrace::write(out, input)),
            ("ftrace", "kernel_stack") => builder.routine(stacks::kernel_stack(event, kernel, style.function_offsets)?),
            _ => return None,
        }
        Some(Body::Program(builder.finish()))
    }

    /// Compiles an event's own format, for `report --check-events`.
    pub fn check(&self, event: &EventFormat) -> Compiled<()> {
        Builder::new(&self.kernel).format(&compile::arguments(&event.print_fmt, &event.fields, &self.kernel)?)
    }

    fn program(&self, event: &EventFormat, arguments: &Compiled<Vec<Value>>, raw: bool, handled: bool) -> Program {
        let kernel = &self.kernel;
        let values: &[Value] = arguments.as_deref().unwrap_or_default();
        let mut builder = Builder::new(kernel);
        if raw {
            // The format of `bprint` is only a placeholder.
            let values = if event.name == "bprint" { &[] } else { values };
            builder.fields(event, &compile::bind(values, kernel.long_size).unwrap_or_default());
            return builder.finish();
        }
        if let Some(handler) = handlers::find(event, values).filter(|_| handled) {
            let own = compile::arguments(handler.source.as_bytes(), &event.fields, kernel);
            match own.and_then(|own| builder.format(&own)) {
                Ok(()) if !handler.is_prefix => return builder.finish(),
                Ok(()) => {}
                Err(_) => builder = Builder::new(kernel),
            }
        }
        let compile = |values| if handled { builder.probe_format(event, values) } else { builder.format(values) };
        if let Err(reason) = arguments.as_deref().map_err(Clone::clone).and_then(compile) {
            lock(&self.warnings).push(format!("{}:{} is printed as its fields: {reason}", event.system, event.name));
            builder = Builder::new(kernel);
            builder.fields(event, &[]);
        }
        builder.finish()
    }

    /// Adds what follows an event's name, less a final newline.
    #[inline(always)]
    pub fn write_body(
        &self,
        space: &mut Workspace,
        cache: &mut Cache,
        kind: &Kind,
        event: &Event<'_>,
        context: Context<'_>,
    ) {
        let Workspace { out, timestamps, formats } = space;
        let (input, start) =
            (Input { data: event.data(), time: event.time(), detail: context.detail, kernel: &self.kernel }, out.len());
        match &kind.body {
            Body::Program(program) => program.run(out, input, cache),
            Body::GraphEntry(graph) => return graph.entry(out, input, context.exit, cache),
            Body::GraphExit(graph) => return graph.exit(out, input, cache),
            Body::Function(function) => {
                function.write(out, input, cache);
                if let Some([count, high, low]) = function.repeats.map(|loads| loads.map(|load| load.get(input.data))) {
                    out.push(b" (count: ");
                    out.decimal(count);
                    out.push(b"  last_ts: ");
                    timestamps.write(out, self.times, event.time().wrapping_sub(high << 32 | low));
                    out.byte(b')');
                }
            }
            Body::Bprint(caller, format, arguments) => {
                caller.run(out, input, cache);
                formats.write(
                    out,
                    &self.kernel,
                    format.get(input.data),
                    input.data.get(*arguments..).unwrap_or_default(),
                );
            }
            Body::Sample(tracepoint, frames) => {
                if let Some(program) = tracepoint {
                    program.run(out, Input { data: Sample::tracepoint_data(input.data), ..input }, cache);
                }
                stacks::sample(out, self.kernel.profile(), event, tracepoint.is_some(), *frames, cache);
            }
            Body::Unknown => out.push(UNKNOWN),
        }
        if out.len() > start && out.text().ends_with(b"\n") {
            out.truncate(out.len() - 1);
        }
    }
}

/// What stands for each part of the line of an event that has no format.
pub(super) const UNKNOWN: &[u8] = b"[UNKNOWN EVENT]";

impl Kind {
    fn new(name: &str, body: Body) -> Self {
        let heading = format!(" {name}: {:1$}", "", 20usize.saturating_sub(name.len()));
        Self {
            heading: Snippet::new(heading.as_bytes()),
            body,
            tasks: Vec::new(),
            scheduling: None,
            binary_fields: None,
            has_context: false,
            excess_steps: 0,
        }
    }
}
