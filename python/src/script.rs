//! Calling the handlers of a script that was written for `perf script -s`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyList, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use trace_rs::Event;
use trace_rs::profile::{
    Count, EventId, Frame, FrameId, ModuleKind, Profile, Sample, Sampler, StackedEvents, TRUNCATED,
};
use trace_rs::schema::{EventFormat, FieldKind};

use crate::errors::{exception, raise_damage};
use crate::events::value;
use crate::trace::{Trace, record};

// The `context` of a tracepoint's handler, which `perf_trace_context` reads.
record!(Context { flags: u8, preempt_count: u8, source: Option<(String, u32)> });

/// Sets the items of a dict whose keys are known here.
macro_rules! fill {
    ($dict:expr, $($key:literal => $value:expr),* $(,)?) => {{
        let dict = $dict;
        $(dict.set_item(intern!(dict.py(), $key), $value)?;)*
        dict
    }};
}

/// The keys of `sample` that are 0 under perf unless these `PERF_SAMPLE_` bits were set. A profile has no such values.
const UNRECORDED: [(&str, u64); 5] = [
    ("addr", 1 << 3),
    ("weight", 1 << 14 | 1 << 24),
    ("datasrc", 1 << 15),
    ("transaction", 1 << 17),
    ("phys_addr", 1 << 19),
];

type FrameEntry<'py> = (Bound<'py, PyDict>, Option<Bound<'py, PyDict>>);

/// A function of the script, and how many arguments it declares.
#[derive(Clone)]
struct Handler<'py>(Bound<'py, PyAny>, usize);

/// How one type of tracepoint is handled.
#[derive(Clone)]
struct Route<'py> {
    name: Bound<'py, PyString>,
    handler: Option<Handler<'py>>,
}

struct Runner<'py> {
    py: Python<'py>,
    script: Bound<'py, PyDict>,
    process_event: Option<Handler<'py>>,
    unhandled: Option<Handler<'py>>,
    routes: HashMap<u16, Route<'py>>,
    /// For each frame, its entry in a callchain and the `sym` in that. A script gets copies, which it may change.
    entries: Vec<Option<FrameEntry<'py>>>,
    /// For each kind of sample, a dict with what all its samples share, and the same for its `sample`.
    templates: HashMap<u32, [Bound<'py, PyDict>; 2]>,
    /// The time of the counts whose `stat__interval` is still to come.
    interval: Option<u64>,
}

/// Calls the handlers in `script`, a module's globals, for each event of a trace.
#[pyfunction]
pub fn run_script<'py>(py: Python<'py>, trace: &Trace, script: Bound<'py, PyDict>) -> PyResult<()> {
    trace.inner.refuse_latency().map_err(exception)?;
    let (process_event, unhandled) = (handler(&script, "process_event")?, handler(&script, "trace_unhandled")?);
    let (routes, entries, templates) = Default::default();
    let mut runner = Runner { py, script, process_event, unhandled, routes, entries, templates, interval: None };
    let mut events = py.detach(|| StackedEvents::new(&trace.inner));
    while let Some((event, sample, sampler)) = events.next_readable() {
        py.check_signals()?;
        let profile = sampler.profile();
        if let Some(count) = profile.count(&event) {
            runner.count(&count)?;
        } else if profile.is_sample_type(event.type_id()) && !profile.is_tracepoint_type(event.type_id()) {
            if let Some((Handler(process_event, _), sample)) = runner.process_event.clone().zip(sample) {
                let callchain = runner.callchain(profile, &sample)?;
                process_event.call1((runner.sample_dict(sampler, &sample, &[], callchain)?,))?;
            }
        } else if let Some(format) = event.format().filter(|format| sample.is_some() || !profile.is_own_type(format.id))
        {
            runner.tracepoint(sampler, &event, format, sample)?;
        }
    }
    runner.end_interval()?;
    if let Some(Handler(trace_end, _)) = handler(&runner.script, "trace_end")? {
        trace_end.call0()?;
    }
    raise_damage(&trace.inner)
}

fn handler<'py>(script: &Bound<'py, PyDict>, name: &str) -> PyResult<Option<Handler<'py>>> {
    let name: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    Ok(script.get_item(name)?.filter(|function| function.is_callable()).map(|function| {
        let declared = function.getattr("__code__").and_then(|code| code.getattr("co_argcount")?.extract());
        Handler(function, declared.unwrap_or(0))
    }))
}

