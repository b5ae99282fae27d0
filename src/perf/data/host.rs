//! Finding the binaries of a recording after the event, and making sure that each is the one that ran.

use std::cell::RefCell;
use std::fs::Metadata;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::facts::Facts;
use crate::limits;
use crate::perf::host::{Contents, Host, MapFeed};
use crate::perf::kernel::{self, KERNEL, KernelNames};
use crate::perf::provenance::{self, Provenance};
use crate::perf::record::Mmap;
use crate::symbolize::elf::{Elf, same_build_id};
use crate::symbolize::kallsyms::Kallsyms;
use crate::symbolize::process::{self, mapped_path};
use crate::symbolize::search::{Place, under};
use crate::symbolize::source::open_regular;
use crate::symbolize::{PerfMap, Search};

pub(super) struct RecordedHost {
    pub facts: Rc<RefCell<Facts>>,
    pub search: Search,
    /// The recording's file, unless it is a stream.
    pub file: Option<Metadata>,
    /// The running kernel's modules, if it is the recorded kernel at the same addresses.
    pub same_boot: Option<Vec<kernel::LoadedModule>>,
}

impl RecordedHost {
    /// When the recording was last written, in nanoseconds since 1970.
    fn written(&self) -> Option<u64> {
        self.file.as_ref()?.modified().ok().map(provenance::nanoseconds)
    }

    /// Whether the recording is from this machine, if it says. A perf that was killed has not stored that, but its
    /// file was being written here at the time of its first record.
    fn is_local(&self) -> Option<bool> {
        let facts = self.facts.borrow();
        match facts.host.as_deref().zip(facts.release.as_deref()) {
            Some((host, release)) => Some(provenance::is_this_machine(host, release)),
            None => provenance::was_written_at(self.file.as_ref()?, facts.first_time).then_some(true),
        }
    }

    fn provenance(&self, time: u64) -> Provenance {
        let facts = self.facts.borrow();
        let left = facts.last_time.map_or(0, |last| last.saturating_sub(time));
        let bounds = [
            facts.to_wall.map(|offset| time.wrapping_add(offset)),
            self.written().map(|written| written.saturating_sub(left)),
            provenance::latest_wall_time(time),
        ];
        let is_local = self.is_local().unwrap_or(self.same_boot.is_some());
        Provenance { is_local, recorded: bounds.into_iter().flatten().min() }
    }

    fn build_id(&self, map: &Mmap, name: &[u8]) -> Vec<u8> {
        let listed = || self.facts.borrow().build_ids.get(name).cloned().unwrap_or_default();
        if map.build_id.iter().any(|&byte| byte != 0) { map.build_id.to_vec() } else { listed() }
    }

    /// Whether `id` is that of a file which took the mapped one's place before perf ended, which is when perf reads ids.
    fn was_replaced(&self, map: &Mmap, place: &Place, id: &[u8], provenance: &Provenance) -> bool {
        /// How much later than the truth a bound on the time of day can be.
        const SLACK: u64 = 10_000_000_000;
        let last = self.facts.borrow().last_time;
        let (Some(mapped), Some(last), Ok(meta)) = (provenance.recorded, last, place.path.metadata()) else {
            return false;
        };
        let ended = self.provenance(last).recorded.unwrap_or(mapped);
        // perf links a file into its cache, which gives it a new change time too.
        let is_other = map.inode != 0 && map.inode as u32 != meta.ino() as u32;
        let moved_in = is_other && (mapped.saturating_sub(SLACK)..=ended).contains(&provenance::change_time(&meta));
        let overwritten = meta.modified().map(provenance::nanoseconds).is_ok_and(|time| mapped < time && time <= ended);
        (moved_in || overwritten) && Elf::open(&place.path).is_some_and(|elf| elf.has_build_id(id))
    }

