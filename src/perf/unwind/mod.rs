//! Walking a user stack from a sample's registers and its copy of the stack.
//!
//! Each step uses the unwind table, or the frame pointer where there is no table. Past the end of the copy, the
//! kernel's own walk of the frame pointers takes over, for as long as the tables say that it can be trusted.

mod arch;
mod rule;
mod tables;

pub(crate) use arch::Arch;
use arch::REGISTERS;
use gimli::{EvaluationResult, Value};
use rule::{Cfa, Row, Saved};
pub(crate) use rule::{Rule, RuleId, Rules};
pub(crate) use tables::Tables;

use super::bytes::Bytes;

const MAX_STACK_DEPTH: usize = crate::limits::STACK_DEPTH as usize / 2;

/// How a walk ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum End {
    /// At the thread's first function.
    #[default]
    Root,
    /// Before it, unless the names show otherwise.
    Cut,
    /// The kernel's walk ended by itself, which it does both at the root and in code with no frame pointer.
    Unknown,
}

/// The code of the process whose stack is walked.
pub(crate) trait Code {
    /// Adds a frame and returns its rule, or adds nothing and returns `None` if the address is not in code.
    fn visit(&mut self, address: u64, is_return: bool) -> Option<&Rule>;

    /// Whether two addresses are both in code, and in different mappings.
    fn are_apart(&self, a: u64, b: u64) -> bool;

    /// The bits that a code address can have. Arm signs return addresses in the others.
    fn address_mask(&self) -> u64;
}

/// The registers of one frame. A saved register is only read from the stack when it is needed, which most never are.
#[derive(Clone)]
struct Registers {
    values: [u64; REGISTERS],
    known: u64,
    /// The registers for which `values` holds an address.
    in_memory: u64,
}

/// A walk in progress.
pub(crate) struct Walk<'a> {
    arch: Arch,
    registers: Registers,
    stack: Bytes<'a>,
    /// The address of the first byte of `stack`.
    base: u64,
    /// Whether the stack pointer is only a lower bound, as it is on Arm after following a frame pointer.
    rough_sp: bool,
}

impl<'a> Walk<'a> {
    /// Starts from the registers that `mask` selected. `None` if the stack pointer or program counter is missing.
    pub(crate) fn new(arch: Arch, mask: u64, values: Bytes, stack: Bytes<'a>) -> Option<Self> {
        let registers = Registers { values: [0; REGISTERS], known: 0, in_memory: 0 };
        let mut walk = Self { arch, registers, stack, base: 0, rough_sp: false };
        let numbers = arch.dwarf_numbers().iter().enumerate().filter(|(bit, _)| mask >> bit & 1 != 0);
        for ((_, &number), value) in numbers.zip(values.words()).filter(|((_, n), _)| usize::from(**n) < REGISTERS) {
            walk.set(number, Some(value), false);
        }
        let (_, sp, pc) = arch.special();
        walk.base = walk.get(sp)?;
        walk.get(pc).map(|_| walk)
    }

    /// Starts from these two registers alone.
    pub(crate) fn at(arch: Arch, pc: u64, sp: u64, stack: Bytes<'a>) -> Self {
        let registers = Registers { values: [0; REGISTERS], known: 0, in_memory: 0 };
        let mut walk = Self { arch, registers, stack, base: sp, rough_sp: false };
        walk.set(arch.special().1, Some(sp), false);
        walk.set(arch.special().2, Some(pc), false);
        walk
    }

    /// Where the thread was in user space.
    pub(crate) fn pc(&self) -> u64 {
        self.registers.values[usize::from(self.arch.special().2)]
    }

    #[inline]
    fn set(&mut self, number: u8, value: Option<u64>, in_memory: bool) {
        let registers = &mut self.registers;
        registers.values[usize::from(number)] = value.unwrap_or(0);
        registers.known = registers.known & !(1 << number) | u64::from(value.is_some()) << number;
        registers.in_memory = registers.in_memory & !(1 << number) | u64::from(in_memory) << number;
    }

