//! What the unwinder knows about each processor. Registers have their DWARF numbers.

use object::elf;

use super::rule::{Cfa, Row, Saved};

/// A processor whose stacks can be unwound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arch {
    X86,
    X86_64,
    Aarch64,
}

/// One more than the highest register number that is tracked.
pub(super) const REGISTERS: usize = 33;

/// A register that perf can sample but no unwind table uses.
const UNUSED: u8 = u8::MAX;

impl Arch {
    /// The processor of a machine that `uname -m` names.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        match name {
            "x86_64" | "amd64" => Some(Self::X86_64),
            "x86" | "i386" | "i486" | "i586" | "i686" => Some(Self::X86),
            "aarch64" | "arm64" => Some(Self::Aarch64),
            _ => None,
        }
    }

    pub(super) fn of_binary(machine: elf::Machine) -> Option<Self> {
        match machine {
            elf::EM_X86_64 => Some(Self::X86_64),
            elf::EM_386 => Some(Self::X86),
            elf::EM_AARCH64 => Some(Self::Aarch64),
            _ => None,
        }
    }

    /// The processor as a process with this sample ABI sees it.
    pub(crate) fn for_abi(self, abi: u64) -> Option<Self> {
        match (self, abi) {
            (Self::X86 | Self::X86_64, 1) => Some(Self::X86),
            (Self::X86 | Self::X86_64, 2) => Some(Self::X86_64),
            (Self::Aarch64, 2) => Some(Self::Aarch64),
            _ => None,
        }
    }

    /// The `sample_regs_user` mask of the general registers.
    pub(crate) fn sample_mask(self) -> u64 {
        (0..).zip(self.dwarf_numbers()).filter(|(_, number)| **number != UNUSED).map(|(bit, _)| 1 << bit).sum()
    }

    /// For each bit of that mask, the register's DWARF number.
    pub(super) fn dwarf_numbers(self) -> &'static [u8] {
        const U: u8 = UNUSED;
        match self {
            Self::X86 => &[0, 3, 1, 2, 6, 7, 5, 4, 8],
            Self::X86_64 => &[0, 3, 2, 1, 4, 5, 6, 7, 16, U, U, U, U, U, U, U, 8, 9, 10, 11, 12, 13, 14, 15],
            Self::Aarch64 => &[
                0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27,
                28, 29, 30, 31, 32,
            ],
        }
    }

    /// The frame pointer, stack pointer and program counter.
    #[inline]
    pub(super) fn special(self) -> (u8, u8, u8) {
        match self {
            Self::X86 => (5, 4, 8),
            Self::X86_64 => (6, 7, 16),
            Self::Aarch64 => (29, 31, 32),
        }
    }

    #[inline]
    pub(super) fn word(self) -> u64 {
        if self == Self::X86 { 4 } else { 8 }
    }

    /// The state at a function's first instruction.
    pub(super) fn entry_row(self) -> Row {
        self.frame_row(0)
    }

    /// The state in a function that has taken this many bytes of stack, and saved no register.
    pub(super) fn frame_row(self, size: i64) -> Row {
        let ((_, sp, pc), word) = (self.special(), self.word() as i64);
        match self {
            Self::Aarch64 => Row::new(self, Cfa::Register(sp, size), Vec::new(), 30, false),
            _ => Row::new(self, Cfa::Register(sp, size.saturating_add(word)), vec![(pc, Saved::At(-word))], pc, false),
        }
    }

    /// If `code` returns from a signal handler, where the kernel has saved the interrupted registers.
    /// Many such stubs have no unwind table.
    pub(super) fn signal_row(self, code: &[u8]) -> Option<Row> {
        let (order, start): (&[u8], i64) = match self {
            // mov $15, %rax; syscall. The stack holds a ucontext.
            Self::X86_64 if code.starts_with(b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05") => {
                (&[8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16], 40)
            }
            // mov x8, #139; svc #0. The stack holds a siginfo and then a ucontext.
            Self::Aarch64 if code.starts_with(b"\x68\x11\x80\xd2\x01\0\0\xd4") => (self.dwarf_numbers(), 128 + 184),
            _ => return None,
        };
        let (_, sp, pc) = self.special();
        let saved = order.iter().zip((start..).step_by(8)).map(|(&number, at)| (number, Saved::At(at))).collect();
        Some(Row::new(self, Cfa::Register(sp, 0), saved, pc, true))
    }
}
