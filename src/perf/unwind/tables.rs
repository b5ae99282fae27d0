//! A binary's unwind tables: `.eh_frame`, then `.debug_frame`.

use std::cell::OnceCell;
use std::sync::Arc;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, FrameDescriptionEntry, RegisterRule,
    RunTimeEndian, UnwindContext, UnwindExpression, UnwindSection, Vendor,
};

use super::Arch;
use super::arch::REGISTERS;
use super::rule::{Cfa, Row, Rule, Saved};
use crate::symbolize::elf::Elf;
use crate::symbolize::go::GoTable;

type Slice<'a> = gimli::EndianSlice<'a, RunTimeEndian>;

/// The code at a program's entry point is no longer than this.
const ENTRY_CODE: u64 = 64;

/// A section of frame descriptions.
#[derive(Default)]
struct Frames {
    bytes: Vec<u8>,
    bases: BaseAddresses,
    /// The linker's index, if there is one.
    header: Vec<u8>,
    /// Otherwise ours: each description's first address and offset, sorted.
    index: OnceCell<Vec<(u64, usize)>>,
}

/// The unwind rules of one binary.
pub(crate) struct Tables {
    elf: Arc<Elf>,
    arch: Arch,
    is_go: bool,
    go: Option<GoTable>,
    eh_frame: Frames,
    debug_frame: OnceCell<Frames>,
}

impl Tables {
    pub(crate) fn load(elf: Arc<Elf>) -> Option<Self> {
        let arch = Arch::of_binary(elf.machine)?;
        let is_go = elf.section(".go.buildinfo").is_some();
        Some(Self {
            arch,
            is_go,
            go: GoTable::load(&elf),
            eh_frame: eh_frame(&elf, arch).unwrap_or_default(),
            debug_frame: OnceCell::new(),
            elf,
        })
    }

    /// The rule at a file offset. A return address takes the rule of the call before it.
    pub(crate) fn rule(&self, offset: u64, is_return: bool, context: &mut UnwindContext<usize>) -> Rule {
        let Some(address) = self.elf.address_of(offset.wrapping_sub(is_return.into())) else { return Rule::Stop };
        let (endian, word) = (self.elf.dwarf_endian(), self.arch.word() as u8);
        let vendor = if self.arch == Arch::Aarch64 { Vendor::AArch64 } else { Vendor::Default };
        let mut section = EhFrame::new(&self.eh_frame.bytes, endian);
        section.set_address_size(word);
        section.set_vendor(vendor);
        let rule = self.look_up(&self.eh_frame, &section, address, context);
        if rule.as_ref().is_none_or(Rule::is_signal_return) {
            let code = self.elf.source.read(offset, 9).unwrap_or_default();
            if let Some(row) = self.arch.signal_row(&code) {
                return Rule::Table(row);
            }
        }
        rule.unwrap_or_else(|| {
            if self.elf.plt_at(address).is_some() {
                return Rule::Table(self.arch.entry_row());
            }
            if let Some((table, size)) = self.go.as_ref().and_then(|table| Some((table, table.frame_size(address)?))) {
                // Go keeps no frame pointer there.
                if self.arch == Arch::X86 {
                    return match table.is_top_and_switches(address) {
                        Some((true, _)) => Rule::Root,
                        Some((_, false)) => Rule::Table(self.arch.frame_row(size)),
                        _ => Rule::Stop,
                    };
                }
                return if size == 0 && !is_return { Rule::Table(self.arch.entry_row()) } else { Rule::FramePointer };
            }
            let load = || Frames { bytes: self.elf.contents(".debug_frame").unwrap_or_default(), ..Frames::default() };
            let frames = self.debug_frame.get_or_init(load);
            let mut section = DebugFrame::new(&frames.bytes, endian);
            section.set_address_size(word);
            section.set_vendor(vendor);
            match self.look_up(frames, &section, address, context) {
                // Go's tables leave out the frame pointer and its changes of stack. They only serve to tell that
                // a function has no frame yet.
                Some(Rule::Table(row)) if self.is_go && !is_return && row.cfa == self.arch.entry_row().cfa => {
                    Rule::Table(self.arch.entry_row())
                }
                Some(rule) if !self.is_go => rule,
                _ if !self.is_go && self.elf.entry != 0 && address.wrapping_sub(self.elf.entry) < ENTRY_CODE => {
                    Rule::Root
                }
                _ => Rule::FramePointer,
            }
        })
    }

