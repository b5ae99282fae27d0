//! Whether a file with no build id to check can be taken for the one that a recording saw.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::symbolize::Search;
use crate::symbolize::elf::Elf;
use crate::symbolize::search::under;
use crate::symbolize::source::{Source, open_regular};

/// Where and when a recording was made.
pub(super) struct Provenance {
    pub is_local: bool,
    /// A time, in nanoseconds since 1970, by which the file must have been in place.
    pub recorded: Option<u64>,
}

impl Provenance {
    /// Opens a recorded path: under the sysroot if the user named one, and otherwise only if the recording is from
    /// this machine and the file has not changed since. `inode` is that of the mapped file, or 0 if it is not known.
    pub(super) fn open(&self, path: &Path, inode: u64, search: &Search) -> Result<(Elf, Metadata), &'static str> {
        let path = match &search.sysroot {
            Some(root) => under(root, path),
            None if self.is_local => path.to_owned(),
            None => return Err("the recording has no build id for it and is not known to be from this machine"),
        };
        let (file, meta) = open_regular(&path, true)
            .map_err(|_| if search.sysroot.is_some() { "it is not under the sysroot" } else { "it was not found" })?;
        let elf = Source::from_file(file, &meta).ok().and_then(Elf::parse).ok_or("it is not a readable ELF file")?;
        let is_later = |time| search.sysroot.is_none() && self.recorded.is_none_or(|recorded| time > recorded);
        if is_later(meta.modified().map_or(0, nanoseconds)) {
            return Err("the recording has no build id for it, and the file at that path is newer");
        }
        if is_later(change_time(&meta)) && !(meta.ino() == inode && was_only_cached(&meta, &elf)) {
            return Err("the recording has no build id for it, and the file has since been copied, moved or linked; \
                        if it is the same, pass --sysroot /");
        }
        Ok((elf, meta))
    }
}

/// Whether a later `perf record` explains a file's change time, by having linked it into its cache. A date from
/// before the file was made is a copy's, and says nothing of when it was last written.
fn was_only_cached(file: &Metadata, elf: &Elf) -> bool {
    let cached = Search::perf_cache_entry(&elf.build_id).and_then(|entry| entry.join("elf").metadata().ok());
    cached.is_some_and(|cached| (cached.dev(), cached.ino()) == (file.dev(), file.ino()))
        && matches!((file.created(), file.modified()), (Ok(created), Ok(modified)) if created <= modified)
}

/// Unlike its date, a file's change time also shows that it was moved into place, or copied with its old date.
pub(super) fn change_time(file: &Metadata) -> u64 {
    file.ctime().saturating_mul(1_000_000_000).saturating_add(file.ctime_nsec()).max(0) as u64
}

pub(super) fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos().try_into().unwrap_or(u64::MAX))
}

#[cfg(target_os = "linux")]
pub(super) fn is_this_machine(host: &str, release: &str) -> bool {
    let names = rustix::system::uname();
    (names.nodename().to_bytes(), names.release().to_bytes()) == (host.as_bytes(), release.as_bytes())
}

/// When this machine would have booted had it never been suspended, in nanoseconds since 1970.
#[cfg(target_os = "linux")]
fn apparent_boot(clock: rustix::time::ClockId) -> u64 {
    let up = rustix::time::clock_gettime(clock);
    nanoseconds(SystemTime::now()).saturating_sub(up.tv_sec as u64 * 1_000_000_000 + up.tv_nsec as u64)
}

#[cfg(target_os = "linux")]
pub(super) fn boot_time() -> Option<u64> {
    Some(apparent_boot(rustix::time::ClockId::Boottime))
}

/// The latest time of day at which this machine's kernel can have stamped a record with `time`. Unlike the date of
/// the recording's file, this does not move when that is copied.
#[cfg(target_os = "linux")]
pub(super) fn latest_wall_time(time: u64) -> Option<u64> {
    let boot = apparent_boot(rustix::time::ClockId::Monotonic);
    (time > 0).then(|| boot.saturating_add(time).saturating_add(drift(time)))
}

/// The scheduler's clock starts a little apart from CLOCK_MONOTONIC, and is not steered with it.
fn drift(time: u64) -> u64 {
    5_000_000_000 + time / 1000
}

/// Whether a file was being written when this machine's kernel stamped records with `time`.
pub(super) fn was_written_at(file: &Metadata, time: u64) -> bool {
    let (Ok(created), Some(latest)) = (file.created().map(nanoseconds), latest_wall_time(time)) else { return false };
    created <= latest && latest.saturating_sub(2 * drift(time)) <= change_time(file)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_this_machine(_host: &str, _release: &str) -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
pub(super) fn boot_time() -> Option<u64> {
    None
}

#[cfg(not(target_os = "linux"))]
pub(super) fn latest_wall_time(_time: u64) -> Option<u64> {
    None
}
