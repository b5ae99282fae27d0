//! Event formats: the kernel's `format` files, parsed when first needed.

use std::sync::OnceLock;

use super::{Field, FieldKind, lines};
use crate::format::Layout;
use crate::{Error, ErrorKind, Result, limits};

/// The description of one kind of event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventFormat {
    /// The number that its events start with.
    pub id: u16,
    /// Such as `sched`.
    pub system: String,
    /// Such as `sched_switch`.
    pub name: String,
    /// Its fields, the common ones first.
    pub fields: Vec<Field>,
    /// What follows `print fmt: `.
    pub print_fmt: Vec<u8>,
    /// The whole `format` file.
    pub text: Vec<u8>,
}

impl EventFormat {
    /// Parses the text of a `format` file. A field line that makes no sense is left out.
    pub fn parse(system: &str, text: &[u8], layout: Layout) -> Result<Self> {
        let (name, id) = name_and_id(text)?;
        Ok(Self::with_identity(system, name, id, text, layout))
    }

    fn with_identity(system: &str, name: String, id: u16, text: &[u8], layout: Layout) -> Self {
        const PRINT_FMT: &[u8] = b"\nprint fmt:";
        let (head, print_fmt) = match memchr::memmem::find(text, PRINT_FMT) {
            Some(at) => (&text[..at], text[at + PRINT_FMT.len()..].trim_ascii()),
            None => (text, &[][..]),
        };
        let mut fields: Vec<Field> = lines(head).filter_map(|line| Field::parse(line, layout)).collect();
        if system == "ftrace" && name == "kernel_stack" {
            // Its bound of 8 is false: the record holds as many callers as there were.
            fields.iter_mut().filter(|field| field.name == "caller").for_each(|field| field.kind = FieldKind::Tail);
        }
        Self { id, system: system.to_owned(), name, fields, print_fmt: print_fmt.to_vec(), text: text.to_vec() }
    }

    /// The field of that name.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// A name for each of [`own_fields`](Self::own_fields) that differs, even ignoring case, from the others and from
    /// those in `taken`. A name that does not gets a number.
    pub fn distinct_names(&self, taken: &[&str]) -> Vec<String> {
        let mut taken: foldhash::HashSet<String> = taken.iter().map(|&name| name.to_owned()).collect();
        let distinct = |(index, field): (usize, &Field)| {
            let mut name = field.name.clone();
            while !taken.insert(name.to_lowercase()) {
                name += &format!("_{index}");
            }
            name
        };
        self.own_fields().iter().enumerate().map(distinct).collect()
    }

    /// The fields that are not common to all events.
    pub fn own_fields(&self) -> &[Field] {
        let common = self.fields.iter().take_while(|field| field.is_common()).count();
        &self.fields[common..]
    }

    /// Whether its fields mean nothing without the trace's printk table.
    #[cfg(any(feature = "export", feature = "arrow"))]
    pub(crate) fn needs_printk(&self) -> bool {
        self.system == "ftrace" && matches!(self.name.as_str(), "bprint" | "bputs")
    }
}

/// The text of a `format` file. `fields` are a declaration, a size and a sign each, and follow each other.
pub(crate) fn format_text(name: &str, id: u16, fields: &[(&str, usize, bool)], print_fmt: &str) -> String {
    let common = [
        ("unsigned short common_type", 2, false),
        ("unsigned char common_flags", 1, false),
        ("unsigned char common_preempt_count", 1, false),
        ("int common_pid", 4, true),
    ];
    let (mut text, mut offset) = (format!("name: {name}\nID: {id}\nformat:\n"), 0);
    for group in [&common[..], fields] {
        for &(declaration, size, signed) in group {
            text += &format!("\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{};\n", u8::from(signed));
            offset += size;
        }
        text.push('\n');
    }
    text + "print fmt: " + print_fmt + "\n"
}

fn name_and_id(text: &[u8]) -> Result<(String, u16)> {
    let value = |key: &[u8]| {
        let value = lines(text).take(3).find_map(|line| line.strip_prefix(key))?;
        Some(String::from_utf8_lossy(value.trim_ascii()).into_owned())
    };
    let name = value(b"name:").ok_or_else(|| Error::damaged("an event's format has no name"))?;
    let id = value(b"ID:").and_then(|id| id.parse().ok());
    let id = id.ok_or_else(|| Error::damaged(format!("the format of {name:?} has no id")))?;
    if memchr::memchr_iter(b'\n', text).count() as u64 > limits::FIELDS {
        let message = format!("the format of {name:?} is past the limit of {} fields", limits::FIELDS);
        return Err(Error::new(ErrorKind::Limit, message));
    }
    Ok((name, id))
}