    /// `None` if no description covers the address.
    fn look_up<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        frames: &Frames,
        section: &S,
        address: u64,
        context: &mut UnwindContext<usize>,
    ) -> Option<Rule> {
        let header = EhFrameHdr::new(&frames.header, self.elf.dwarf_endian());
        let header = header.parse(&frames.bases, self.arch.word() as u8).ok();
        let offset = match header.as_ref().and_then(|header| header.table()) {
            Some(table) => {
                let (start, found) = (frames.bases.eh_frame.section?, table.lookup(address, &frames.bases).ok()?);
                usize::try_from(found.direct().ok()?.checked_sub(start)?).ok()?
            }
            None => {
                let index = frames.index.get_or_init(|| index(section, &frames.bases));
                index[..index.partition_point(|entry| entry.0 <= address)].last()?.1
            }
        };
        let description = section.fde_from_offset(&frames.bases, offset.into(), S::cie_from_offset).ok()?;
        let reduce = || self.reduce(section, &frames.bases, &description, address, context).unwrap_or(Rule::Stop);
        description.contains(address).then(reduce)
    }

    fn reduce<'a>(
        &self,
        section: &impl UnwindSection<Slice<'a>>,
        bases: &BaseAddresses,
        description: &FrameDescriptionEntry<Slice<'a>>,
        address: u64,
        context: &mut UnwindContext<usize>,
    ) -> Option<Rule> {
        let row = description.unwind_info_for_address(section, bases, context, address).ok()?;
        let number = |register: gimli::Register| (usize::from(register.0) < REGISTERS).then_some(register.0 as u8);
        let code = |expression: &UnwindExpression<usize>| Some(expression.get(section).ok()?.0.slice().into());
        let return_register = description.cie().return_address_register();
        if row.register(return_register) == Some(RegisterRule::Undefined) {
            return Some(Rule::Root);
        }
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Cfa::Register(number(*register)?, *offset),
            CfaRule::Expression(expression) => Cfa::Expression(code(expression)?),
        };
        let mut saved = Vec::new();
        for (register, rule) in row.registers() {
            let Some(register) = number(*register) else { continue };
            let rule = match rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) => Some(Saved::At(*offset)),
                RegisterRule::ValOffset(offset) => Some(Saved::Is(*offset)),
                RegisterRule::Register(other) => number(*other).map(Saved::In),
                RegisterRule::Expression(expression) => code(expression).map(Saved::AtExpression),
                RegisterRule::ValExpression(expression) => code(expression).map(Saved::IsExpression),
                _ => None,
            };
            saved.push((register, rule.unwrap_or(Saved::Lost)));
        }
        saved.sort_by_key(|(register, _)| *register);
        let signal = description.is_signal_trampoline();
        let mut row = Row::new(self.arch, cfa, saved, number(return_register)?, signal);
        if self.arch == Arch::Aarch64 && matches!(row.cfa, Cfa::Register(31, _)) {
            row.record = row.record.filter(|_| self.sets_arm_frame_pointer(description.initial_address(), address));
        }
        Some(Rule::Table(row))
    }

    /// Whether a function's code before an address has `add x29, sp, #N`. Its table is the same if it only saves x29.
    fn sets_arm_frame_pointer(&self, start: u64, address: u64) -> bool {
        const PROLOGUE: u64 = 1024;
        let code = self.elf.offset_of(start).and_then(|at| self.elf.source.read(at, (address - start).min(PROLOGUE)));
        code.unwrap_or_default().as_chunks().0.iter().any(|&word| u32::from_le_bytes(word) & 0xffc0_03ff == 0x9100_03fd)
    }
}

fn eh_frame(elf: &Elf, arch: Arch) -> Option<Frames> {
    let header = elf.eh_frame_hdr.and_then(|header| elf.source.read(header.offset, header.size)).unwrap_or_default();
    let bases = BaseAddresses::default().set_eh_frame_hdr(elf.eh_frame_hdr.map_or(0, |header| header.address));
    let (address, bytes) = match elf.section(".eh_frame") {
        Some(section) => (section.address, elf.read(section)?),
        None => {
            let parsed = EhFrameHdr::new(&header, elf.dwarf_endian()).parse(&bases, arch.word() as u8).ok()?;
            let address = parsed.eh_frame_ptr().direct().ok()?;
            let segment = elf.segment_at(address)?;
            (address, elf.source.read(elf.offset_of(address)?, segment.size - address.wrapping_sub(segment.address))?)
        }
    };
    Some(Frames { bytes, bases: bases.set_eh_frame(address), header, index: OnceCell::new() })
}

fn index<'a, S: UnwindSection<Slice<'a>>>(section: &S, bases: &BaseAddresses) -> Vec<(u64, usize)> {
    let (mut index, mut entries) = (Vec::new(), section.entries(bases));
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(description) = partial.parse(S::cie_from_offset)
            && description.initial_address() != 0
            && description.len() != 0
        {
            index.push((description.initial_address(), description.offset()));
        }
    }
    index.sort_unstable();
    index
}
