//! The symbol tables and event names that Android's simpleperf stores in its files.

use std::sync::Arc;

use foldhash::HashMap;

use crate::perf::bytes::Bytes;
use crate::perf::host::SymbolList;
use crate::perf::record::Mmap;
use crate::symbolize::elf::c_string;
use crate::symbolize::{Binding, Symbol, demangle};

/// The kinds of stored file whose addresses are not those of an ELF file.
const DEX: u64 = 3;
const SYMBOL_MAP: u64 = 4;
const ELF: u64 = 2;

/// The symbols that had samples in one file.
pub(super) struct StoredFile {
    pub symbols: Arc<SymbolList>,
    kind: u64,
    /// The address of the file's first code, and its offset in the file if that is known.
    first: (u64, Option<u64>),
}

impl StoredFile {
    /// What to add to an offset in a mapping of this file to get a symbol's address.
    pub(super) fn shift(&self, map: &Mmap) -> u64 {
        match self.kind {
            DEX => 0,
            SYMBOL_MAP => map.start.wrapping_sub(map.offset),
            _ => self.first.0.wrapping_sub(self.first.1.unwrap_or(map.offset)),
        }
    }
}

#[derive(Default)]
struct Entry<'a> {
    path: &'a [u8],
    kind: u64,
    first: (u64, Option<u64>),
    symbols: Vec<Symbol>,
}

fn symbol(address: u64, size: u64, name: &[u8]) -> Symbol {
    Symbol { name: demangle(name), address, size, binding: Binding::Global }
}

/// Reads a `file` section, or a `file2` section of protocol buffers.
pub(super) fn files(mut body: Bytes, is_protobuf: bool, into: &mut HashMap<Vec<u8>, Arc<StoredFile>>) -> Option<()> {
    while !body.rest.is_empty() {
        let len = body.u32()?;
        let bytes = body.take(len.into())?;
        let Entry { path, kind, first, mut symbols } = if is_protobuf { protobuf(bytes.rest)? } else { packed(bytes)? };
        symbols.sort_by_key(|symbol| symbol.address);
        into.insert(path.to_vec(), Arc::new(StoredFile { symbols: Arc::new(SymbolList(symbols)), kind, first }));
    }
    Some(())
}

fn packed<'a>(mut bytes: Bytes<'a>) -> Option<Entry<'a>> {
    let string = |bytes: &mut Bytes<'a>| Some(bytes.take(bytes.c_string().len() as u64 + 1)?.c_string());
    let (path, kind, first, count) = (string(&mut bytes)?, bytes.u32()?.into(), bytes.u64()?, bytes.u32()?);
    let symbols = (0..count).map(|_| Some(symbol(bytes.u64()?, bytes.u32()?.into(), string(&mut bytes)?)));
    let symbols = symbols.collect::<Option<_>>()?;
    let offset = bytes.u64().filter(|&offset| kind == ELF && offset != u64::MAX);
    Some(Entry { path, kind, first: (first, offset), symbols })
}

fn protobuf(bytes: &[u8]) -> Option<Entry<'_>> {
    let mut entry = Entry::default();
    for (field, number, bytes) in fields(bytes) {
        let inner = |wanted| fields(bytes).find(|field| field.0 == wanted).unwrap_or_default();
        match field {
            1 => entry.path = bytes,
            2 => entry.kind = number,
            3 => entry.first.0 = number,
            4 => entry.symbols.push(symbol(inner(1).1, inner(2).1, inner(3).2)),
            6 => entry.first.1 = Some(inner(1).1).filter(|&offset| offset != u64::MAX),
            _ => {}
        }
    }
    (!entry.path.is_empty()).then_some(entry)
}

/// Each field's number, and its value if it is an integer or its bytes if it has a length.
fn fields(mut bytes: &[u8]) -> impl Iterator<Item = (u64, u64, &[u8])> {
    fn varint(bytes: &mut &[u8]) -> Option<u64> {
        let digits = bytes.split_off(..=bytes.iter().take(10).position(|&byte| byte < 128)?)?;
        Some(digits.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 127)))
    }
    std::iter::from_fn(move || {
        let (key, value) = (varint(&mut bytes)?, varint(&mut bytes)?);
        match key & 7 {
            0 => Some((key >> 3, value, &[][..])),
            2 => Some((key >> 3, 0, bytes.split_off(..usize::try_from(value).ok()?)?)),
            _ => None,
        }
    })
}

/// The names in a `meta_info` section, by type and config.
pub(super) fn event_names(section: &[u8]) -> Vec<((u32, u64), String)> {
    const KEY: &[u8] = b"event_type_info\0";
    let value = memchr::memmem::find(section, KEY).map_or(&[][..], |at| c_string(section, at + KEY.len()));
    let parse = |line: &str| {
        let mut parts = line.rsplitn(3, ',');
        let (config, kind) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        Some(((kind, config), parts.next()?.to_owned()))
    };
    String::from_utf8_lossy(value).lines().filter_map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_file2_section() {
        let entry = b"\x0a\x02/a\x10\x02\x18\x80\x20\x22\x08\x08\x90\x20\x10\x08\x1a\x01f\x32\x03\x08\x80\x08";
        let section = [&(entry.len() as u32).to_le_bytes()[..], entry].concat();
        let mut stored = HashMap::default();
        files(Bytes::new(&section, false), true, &mut stored).unwrap();
        let file = &stored[&b"/a"[..]];
        let shift = file.shift(&Mmap::default());
        assert_eq!(file.symbols.find(0x417 + shift).unwrap().name, "f");
        assert!(file.symbols.find(0x418 + shift).is_none());
    }
}
