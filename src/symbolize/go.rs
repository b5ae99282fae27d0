//! The function table that Go's runtime needs, and that therefore survives stripping.

use super::elf::{Elf, c_string};
use super::{Binding, Symbol};
use crate::format::Endian;

/// A `.gopclntab` section in the layout of Go 1.18 and later, for a little-endian machine.
pub(crate) struct GoTable {
    bytes: Vec<u8>,
    text: u64,
    names: usize,
    /// Where the tables of values by program counter are, and the size of an instruction that they count in.
    values: usize,
    quantum: u8,
    functions: usize,
    count: usize,
}

impl GoTable {
    pub(crate) fn load(elf: &Elf) -> Option<Self> {
        let bytes = elf.contents(".gopclntab").or_else(|| elf.contents(".data.rel.ro.gopclntab"))?;
        let [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, quantum, width @ (4 | 8), header @ ..] = &bytes[..] else {
            return None;
        };
        let word = |index: usize| Some(Endian::Little.unsigned(header.chunks_exact((*width).into()).nth(index)?));
        let size = |index| usize::try_from(word(index)?).ok().filter(|&size| size < bytes.len());
        let (count, names, values, functions) = (size(0)?, size(3)?, size(6)?, size(7)?);
        let mut table = Self { text: word(2)?, names, values, quantum: *quantum, functions, count, bytes };
        if table.text == 0 {
            // Left for the loader to fill in. Go's code starts the section only if no other code shares it.
            let end = table.entry(count)?.0;
            table.text = elf.section(".text").filter(|text| text.size.abs_diff(end.into()) < 32)?.address;
        }
        Some(table)
    }

    fn u32_at(&self, offset: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.bytes.get(offset..)?.first_chunk()?))
    }

    /// A function's offset in the code, and that of its description.
    fn entry(&self, index: usize) -> Option<(u32, u32)> {
        Some((self.u32_at(self.functions + 8 * index)?, self.u32_at(self.functions + 8 * index + 4).unwrap_or(0)))
    }

    /// The last function that starts at or before an address.
    fn index_of(&self, address: u64) -> Option<usize> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        let entries = self.bytes.get(self.functions..)?.as_chunks::<8>().0.get(..self.count)?;
        entries.partition_point(|entry| u64::from_le_bytes(*entry) as u32 <= offset).checked_sub(1)
    }

    pub(super) fn find(&self, address: u64) -> Option<Symbol> {
        self.function(self.index_of(address)?).filter(|symbol| address.wrapping_sub(symbol.address) < symbol.size)
    }

    /// How many bytes of stack the function at an address has taken by then.
    pub(crate) fn frame_size(&self, address: u64) -> Option<i64> {
        use gimli::Reader;
        let (start, description) = self.entry(self.index_of(address)?)?;
        let table = self.u32_at(self.functions + description as usize + 16).filter(|&table| table != 0)?;
        let mut steps = gimli::EndianSlice::new(self.bytes.get(self.values + table as usize..)?, gimli::LittleEndian);
        // Each step is a zigzag change of the value, and the number of instructions that it holds for.
        let (mut size, mut end) = (-1i64, self.text.checked_add(start.into())?);
        while end <= address {
            let change = steps.read_uleb128().ok().filter(|&change| change != 0)?;
            size = size.checked_add((change >> 1) as i64 ^ -((change & 1) as i64))?;
            end = end.checked_add(steps.read_uleb128().ok()?.checked_mul(self.quantum.into())?)?;
        }
        Some(size)
    }

    /// Whether the function at an address is the first of its stack, and whether it changes to another stack.
    pub(crate) fn is_top_and_switches(&self, address: u64) -> Option<(bool, bool)> {
        // Go 1.20 put the function's first line before its flags.
        let flags = if self.bytes[0] == 0xf0 { 37 } else { 41 };
        let flags = self.bytes.get(self.functions + self.entry(self.index_of(address)?)?.1 as usize + flags)?;
        Some((flags & 1 != 0, flags & 2 != 0))
    }

    pub(super) fn functions(&self) -> impl Iterator<Item = Symbol> {
        (0..self.count).map_while(|index| self.function(index))
    }

    fn function(&self, index: usize) -> Option<Symbol> {
        let ((start, description), (end, _)) = (self.entry(index)?, self.entry(index + 1)?);
        let name = self.u32_at(self.functions + description as usize + 4)?;
        Some(Symbol {
            name: String::from_utf8_lossy(c_string(&self.bytes, self.names + name as usize)).into_owned(),
            address: self.text.wrapping_add(start.into()),
            size: end.checked_sub(start)?.into(),
            binding: Binding::Global,
        })
    }
}
