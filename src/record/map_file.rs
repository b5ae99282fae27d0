//! Following a live process's `/tmp/perf-PID.map`. The process chooses what is at that path, so it is not trusted.

use std::fs::{File, Metadata};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};

use super::system;
use crate::limits;
use crate::perf::host::MapFeed;
use crate::symbolize::PerfMap;
use crate::symbolize::source::{FileVersion, open_regular};

/// A file's time is that of the last clock tick, which is at most this long before the write.
const TICK: u64 = 10_000_000;

pub(super) struct MapFile {
    /// The process's own `/tmp`, which this keeps within reach after its container has gone.
    folder: OwnedFd,
    name: String,
    /// The process's user ids.
    owners: Vec<u32>,
    /// When the process started. An older file is that of an earlier process with the same id.
    started: i64,
    file: Option<(File, Metadata)>,
    /// How much has been read, and its last bytes.
    offset: u64,
    tail: Vec<u8>,
    checked: u64,
}

impl MapFile {
    pub(super) fn of(pid: u32, tid: u32) -> Option<Self> {
        let inner_pid = *system::status(tid, "NStgid").unwrap_or_else(|| vec![pid]).last()?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = rustix::fs::open(format!("/proc/{tid}/root/tmp"), flags, Mode::empty()).ok()?;
        let started = system::boot_to_monotonic(system::thread_stat(pid)?.started);
        let (name, owners) = (format!("perf-{inner_pid}.map"), system::status(tid, "Uid")?);
        Some(Self { folder, name, owners, started, file: None, offset: 0, tail: Vec::new(), checked: 0 })
    }

    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}/{}", self.folder.as_raw_fd(), self.name).into()
    }

    /// Whether the process could have written this file, and could read it itself.
    fn is_its_own(&self, meta: &Metadata) -> bool {
        // A server may have made the file before it gave up root.
        let owned = self.owners.contains(&meta.uid()) || meta.uid() == 0 && meta.mode() & 0o004 != 0;
        let fresh = system::wall_to_monotonic(meta.mtime(), meta.mtime_nsec()) + 2 * TICK as i64 >= self.started;
        owned && fresh && meta.nlink() <= 1
    }

    /// The file as it is now, if it has changed. It is read again from its start unless it has only grown.
    fn changed(&mut self) -> Option<Metadata> {
        let at_path = self.path().symlink_metadata().ok();
        if at_path.is_some_and(|new| self.file.as_ref().is_none_or(|(_, old)| old.ino() != new.ino()))
            && let Some((file, meta)) = open_regular(&self.path(), false).ok().filter(|(_, meta)| self.is_its_own(meta))
        {
            (self.file, self.offset) = (Some((file, meta.clone())), 0);
            return Some(meta);
        }
        let (file, old) = self.file.as_mut()?;
        let meta = file.metadata().ok().filter(|new| FileVersion::from(new) != FileVersion::from(&*old))?;
        let mut tail = vec![0; self.tail.len()];
        if file.read_exact_at(&mut tail, self.offset.saturating_sub(self.tail.len() as u64)).is_err()
            || tail != self.tail
        {
            self.offset = 0;
        }
        *old = meta.clone();
        Some(meta)
    }

    fn read(&mut self, meta: &Metadata, since: u64, map: &mut PerfMap) -> Option<()> {
        if meta.len() > limits::PERF_MAP_BYTES {
            map.abandon();
            return None;
        }
        if self.offset == 0 {
            map.restart();
        }
        let modified = system::wall_to_monotonic(meta.mtime(), meta.mtime_nsec()).max(0) as u64;
        // What was there before we first looked was written before any sample.
        let written = if since == 0 { 0..0 } else { since..(modified + TICK).clamp(since, system::now()) };
        let mut buffer = vec![0; meta.len().saturating_sub(self.offset).min(256 << 10) as usize];
        while self.offset < meta.len() {
            let wanted = (meta.len() - self.offset).min(buffer.len() as u64) as usize;
            let len = self.file.as_ref()?.0.read_at(&mut buffer[..wanted], self.offset).ok().filter(|&len| len > 0)?;
            self.offset += len as u64;
            map.extend(&buffer[..len], written.clone(), (self.offset == meta.len()).then_some(TICK));
            self.tail = buffer[len.saturating_sub(64)..len].to_vec();
        }
        Some(())
    }
}

impl MapFeed for MapFile {
    fn update(&mut self, map: &mut PerfMap) -> u64 {
        let since = std::mem::replace(&mut self.checked, system::now());
        if let Some(meta) = self.changed() {
            self.read(&meta, since, map);
        }
        self.checked
    }
}
