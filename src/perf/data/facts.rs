//! What a perf.data says about itself: its events, its machine and its binaries.

use std::sync::Arc;

use foldhash::HashMap;

use super::simpleperf::{self, StoredFile};
use crate::format::{Endian, MetadataView, id};
use crate::perf::attr::{Attr, kind};
use crate::perf::bytes::Bytes;
use crate::perf::names;
use crate::perf::record::Raw;
use crate::perf::unwind::Arch;
use crate::schema::EventFormat;
use crate::write::Settings;
use crate::{Result, limits};

/// The numbers of the feature sections that are used.
pub(super) mod feature {
    pub const TRACING_DATA: u64 = 1;
    pub const BUILD_ID: u64 = 2;
    pub const HOSTNAME: u64 = 3;
    pub const OSRELEASE: u64 = 4;
    pub const ARCH: u64 = 6;
    pub const NRCPUS: u64 = 7;
    pub const EVENT_DESC: u64 = 12;
    pub const SAMPLE_TIME: u64 = 21;
    pub const DIR_FORMAT: u64 = 24;
    pub const CLOCK_DATA: u64 = 29;
    pub const SIMPLEPERF_FILE: u64 = 128;
    pub const SIMPLEPERF_META: u64 = 129;
    pub const SIMPLEPERF_FILE2: u64 = 132;

    pub const USED: [u64; 12] = [
        TRACING_DATA,
        BUILD_ID,
        HOSTNAME,
        OSRELEASE,
        ARCH,
        NRCPUS,
        EVENT_DESC,
        SAMPLE_TIME,
        CLOCK_DATA,
        SIMPLEPERF_FILE,
        SIMPLEPERF_META,
        SIMPLEPERF_FILE2,
    ];
}

/// A tracepoint's system, name and format file.
pub(super) struct Format {
    pub system: String,
    pub name: String,
    pub text: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Facts {
    pub attrs: Vec<Attr>,
    /// The index in `attrs` of each id.
    pub ids: HashMap<u64, usize>,
    /// The CPU that an id was opened on.
    pub id_cpus: HashMap<u64, u32>,
    /// By index in `attrs`.
    pub names: HashMap<usize, String>,
    /// Names by type and config.
    pub type_names: HashMap<(u32, u64), String>,
    pub formats: HashMap<u64, Format>,
    pub printk: Vec<u8>,
    pub host: Option<String>,
    pub release: Option<String>,
    pub machine: Option<String>,
    pub cpus: u32,
    /// The time of the first record that has one.
    pub first_time: u64,
    /// The time of the last sample.
    pub last_time: Option<u64>,
    /// What to add to a record's time to get the time of day.
    pub to_wall: Option<u64>,
    pub build_ids: HashMap<Vec<u8>, Vec<u8>>,
    pub stored: HashMap<Vec<u8>, Arc<StoredFile>>,
    /// The kernel's symbols, if simpleperf stored their text.
    pub kallsyms: Vec<u8>,
}

impl Facts {
    pub(super) fn add_attr(&mut self, attr: Attr, ids: Bytes) -> Result<()> {
        limits::check("events", self.attrs.len() as u64 + 1, limits::SAMPLE_KINDS)?;
        self.ids.extend(ids.words().map(|id| (id, self.attrs.len())));
        self.attrs.push(attr);
        Ok(())
    }

    /// `None` if the section is malformed; what came before the fault is kept.
    pub(super) fn add_feature(&mut self, number: u64, mut body: Bytes) -> Option<()> {
        match number {
            feature::TRACING_DATA => self.add_tracing_data(body.rest)?,
            feature::BUILD_ID => {
                while !body.rest.is_empty() {
                    let len = Raw::header(body)?.2;
                    self.add_build_id(&Raw::new(body.take(len as u64)?)?)?;
                }
            }
            feature::HOSTNAME => self.host = Some(body.string()?),
            feature::OSRELEASE => self.release = Some(body.string()?),
            feature::ARCH => self.machine = Some(body.string()?),
            feature::NRCPUS => self.cpus = body.u32()?.max(body.u32()?),
            feature::EVENT_DESC => {
                let (count, attr_size) = (body.u32()?, body.u32()?);
                for position in 0..count as usize {
                    let (_attr, ids, name) = (body.take(attr_size.into())?, body.u32()?, body.string()?);
                    let first = body.take_words(ids.into())?.u64();
                    self.names.insert(first.and_then(|id| self.ids.get(&id).copied()).unwrap_or(position), name);
                }
            }
            feature::SAMPLE_TIME => self.last_time = Some(body.at(8)?.u64()?).filter(|&time| time > 0),
            feature::CLOCK_DATA => self.to_wall = Some(body.at(8)?.u64()?.wrapping_sub(body.at(16)?.u64()?)),
            feature::SIMPLEPERF_FILE => simpleperf::files(body, false, &mut self.stored)?,
            feature::SIMPLEPERF_FILE2 => simpleperf::files(body, true, &mut self.stored)?,
            feature::SIMPLEPERF_META => self.type_names.extend(simpleperf::event_names(body.rest)),
            _ => {}
        }
        Some(())
    }

