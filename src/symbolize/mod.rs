//! Names for addresses, and addresses for names, from the binaries themselves.
//!
//! The recorder and the importers use this module once for each distinct address and store the result, so nothing
//! that reads a trace needs it. A name is right or absent: a debug file is used only if its build id or checksum
//! matches, and a binary that is rewritten while it is open stops giving names.
//!
//! ```
//! use trace_rs::symbolize::{Binary, Search};
//!
//! # #[cfg(target_os = "linux")] {
//! let mut binary = Binary::open("/proc/self/exe", &Search::default())?;
//! let main = &binary.functions_named("main")[0];
//! println!("main is at file offset {:#x}", main.file_offset);
//! assert_eq!(binary.symbol(main.address + 1).unwrap().name, "main");
//! # }
//! # Ok::<(), trace_rs::Error>(())
//! ```

mod binary;
mod demangle;
mod dwarf;
pub(crate) mod elf;
pub(crate) mod go;
pub(crate) mod kallsyms;
mod perf_map;
mod plt;
pub(crate) mod process;
pub(crate) mod search;
pub(crate) mod source;
mod symbols;

pub use binary::{Binary, Function};
pub use demangle::demangle;
pub use perf_map::{JitName, JitSymbol, PerfMap};
pub use process::functions_in_process;
pub use search::Search;

pub use crate::profile::Binding;

/// A function in a binary's symbol table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// Its name, demangled.
    pub name: String,
    /// Its link-time address.
    pub address: u64,
    /// Its length in bytes.
    pub size: u64,
    /// Its visibility to the linker.
    pub binding: Binding,
}

/// A place in the source code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFrame {
    /// The function, demangled. Empty if unknown.
    pub function: String,
    /// The source file. Empty if unknown.
    pub file: String,
    /// The line, counted from 1. Zero if unknown.
    pub line: u32,
}
