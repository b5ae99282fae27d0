//! Making one trace.dat of another, with nothing left out: `convert`, `split` and `recover`.
//!
//! What is damaged in the input is left out of the output, and listed by [`Trace::damage`].

mod copy;
mod split;

pub use split::{Kept, Limit, Selection, Splitter};

use crate::format::{Compression, RawOption, Version};
use crate::output::Output;
use crate::{Result, Trace};
use copy::{Part, copy};

/// The form of the new file.
#[derive(Clone, Debug)]
pub struct Target {
    /// The version of the container. Version 6 is never compressed.
    pub version: Version,
    /// How to compress.
    pub compression: Compression,
    /// Options to add to those of the input.
    pub extra_options: Vec<RawOption>,
    /// Check each record against its format, as [`validate`](crate::validate()) does, and leave out those that fail.
    pub only_valid_records: bool,
}

impl Default for Target {
    /// Version 7 with zstd.
    fn default() -> Self {
        Self {
            version: Version::V7,
            compression: Compression::Zstd,
            extra_options: Vec::new(),
            only_valid_records: false,
        }
    }
}

impl Target {
    /// The form that a trace has.
    pub fn like(trace: &Trace) -> Self {
        Self { version: trace.header().version, compression: trace.header().compression, ..Self::default() }
    }
}

/// Copies all of a trace.
pub fn convert(trace: &Trace, output: Output, target: &Target) -> Result<()> {
    let mut events = trace.events();
    let starts = events.places();
    events.seek_to_end();
    let buffers: Vec<_> =
        trace.buffers().iter().enumerate().map(|(from, buffer)| (Some(from), buffer.name.clone())).collect();
    copy(trace, output, target, &buffers, Part::between(&events, &starts, |from| from))
}