    pub(super) fn add_build_id(&mut self, record: &Raw) -> Option<()> {
        const HAS_SIZE: u16 = 1 << 15;
        let mut body = record.body.at(4)?;
        let id = body.take(24)?.rest;
        let len = if record.misc & HAS_SIZE != 0 { usize::from(id[20]).min(20) } else { 20 };
        // A guest's files may have the same names as the host's.
        if record.misc & 7 <= 2 && id[..len].iter().any(|&byte| byte != 0) {
            self.build_ids.insert(body.c_string().to_vec(), id[..len].to_vec());
        }
        Some(())
    }

    /// Takes the start of a version 6 trace.dat, which is how perf stores formats.
    pub(super) fn add_tracing_data(&mut self, bytes: &[u8]) -> Option<()> {
        let after_magic = bytes.strip_prefix(crate::format::MAGIC)?;
        let [big_endian, _long, _, _, _, _, sections @ ..] = &after_magic[memchr::memchr(0, after_magic)? + 1..] else {
            return None;
        };
        // Our files are little-endian, and the fields are not converted.
        if *big_endian != 0 {
            return Some(());
        }
        let mut add = |system: &[u8], text: &[u8]| {
            let system = String::from_utf8_lossy(system).into_owned();
            if let Ok(format) = EventFormat::parse(&system, text, Settings::default().layout) {
                self.formats.insert(format.id.into(), Format { system, name: format.name, text: text.to_vec() });
            }
        };
        let mut view = MetadataView::new(sections, Endian::Little);
        view.headers().and_then(|_| view.formats(|text| add(b"ftrace", text))).ok()?;
        view.systems(|system, view| view.formats(|text| add(system, text))).ok()?;
        self.printk = view.text(id::KALLSYMS).and_then(|_| view.text(id::PRINTK)).unwrap_or_default().to_vec();
        Some(())
    }

    pub(super) fn format(&self, index: usize) -> Option<&Format> {
        let attr = &self.attrs[index];
        self.formats.get(&attr.config).filter(|_| attr.kind == kind::TRACEPOINT)
    }

    pub(super) fn name(&self, index: usize) -> String {
        let attr = &self.attrs[index];
        let stored = self.names.get(&index).or(self.type_names.get(&(attr.kind, attr.config))).cloned();
        let of_format = || self.format(index).map(|format| format!("{}:{}", format.system, format.name));
        stored.filter(|name| !name.is_empty()).or_else(of_format).unwrap_or_else(|| names::of(attr))
    }

    /// Whether an event is the first measure of CPU time, or its twin on another kind of core.
    pub(super) fn is_cpu_time(&self, index: usize) -> bool {
        let first = self.attrs.iter().position(|attr| attr.measures_cpu() && attr.rate != 0);
        let (attr, first) = (&self.attrs[index], first.map(|first| (first, &self.attrs[first])));
        first.is_some_and(|(position, first)| {
            let is_twin =
                attr.kind == first.kind && attr.config != first.config && attr.config as u32 == first.config as u32;
            position == index || is_twin
        })
    }

    /// The processor. A file that lost its features still shows it in the registers that were asked for.
    pub(super) fn arch(&self) -> Option<Arch> {
        let from_mask = |attr: &Attr| match attr.sample_regs_user {
            0xff_0fff => Some(Arch::X86_64),
            0xfff => Some(Arch::X86),
            mask => (mask as u32 == u32::MAX && mask >> 32 & 0xfff == 1).then_some(Arch::Aarch64),
        };
        self.machine.as_deref().map_or_else(|| self.attrs.iter().find_map(from_mask), Arch::from_name)
    }
}
