//! An open trace.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use super::chunks::{self, Chunks};
use super::clock::{Clock, ClockSettings};
use super::container::{Body, Buffer, Container, StoredSection};
use super::source::Source;
use super::{Events, FileKind};
use crate::format::{
    Blob, Codec, Header, Layout, MetadataView, RawOption, TraceOption, Version, active_clock, id, section_name,
};
use crate::output::{Access, with_suffix};
use crate::parallel::lock;
use crate::schema::{self, Cmdlines, EventFormat, Formats, Kallsyms, Printk};
use crate::{Error, ErrorKind, Result, limits};

/// An open trace.dat. It never changes, threads can share it, and a clone costs a pointer.
///
/// A damaged file opens if its header does. Whatever turns out to be unreadable is left out and listed by
/// [`damage`](Self::damage).
#[derive(Clone)]
pub struct Trace {
    shared: Arc<Shared>,
    pub(super) clock: Arc<Clock>,
}

struct Shared {
    name: String,
    access: Access,
    file: Container,
    layout: Layout,
    cpus: u32,
    damage: Mutex<Vec<Error>>,
    /// The formats, and whether any are lost.
    formats: OnceLock<(Formats, bool)>,
    kallsyms: OnceLock<Kallsyms>,
    printk: OnceLock<Printk>,
    cmdlines: OnceLock<Cmdlines>,
    btf: OnceLock<Option<Vec<u8>>>,
    /// For each buffer, the index of each CPU that it lists; or why the data is refused as a whole.
    chunks: OnceLock<Result<Vec<Vec<Chunks>>>>,
}