    #[inline]
    fn get(&self, number: u8) -> Option<u64> {
        let value =
            *self.registers.values.get(usize::from(number)).filter(|_| self.registers.known >> number & 1 != 0)?;
        if self.registers.in_memory >> number & 1 != 0 { self.read(value) } else { Some(value) }
    }

    #[inline]
    fn read(&self, address: u64) -> Option<u64> {
        let mut at = self.stack.at(address.checked_sub(self.base)?)?;
        if self.arch == Arch::X86 { at.u32().map(u64::from) } else { at.u64() }
    }

    /// Visits every frame, innermost first. `chain` is the kernel's list of return addresses for the same sample.
    pub(crate) fn run(mut self, code: &mut impl Code, chain: &[u64]) -> End {
        let (fp, ..) = self.arch.special();
        let first_fp = self.get(fp);
        let mask = if self.arch == Arch::Aarch64 { code.address_mask() } else { u64::MAX };
        let (mut address, mut is_return, mut followed_fp) = (self.pc(), false, false);
        let (link, is_newborn) = (self.unsaved_link(code, mask), self.is_newborn());
        for depth in 0..MAX_STACK_DEPTH {
            let Some(rule) = code.visit(address, is_return).filter(|_| !is_newborn) else { return End::Cut };
            let record = self.get(fp);
            let (caller, has_record) = match rule {
                Rule::Root => return End::Root,
                Rule::Stop => return End::Cut,
                Rule::FramePointer if depth == 0 && link.is_some() => {
                    self.rough_sp = true;
                    (link, false)
                }
                // A chain of frame pointers ends in zero; a lone zero is just a register's value.
                Rule::FramePointer if followed_fp && record == Some(0) => return End::Root,
                Rule::FramePointer => (self.follow_frame_pointer(), true),
                Rule::Table(row) => (self.apply(row, is_return), row.record.is_some()),
            };
            (is_return, followed_fp) = (!rule.is_signal_return(), *rule == Rule::FramePointer);
            address = match caller {
                Some(0) if !followed_fp && is_return => return End::Root,
                Some(caller) => caller & mask,
                None => {
                    let joined = first_fp.zip(record).filter(|_| has_record);
                    let skip = joined.and_then(|(first, record)| self.position_in_chain(first, record));
                    let rest = skip.and_then(|skip| chain.get(skip..)).unwrap_or_default();
                    return follow_chain(code, &rest[..rest.len().min(MAX_STACK_DEPTH - depth - 1)], mask);
                }
            };
        }
        End::Cut
    }

    /// On Arm, the innermost function's return address if that is in its register and not yet in a frame record.
    /// After a call of its own, the register points into the function itself.
    fn unsaved_link(&self, code: &impl Code, mask: u64) -> Option<u64> {
        let link = self.get(30).filter(|_| self.arch == Arch::Aarch64)? & mask;
        let saved = self.get(29).and_then(|record| self.read(record.checked_add(8)?));
        (saved.map(|saved| saved & mask) != Some(link) && code.are_apart(link, self.pc())).then_some(link)
    }

    /// Whether this is an Arm thread that has just returned from `clone`. Its return address is still its parent's.
    fn is_newborn(&self) -> bool {
        const CLONE: u64 = 220;
        const CLONE3: u64 = 435;
        self.arch == Arch::Aarch64
            && match [8, 0, 1].map(|number| self.get(number)) {
                [Some(CLONE), Some(0), stack] => stack == Some(self.base),
                [Some(CLONE3), Some(0), Some(size_of_arguments)] => (64..=128).contains(&size_of_arguments),
                _ => false,
            }
    }

