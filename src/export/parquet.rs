//! A folder of Parquet files, one for each kind of event.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use foldhash::{HashMap, HashSet};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use super::Source;
use crate::arrow::{Collector, Rows, Tables};
use crate::output::OutputFolder;
use crate::parallel::{self, lock};
use crate::{Error, ErrorKind, Result, Trace, limits};

/// When the rows that wait take this much, the table that has most of them writes a row group.
const WAITING_BYTES: usize = 48 << 20;
/// The columns that a table has besides its event's fields.
const OWN_COLUMNS: u64 = 7;
const CREATED_BY: &str = concat!("trace-rs version ", env!("CARGO_PKG_VERSION"));

/// A file that is open only while it is written to: a trace can have more tables than a process has descriptors.
struct Appender(PathBuf);

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        OpenOptions::new().append(true).create(true).open(&self.0)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

type Table = (SerializedFileWriter<Appender>, Arc<ArrowRowGroupWriterFactory>);

/// The rows of one row group, and then their encoded columns.
#[derive(Default)]
struct Job {
    rows: Rows,
    columns: Vec<ArrowColumnChunk>,
}

/// Writes `SYSTEM.EVENT.parquet` in `folder` for each kind of event that occurs.
///
/// The folder appears when it is complete. One that is there already is replaced only if all of it is our tables.
pub fn parquet(source: Source<'_>, folder: &Path) -> Result<()> {
    let (trace, mut events) = (source.trace, source.events()?);
    let output = OutputFolder::create(folder, trace.access(), is_our_table)?;
    let (tables, mut collector) = (Tables::new(trace), Collector::new(trace));
    let (mut waiting, mut waiting_bytes) = (Vec::<Rows>::new(), 0);
    let (mut seen, mut kinds, mut columns) = (vec![false; 1 << u16::BITS], Vec::new(), 0);
    let (files, names) = (Mutex::new(HashMap::<u16, Table>::default()), file_names(trace));

    let fill = |job: &mut Job| {
        let mut full = None;
        while full.is_none()
            && waiting_bytes < WAITING_BYTES
            && let Some(event) = events.next_readable()
        {
            let type_id = usize::from(event.type_id());
            if !std::mem::replace(&mut seen[type_id], true) {
                columns += OWN_COLUMNS + event.format().map_or(0, |format| format.fields.len() as u64);
                limits::check("columns in all tables", columns, limits::COLUMNS)?;
                kinds.push(type_id);
            }
            while waiting.len() <= type_id {
                waiting.push(Rows::new(waiting.len() as u16));
            }
            waiting_bytes += collector.push(&tables, &event, &mut waiting[type_id]);
            collector.names.learn(&event);
            full = waiting[type_id].is_full().then_some(type_id);
        }
        (source.progress)(events.progress());
        let Some(type_id) = full.or_else(|| kinds.iter().copied().max_by_key(|&type_id| waiting[type_id].bytes)) else {
            return Ok(false);
        };
        job.rows = std::mem::replace(&mut waiting[type_id], Rows::new(type_id as u16));
        waiting_bytes -= job.rows.bytes;
        Ok(job.rows.bytes > 0)
    };
    let visits = limits::FRAME_VISITS.budget("frames gone through", trace.size());
    let work = |job: &mut Job| {
        let (type_id, batch) = (job.rows.type_id, tables.batch(&job.rows)?);
        job.rows = Rows::new(type_id);
        let frames = batch.column_by_name("frames").and_then(|column| column.as_list_opt::<i32>());
        visits.spend(frames.map_or(0, |lists| lists.values().len()))?;
        let factory = match lock(&files).entry(type_id) {
            std::collections::hash_map::Entry::Occupied(table) => table.get().1.clone(),
            std::collections::hash_map::Entry::Vacant(table) => {
                let name = names.get(&type_id).cloned().unwrap_or_else(|| format!("unknown.type_{type_id}"));
                table.insert(start_table(output.path().join(name + ".parquet"), &batch).map_err(failure)?).1.clone()
            }
        };
        job.columns = encode(&factory, batch).map_err(failure)?;
        Ok(())
    };
    let sink = |job: &mut Job| {
        let mut files = lock(&files);
        let Some((file, _)) = files.get_mut(&job.rows.type_id) else { return Ok(()) };
        let mut group = file.next_row_group().map_err(failure)?;
        job.columns
            .drain(..)
            .try_for_each(|column| column.append_to_row_group(&mut group))
            .and_then(|()| group.close())
            .map(drop)
            .map_err(failure)
    };
    parallel::ordered(Job::default, || (), fill, work, sink)?;
    lock(&files).drain().try_for_each(|(_, (file, _))| file.close().map(drop)).map_err(failure)?;
    output.commit()
}

fn failure(error: ParquetError) -> Error {
    Error::new(ErrorKind::Io, format!("cannot write a table: {error}"))
}

/// The names come from the trace, so only harmless characters are kept, and no two differ in case alone.
fn file_names(trace: &Trace) -> HashMap<u16, String> {
    let word = |name: &str| {
        let word: String =
            name.chars().take(100).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
        if word.is_empty() { "unnamed".to_owned() } else { word }
    };
    let mut taken = HashSet::default();
    let name = |(id, system, name)| {
        let name = format!("{}.{}", word(system), word(name));
        (id, if system != "unknown" && taken.insert(name.to_lowercase()) { name } else { format!("{name}.{id}") })
    };
    trace.formats().names().map(name).collect()
}

fn start_table(path: PathBuf, batch: &RecordBatch) -> Result<Table, ParquetError> {
    let mut properties = WriterProperties::builder()
        .set_created_by(CREATED_BY.into())
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_write_batch_size(8192)
        .set_column_statistics_enabled("common_time".into(), EnabledStatistics::Chunk)
        .set_column_encoding("common_time".into(), Encoding::DELTA_BINARY_PACKED);
    // zstd does as well with integers as a dictionary does, in a fraction of the time.
    for column in batch
        .schema()
        .fields()
        .iter()
        .filter(|column| *column.data_type() != DataType::Utf8 && column.data_type().is_primitive())
    {
        properties = properties.set_column_dictionary_enabled(column.name().as_str().into(), false);
    }
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let (file, factory) =
        ArrowWriter::try_new_with_options(Appender(path), batch.schema(), options)?.into_serialized_writer()?;
    Ok((file, Arc::new(factory)))
}

fn encode(factory: &ArrowRowGroupWriterFactory, batch: RecordBatch) -> Result<Vec<ArrowColumnChunk>, ParquetError> {
    let (schema, columns, _) = batch.into_parts();
    // Every column has one leaf, and the number of the row group matters only to encryption.
    let each = factory.create_column_writers(0)?.into_iter().zip(schema.fields().iter().zip(columns));
    each.map(|(mut writer, (field, column))| {
        compute_leaves(field, &column)?.iter().try_for_each(|leaf| writer.write(leaf))?;
        writer.close()
    })
    .collect()
}

/// Whether a file is a table that trace-rs wrote, by the name in its footer.
fn is_our_table(path: &Path) -> bool {
    let footer = || -> io::Result<Vec<u8>> {
        let (mut file, mut footer) = (File::open(path)?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(32 << 10)))?;
        file.read_to_end(&mut footer).map(|_| footer)
    };
    let is_table = path.extension().is_some_and(|extension| extension == "parquet")
        && fs::symlink_metadata(path).is_ok_and(|file| file.is_file());
    is_table && footer().is_ok_and(|footer| memchr::memmem::find(&footer, b"trace-rs version ").is_some())
}