/// The size of the kernel's `long`, from the text of `header_page`.
pub(crate) fn kernel_long_size(header_page: &[u8], layout: Layout) -> Result<usize> {
    if header_page.is_empty() {
        return Err(Error::new(ErrorKind::Unsupported, "the trace is from a kernel older than 2.6.31"));
    }
    let commit = lines(header_page).filter_map(|line| Field::parse(line, layout)).find(|field| field.name == "commit");
    let size = commit.map(|field| field.size).filter(|size| matches!(size, 4 | 8));
    size.ok_or_else(|| Error::damaged("header_page has no commit field of 4 or 8 bytes"))
}

struct Entry {
    id: u16,
    system: usize,
    name: String,
    text: Vec<u8>,
    parsed: OnceLock<EventFormat>,
}

/// All the event formats of a trace.
pub struct Formats {
    systems: Vec<String>,
    entries: Vec<Entry>,
    /// For each id, its place in `entries`.
    by_id: Vec<u32>,
    text_bytes: u64,
    layout: Layout,
}

impl Formats {
    /// No formats yet.
    pub fn new(layout: Layout) -> Self {
        Self { systems: Vec::new(), entries: Vec::new(), by_id: Vec::new(), text_bytes: 0, layout }
    }

    /// Adds the text of a `format` file. Of two with one id, the first stays.
    pub fn add(&mut self, system: &str, text: &[u8]) -> Result<()> {
        let (name, id) = name_and_id(text)?;
        if self.entry(id).is_some() {
            return Ok(());
        }
        let longest = name.len().max(system.len()) as u64;
        limits::check("bytes in the name of an event or its system", longest, limits::LABEL_BYTES as u64)?;
        limits::check("bytes of event formats", self.text_bytes + text.len() as u64, limits::FORMAT_BYTES)?;
        self.text_bytes += text.len() as u64;
        if self.systems.last().is_none_or(|last| last != system) {
            self.systems.push(system.to_owned());
        }
        self.by_id.resize(self.by_id.len().max(usize::from(id) + 1), u32::MAX);
        self.by_id[usize::from(id)] = self.entries.len() as u32;
        let system = self.systems.len() - 1;
        self.entries.push(Entry { id, system, name, text: text.to_vec(), parsed: OnceLock::new() });
        Ok(())
    }

    #[inline]
    fn entry(&self, id: u16) -> Option<&Entry> {
        self.entries.get(*self.by_id.get(usize::from(id))? as usize)
    }

    #[inline]
    fn parsed<'a>(&self, entry: &'a Entry) -> &'a EventFormat {
        let system = &self.systems[entry.system];
        entry
            .parsed
            .get_or_init(|| EventFormat::with_identity(system, entry.name.clone(), entry.id, &entry.text, self.layout))
    }

    /// The format with this id.
    #[inline]
    pub fn get(&self, id: u16) -> Option<&EventFormat> {
        self.entry(id).map(|entry| self.parsed(entry))
    }

    /// The format called `name`, `system:name`, `system/name` or `system.name`.
    pub fn find(&self, name: &str) -> Option<&EventFormat> {
        let (system, name) =
            name.split_once([':', '/', '.']).map_or((None, name), |(system, name)| (Some(system), name));
        let (id, ..) = self.names().find(|known| known.2 == name && system.is_none_or(|system| known.1 == system))?;
        self.get(id)
    }

    /// The id, system and name of each format, in the file's order. This parses none of them.
    pub fn names(&self) -> impl ExactSizeIterator<Item = (u16, &str, &str)> {
        self.entries.iter().map(|entry| (entry.id, self.systems[entry.system].as_str(), entry.name.as_str()))
    }

    /// Every format, in the file's order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &EventFormat> {
        self.entries.iter().map(|entry| self.parsed(entry))
    }

    /// One more than the highest id, for tables that are indexed by id.
    pub fn id_limit(&self) -> usize {
        self.by_id.len()
    }
}
