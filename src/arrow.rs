//! Events as Arrow record batches: a typed table for each kind of event. `docs/converting.md` lists the columns.

use std::sync::Arc;

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::types::{Int8Type, Int16Type, Int32Type, Int64Type, UInt8Type, UInt16Type, UInt32Type, UInt64Type};
use arrow_array::{ArrayRef, ArrowPrimitiveType, ListArray, PrimitiveArray, RecordBatch, RecordBatchReader};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{ArrowError, Field as Column, SchemaRef};

use crate::limits::{self, Budget};
use crate::metered::event_limit;
use crate::print::{Printer, Style};
use crate::profile::addresses::AddressNames;
use crate::profile::{NameLearner, Profile, Sample, StackId};
use crate::schema::{EventFormat, Field, FieldKind};
use crate::{Error, Event, Events, Result, Trace};

/// The columns that tables have besides their events' fields.
const OUR_COLUMNS: [&str; 10] = [
    "common_time",
    "common_cpu",
    "common_pid",
    "common_comm",
    "common_instance",
    "common_flags",
    "common_preempt_count",
    "common_lost",
    "common_host",
    "common_trace",
];
/// A batch ends at this many rows, or when its columns would take about this many bytes.
const BATCH_ROWS: usize = 1 << 17;
const BATCH_BYTES: usize = 12 << 20;

/// What turns a trace's rows into batches, on any thread.
pub(crate) struct Tables {
    trace: Trace,
    profile: Profile,
    addresses: AddressNames,
    /// For each stack, the bytes of all its names.
    stack_bytes: Vec<u32>,
    host: String,
    id: String,
    budget: Budget,
}

/// Events of one type, copied out of their pages.
#[derive(Default)]
pub(crate) struct Rows {
    pub type_id: u16,
    /// About how many bytes their columns take.
    pub bytes: usize,
    rows: Vec<Row>,
    payloads: Vec<u8>,
    /// Each row's thread name and, for the few types that need it, its text.
    texts: String,
    has_text: Option<bool>,
    /// The rows that follow a loss, and its count or -1.
    losses: Vec<(usize, i64)>,
    samples: Vec<Sample>,
}

#[derive(Clone, Copy, Default)]
struct Row {
    time: u64,
    cpu: u16,
    buffer: u16,
    pid: i32,
    payload_end: u32,
    comm_start: u32,
    text_start: u32,
    text_end: u32,
}

/// What has to see the events in order.
pub(crate) struct Collector {
    pub names: NameLearner,
    printer: Printer,
}

impl Collector {
    pub fn new(trace: &Trace) -> Self {
        Self { names: NameLearner::new(trace), printer: Printer::new(trace, Style::default()) }
    }

    /// Adds an event to the rows of its type, and gives the bytes that it adds.
    #[inline]
    pub fn push(&mut self, tables: &Tables, event: &Event<'_>, rows: &mut Rows) -> usize {
        let (pid, time, mut data) = (event.pid(), event.time(), event.data());
        let mut bytes = size_of::<Row>() + data.len() + event.trace().buffers()[event.buffer()].name.len();
        if tables.profile.is_sample_type(rows.type_id) {
            let sample = tables.profile.sample(event).unwrap_or_default();
            bytes += tables.stack_bytes[sample.stack.index()] as usize + size_of::<Sample>();
            rows.samples.push(sample);
            data = if tables.profile.is_tracepoint_type(rows.type_id) { Sample::tracepoint_data(data) } else { data };
        } else if tables.addresses.holds_addresses(rows.type_id) {
            bytes +=
                tables.addresses.frames(rows.type_id, pid, data).map(|named| named.label().len() + 16).sum::<usize>();
        }
        if let Some(lost) = event.lost() {
            rows.losses.push((rows.rows.len(), lost.count().map_or(-1, |count| count as i64)));
        }
        let comm_start = rows.texts.len() as u32;
        rows.texts += tables.profile.thread_name(pid as u32, time).unwrap_or_else(|| self.names.get(pid));
        let text_start = rows.texts.len() as u32;
        if *rows.has_text.get_or_insert_with(|| event.format().is_some_and(EventFormat::needs_printk)) {
            rows.texts += &String::from_utf8_lossy(self.printer.text(event));
        }
        rows.payloads.extend_from_slice(data);
        let (cpu, buffer, payload_end, text_end) =
            (event.cpu() as u16, event.buffer() as u16, rows.payloads.len() as u32, rows.texts.len() as u32);
        rows.rows.push(Row { time, cpu, buffer, pid, payload_end, comm_start, text_start, text_end });
        bytes += (text_end - comm_start) as usize;
        rows.bytes += bytes;
        bytes
    }
}

impl Rows {
    pub fn new(type_id: u16) -> Self {
        Self { type_id, ..Self::default() }
    }

