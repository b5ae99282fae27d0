//! The largest inputs that are read. Each is far above what real files need; `docs/limits.md` lists them.

use crate::{Error, ErrorKind, Result};

/// Bytes in one metadata section, after decompression.
pub const SECTION_BYTES: u64 = 256 << 20;
/// Bytes in one chunk of event data, after decompression.
pub const CHUNK_BYTES: u64 = 32 << 20;
/// Bytes in one ring-buffer page.
pub const PAGE_BYTES: u64 = 16 << 20;
/// How many times its own size a file may grow by decompression, on top of [`EXPANSION_ALLOWANCE`].
pub const EXPANSION: u64 = 256;
/// The same for what is held in memory at one time: the metadata, or one chunk of every CPU.
pub const RESIDENT_EXPANSION: u64 = 16;
/// Decompressed bytes that any file may hold, however small it is.
pub const EXPANSION_ALLOWANCE: u64 = 128 << 20;
/// CPUs in one buffer.
pub const CPUS: u64 = 65_536;
/// Buffers (the top one and the instances) in one file.
pub const BUFFERS: u64 = 4096;
/// CPUs of all buffers together.
pub const STREAMS: u64 = 1 << 20;
/// Options in one file.
pub const OPTIONS: u64 = 4 << 20;
/// Fields in one event format.
pub const FIELDS: u64 = 4096;
/// Entries in a table of symbols, strings, tasks or frames.
pub const TABLE_ENTRIES: u64 = 16 << 20;
/// Frames in one stack, inline frames included.
pub const STACK_DEPTH: u64 = 16_384;
/// How many times their stored size a profile's tables may grow by decompression, on top of 16 MiB.
pub const TABLE_EXPANSION: u64 = 32;
/// Kinds of sample in one profile.
pub const SAMPLE_KINDS: u64 = 16_384;
/// Programs and libraries in one profile.
pub const MODULES: u64 = 1 << 20;
/// Bytes in one print format or filter.
pub const EXPRESSION_BYTES: usize = 1 << 20;
/// Levels of nesting in a print format or filter.
pub const EXPRESSION_DEPTH: usize = 256;
/// Steps that a print format or filter may take for one event.
pub const EXPRESSION_STEPS: usize = 8192;
/// A width or precision in a print format.
pub const PRINTF_WIDTH: usize = 4096;
/// Functions inlined into one another at one address; outer ones are kept.
pub const INLINE_DEPTH: usize = 256;
/// Bytes in one section of a binary, after decompression. A larger one is not used.
pub const ELF_SECTION_BYTES: u64 = 4 << 30;
/// Bytes in a function's name. One that would be longer when demangled stays mangled.
pub const NAME_BYTES: usize = 64 << 10;
/// Bytes in a JIT compiler's `perf-PID.map`. A larger one is not used.
pub const PERF_MAP_BYTES: u64 = 512 << 20;
/// Events in a profile for the Firefox Profiler, which holds it all in a browser tab.
pub const FIREFOX_EVENTS: u64 = 5_000_000;
/// Bytes of text that are held at once. One event may have three quarters of it.
pub const EVENT_TEXT_BYTES: usize = 8 << 20;
/// Faults that are kept for one file; more are only counted.
pub const DAMAGE_REPORTS: usize = 100;

/// Refuses a `value` of `what` that is past `limit`.
pub fn check(what: &str, value: u64, limit: u64) -> Result<()> {
    if value > limit {
        return Err(Error::new(ErrorKind::Limit, format!("{what}: {value} is past the limit of {limit}")));
    }
    Ok(())
}

/// The most that `stored` bytes may grow to, by `factor` and the allowance.
pub(crate) fn expanded(stored: u64, factor: u64) -> u64 {
    stored.saturating_mul(factor).saturating_add(EXPANSION_ALLOWANCE)
}
