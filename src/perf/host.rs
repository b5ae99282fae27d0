//! What the pipeline needs from the machine that the records came from.

use std::sync::Arc;

use super::kernel::KernelNames;
use super::record::Mmap;
use crate::symbolize::elf::Elf;
use crate::symbolize::search::Place;
use crate::symbolize::{PerfMap, Symbol};

pub(crate) const IDLE_FILES: usize = 96;

/// Where the names of a mapped file come from.
#[derive(Clone)]
pub(crate) enum Contents {
    Elf(Arc<Elf>, Place),
    /// Symbols that came with the recording, and what to add to a file offset to get their kind of address.
    Table(Arc<SymbolList>, u64),
    /// Nowhere, for this reason. The build id is the one that was wanted.
    Missing(&'static str, Vec<u8>),
}

/// Symbols sorted by address.
pub(crate) struct SymbolList(pub Vec<Symbol>);

impl SymbolList {
    pub(crate) fn find(&self, address: u64) -> Option<&Symbol> {
        let before = &self.0[..self.0.partition_point(|symbol| symbol.address <= address)];
        before.last().filter(|symbol| address - symbol.address < symbol.size)
    }
}

/// A process's JIT map file.
pub(crate) trait MapFeed {
    /// Adds what has been written since the last call, and returns the time up to which the map is now complete.
    fn update(&mut self, map: &mut PerfMap) -> u64;
}

/// A live machine, or what is left of one after a recording.
pub(crate) trait Host {
    /// Whether processes are still running, so that a file must be opened as soon as it is mapped.
    fn is_live(&self) -> bool;

    /// How many files that nothing maps may stay open, for the next process that does. A build runs the same few programs.
    fn idle_files(&self) -> usize {
        IDLE_FILES
    }

    /// The file that was mapped at `time`, and no other.
    fn open(&mut self, map: &Mmap, time: u64) -> Contents;

    fn perf_map(&mut self, pid: u32, tid: u32) -> Option<Box<dyn MapFeed>>;

    /// The names of the kernel or kernel module that a recording says was mapped.
    fn kernel(&mut self, _map: &Mmap) -> KernelNames {
        KernelNames::None
    }
}