    pub fn is_full(&self) -> bool {
        self.rows.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    fn payloads(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        let start = |index: usize| index.checked_sub(1).map_or(0, |before| self.rows[before].payload_end);
        self.rows
            .iter()
            .enumerate()
            .map(move |(index, row)| &self.payloads[start(index) as usize..row.payload_end as usize])
    }
}

fn numbers<T: ArrowPrimitiveType>(values: impl Iterator<Item = T::Native>) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(values.collect::<Vec<_>>().into(), None))
}

fn strings<S: AsRef<str>>(values: impl ExactSizeIterator<Item = S>) -> ArrayRef {
    let mut column = StringBuilder::with_capacity(values.len(), 8 * values.len());
    values.for_each(|value| column.append_value(value));
    Arc::new(column.finish())
}

/// The size and sign of a field's integers, made the same for all machines so that their tables can be read as one.
fn integer_type(format: &EventFormat, field: &Field) -> (usize, bool) {
    let name = field.type_name.as_str();
    let is_fixed = ["pid_t", "uid_t", "gid_t", "dev_t", "int32_t"].iter().any(|fixed| name.ends_with(fixed));
    let may_be_long = name.contains("long") || name.ends_with('*') || name.ends_with("_t") && !is_fixed;
    match field.element_size {
        // Whether it has a sign depends on the machine.
        1 if name == "char" => (2, true),
        4 if may_be_long || format.system == "syscalls" => (8, field.signed),
        size => (size, field.signed),
    }
}

fn integers(integer_type: (usize, bool), values: impl Iterator<Item = i64>) -> ArrayRef {
    match integer_type {
        (1, true) => numbers::<Int8Type>(values.map(|value| value as i8)),
        (1, false) => numbers::<UInt8Type>(values.map(|value| value as u8)),
        (2, true) => numbers::<Int16Type>(values.map(|value| value as i16)),
        (2, false) => numbers::<UInt16Type>(values.map(|value| value as u16)),
        (4, true) => numbers::<Int32Type>(values.map(|value| value as i32)),
        (4, false) => numbers::<UInt32Type>(values.map(|value| value as u32)),
        (_, true) => numbers::<Int64Type>(values),
        (_, false) => numbers::<UInt64Type>(values.map(|value| value as u64)),
    }
}

fn lists(lengths: impl Iterator<Item = usize>, values: ArrayRef) -> ArrayRef {
    let item = Arc::new(Column::new_list_field(values.data_type().clone(), false));
    Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(lengths), values, None))
}

fn field_column(format: &EventFormat, field: &Field, rows: &Rows) -> ArrayRef {
    let (payloads, integer_type) = (rows.payloads(), integer_type(format, field));
    match field.kind {
        FieldKind::Scalar => integers(integer_type, payloads.map(|data| field.integer(data))),
        _ if field.is_text() => strings(payloads.map(|data| String::from_utf8_lossy(field.text(data)))),
        _ => {
            let values = payloads.clone().flat_map(|data| field.integers(data)).map(|value| value as i64);
            lists(payloads.map(|data| field.integers(data).len()), integers(integer_type, values))
        }
    }
}

impl Tables {
    pub fn new(trace: &Trace) -> Self {
        let profile = Profile::read(trace);
        let frame_bytes =
            |id| profile.expand(crate::profile::FrameId(id)).map(|frame| frame.label().len() + 16).sum::<usize>();
        let (frame_bytes, mut stack_bytes): (Vec<_>, Vec<u32>) =
            ((0..profile.frame_count() as u32).map(frame_bytes).collect(), Vec::new());
        for stack in 0..profile.stack_count() as u32 {
            let bytes = profile
                .split(StackId(stack))
                .map_or(0, |(callers, frame)| stack_bytes[callers.index()] as usize + frame_bytes[frame.index()]);
            stack_bytes.push(bytes.try_into().unwrap_or(u32::MAX));
        }
        // Recordings often share a name, and only trace-cmd's have an id.
        let id = trace.trace_id().or_else(|| trace.events().first_page_time());
        let id = format!("{}#{:x}", trace.name(), id.unwrap_or(0));
        Self {
            addresses: AddressNames::new(trace, &profile),
            profile,
            stack_bytes,
            host: trace.host_name().unwrap_or_default(),
            id,
            budget: event_limit(std::slice::from_ref(trace)).budget("bytes of output", trace.size()),
            trace: trace.clone(),
        }
    }

