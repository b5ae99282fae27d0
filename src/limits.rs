//! The largest inputs that are read. Each is far above what real files need; `docs/limits.md` lists them.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, ErrorKind, Result};

/// Bytes of event data, after decompression.
pub const EVENT_BYTES: Scaled = Scaled::new(128 << 20, 256);
/// Bytes of a perf.data's records, after decompression. Stack copies are mostly zeros, so they compress well.
pub const PERF_RECORD_BYTES: Scaled = Scaled::new(128 << 20, 1024);
/// Events in a trace.
pub const EVENTS: Scaled = Scaled::new(16 << 20, 4);
/// Bytes that are held at one time: of the metadata, of one chunk of every CPU, or of a profile's tables.
pub const RESIDENT_BYTES: Scaled = Scaled::new(128 << 20, 16);
/// Bytes of options, after decompression.
pub const OPTION_BYTES: Scaled = Scaled::new(16 << 20, 1);
/// Bytes that a command writes.
pub const OUTPUT_BYTES: Scaled = Scaled::new(1 << 30, 512);
/// The same where each sample of a profile has its whole stack spelt out.
pub const STACK_OUTPUT_BYTES: Scaled = Scaled::new(2 << 30, 4096);
/// Bytes of what is built in memory or shown at once: the names of all frames, a flame graph, a Firefox profile.
pub const VIEW_BYTES: Scaled = Scaled::new(256 << 20, 64);
/// Nodes in a call tree, or in the tree of ftrace's stacks.
pub const TREE_NODES: Scaled = Scaled::new(8 << 20, 1);
/// Frames that are gone through to make a call tree, a pprof file or Parquet tables.
pub const FRAME_VISITS: Scaled = Scaled::new(64 << 20, 32);
/// Steps of all the print formats in a report that take more than a few hundred for one event.
pub const PRINT_STEPS: Scaled = Scaled::new(512 << 20, 256);

/// Bytes in one metadata section, after decompression.
pub const SECTION_BYTES: u64 = 256 << 20;
/// Bytes in one chunk of event data, after decompression.
pub const CHUNK_BYTES: u64 = 32 << 20;
/// Bytes in one ring-buffer page.
pub const PAGE_BYTES: u64 = 16 << 20;
/// Bytes in all event formats together.
pub const FORMAT_BYTES: u64 = 32 << 20;
/// Bytes in the name of a buffer, an event, its system, a thread or a kernel symbol.
pub const LABEL_BYTES: usize = 1024;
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
/// Bytes that a few thousand events in a row come to in an export to Perfetto.
pub const BATCH_BYTES: u64 = 64 << 20;
/// Columns in all the tables of a Parquet export.
pub const COLUMNS: u64 = 65_536;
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

/// Setting this variable lifts every [`Scaled`] limit.
const TRUSTED: &str = "TRACE_RS_TRUSTED";

/// A limit that grows with the size of the input, so that a small file cannot ask for much.
#[derive(Clone, Copy, Debug)]
pub struct Scaled {
    /// What any file may have, however small it is.
    pub allowance: u64,
    /// What each byte of the file adds.
    pub factor: u64,
}

impl Scaled {
    const fn new(allowance: u64, factor: u64) -> Self {
        Self { allowance, factor }
    }

    /// The limit for a file of `size` bytes.
    pub fn of(self, size: u64) -> u64 {
        static LIFTED: LazyLock<bool> = LazyLock::new(|| std::env::var_os(TRUSTED).is_some_and(|value| value == "1"));
        if *LIFTED { u64::MAX } else { size.saturating_mul(self.factor).saturating_add(self.allowance) }
    }

    /// Refuses a `value` of `what` that is past the limit for a file of `size` bytes.
    #[inline]
    pub fn check(self, what: &str, value: u64, size: u64) -> Result<()> {
        check(what, value, self.of(size)).map_err(|error| {
            Error::new(ErrorKind::Limit, format!("{error} for {size} bytes of input; if you trust it, set {TRUSTED}=1"))
        })
    }

    /// The size of the smallest file that may have `value`.
    pub(crate) fn least_size(self, value: u64) -> u64 {
        value.saturating_sub(self.allowance).div_ceil(self.factor)
    }

    /// A count of `what` that starts at 0, for a file of `size` bytes.
    pub fn budget(self, what: &'static str, size: u64) -> Budget {
        Budget { limit: self, what, size, spent: AtomicU64::new(0) }
    }
}

/// A running count under a [`Scaled`] limit. Threads can share it.
#[derive(Debug)]
pub struct Budget {
    limit: Scaled,
    what: &'static str,
    size: u64,
    spent: AtomicU64,
}

impl Budget {
    /// Adds to the count, and fails once that is past the limit.
    #[inline]
    pub fn spend(&self, amount: usize) -> Result<()> {
        let spent = self.spent.fetch_add(amount as u64, Ordering::Relaxed).saturating_add(amount as u64);
        self.limit.check(self.what, spent, self.size)
    }
}
