//! Writes traces whose events the tests choose.

use std::path::PathBuf;

use trace_rs::format::{Encoder, Endian, Layout, Lost, Metadata};
use trace_rs::write::{BufferId, Settings, Writer};

use super::report;
use crate::made;
use crate::support::{Run, scratch};

/// The value of a field.
#[derive(Clone, Copy)]
pub enum V<'a> {
    N(i64),
    B(&'a [u8]),
}

/// The addresses of `first`, `second` and `third` are this plus 0x1000, 0x2000 and 0x3000.
pub const TEXT: i64 = 0xc100_0000;

pub struct Crafted {
    folder: tempfile::TempDir,
    pub writer: Writer,
    pub metadata: Metadata,
    endian: Endian,
    /// For each format, the size of each field and whether it points to data.
    formats: Vec<Vec<(usize, bool)>>,
    /// The place and the common fields of the next event. Each event is a microsecond after the one before.
    pub buffer: BufferId,
    pub cpu: u32,
    pub time: u64,
    pub pid: u32,
    pub flags: u8,
}

pub struct Made {
    _folder: tempfile::TempDir,
    pub path: PathBuf,
}

impl Crafted {
    pub fn new() -> Self {
        Self::with_layout(Layout { endian: Endian::Little, long_size: 8 })
    }

    pub fn with_layout(layout: Layout) -> Self {
        let folder = scratch();
        let writer =
            made::writer(&folder.path().join("trace.dat"), Settings { layout, cpus: 2, ..Settings::default() });
        let symbols = ["_text", "first", "second", "third", "_etext"].iter().zip(0..);
        let kallsyms: String = symbols.map(|(name, index)| format!("{:x} T {name}\n", TEXT + 0x1000 * index)).collect();
        let metadata = Metadata { kallsyms: kallsyms.into(), cmdlines: b"7 task\n".into(), ..Metadata::default() };
        let (endian, formats) = (layout.endian, Vec::new());
        Self {
            folder,
            writer,
            metadata,
            endian,
            formats,
            buffer: BufferId::TOP,
            cpu: 0,
            time: 1_000_000_000,
            pid: 7,
            flags: 0,
        }
    }

    /// Describes `system:name`, and gives its id. `fields` is a list such as `int x:4, char comm[16]:16`.
    pub fn format(&mut self, name: &str, fields: &str, print_fmt: &str) -> u16 {
        let field = |text| {
            let (declaration, size) = str::trim(text).rsplit_once(':').unwrap();
            let signed =
                ["int ", "long ", "short ", "s8 ", "s64 ", "pid_t "].iter().any(|word| declaration.starts_with(word));
            (declaration, size.parse().unwrap(), signed)
        };
        let fields: Vec<_> = fields.split_terminator(',').map(field).collect();
        let ((system, name), id) = (name.split_once(':').unwrap(), 100 + self.formats.len() as u16);
        self.metadata.add_format(system, made::format(name, id, &fields, print_fmt));
        self.formats.push(fields.iter().map(|field| (field.1, field.0.starts_with("__data_loc"))).collect());
        id
    }

    pub fn event(&mut self, id: u16, values: &[V<'_>]) {
        let fields = self.formats.get(usize::from(id) - 100).cloned().unwrap_or_default();
        let (mut fixed, mut data) = (Encoder::new(self.endian), Vec::new());
        let end = 8 + fields.iter().map(|field| field.0).sum::<usize>();
        fixed.u16(id).bytes(&[self.flags, 0]).u32(self.pid);
        for (&(size, located), &value) in fields.iter().zip(values) {
            match value {
                V::N(number) => fixed.unsigned(size, number as u64),
                V::B(bytes) if located => {
                    data.extend_from_slice(bytes);
                    fixed.u32((bytes.len() << 16 | (end + data.len() - bytes.len())) as u32)
                }
                V::B(bytes) => fixed.bytes(bytes).bytes(&vec![0; size.saturating_sub(bytes.len())]),
            };
        }
        self.time += 1000;
        self.writer.event(self.buffer, self.cpu, self.time, &fixed.bytes(&data).take()).unwrap();
    }

    /// Adds an event whose fields are all numbers.
    pub fn numbers(&mut self, id: u16, numbers: &[i64]) {
        self.event(id, &numbers.iter().map(|&number| V::N(number)).collect::<Vec<_>>());
    }

    pub fn lose(&mut self, count: u64) {
        self.writer.lost(self.buffer, self.cpu, Lost::Counted(count)).unwrap();
    }

    pub fn finish(self) -> Made {
        self.writer.finish(self.metadata).unwrap();
        Made { path: self.folder.path().join("trace.dat"), _folder: self.folder }
    }
}

impl Made {
    /// What `report` prints after each event's name.
    pub fn bodies(&self, flags: &[&str]) -> Vec<String> {
        let text = report(&self.path, flags).text();
        let body = |entry: &super::differences::Entry<'_>| {
            entry.body[20usize.saturating_sub(entry.name.len())..].strip_suffix('\n').unwrap().to_owned()
        };
        super::differences::entries(&text)[1..].iter().map(body).collect()
    }
}

/// The bytes of little-endian longs.
pub fn longs(values: &[i64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}