    pub fn batch(&self, rows: &Rows) -> Result<RecordBatch> {
        let format = self.trace.formats().get(rows.type_id);
        // Fields may overlap, so a small record could otherwise fill any memory.
        let field_bytes = |field: &Field| {
            if field.kind == FieldKind::Scalar {
                8 * rows.rows.len()
            } else {
                rows.payloads().map(|data| field.bytes(data).len() + 4).sum()
            }
        };
        let bytes = rows.bytes + format.map_or(0, |format| format.own_fields().iter().map(field_bytes).sum());
        limits::check("bytes in a batch of a table", bytes as u64, limits::SECTION_BYTES)?;
        self.budget.spend(bytes)?;

        let (each, text) = (|| rows.rows.iter(), |start: u32, end: u32| &rows.texts[start as usize..end as usize]);
        let mut losses = vec![0; rows.rows.len()];
        rows.losses.iter().for_each(|&(row, count)| losses[row] = count);
        let byte = |at: usize| numbers::<UInt8Type>(rows.payloads().map(|data| data.get(at).copied().unwrap_or(0)));
        let ours = [
            numbers::<Int64Type>(each().map(|row| row.time as i64)),
            numbers::<Int32Type>(each().map(|row| row.cpu.into())),
            numbers::<Int32Type>(each().map(|row| row.pid)),
            strings(each().map(|row| text(row.comm_start, row.text_start))),
            strings(each().map(|row| &self.trace.buffers()[usize::from(row.buffer)].name)),
            byte(2),
            byte(3),
            numbers::<Int64Type>(losses.into_iter()),
            strings(each().map(|_| &self.host)),
            strings(each().map(|_| &self.id)),
        ];
        let mut extra = self.stack_columns(rows);
        if format.is_some_and(EventFormat::needs_printk) {
            extra.push(("text", strings(each().map(|row| text(row.text_start, row.text_end)))));
        }
        let taken: Vec<_> = OUR_COLUMNS.into_iter().chain(extra.iter().map(|column| column.0)).collect();
        let fields: Vec<_> = match format {
            Some(format) => format
                .distinct_names(&taken)
                .into_iter()
                .zip(format.own_fields().iter().map(|field| field_column(format, field, rows)))
                .collect(),
            None => vec![(
                "data".into(),
                lists(rows.payloads().map(<[u8]>::len), numbers::<UInt8Type>(rows.payloads.iter().copied())),
            )],
        };
        let mut columns: Vec<_> = OUR_COLUMNS.into_iter().zip(ours).collect();
        columns.splice(5..5, fields.iter().map(|(name, column)| (name.as_str(), column.clone())).chain(extra));
        let columns = columns.into_iter().map(|(name, column)| (name, column, false));
        RecordBatch::try_from_iter_with_nullable(columns).map_err(|error| Error::invalid(error.to_string()))
    }

    /// The innermost function and all of them from the leaf up, for the types that have stacks.
    fn stack_columns(&self, rows: &Rows) -> Vec<(&'static str, ArrayRef)> {
        let sampled = self.profile.is_sample_type(rows.type_id);
        if !sampled && !self.addresses.holds_addresses(rows.type_id) {
            return Vec::new();
        }
        let (mut leaves, mut frames, mut names) =
            (StringBuilder::new(), ListBuilder::new(StringBuilder::new()), Vec::new());
        for (index, (row, data)) in rows.rows.iter().zip(rows.payloads()).enumerate() {
            match rows.samples.get(index) {
                Some(sample) => names.extend(self.profile.frames(sample.stack).map(|frame| frame.label())),
                None => names.extend(self.addresses.frames(rows.type_id, row.pid, data).map(|named| named.label())),
            }
            leaves.append_value(names.first().map_or("", |name| name));
            frames.append_value(names.drain(..).map(Some));
        }
        let mut columns: Vec<(_, ArrayRef)> =
            vec![("function", Arc::new(leaves.finish())), ("frames", Arc::new(frames.finish()))];
        if self.profile.is_tracepoint_type(rows.type_id) {
            columns[0].0 = "sample_function";
            columns.push(("sample_period", numbers::<UInt64Type>(rows.samples.iter().map(|sample| sample.period))));
            columns.push(("sample_tgid", numbers::<Int32Type>(rows.samples.iter().map(|sample| sample.pid as i32))));
        }
        columns
    }
}

/// The events of one type as a stream of record batches, in time order.
///
/// Damage is passed over and listed by [`Trace::damage`].
pub struct EventBatches {
    tables: Tables,
    collector: Collector,
    events: Events,
    type_id: u16,
    schema: SchemaRef,
    /// The trace, until its damage has been told of.
    unchecked: Option<Trace>,
}

impl EventBatches {
    /// Prepares to read the events called `name`, as [`Formats::find`](crate::schema::Formats::find) takes it.
    pub fn new(trace: &Trace, name: &str) -> Result<Self> {
        let (type_id, tables, collector) = (trace.format(name)?.id, Tables::new(trace), Collector::new(trace));
        let events = trace.events().only(|format| format.id == type_id || collector.names.learns_from(format.id));
        Ok(Self {
            schema: tables.batch(&Rows::new(type_id))?.schema(),
            tables,
            collector,
            events,
            type_id,
            unchecked: Some(trace.clone()),
        })
    }
}

impl Iterator for EventBatches {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut rows = Rows::new(self.type_id);
        while !rows.is_full()
            && let Some(event) = self.events.next_readable()
        {
            if event.type_id() == self.type_id {
                self.collector.push(&self.tables, &event, &mut rows);
            }
            self.collector.names.learn(&event);
        }
        let batch =
            if rows.bytes > 0 { self.tables.batch(&rows) } else { Err(self.unchecked.take()?.check().err()?) };
        Some(batch.map_err(|error| ArrowError::ExternalError(error.into())))
    }
}

impl RecordBatchReader for EventBatches {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
