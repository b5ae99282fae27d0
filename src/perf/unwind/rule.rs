//! How to get from one frame to its caller, reduced from the unwind tables to what the walk needs.

use std::rc::Rc;

use foldhash::HashMap;

use super::Arch;

/// How to find the canonical frame address: the stack pointer before the call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cfa {
    Register(u8, i64),
    Expression(Rc<[u8]>),
}

/// Where the caller's value of a register is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Saved {
    /// In memory, at an offset from the CFA.
    At(i64),
    /// It is the CFA plus an offset.
    Is(i64),
    In(u8),
    AtExpression(Rc<[u8]>),
    IsExpression(Rc<[u8]>),
    Lost,
}

/// A row of an unwind table.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Row {
    pub(super) cfa: Cfa,
    pub(super) saved: Box<[(u8, Saved)]>,
    /// The register that holds the return address once `saved` is applied.
    pub(super) return_register: u8,
    /// Whether the caller was interrupted, so that its address is not one after a call.
    pub(super) signal: bool,
    /// Whether every saved register is simply [`Saved::At`].
    pub(super) simple: bool,
    /// If the frame pointer points at the saved frame pointer and return address, their offset from the CFA.
    pub(super) record: Option<i64>,
}

impl Row {
    pub(super) fn new(arch: Arch, cfa: Cfa, saved: Vec<(u8, Saved)>, return_register: u8, signal: bool) -> Self {
        let ((fp, sp, _), word) = (arch.special(), arch.word() as i64);
        let at = |wanted| match saved.iter().find(|(number, _)| *number == wanted) {
            Some((_, Saved::At(offset))) => Some(*offset),
            _ => None,
        };
        // GCC for Arm keeps a frame pointer but describes the frame from the stack pointer.
        let uses_fp = arch == Arch::Aarch64 || cfa == Cfa::Register(fp, 2 * word);
        let record = at(fp).filter(|offset| uses_fp && !signal && at(return_register) == offset.checked_add(word));
        let simple = saved.iter().all(|(number, saved)| *number != sp && matches!(saved, Saved::At(_)));
        Self { cfa, saved: saved.into(), return_register, signal, simple, record }
    }
}

/// What to do at an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Rule {
    /// There is no way on.
    Stop,
    /// The code has no unwind table.
    FramePointer,
    /// This is a thread's first function.
    Root,
    Table(Row),
}

/// An index into [`Rules`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RuleId(u32);

impl RuleId {
    pub(crate) const FRAME_POINTER: Self = Self(0);
}

/// Every distinct rule. A whole system has a few thousand, so they stay in the cache.
pub(crate) struct Rules {
    all: Vec<Rule>,
    ids: HashMap<Rule, RuleId>,
}

impl Default for Rules {
    fn default() -> Self {
        let mut rules = Self { all: Vec::new(), ids: HashMap::default() };
        rules.intern(Rule::FramePointer);
        rules
    }
}

impl Rules {
    pub(crate) fn intern(&mut self, rule: Rule) -> RuleId {
        *self.ids.entry(rule).or_insert_with_key(|rule| {
            self.all.push(rule.clone());
            RuleId(self.all.len() as u32 - 1)
        })
    }

    #[inline]
    pub(crate) fn get(&self, id: RuleId) -> &Rule {
        &self.all[id.0 as usize]
    }
}

impl Rule {
    /// Whether this is the stub that a signal handler returns to.
    pub(crate) fn is_signal_return(&self) -> bool {
        matches!(self, Self::Table(row) if row.signal)
    }
}