    /// Moves to the caller by a row of the unwind table, and returns the caller's address.
    #[inline]
    fn apply(&mut self, row: &Row, is_return: bool) -> Option<u64> {
        let (fp, sp, _) = self.arch.special();
        let old_sp = self.get(sp)?;
        let cfa = match &row.cfa {
            Cfa::Register(register, _) if self.rough_sp && *register == sp => {
                self.get(fp)?.checked_sub_signed(row.record?)?
            }
            Cfa::Register(register, offset) => self.get(*register)?.checked_add_signed(*offset)?,
            Cfa::Expression(code) => self.evaluate(code, None)?,
        };
        self.rough_sp = false;
        // Only the innermost frame can have its return address still in a register.
        let saves_return = row.saved.iter().any(|(register, _)| *register == row.return_register);
        if !saves_return && (is_return || self.arch != Arch::Aarch64) {
            return None;
        }
        if row.simple {
            for (register, saved) in &row.saved {
                // In an epilogue the tables still name slots that have been popped back into their registers.
                if let Saved::At(offset) = saved
                    && let slot = cfa.wrapping_add_signed(*offset)
                    && (slot >= old_sp || is_return)
                {
                    self.set(*register, Some(slot), true);
                }
            }
            self.set(sp, Some(cfa), false);
        } else {
            self.apply_all(row, cfa);
        }
        let new_sp = self.get(sp)?;
        (new_sp > old_sp || new_sp == old_sp && !is_return || row.signal).then_some(())?;
        self.get(row.return_register)
    }

    #[cold]
    fn apply_all(&mut self, row: &Row, cfa: u64) {
        let old = Self { registers: self.registers.clone(), ..*self };
        self.set(self.arch.special().1, Some(cfa), false);
        for (register, saved) in &row.saved {
            let (value, in_memory) = match saved {
                Saved::At(offset) => (cfa.checked_add_signed(*offset), true),
                Saved::Is(offset) => (cfa.checked_add_signed(*offset), false),
                Saved::In(other) => (old.get(*other), false),
                Saved::AtExpression(code) => (old.evaluate(code, Some(cfa)), true),
                Saved::IsExpression(code) => (old.evaluate(code, Some(cfa)), false),
                Saved::Lost => (None, false),
            };
            self.set(*register, value, in_memory);
        }
    }

    #[cold]
    fn evaluate(&self, code: &[u8], initial: Option<u64>) -> Option<u64> {
        let encoding =
            gimli::Encoding { address_size: self.arch.word() as u8, format: gimli::Format::Dwarf32, version: 4 };
        let mut evaluation = gimli::Evaluation::new(gimli::EndianSlice::new(code, gimli::LittleEndian), encoding);
        evaluation.set_max_iterations(100);
        if let Some(value) = initial {
            evaluation.set_initial_value(value);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => return evaluation.value_result()?.to_u64(u64::MAX).ok(),
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.get(register.0.try_into().ok()?)?))
                }
                EvaluationResult::RequiresMemory { address, size, .. } if u64::from(size) == self.arch.word() => {
                    evaluation.resume_with_memory(Value::Generic(self.read(address)?))
                }
                _ => return None,
            };
        }
    }

    fn follow_frame_pointer(&mut self) -> Option<u64> {
        let ((fp, sp, _), word) = (self.arch.special(), self.arch.word());
        let record = self.get(fp).filter(|record| record % word == 0)?;
        // Go for Arm keeps the saved frame pointer just below the stack pointer.
        let above = record.checked_add(word).filter(|&slot| Some(slot) >= self.get(sp))?;
        let caller = self.read(above)?;
        self.registers.known = 0;
        self.set(fp, Some(record), true);
        self.set(sp, Some(above + word), false);
        self.rough_sp = self.arch == Arch::Aarch64;
        Some(caller)
    }

    /// How many frame records the kernel passed, starting from `first`, before it reached the one at `record`.
    fn position_in_chain(&self, first: u64, record: u64) -> Option<usize> {
        std::iter::successors(Some(first), |&at| self.read(at)).take(MAX_STACK_DEPTH).position(|at| at == record)
    }
}

/// Visits the kernel's return addresses until one is in a function that keeps no frame pointer.
fn follow_chain(code: &mut impl Code, chain: &[u64], mask: u64) -> End {
    for address in chain {
        match code.visit(address & mask, true) {
            Some(Rule::Root) => return End::Root,
            Some(Rule::FramePointer | Rule::Table(Row { record: Some(_), .. })) => {}
            _ => break,
        }
    }
    End::Cut
}