/// perf counts a symbol's bounds in its file, and the kernel's as addresses.
fn entry<'py>(py: Python<'py>, frame: &Frame<'_>) -> PyResult<FrameEntry<'py>> {
    let (entry, into) =
        (fill!(PyDict::new(py), "ip" => frame.address), frame.address.wrapping_sub(frame.function_start));
    let start =
        if frame.module.kind == ModuleKind::User { frame.offset.wrapping_sub(into) } else { frame.function_start };
    let mut symbol = None;
    if let Some(name) = frame.function {
        let end = start.wrapping_add(frame.function_size);
        symbol = Some(
            fill!(PyDict::new(py), "start" => start, "end" => end, "binding" => frame.binding as u8, "name" => name),
        );
        fill!(&entry, "sym" => &symbol, "sym_off" => into);
    }
    if !frame.module.path.is_empty() {
        fill!(&entry, "dso" => &frame.module.path);
    }
    Ok((entry, symbol))
}

impl<'py> Runner<'py> {
    fn entry(&mut self, profile: &Profile, id: FrameId) -> PyResult<&FrameEntry<'py>> {
        self.entries.resize(profile.frame_count(), None);
        match &mut self.entries[id.index()] {
            Some(known) => Ok(known),
            slot => Ok(slot.insert(entry(self.py, &profile.frame(id))?)),
        }
    }

    fn callchain(&mut self, profile: &Profile, sample: &Sample) -> PyResult<Bound<'py, PyList>> {
        let (py, callchain) = (self.py, PyList::empty(self.py));
        // Without a callchain, a sample's stack is just its own address.
        let wanted = profile.events().get(sample.event.index()).is_some_and(|event| event.has_callchains());
        let mut frames = profile.frame_ids(sample.stack).filter(|_| wanted).peekable();
        while let Some(id) = frames.next() {
            if frames.peek().is_none() && profile.frame(id).function == Some(TRUNCATED) {
                break;
            }
            let (entry, symbol) = self.entry(profile, id)?;
            let entry = entry.copy()?;
            symbol.as_ref().map(|symbol| entry.set_item(intern!(py, "sym"), symbol.copy()?)).transpose()?;
            callchain.append(entry)?;
        }
        Ok(callchain)
    }

    fn sample_dict(
        &mut self,
        sampler: &Sampler,
        sample: &Sample,
        raw: &[u8],
        callchain: Bound<'py, PyList>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, profile) = (self.py, sampler.profile());
        let leaf = profile.frame_ids(sample.stack).next().map(|id| profile.frame(id));
        let mode = if leaf.is_some_and(|leaf| leaf.module.kind == ModuleKind::Kernel) { 1 } else { 2 };

        if let Entry::Vacant(place) = self.templates.entry(sample.event.0) {
            let info = profile.events().get(sample.event.index()).cloned().unwrap_or_default();
            let fields = fill!(PyDict::new(py), "pid" => (), "tid" => (), "cpu" => (), "ip" => (), "time" => (),
                "period" => (), "id" => (), "cpumode" => ());
            let mut zeros = UNRECORDED.iter().filter(|(_, bits)| info.sample_type().unwrap_or(0) & bits == 0);
            zeros.try_for_each(|(key, _)| fields.set_item(key, 0))?;
            let template = fill!(PyDict::new(py), "ev_name" => info.name, "attr" => PyBytes::new(py, &info.attr),
                "sample" => (), "raw_buf" => (), "comm" => (), "callchain" => (), "iregs" => "", "uregs" => "");
            place.insert([template, fields]);
        }
        let [template, fields] = &self.templates[&sample.event.0];
        let fields = fill!(fields.copy()?, "pid" => sample.pid, "tid" => sample.tid, "cpu" => sample.cpu,
            "ip" => sample.ip, "time" => sample.time, "period" => sample.period, "id" => sample.id, "cpumode" => mode);
        let comm = sampler.thread_name(sample.tid, sample.time);
        let dict = fill!(template.copy()?, "sample" => fields,
            "raw_buf" => PyBytes::new(py, raw), "comm" => comm, "callchain" => callchain,
            "brstack" => PyList::empty(py), "brstacksym" => PyList::empty(py));
        if let Some(leaf) = leaf {
            let (entry, symbol) = self.entry(profile, leaf.id)?;
            entry.get_item(intern!(py, "dso"))?.map(|dso| dict.set_item(intern!(py, "dso"), dso)).transpose()?;
            if let Some(symbol) = symbol {
                fill!(&dict, "symbol" => symbol.get_item(intern!(py, "name"))?,
                    "symoff" => leaf.address.wrapping_sub(leaf.function_start));
            }
        }
        Ok(dict)
    }

    fn tracepoint(
        &mut self,
        sampler: &Sampler,
        event: &Event<'_>,
        format: &EventFormat,
        sample: Option<Sample>,
    ) -> PyResult<()> {
        let (py, profile) = (self.py, sampler.profile());
        let Route { name, handler } = match self.routes.get(&format.id) {
            Some(route) => route.clone(),
            None => self.add_route(event, format)?,
        };
        let Some(Handler(function, declared)) = handler.as_ref().or(self.unhandled.as_ref()).cloned() else {
            return Ok(());
        };
        let (time, tid) = (event.time(), event.pid() as u32);
        let sample = sample.unwrap_or(Sample {
            event: EventId(u32::MAX),
            time,
            cpu: event.cpu(),
            pid: tid,
            tid,
            period: 1,
            ..Sample::default()
        });
        let data =
            if profile.is_tracepoint_type(format.id) { Sample::tracepoint_data(event.data()) } else { event.data() };
        let callchain = self.callchain(profile, &sample)?;
        let source = profile.frames(sample.stack).next().and_then(|leaf| Some((leaf.file?.to_owned(), leaf.line)));
        let byte = |at: usize| data.get(at).copied().unwrap_or(0);
        let context = Context { flags: byte(2), preempt_count: byte(3), source }.into_bound_py_any(py)?;

        let numbers = [event.cpu().into(), time / 1_000_000_000, time % 1_000_000_000, tid.into()];
        let mut values =
            numbers.into_iter().map(|number: u64| number.into_bound_py_any(py)).collect::<PyResult<Vec<_>>>()?;
        values.extend([PyString::new(py, sampler.thread_name(tid, time)).into_any(), callchain.clone().into_any()]);
        for field in format.own_fields() {
            // As in perf, an array that is not text is its bytes.
            let is_value = field.kind == FieldKind::Scalar || field.is_text();
            values.push(if is_value {
                value(py, field, data)?
            } else {
                PyByteArray::new(py, field.bytes(data)).into_any()
            });
        }
        let mut arguments = vec![name.into_any(), context];
        if handler.is_some() {
            arguments.extend(values);
        } else {
            let common = ["common_cpu", "common_s", "common_ns", "common_pid", "common_comm", "common_callchain"];
            let (names, fields) = (
                common.into_iter().chain(format.own_fields().iter().map(|field| field.name.as_str())),
                PyDict::new(py),
            );
            names.zip(values).try_for_each(|(name, value)| fields.set_item(name, value))?;
            arguments.push(fields.into_any());
        }
        if declared == arguments.len() + 1 {
            let dict = self.sample_dict(sampler, &sample, data, callchain)?;
            arguments.push(fill!(dict, "ev_name" => format!("{}:{}", format.system, format.name)).into_any());
        }
        function.call1(PyTuple::new(py, arguments)?).map(drop)
    }

    /// Finds a tracepoint's handler, and tells the script's `Core` of the names of its flags and symbols.
    fn add_route(&mut self, event: &Event<'_>, format: &EventFormat) -> PyResult<Route<'py>> {
        let name = format!("{}__{}", format.system, format.name);
        let core = self.py.import("Core")?;
        for table in trace_rs::print::name_tables(event.trace(), format) {
            let define_value = match &table.delimiter {
                Some(delimiter) => core
                    .call_method1("define_flag_field", (&name, &table.field, delimiter))
                    .map(|_| "define_flag_value")?,
                None => core
                    .call_method1("define_symbolic_field", (&name, &table.field))
                    .map(|_| "define_symbolic_value")?,
            };
            table.names.iter().try_for_each(|(value, text)| {
                core.call_method1(define_value, (&name, &table.field, value, text)).map(drop)
            })?;
        }
        let route = Route { handler: handler(&self.script, &name)?, name: PyString::new(self.py, &name) };
        Ok(self.routes.entry(format.id).or_insert(route).clone())
    }

    fn count(&mut self, count: &Count<'_>) -> PyResult<()> {
        if self.interval != Some(count.time) {
            self.end_interval()?;
            self.interval = Some(count.time);
        }
        let Some(Handler(function, _)) = handler(&self.script, &format!("stat__{}", count.event))? else {
            return Ok(());
        };
        let [cpu, thread] = [count.cpu, count.thread].map(|id| id.map_or(-1, i64::from));
        function.call1((cpu, thread, count.time, count.value, count.enabled, count.running)).map(drop)
    }

    fn end_interval(&mut self) -> PyResult<()> {
        let due = self.interval.take().zip(handler(&self.script, "stat__interval")?);
        due.map_or(Ok(()), |(time, Handler(function, _))| function.call1((time,)).map(drop))
    }
}
