//! Compiled integer expressions, and their evaluation.

use std::sync::Arc;

use super::{Compiled, IntType, Pattern};
use crate::format::until_nul;
use crate::limits;

/// What an expression may ask about besides the event's bytes. Only filters do.
pub(crate) trait Surroundings {
    fn cpu(&self) -> u64;
    /// Whether the name of the event's task matches.
    fn task_matches(&self, pattern: &Pattern) -> bool;
    /// Whether the symbol or the constant string at a kernel address matches.
    fn address_matches(&self, address: u64, pattern: &Pattern) -> bool;
}

impl Surroundings for () {
    fn cpu(&self) -> u64 {
        0
    }

    fn task_matches(&self, _: &Pattern) -> bool {
        false
    }

    fn address_matches(&self, _: u64, _: &Pattern) -> bool {
        false
    }
}

/// Reads an integer at a fixed place in an event.
///
/// It loads the eight bytes that end where the integer ends and shifts the rest away, so that one branch-free sequence
/// serves every size and sign.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Load {
    mask: u64,
    end: u32,
    shift: u8,
    big_endian: bool,
}

impl Load {
    pub fn new(offset: usize, ty: IntType, big_endian: bool) -> Self {
        let shift = 64 - 8 * ty.size;
        let end = u32::try_from(offset.saturating_add(ty.size.into())).unwrap_or(u32::MAX);
        Self { mask: if ty.signed { !0 } else { !0 >> shift }, end, shift, big_endian }
    }

    /// The bytes of the event that it reads.
    pub fn place(self) -> std::ops::Range<usize> {
        (self.end - u32::from(self.size())) as usize..self.end as usize
    }

    /// The value, or 0 if the event is too short to hold it.
    #[inline(always)]
    pub fn get(self, data: &[u8]) -> u64 {
        let word = match data.get(..self.end as usize).and_then(<[u8]>::last_chunk) {
            Some(word) => u64::from_le_bytes(*word),
            None => self.near_start(data),
        };
        let word = if self.big_endian { word.swap_bytes() << self.shift } else { word };
        (word as i64 >> self.shift) as u64 & self.mask
    }

    #[cold]
    fn near_start(self, data: &[u8]) -> u64 {
        data.get(..self.end as usize).map_or(0, |head| head.iter().fold(0, |word, &b| word >> 8 | u64::from(b) << 56))
    }

    fn size(self) -> u8 {
        8 - self.shift / 8
    }

    /// The load that gives this one's value converted to `ty`, if there is one.
    fn cast(self, ty: IntType) -> Option<Self> {
        if ty.size > self.size() {
            return (self.mask != !0 || ty.signed || ty.size == 8).then_some(self);
        }
        let skipped = if self.big_endian { ty.size } else { self.size() };
        Some(Self::new(self.end as usize - usize::from(skipped), ty, self.big_endian))
    }
}

/// A run of an event's bytes.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub start: Num,
    pub len: Num,
}

impl Span {
    /// The length of a span that runs to the end of the event.
    pub const REST: Num = Num::Const(u32::MAX as u64);

    /// As many of the bytes as the event holds.
    #[inline]
    pub fn bytes<'a>(&self, data: &'a [u8]) -> &'a [u8] {
        let rest = self.onward(data);
        &rest[..self.len.get(data).min(rest.len() as u64) as usize]
    }

    /// From the start of the span to the end of the event.
    #[inline]
    pub fn onward<'a>(&self, data: &'a [u8]) -> &'a [u8] {
        &data[self.start.get(data).min(data.len() as u64) as usize..]
    }

    pub fn cost(&self) -> usize {
        self.start.cost() + self.len.cost()
    }
}

/// An operator with two operands of one type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    ShiftLeft,
    ShiftRight,
    And,
    Or,
    Xor,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
}

