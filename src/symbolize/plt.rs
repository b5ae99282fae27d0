//! Names for PLT stubs. Linkers lay these out differently, so each stub is decoded to find the slot that it
//! jumps through, and the slot's relocation gives the name.

use std::sync::Arc;

use foldhash::HashMap;
use object::read::elf::{Rela, Sym};
use object::{Endianness, elf};

use super::elf::{Elf, Section};
use super::symbols::Strings;

/// Where a stub leads.
#[derive(Clone, Copy)]
enum Target {
    /// An offset in the dynamic string table.
    Name(u32),
    /// The address of the function that chooses an implementation.
    Resolver(u64),
}

/// What a stub calls.
pub(super) enum Callee {
    Name(Vec<u8>),
    Resolver(u64),
}

/// The stubs of one file.
#[derive(Default)]
pub(super) struct Plt {
    /// Address, size and target, sorted.
    stubs: Vec<(u64, u64, Target)>,
    strings: Option<Strings>,
}

impl Plt {
    pub(super) fn load(elf: &Arc<Elf>) -> Self {
        let decode = match elf.machine {
            elf::EM_X86_64 if elf.is_64 => x86_64_stubs,
            elf::EM_AARCH64 if elf.is_64 => aarch64_stubs,
            _ => return Self::default(),
        };
        let table = elf.section_of_kind(elf::SHT_DYNSYM);
        let slots = slots(elf, &table.and_then(|table| elf.read(table)).unwrap_or_default());
        let mut stubs = Vec::new();
        for section in elf.sections.iter().filter(|s| s.executable && elf.plt_at(s.address).is_some()).take(8) {
            let found = decode(section, &elf.read(section).unwrap_or_default());
            stubs.extend(found.into_iter().filter_map(|(start, size, slot)| Some((start, size, *slots.get(&slot)?))));
        }
        stubs.sort_unstable_by_key(|stub| stub.0);
        Self { stubs, strings: table.and_then(|table| Strings::of(elf, table)) }
    }

    /// The start, size and callee of the stub that holds `address`.
    pub(super) fn find(&self, address: u64) -> Option<(u64, u64, Callee)> {
        let &(start, size, target) = self.stubs[..self.stubs.partition_point(|stub| stub.0 <= address)].last()?;
        let callee = match target {
            Target::Name(name) => Callee::Name(self.strings.as_ref()?.get(name)?.into_owned()),
            Target::Resolver(address) => Callee::Resolver(address),
        };
        (address - start < size).then_some((start, size, callee))
    }
}

/// The target of each relocated slot.
fn slots(elf: &Elf, symbols: &[u8]) -> HashMap<u64, Target> {
    let endian = elf.endian;
    let symbols = object::pod::slice_from_all_bytes::<elf::Sym64<Endianness>>(symbols).unwrap_or_default();
    let indirect = if elf.machine == elf::EM_X86_64 { elf::R_X86_64_IRELATIVE } else { elf::R_AARCH64_IRELATIVE };
    let mut slots = HashMap::default();
    for name in [".rela.plt", ".rela.dyn", ".rela.iplt"] {
        let bytes = elf.contents(name).unwrap_or_default();
        for rela in object::pod::slice_from_all_bytes::<elf::Rela64<Endianness>>(&bytes).unwrap_or_default() {
            let target = match symbols.get(rela.r_sym(endian, false) as usize) {
                _ if rela.r_type(endian, false) == indirect => Target::Resolver(rela.r_addend(endian) as u64),
                Some(symbol) if symbol.st_name(endian) != 0 => Target::Name(symbol.st_name(endian)),
                _ => continue,
            };
            slots.insert(rela.r_offset(endian), target);
        }
    }
    slots
}

/// The start, size and slot of each stub: `[endbr64] [mov $index, %r11d] [bnd] jmp *slot(%rip)`.
fn x86_64_stubs(section: &Section, code: &[u8]) -> Vec<(u64, u64, u64)> {
    let short = section.entry_size == 8 || code.get(..2) == Some(b"\xff\x25") && code.get(6..8) == Some(b"\x66\x90");
    let size = if short { 8 } else { 16 };
    let stub = |(index, bytes): (usize, &[u8])| {
        let mut rest = bytes.trim_prefix(b"\xf3\x0f\x1e\xfa");
        rest = if rest.starts_with(b"\x41\xbb") { rest.get(6..)? } else { rest };
        rest = rest.trim_prefix(b"\xf2").strip_prefix(b"\xff\x25")?;
        let start = section.address.wrapping_add((index * size) as u64);
        let next = start.wrapping_add((bytes.len() - rest.len() + 4) as u64);
        Some((start, size as u64, next.wrapping_add_signed(i32::from_le_bytes(*rest.first_chunk()?).into())))
    };
    code.chunks(size).enumerate().filter_map(stub).collect()
}

/// The start, size and slot of each stub: `[bti c] adrp x16, page; ldr x17, [x16, offset]; add; br`.
fn aarch64_stubs(section: &Section, code: &[u8]) -> Vec<(u64, u64, u64)> {
    const BTI_C: u32 = 0xd503_245f;
    let words: Vec<u32> = code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    let stub = |(index, pair): (usize, &[u32])| {
        let (adrp, ldr) = (pair[0], pair[1]);
        if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
            return None;
        }
        let at = section.address.wrapping_add(4 * index as u64);
        let pages = (((adrp >> 5 & 0x7_ffff) << 2 | adrp >> 29 & 3) << 11) as i32 >> 11;
        let slot = (at & !0xfff).wrapping_add_signed((i64::from(pages) << 12) + i64::from(ldr >> 10 & 0xfff) * 8);
        let landing = if index > 0 && words[index - 1] == BTI_C { 4 } else { 0 };
        Some((at.wrapping_sub(landing), 16 + landing, slot))
    };
    words.windows(2).enumerate().filter_map(stub).collect()
}