    fn binary(&self, map: &Mmap, place: &Place, time: u64) -> Result<Elf, &'static str> {
        let (id, provenance) = (self.build_id(map, map.path), self.provenance(time));
        if map.path == b"[vdso]" {
            let is_same = |elf: &Elf| {
                if id.is_empty() {
                    provenance.is_local && elf.is_64 == (map.start >> 32 != 0)
                } else {
                    elf.has_build_id(&id)
                }
            };
            let own = process::vdso(std::process::id()).filter(is_same);
            return own.or_else(|| self.search.binary(place, &id)).ok_or("it is another kernel's");
        }
        if !place.path.is_absolute() {
            return Err("it is not a file");
        }
        if map.build_id.is_empty() && provenance.is_local && self.was_replaced(map, place, &id, &provenance) {
            return Err("it was replaced during the recording, and perf stored the new file's build id");
        }
        if !id.is_empty() {
            let exists = || place.views(&place.path).next().is_some_and(|path| path.is_file());
            let reason = || if exists() { "the file at that path has another build id" } else { "it was not found" };
            return self.search.binary(place, &id).ok_or_else(reason);
        }
        // If the recording names no machine, the inode number that is checked below tells.
        let is_local = provenance.is_local || self.is_local().is_none() && map.inode != 0;
        let (elf, meta) = Provenance { is_local, ..provenance }.open(&place.path, map.inode, &self.search)?;
        let overlaps = |offset: u64, size: u64| {
            offset < map.offset.saturating_add(map.len) && map.offset < offset.saturating_add(size)
        };
        let fits = elf.segments.iter().any(|segment| segment.executable && overlaps(segment.offset, segment.size))
            && map.offset.saturating_add(map.len) <= meta.len().next_multiple_of(64 << 10);
        let is_other = self.search.sysroot.is_none() && map.inode != 0 && map.inode != meta.ino();
        if fits && !is_other { Ok(elf) } else { Err("the file at that path is not the one that was mapped") }
    }

    fn kernel_image(&mut self, map: &Mmap, anchor: &str) -> Option<KernelNames> {
        let (id, loaded) = (self.build_id(map, KERNEL.as_bytes()), map.offset);
        let facts = self.facts.borrow();
        if let Some(stored) = facts.stored.get(KERNEL.as_bytes()) {
            return Some(KernelNames::Table(stored.symbols.clone(), 0));
        }
        if !facts.kallsyms.is_empty() {
            return Some(KernelNames::List(Kallsyms::new(std::io::Cursor::new(facts.kallsyms.clone())), 0));
        }
        // An address of zero was hidden from the recorder, so there is no telling where the kernel lay.
        (loaded != 0 && !anchor.is_empty()).then_some(())?;
        let shift = |list: &mut Kallsyms| Some(list.address_of(anchor)?.wrapping_sub(loaded));
        let this_kernel = same_build_id(&kernel::running_build_id(), &id);
        if this_kernel || id.is_empty() && self.is_local() == Some(true) {
            let mut list = kernel::running_kallsyms();
            let since_boot = self.written().zip(provenance::boot_time()).is_none_or(|(written, boot)| written >= boot);
            match shift(&mut list) {
                Some(0) if since_boot => {
                    self.same_boot = Some(kernel::running_modules());
                    return Some(KernelNames::Running);
                }
                Some(shift) if this_kernel => return Some(KernelNames::List(list, shift)),
                _ => {}
            }
        }
        if let Some(image) = self.search.kernel_image(&id, facts.release.as_deref().unwrap_or_default()) {
            return Some(KernelNames::Image(Arc::new(image), anchor.to_owned(), loaded));
        }
        let mut list = kernel::read_kallsyms(&Search::perf_cache_entry(&id)?.join("kallsyms"))?;
        shift(&mut list).map(|shift| KernelNames::List(list, shift))
    }
}

/// A map file that is complete, and says nothing of when its lines were written.
struct FinishedMap(Option<std::fs::File>);

impl MapFeed for FinishedMap {
    fn update(&mut self, map: &mut PerfMap) -> u64 {
        let mut buffer = vec![0; 64 << 10];
        if let Some(mut file) = self.0.take().map(|file| file.take(limits::PERF_MAP_BYTES)) {
            while let Ok(len @ 1..) = file.read(&mut buffer) {
                map.extend(&buffer[..len], 0..u64::MAX, None);
            }
            map.end_line(0..u64::MAX);
        }
        u64::MAX
    }
}

impl Host for RecordedHost {
    fn is_live(&self) -> bool {
        false
    }

    fn open(&mut self, map: &Mmap, time: u64) -> Contents {
        let place = Place { root: self.search.sysroot.clone(), path: mapped_path(map.path).to_owned() };
        let stored = self.facts.borrow().stored.get(map.path).cloned();
        match (self.binary(map, &place, time), stored) {
            (Ok(elf), _) => Contents::Elf(Arc::new(elf), place),
            (Err(_), Some(stored)) => Contents::Table(stored.symbols.clone(), stored.shift(map)),
            (Err(reason), None) => Contents::Missing(reason, self.build_id(map, map.path)),
        }
    }

    fn perf_map(&mut self, pid: u32, _tid: u32) -> Option<Box<dyn MapFeed>> {
        let name = format!("perf-{pid}.map");
        let in_tmp = Path::new("/tmp").join(&name);
        let chosen = self.search.debug_dirs.iter().map(|folder| folder.join(&name));
        let chosen: Vec<PathBuf> = chosen.chain(self.search.sysroot.iter().map(|root| under(root, &in_tmp))).collect();
        let local = || {
            // Anyone can write to /tmp, so the file must be from a user who could have altered the recording anyway.
            let trusted = [
                Some(0),
                self.file.as_ref().map(Metadata::uid),
                Path::new("/proc/self").metadata().ok().map(|m| m.uid()),
            ];
            let opened = self.provenance(0).is_local.then(|| open_regular(&in_tmp, false).ok())?;
            opened.filter(|(_, meta)| trusted.contains(&Some(meta.uid())) && meta.nlink() == 1)
        };
        let (file, meta) = chosen.iter().find_map(|path| open_regular(path, false).ok()).or_else(local)?;
        (meta.len() <= limits::PERF_MAP_BYTES).then(|| Box::new(FinishedMap(Some(file))) as _)
    }

    fn kernel(&mut self, map: &Mmap) -> KernelNames {
        if let Some(anchor) = map.path.strip_prefix(KERNEL.as_bytes()) {
            return self.kernel_image(map, &String::from_utf8_lossy(anchor)).unwrap_or(KernelNames::None);
        }
        let file = mapped_path(map.path).file_name().unwrap_or_default().to_string_lossy();
        let name = file.trim_matches(['[', ']']).split('.').next().unwrap_or_default().replace('-', "_");
        let is_loaded = self.same_boot.iter().flatten().any(|module| module.0 == name && module.1 == map.start);
        if is_loaded { KernelNames::Running } else { KernelNames::None }
    }
}