impl Operator {
    /// What C leaves undefined, such as a division by zero, gives 0.
    #[inline]
    fn apply(self, ty: IntType, a: u64, b: u64) -> u64 {
        let (x, y) = (a as i64, b as i64);
        ty.wrap(match self {
            Self::Add => a.wrapping_add(b),
            Self::Subtract => a.wrapping_sub(b),
            Self::Multiply => a.wrapping_mul(b),
            Self::Divide | Self::Remainder if b == 0 => 0,
            Self::Divide if ty.signed => x.wrapping_div(y) as u64,
            Self::Divide => a / b,
            Self::Remainder if ty.signed => x.wrapping_rem(y) as u64,
            Self::Remainder => a % b,
            Self::ShiftLeft | Self::ShiftRight if b >= 64 => 0,
            Self::ShiftLeft => a << b,
            Self::ShiftRight if ty.signed => (x >> b) as u64,
            Self::ShiftRight => a >> b,
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Equal => (a == b).into(),
            Self::NotEqual => (a != b).into(),
            Self::Less => (if ty.signed { x < y } else { a < b }).into(),
            Self::LessOrEqual => (if ty.signed { x <= y } else { a <= b }).into(),
        })
    }
}

/// One step of a computed value. Its operands are in [`Node::operands`].
#[derive(Debug)]
pub(crate) enum Operation {
    Binary(Operator, IntType),
    Cast(IntType),
    /// The second operand if the first is not 0, or else the third.
    Select,
    SwapBytes(IntType),
    /// The integer at the offset that the operand gives.
    Read {
        ty: IntType,
        big_endian: bool,
    },
    /// A stand-in for something that only the running kernel knew, such as `jiffies`.
    Guess(u64),
    Cpu,
    TaskMatches(Pattern),
    AddressMatches(Pattern),
    /// Tests the string in the span whose start and length are the operands.
    StringMatches(Pattern),
    /// Whether the strings at the offsets that the operands give are equal.
    SameString,
}

#[derive(Debug)]
pub(crate) struct Node {
    operation: Operation,
    operands: [Num; 3],
    cost: usize,
    depth: usize,
    guessed: bool,
}

/// An integer that depends on an event.
#[derive(Clone, Debug)]
pub(crate) enum Num {
    Const(u64),
    Load(Load),
    Node(Arc<Node>),
}

impl Num {
    pub const ZERO: Self = Self::Const(0);
    pub const ONE: Self = Self::Const(1);

    /// The value for the event with these bytes.
    #[inline(always)]
    pub fn get(&self, data: &[u8]) -> u64 {
        self.evaluate(data, &())
    }

    #[inline(always)]
    pub fn evaluate(&self, data: &[u8], around: &dyn Surroundings) -> u64 {
        match self {
            Self::Load(load) => load.get(data),
            Self::Const(value) => *value,
            Self::Node(node) => node.evaluate(data, around),
        }
    }

    pub fn constant(&self) -> Option<u64> {
        if let Self::Const(value) = self { Some(*value) } else { None }
    }

    /// An upper bound on the steps of one evaluation.
    pub fn cost(&self) -> usize {
        if let Self::Node(node) = self { node.cost } else { 1 }
    }

    /// Whether the value rests on something that the trace does not hold.
    pub fn is_guess(&self) -> bool {
        matches!(self, Self::Node(node) if node.guessed)
    }

    /// Whether the value depends on nothing but one integer of the event, which is then left in `input`.
    pub fn depends_only_on(&self, input: &mut Option<Load>) -> bool {
        match self {
            Self::Const(_) => true,
            Self::Load(load) => input.get_or_insert(*load) == load,
            Self::Node(node) => {
                use Operation::{Binary, Cast, Guess, Select, SwapBytes};
                matches!(node.operation, Binary(..) | Cast(_) | Select | SwapBytes(_) | Guess(_))
                    && node.operands.iter().all(|operand| operand.depends_only_on(input))
            }
        }
    }

    pub(super) fn node<const N: usize>(operation: Operation, given: [Num; N]) -> Compiled<Self> {
        let cost = 1 + given.iter().map(Self::cost).sum::<usize>();
        let depth =
            1 + given.iter().map(|num| if let Self::Node(node) = num { node.depth } else { 0 }).fold(0, Ord::max);
        within_limits(cost, depth)?;
        let guessed = matches!(operation, Operation::Guess(_)) || given.iter().any(Self::is_guess);
        let mut given = given.into_iter();
        let operands = std::array::from_fn(|_| given.next().unwrap_or(Self::ZERO));
        Ok(Self::Node(Arc::new(Node { operation, operands, cost, depth, guessed })))
    }

