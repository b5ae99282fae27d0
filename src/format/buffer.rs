//! The options that say where a buffer's data is.

use super::{Decoder, Encoder, Endian, RawOption, Version, id};
use crate::{Result, limits};

/// Where one CPU's data is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuExtent {
    /// The CPU's number.
    pub cpu: u32,
    /// The file offset of its first page, or of its count of chunks.
    pub offset: u64,
    /// Its size in the file. trace-cmd before 3.2 left the count of chunks out of it.
    pub size: u64,
}

/// The payload of BUFFER or BUFFER_TEXT. In version 6 it has only the offset and the name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BufferOption {
    /// The file offset of the buffer's section.
    pub offset: u64,
    /// The instance; empty for the top buffer.
    pub name: String,
    /// The clock that the recorder set.
    pub clock: String,
    /// The size of its pages; 0 for latency text.
    pub page_size: u32,
    /// The CPUs that are listed.
    pub cpus: Vec<CpuExtent>,
}

impl BufferOption {
    /// Decodes an option whose id is BUFFER or BUFFER_TEXT.
    pub fn decode(option: &RawOption, version: Version, endian: Endian) -> Result<Self> {
        let mut input = Decoder::new(&option.data, endian);
        let mut buffer = Self { offset: input.u64()?, name: input.text()?, ..Self::default() };
        if version == Version::V7 {
            buffer.clock = input.text()?;
        }
        if version == Version::V7 && option.id == id::BUFFER {
            buffer.page_size = input.u32()?;
            let count = input.u32()?;
            // A count that the option has no room for is damage, whatever its size.
            input.clone().bytes(20 * u64::from(count))?;
            limits::check("CPUs in a buffer", count.into(), limits::CPUS)?;
            let mut extent = || Ok(CpuExtent { cpu: input.u32()?, offset: input.u64()?, size: input.u64()? });
            buffer.cpus = (0..count).map(|_| extent()).collect::<Result<_>>()?;
        }
        Ok(buffer)
    }

    pub(crate) fn encode(&self, id: u16, version: Version, endian: Endian) -> RawOption {
        let mut out = Encoder::new(endian);
        out.u64(self.offset).string(&self.name);
        if version == Version::V7 {
            out.string(&self.clock);
        }
        if version == Version::V7 && id == id::BUFFER {
            out.u32(self.page_size).u32(self.cpus.len() as u32);
            for extent in &self.cpus {
                out.u32(extent.cpu).u64(extent.offset).u64(extent.size);
            }
        }
        RawOption { id, data: out.take() }
    }
}