impl Trace {
    /// Opens a file. A pipe or FIFO is first copied to a scratch file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, name) = (path.as_ref(), path.as_ref().display().to_string());
        let file = File::open(path).map_err(|error| {
            if error.kind() == io::ErrorKind::NotFound && with_suffix(path, ".partial").exists() {
                let remedy = format!("if the recorder is gone, run `trace-rs recover -i {name} -o OUT`");
                return Error::new(ErrorKind::NotFound, format!("the recording to {name} is unfinished; {remedy}"));
            }
            Error::io(format_args!("cannot open {name}"), error)
        })?;
        Self::from_file(file, &name)
    }

    /// Reads an open file, which messages call `name`.
    pub fn from_file(file: File, name: &str) -> Result<Self> {
        let metadata = file.metadata().map_err(|error| Error::io(name, error))?;
        if metadata.is_dir() {
            return Err(Error::new(
                ErrorKind::NotATrace,
                format!("{name} is a directory; name the trace.dat file in it"),
            ));
        }
        if !metadata.is_file() {
            return Self::from_reader(file, name);
        }
        Self::new(Source::File { file, size: metadata.len() }, name, Access::of(&metadata))
    }

    /// Reads a stream, such as standard input, by way of a scratch file.
    pub fn from_reader(mut reader: impl Read, name: &str) -> Result<Self> {
        let mut spool = || -> Result<Source> {
            let mut start = Vec::new();
            reader.by_ref().take(FileKind::PREFIX as u64).read_to_end(&mut start)?;
            FileKind::of(&start).refusal().map_or(Ok(()), Err)?;
            let mut file = tempfile::tempfile()?;
            let size = io::copy(&mut start.chain(&mut reader), &mut file)?;
            Ok(Source::File { file, size })
        };
        Self::new(spool().map_err(|error| error.context(name))?, name, Access::Shared)
    }

    /// Reads a file that is in memory.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        Self::new(Source::Memory(Box::new(bytes)), "trace", Access::Shared)
    }

    fn new(source: Source, name: &str, access: Access) -> Result<Self> {
        Self::parse(source, name, access).map_err(|error| error.context(name))
    }

    fn parse(source: Source, name: &str, access: Access) -> Result<Self> {
        let mut file = Container::open(source)?;
        let mut layout =
            Layout { endian: file.header.endian, long_size: if file.header.long_size == 4 { 4 } else { 8 } };
        let long_size = read_section(&file, id::HEADER_INFO).and_then(|bytes| {
            let bytes = bytes.ok_or_else(|| Error::damaged("the section is missing"))?;
            schema::kernel_long_size(MetadataView::new(&bytes, layout.endian).headers()?[0], layout)
        });
        let long_size = file.tolerate(long_size.map_err(|error| locate(&file, id::HEADER_INFO, error)))?;
        layout.long_size = long_size.unwrap_or(layout.long_size);

        let listed = file.buffers.iter().flat_map(|buffer| &buffer.cpus).map(|extent| extent.cpu + 1).max();
        let stated = file.option_cpus().or(file.stated_cpus).unwrap_or(0);
        // The tables of CPUs are enough to read a file whose count is bad.
        let checked =
            limits::check("CPUs", stated.into(), limits::CPUS).map_err(|error| file.note(error.in_section("options")));
        let cpus = checked.map_or(0, |()| stated).max(listed.unwrap_or(0));
        let damage = std::mem::take(&mut file.damage);
        let shared = Shared {
            name: name.to_owned(),
            access,
            file,
            layout,
            cpus,
            damage: Mutex::default(),
            formats: OnceLock::new(),
            kallsyms: OnceLock::new(),
            printk: OnceLock::new(),
            cmdlines: OnceLock::new(),
            btf: OnceLock::new(),
            chunks: OnceLock::new(),
        };
        let trace = Self { shared: Arc::new(shared), clock: Arc::default() };
        damage.into_iter().for_each(|error| trace.note_damage(error));
        Ok(trace.with_clock(ClockSettings::default()))
    }

    /// The same trace with other corrections to its times.
    #[must_use]
    pub fn with_clock(&self, settings: ClockSettings) -> Self {
        let options = self.options_with(&[id::DATE, id::OFFSET, id::TSC2NSEC, id::TIME_SHIFT]);
        Self { shared: self.shared.clone(), clock: Arc::new(Clock::new(options, settings)) }
    }

    /// How its times are corrected.
    pub fn clock_settings(&self) -> ClockSettings {
        self.clock.settings
    }

    /// All events of all buffers, in time order.
    pub fn events(&self) -> Events {
        Events::new(std::slice::from_ref(self), |_| true)
    }

    /// The path or name that it was opened by.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// Bytes in the file.
    pub fn size(&self) -> u64 {
        self.file().source.size()
    }

    /// Who may read the file, and so who should be able to read what is made from it.
    pub fn access(&self) -> Access {
        self.shared.access
    }

    /// The file's header.
    pub fn header(&self) -> &Header {
        &self.file().header
    }

    /// The byte order and `long` size of the events.
    #[inline]
    pub fn layout(&self) -> Layout {
        self.shared.layout
    }

    /// The number of CPUs of the traced machine.
    pub fn cpus(&self) -> u32 {
        self.shared.cpus
    }

    /// The top buffer, even if it is empty, and then the instances.
    pub fn buffers(&self) -> &[Buffer] {
        &self.file().buffers
    }

    /// Every option as it is stored, those that hold offsets included.
    pub fn raw_options(&self) -> &[RawOption] {
        &self.file().options
    }

    /// The options, decoded, without those that describe the file's structure.
    pub fn options(&self) -> impl Iterator<Item = TraceOption<'_>> {
        self.decoded(|id| !id::is_structure(id))
    }

    /// The options that have one of these ids, decoded.
    pub fn options_with<'a>(&'a self, ids: &'a [u16]) -> impl Iterator<Item = TraceOption<'a>> {
        self.decoded(|id| ids.contains(&id))
    }

    fn decoded(&self, wanted: impl Fn(u16) -> bool) -> impl Iterator<Item = TraceOption<'_>> {
        let options = self.raw_options().iter().filter(move |option| wanted(option.true_id()));
        options.filter_map(|option| self.tolerate(option.decode(self.layout().endian)))
    }

    /// The clock that the TRACECLOCK option names.
    pub fn clock_name(&self) -> Option<String> {
        let option = self.raw_options().iter().rfind(|option| option.id == id::TRACECLOCK)?;
        let after_table = self.buffers()[0].clock.clone().filter(|_| self.header().version == Version::V6);
        after_table.or_else(|| active_clock(&option.data))
    }

    /// The id that other traces know this one by.
    pub fn trace_id(&self) -> Option<u64> {
        self.options_with(&[id::TRACEID])
            .find_map(|option| if let TraceOption::TraceId(id) = option { Some(id) } else { None })
    }

    /// The name of the traced machine.
    pub fn host_name(&self) -> Option<String> {
        let TraceOption::Uname(text) = self.options_with(&[id::UNAME]).next()? else { return None };
        String::from_utf8_lossy(&text[..text.len().min(limits::LABEL_BYTES)]).split(' ').nth(1).map(str::to_owned)
    }

    /// The event formats.
    #[inline]
    pub fn formats(&self) -> &Formats {
        &self.shared.formats.get_or_init(|| self.read_formats()).0
    }

    fn read_formats(&self) -> (Formats, bool) {
        let (mut formats, mut all_added) = (Formats::new(self.layout()), true);
        let mut add = |section, system: &str, text: &[u8]| {
            all_added &=
                self.tolerate(formats.add(system, text).map_err(|error| self.locate(section, error))).is_some();
        };
        let ftrace = self.view(id::FTRACE_EVENTS, |view| view.formats(|text| add(id::FTRACE_EVENTS, "ftrace", text)));
        let others = self.view(id::EVENT_FORMATS, |view| {
            view.systems(|system, view| {
                let system = String::from_utf8_lossy(system);
                view.formats(|text| add(id::EVENT_FORMATS, &system, text))
            })
        });
        (formats, !(all_added && ftrace.and(others).is_some()))
    }

    /// The format called `name` or `system:name`, or an error that says there is none.
    pub fn format(&self, name: &str) -> Result<&EventFormat> {
        let missing = || Error::new(ErrorKind::NotFound, format!("{} describes no event called {name:?}", self.name()));
        self.formats().find(name).ok_or_else(missing)
    }

    /// Reads all events, and gives how many there are of each type, indexed by its id.
    pub fn count_events(&self) -> Vec<u64> {
        let (mut events, mut counts) = (self.events(), vec![0; 1 << u16::BITS]);
        while let Some(event) = events.next_readable() {
            counts[usize::from(event.type_id())] += 1;
        }
        counts
    }

    /// Whether some formats are lost, which is no fault of the events that had them.
    pub(crate) fn formats_are_damaged(&self) -> bool {
        self.shared.formats.get_or_init(|| self.read_formats()).1
    }

    /// The kernel's symbols.
    pub fn kallsyms(&self) -> &Kallsyms {
        self.shared.kallsyms.get_or_init(|| self.table(id::KALLSYMS, Kallsyms::parse))
    }

    /// The kernel's constant strings.
    pub fn printk(&self) -> &Printk {
        self.shared.printk.get_or_init(|| self.table(id::PRINTK, Printk::parse))
    }

    /// The saved names of tasks.
    pub fn cmdlines(&self) -> &Cmdlines {
        self.shared.cmdlines.get_or_init(|| self.table(id::CMDLINES, Cmdlines::parse))
    }

    /// The kernel's BTF type information.
    pub fn btf(&self) -> Option<&[u8]> {
        self.shared.btf.get_or_init(|| self.section(id::BTF_FILE)).as_deref()
    }

    /// The body of a metadata section, decompressed. [`MetadataView`] takes it apart.
    pub fn section(&self, section: u16) -> Option<Vec<u8>> {
        self.tolerate(read_section(self.file(), section).map_err(|error| self.locate(section, error)))?
    }

    /// The size of the text in the kallsyms, printk or cmdlines section of a version 7 file, without unpacking it.
    pub fn text_size(&self, section: u16) -> Option<u64> {
        let Body::Stored(stored) =
            self.file().body(section).filter(|_| (id::KALLSYMS..=id::CMDLINES).contains(&section))?
        else {
            return None;
        };
        self.file().sizes(stored).ok()?.1.checked_sub(MetadataView::size_word(section))
    }

    /// Runs `read` on a metadata section, and lists its failure as damage.
    pub fn view<T>(&self, section: u16, read: impl FnOnce(&mut MetadataView<'_>) -> Result<T>) -> Option<T> {
        let result = read(&mut MetadataView::new(&self.section(section)?, self.layout().endian));
        self.tolerate(result.map_err(|error| self.locate(section, error)))
    }

    fn table<T: Default>(&self, section: u16, parse: impl FnOnce(Vec<u8>) -> Result<T>) -> T {
        let parsed = self.section(section).map_or_else(
            || Ok(T::default()),
            |mut bytes| {
                let mut view = MetadataView::new(&bytes, self.layout().endian);
                let size = view.text(section)?.len();
                bytes.truncate(bytes.len() - view.rest().len());
                // Blank lines in place of the size word spare a copy of the text.
                let word = bytes.len() - size;
                bytes[..word].fill(b'\n');
                parse(bytes)
            },
        );
        self.tolerate(parsed.map_err(|error| self.locate(section, error))).unwrap_or_default()
    }

    /// Whether the file holds the kernel's text of a latency trace in place of events.
    pub fn is_latency(&self) -> bool {
        self.file().latency.is_some()
    }

    /// Fails for a latency trace, which would otherwise pass for one in which nothing happened.
    pub fn refuse_latency(&self) -> Result<()> {
        let refusal =
            || format!("{} is a latency trace, which is only text; read it with `trace-rs report`", self.name());
        if self.is_latency() { Err(Error::invalid(refusal())) } else { Ok(()) }
    }

    /// Hands the text of a latency trace to `sink`, piece by piece.
    pub fn latency_text(&self, mut sink: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let Some(buffer) = &self.file().latency else { return Ok(()) };
        let locate = |error: Error| error.in_section(section_name(id::BUFFER_TEXT));
        let chunks =
            Chunks::index(self.file(), buffer, buffer.cpus[0], 1, &mut |error| self.note_damage(locate(error)));
        chunks::check_expansion([&chunks].into_iter(), self.size())?;
        let (mut codec, mut blob, mut text) = (Codec::default(), Blob::default(), Vec::new());
        for index in 0..chunks.len() {
            let read = self.read_chunk(&chunks, index, &mut blob).and_then(|()| codec.unpack(&blob, &mut text));
            if self.tolerate(read.map_err(|error| locate(error).at(chunks.get(index).offset))).is_some() {
                sink(&text)?;
            }
        }
        Ok(())
    }

    /// The sections of a version 7 file, in the order in which they are stored.
    pub fn sections(&self) -> &[StoredSection] {
        &self.file().sections
    }

    /// The file offset of the first options, if there are any.
    pub fn first_options(&self) -> Option<u64> {
        Some(self.file().first_options).filter(|&offset| offset != 0)
    }

    /// The count of CPUs that follows the metadata of a version 6 file. An option can overrule it.
    pub fn stated_cpus(&self) -> Option<u32> {
        self.file().stated_cpus
    }

    /// The header of the section at a file offset.
    pub fn section_at(&self, offset: u64) -> Result<StoredSection> {
        self.file().section_at(offset)
    }

    /// The body of a section that is not event data, as it is stored.
    pub fn stored_body(&self, section: &StoredSection) -> Result<Blob> {
        self.file().blob(section).map_err(|error| error.in_section(section_name(section.header.id)).at(section.offset))
    }

    /// The damage that has been met so far. Parts of the file that nobody has read are not looked at.
    ///
    /// The list stops one past [`limits::DAMAGE_REPORTS`].
    pub fn damage(&self) -> Vec<Error> {
        lock(&self.shared.damage).clone()
    }

    /// The first [`damage`](Self::damage) that has been met, as an error.
    pub fn check(&self) -> Result<()> {
        lock(&self.shared.damage).first().map_or(Ok(()), |error| Err(error.clone().context(self.name())))
    }

    /// Adds to the list of [`damage`](Self::damage), for layers that parse more of the file.
    pub fn note_damage(&self, error: Error) {
        let mut damage = lock(&self.shared.damage);
        if damage.len() <= limits::DAMAGE_REPORTS && !damage.contains(&error) {
            damage.push(error);
        }
    }

    /// The value of `result`, with its error listed as [`damage`](Self::damage).
    pub fn tolerate<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.note_damage(error)).ok()
    }

    /// Says in `error` where a metadata section is.
    pub(crate) fn locate(&self, section: u16, error: Error) -> Error {
        locate(self.file(), section, error)
    }

    pub(super) fn file(&self) -> &Container {
        &self.shared.file
    }

    /// A metadata section as it is stored.
    pub(crate) fn stored_section(&self, section: u16) -> Option<Blob> {
        self.tolerate(stored_section(self.file(), section).transpose()?)
    }

    /// Fails if the event data is past a limit, so that none of it is read.
    pub(crate) fn check_data_size(&self) -> Result<()> {
        self.all_chunks().as_ref().map(drop).map_err(|_| Error::new(ErrorKind::Limit, "none of the events can be read"))
    }

    pub(super) fn chunks(&self, buffer: usize, row: usize) -> &Chunks {
        static NONE: Chunks = Chunks::NONE;
        self.all_chunks().as_ref().map_or(&NONE, |all| &all[buffer][row])
    }

    fn all_chunks(&self) -> &Result<Vec<Vec<Chunks>>> {
        let index = || {
            let streams = self.buffers().iter().map(|buffer| buffer.cpus.len()).sum();
            let index_buffer = |buffer: &Buffer| -> Vec<Chunks> {
                let note = |error, cpu| self.note_damage(in_buffer(error, buffer).on_cpu(cpu));
                let index =
                    |&extent| Chunks::index(self.file(), buffer, extent, streams, &mut |error| note(error, extent.cpu));
                buffer.cpus.iter().map(index).collect()
            };
            let all: Vec<_> = self.buffers().iter().map(index_buffer).collect();
            let checked = chunks::check_expansion(all.iter().flatten(), self.size());
            checked.map(|()| all).inspect_err(|error| self.note_damage(error.clone()))
        };
        self.shared.chunks.get_or_init(index)
    }

    pub(super) fn read_chunk(&self, chunks: &Chunks, index: usize, blob: &mut Blob) -> Result<()> {
        let chunk = chunks.get(index);
        (blob.compression, blob.plain_size) = (chunks.compression(self.file()), chunk.plain as usize);
        self.file().source.read_into(chunk.offset, chunk.stored.into(), &mut blob.bytes)
    }
}

impl std::fmt::Debug for Trace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Trace").field("name", &self.name()).field("header", self.header()).finish_non_exhaustive()
    }
}

pub(super) fn in_buffer(error: Error, buffer: &Buffer) -> Error {
    error.in_section(format!("{} {}", section_name(id::BUFFER), buffer.name.escape_debug()).trim_end())
}

fn stored_section(file: &Container, section: u16) -> Result<Option<Blob>> {
    let blob = file.body(section).map(|body| match body {
        Body::Stored(stored) => file.blob(stored),
        Body::Read { bytes, .. } => Ok(Blob::plain(bytes.clone())),
    });
    blob.transpose().map_err(|error| locate(file, section, error))
}

fn read_section(file: &Container, section: u16) -> Result<Option<Vec<u8>>> {
    stored_section(file, section)?.map(|blob| Codec::default().plain_bytes(blob)).transpose()
}

fn locate(file: &Container, section: u16, error: Error) -> Error {
    let error = error.in_section(section_name(section));
    match file.body(section) {
        Some(Body::Stored(StoredSection { offset, .. }) | Body::Read { offset, .. }) => error.at(*offset),
        None => error,
    }
}