    pub(super) fn binary(operator: Operator, ty: IntType, a: Self, b: Self) -> Compiled<Self> {
        match (a.constant(), b.constant(), operator) {
            (Some(a), Some(b), _) => Ok(Self::Const(operator.apply(ty, a, b))),
            (_, Some(0), Operator::Add | Operator::Subtract | Operator::Or | Operator::ShiftRight) => Ok(a),
            (_, Some(1), Operator::Multiply | Operator::Divide) => Ok(a),
            _ => Self::node(Operation::Binary(operator, ty), [a, b]),
        }
    }

    pub(super) fn cast(self, ty: IntType) -> Compiled<Self> {
        match self {
            _ if ty.size == 8 => Ok(self),
            Self::Const(value) => Ok(Self::Const(ty.wrap(value))),
            Self::Load(load) => {
                load.cast(ty).map_or_else(|| Self::node(Operation::Cast(ty), [self]), |load| Ok(Self::Load(load)))
            }
            Self::Node(_) => Self::node(Operation::Cast(ty), [self]),
        }
    }

    pub(super) fn select(self, then: Self, otherwise: Self) -> Compiled<Self> {
        match (self.constant(), then.constant(), otherwise.constant()) {
            (Some(0), ..) => Ok(otherwise),
            (Some(_), ..) => Ok(then),
            (_, Some(a), Some(b)) if a == b => Ok(then),
            _ => Self::node(Operation::Select, [self, then, otherwise]),
        }
    }

    /// 1 if the value is not 0.
    pub(super) fn truth(self) -> Compiled<Self> {
        use Operator::{Equal, Less, LessOrEqual, NotEqual};
        match &self {
            Self::Node(node)
                if matches!(node.operation, Operation::Binary(Equal | NotEqual | Less | LessOrEqual, _)) =>
            {
                Ok(self)
            }
            _ => Self::binary(NotEqual, IntType::U64, self, Self::ZERO),
        }
    }

    pub(super) fn not(self) -> Compiled<Self> {
        Self::binary(Operator::Equal, IntType::U64, self, Self::ZERO)
    }

    pub(super) fn and(self, other: Self) -> Compiled<Self> {
        self.select(other.truth()?, Self::ZERO)
    }

    pub(super) fn or(self, other: Self) -> Compiled<Self> {
        self.select(Self::ONE, other.truth()?)
    }

    /// The integer at the offset that this value gives.
    pub(super) fn read(self, ty: IntType, big_endian: bool) -> Compiled<Self> {
        match self.constant() {
            Some(offset) => Ok(Self::Load(Load::new(usize::try_from(offset).unwrap_or(usize::MAX), ty, big_endian))),
            None => Self::node(Operation::Read { ty, big_endian }, [self]),
        }
    }
}

/// Refuses an expression that would take too long, or too much stack, to evaluate.
pub(super) fn within_limits(cost: usize, depth: usize) -> Compiled<()> {
    if depth > limits::EXPRESSION_DEPTH {
        return Err(format!("an expression is nested deeper than the limit of {}", limits::EXPRESSION_DEPTH));
    }
    if cost > limits::EXPRESSION_STEPS {
        return Err(format!("an expression takes more than the limit of {} steps", limits::EXPRESSION_STEPS));
    }
    Ok(())
}

impl Node {
    fn evaluate(&self, data: &[u8], around: &dyn Surroundings) -> u64 {
        let [first, second, third] = &self.operands;
        let a = first.evaluate(data, around);
        let onward = |offset: u64| &data[offset.min(data.len() as u64) as usize..];
        match &self.operation {
            Operation::Binary(operator, ty) => operator.apply(*ty, a, second.evaluate(data, around)),
            Operation::Cast(ty) => ty.wrap(a),
            Operation::Select => if a != 0 { second } else { third }.evaluate(data, around),
            Operation::SwapBytes(ty) => a.swap_bytes() >> (64 - 8 * ty.size),
            Operation::Read { ty, big_endian } => Load::new(data.len() - onward(a).len(), *ty, *big_endian).get(data),
            Operation::Guess(value) => *value,
            Operation::Cpu => around.cpu(),
            Operation::TaskMatches(pattern) => around.task_matches(pattern).into(),
            Operation::AddressMatches(pattern) => around.address_matches(a, pattern).into(),
            Operation::StringMatches(pattern) => {
                let len = second.evaluate(data, around).min(onward(a).len() as u64);
                pattern.matches(until_nul(&onward(a)[..len as usize])).into()
            }
            Operation::SameString => (until_nul(onward(a)) == until_nul(onward(second.evaluate(data, around)))).into(),
        }
    }
}
