//! The bodies of the metadata sections, which are the same in both versions.

use super::{Blob, Decoder, Encoder, Endian, Layout, RawOption, id};
use crate::{Error, Result};

const HEADER_PAGE: &[u8] = b"header_page";
const HEADER_EVENT: &[u8] = b"header_event";

/// The format files of one event system.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventSystem {
    /// Such as `sched`.
    pub name: String,
    /// The text of each event's `format` file.
    pub formats: Vec<Vec<u8>>,
}

/// Everything but the events, for [`Writer::finish`](crate::write::Writer::finish).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// The event formats. Those of the system `ftrace` go in their own section.
    pub systems: Vec<EventSystem>,
    /// Lines of `hexaddress type name`.
    pub kallsyms: Vec<u8>,
    /// Lines of `0xaddress : "text"`.
    pub printk: Vec<u8>,
    /// Lines of `pid name`.
    pub cmdlines: Vec<u8>,
    /// The kernel's BTF type information.
    pub btf: Option<Vec<u8>>,
    /// The text of `/proc/modules`.
    pub modules: Option<Vec<u8>>,
    /// The options that hold no file offset.
    pub options: Vec<RawOption>,
}

impl Metadata {
    /// Adds the text of an event's `format` file.
    pub fn add_format(&mut self, system: &str, text: impl Into<Vec<u8>>) {
        match self.systems.iter_mut().find(|known| known.name == system) {
            Some(known) => known.formats.push(text.into()),
            None => self.systems.push(EventSystem { name: system.to_owned(), formats: vec![text.into()] }),
        }
    }

    /// The body of each section, with its id.
    pub(crate) fn sections(&self, layout: Layout, page_size: u32) -> Vec<(u16, Blob)> {
        let mut out = Encoder::new(layout.endian);
        let (ftrace, systems): (Vec<_>, Vec<_>) = self.systems.iter().partition(|system| system.name == "ftrace");
        let put_formats = |out: &mut Encoder, formats: &[Vec<u8>]| {
            formats.iter().fold(out.u32(formats.len() as u32), |out, text| out.counted(8, text));
        };
        let headers = headers_section(layout, page_size);
        put_formats(&mut out, ftrace.first().map_or(&[], |system| &system.formats));
        let ftrace = out.take();
        out.u32(systems.len() as u32);
        for system in systems {
            put_formats(out.string(&system.name), &system.formats);
        }
        let sections = [
            (id::HEADER_INFO, Some(headers)),
            (id::FTRACE_EVENTS, Some(ftrace)),
            (id::EVENT_FORMATS, Some(out.take())),
            (id::KALLSYMS, Some(out.counted(4, &self.kallsyms).take())),
            (id::PRINTK, Some(out.counted(4, &self.printk).take())),
            (id::CMDLINES, Some(out.counted(8, &self.cmdlines).take())),
            (id::BTF_FILE, self.btf.clone()),
            (id::MODULES_FILE, self.modules.clone()),
        ];
        sections.into_iter().filter_map(|(id, body)| Some((id, Blob::plain(body?)))).collect()
    }
}

/// The kernel's descriptions of a page and of a record's header.
fn headers_section(layout: Layout, page_size: u32) -> Vec<u8> {
    let (long, start) = (layout.long_size, layout.page_header_size());
    let page = format!(
        "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
         \tfield: local_t commit;\toffset:8;\tsize:{long};\tsigned:1;\n\
         \tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n\
         \tfield: char data;\toffset:{start};\tsize:{};\tsigned:0;\n",
        page_size as usize - start
    );
    let event = "# compressed entry header\n\ttype_len    :    5 bits\n\ttime_delta  :   27 bits\n\
                 \tarray       :   32 bits\n\n\tpadding     : type == 29\n\ttime_extend : type == 30\n\
                 \ttime_stamp : type == 31\n\tdata max type_len  == 28\n";
    let mut out = Encoder::new(layout.endian);
    out.string(HEADER_PAGE).counted(8, page.as_bytes()).string(HEADER_EVENT).counted(8, event.as_bytes()).take()
}

/// Takes metadata sections apart without copying. Each call consumes one section's body.
#[derive(Clone, Debug)]
pub struct MetadataView<'a>(Decoder<'a>);

impl<'a> MetadataView<'a> {
    /// Starts at the front of a section's body, or of several in a row.
    pub fn new(bytes: &'a [u8], endian: Endian) -> Self {
        Self(Decoder::new(bytes, endian))
    }

    /// What has not been consumed.
    pub fn rest(&self) -> &'a [u8] {
        self.0.rest()
    }

    /// The texts of `header_page` and `header_event`.
    pub fn headers(&mut self) -> Result<[&'a [u8]; 2]> {
        let mut named = |name: &[u8]| {
            if self.0.string()? != name {
                return Err(Error::damaged(format!("the word {} is missing", name.escape_ascii())));
            }
            self.0.counted(8)
        };
        Ok([named(HEADER_PAGE)?, named(HEADER_EVENT)?])
    }

    /// Visits a list of format files: the ftrace section, or one system's part of the formats section.
    pub fn formats(&mut self, mut visit: impl FnMut(&'a [u8])) -> Result<()> {
        (0..self.0.u32()?).try_for_each(|_| self.0.counted(8).map(&mut visit))
    }

    /// Visits each system's name in the formats section. `visit` must call [`formats`](Self::formats) once.
    pub fn systems(&mut self, mut visit: impl FnMut(&'a [u8], &mut Self) -> Result<()>) -> Result<()> {
        (0..self.0.u32()?).try_for_each(|_| visit(self.0.string()?, self))
    }

    /// The text of the kallsyms, printk or cmdlines section.
    pub fn text(&mut self, section: u16) -> Result<&'a [u8]> {
        self.0.counted(Self::size_word(section))
    }

    /// The bytes before that text.
    pub(crate) fn size_word(section: u16) -> u64 {
        if section == id::CMDLINES { 8 } else { 4 }
    }

    /// Passes over one section, checking its structure.
    pub fn skip(&mut self, section: u16) -> Result<()> {
        match section {
            id::HEADER_INFO => self.headers().map(drop),
            id::FTRACE_EVENTS => self.formats(|_| ()),
            id::EVENT_FORMATS => self.systems(|_, view| view.formats(|_| ())),
            id::KALLSYMS | id::PRINTK | id::CMDLINES => self.text(section).map(drop),
            _ => Ok(()),
        }
    }
}
