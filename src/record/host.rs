//! Opening the files of live processes, and making sure that each is the one that was mapped.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::UNIX_EPOCH;

use foldhash::HashMap;

use super::map_file::MapFile;
use super::system;
use crate::perf::host::{Contents, Host, IDLE_FILES, MapFeed};
use crate::perf::record::Mmap;
use crate::symbolize::Search;
use crate::symbolize::elf::Elf;
use crate::symbolize::process::{self, mapped_path, routes};
use crate::symbolize::search::Place;
use crate::symbolize::source::{FileVersion, Source, open_regular};

/// How many bytes of small binaries to hold in memory, where nothing can overwrite them.
const MEMORY_BUDGET: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct LiveHost {
    open: HashMap<FileVersion, Weak<Elf>>,
    /// By path and build id, for a process that is gone before its record is read.
    recent: HashMap<(PathBuf, Vec<u8>), Weak<Elf>>,
    /// The vDSOs of 32-bit and of 64-bit processes.
    vdso: [Option<Arc<Elf>>; 2],
    search: Search,
    spare_descriptors: usize,
}

impl LiveHost {
    pub(super) fn new(search: &Search) -> Self {
        // The thread that reads the rings must not wait for the network.
        let search = Search { debuginfod: false, ..search.clone() };
        Self { search, spare_descriptors: system::spare_descriptors(), ..Self::default() }
    }

    fn vdso(&mut self, map: &Mmap) -> Option<Arc<Elf>> {
        let is_64 = map.start >> 32 != 0;
        let slot = &mut self.vdso[usize::from(is_64)];
        if slot.is_none() {
            let owner = if is_64 == cfg!(target_pointer_width = "64") { std::process::id() } else { map.tid };
            *slot = process::vdso(owner).map(Arc::new);
        }
        slot.clone()
    }

    fn load(&mut self, route: &Path, meta: &Metadata) -> Option<Arc<Elf>> {
        let version = FileVersion::from(meta);
        if let Some(elf) = self.open.get(&version).and_then(Weak::upgrade) {
            return Some(elf);
        }
        let (file, _) = open_regular(route, true).ok().filter(|(_, opened)| FileVersion::from(opened) == version)?;
        self.open.retain(|_, elf| elf.strong_count() > 0);
        self.recent.retain(|_, elf| elf.strong_count() > 0);
        let elf = Arc::new(Elf::parse(self.source(file, meta)?)?);
        self.open.insert(version, Arc::downgrade(&elf));
        Some(elf)
    }

    fn source(&self, file: File, meta: &Metadata) -> Option<Source> {
        let held = self.open.values().filter_map(Weak::upgrade).filter(|elf| matches!(elf.source, Source::Memory(_)));
        if held.map(|elf| elf.source.len()).sum::<u64>() < MEMORY_BUDGET {
            return Source::from_file(file, meta).ok();
        }
        Some(Source::File(file, meta.into()))
    }

    fn find(&mut self, map: &Mmap, path: &Path, time: u64) -> Result<Arc<Elf>, &'static str> {
        let mut reason = "it was deleted or out of reach before it could be opened";
        for (index, route) in routes(map.tid, map.start, map.start.saturating_add(map.len), path).iter().enumerate() {
            let Some(meta) = route.metadata().ok().filter(Metadata::is_file) else { continue };
            let has_id = !map.build_id.is_empty();
            // Routes through the process lead to the file that it holds, whatever has happened to its name. By
            // name alone, an inode number may have been reused.
            let held = index % 2 == 0;
            let (modified, changed) = (
                system::wall_to_monotonic(meta.mtime(), meta.mtime_nsec()),
                system::wall_to_monotonic(meta.ctime(), meta.ctime_nsec()),
            );
            let written = if held || has_id { modified.min(changed) } else { changed };
            // Some file systems show one inode number in `/proc/PID/maps` and another to stat.
            let is_mapped = has_id || meta.ino() == map.inode || index == 0 && is_link_to(route, path);
            if written > time as i64 || !is_mapped {
                reason = if index == 2 { reason } else { "it was replaced before it could be opened" };
                continue;
            }
            if map.is_old && is_overwritten(map.pid, &meta, modified.min(changed)) {
                return Err("it was overwritten in place after the process started");
            }
            match self.load(route, &meta) {
                Some(elf) if !has_id || elf.has_build_id(map.build_id) => return Ok(elf),
                Some(_) if index == 2 => {}
                Some(_) => reason = "it was replaced before it could be opened",
                None => reason = "it is not a readable ELF file",
            }
        }
        Err(reason)
    }
}

/// Whether a file that is older than a process was last `written` during its life, and so perhaps after it was mapped.
fn is_overwritten(pid: u32, meta: &Metadata, written: i64) -> bool {
    /// A process's start is rounded down to a tick, and a file's time lags by up to another.
    const SLACK: i64 = 20_000_000;
    let Some(started) = system::thread_stat(pid).map(|stat| system::boot_to_monotonic(stat.started) + SLACK) else {
        return false;
    };
    let created = meta.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    // The kernel lets nobody write to a program that runs, so a new time on it is only a `touch`.
    let is_program = || std::fs::metadata(format!("/proc/{pid}/exe")).is_ok_and(|exe| exe.ino() == meta.ino());
    written > started
        && created.is_some_and(|time| system::wall_to_monotonic(0, time.as_nanos() as i64) < started)
        && !is_program()
}

fn is_link_to(link: &Path, path: &Path) -> bool {
    link.read_link().is_ok_and(|target| mapped_path(target.as_os_str().as_encoded_bytes()) == path)
}

impl Host for LiveHost {
    fn is_live(&self) -> bool {
        true
    }

    fn idle_files(&self) -> usize {
        // Each may have a debug file too, and the files that are mapped need the rest.
        IDLE_FILES.min(self.spare_descriptors / 4)
    }

    fn open(&mut self, map: &Mmap, time: u64) -> Contents {
        let path = mapped_path(map.path);
        let place = Place { root: Some(format!("/proc/{}/root", map.tid).into()), path: path.to_owned() };
        if !path.is_absolute() {
            let elf = if map.path == b"[vdso]" { self.vdso(map) } else { None };
            return elf.map_or(Contents::Missing("it is not a file", Vec::new()), |elf| Contents::Elf(elf, place));
        }
        let key = (path.to_owned(), map.build_id.to_vec());
        let found = self.find(map, path, time).or_else(|reason| {
            let elsewhere = || self.search.binary(&place, map.build_id).map(Arc::new);
            let known = self.recent.get(&key).and_then(Weak::upgrade);
            if map.build_id.is_empty() { Err(reason) } else { known.or_else(elsewhere).ok_or(reason) }
        });
        match found {
            Ok(elf) => {
                self.recent.insert(key, Arc::downgrade(&elf));
                Contents::Elf(elf, place)
            }
            Err(reason) => Contents::Missing(reason, map.build_id.to_vec()),
        }
    }

    fn perf_map(&mut self, pid: u32, tid: u32) -> Option<Box<dyn MapFeed>> {
        Some(Box::new(MapFile::of(pid, tid)?))
    }
}
