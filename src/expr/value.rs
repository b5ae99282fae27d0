//! What a C expression stands for, once compiled.

use std::sync::Arc;

use super::num::{Operator, within_limits};
use super::{Compiled, IntType, Num, Span};

/// An integer, or a pointer into the kernel's memory.
#[derive(Clone, Debug)]
pub(crate) struct Int {
    pub num: Num,
    pub ty: IntType,
    /// What it points to, if it is a pointer.
    pub pointee: Option<IntType>,
    /// The index of the field that this is, casts aside.
    pub field: Option<usize>,
    /// Where it lies in the event, for `&`.
    pub place: Option<Num>,
}

/// A pointer into the event.
#[derive(Clone, Debug)]
pub(crate) struct Memory {
    pub span: Span,
    pub element: IntType,
}

/// A call of a function that the compiler does not know. Those that return text are left to the printer.
#[derive(Debug)]
pub(crate) struct Call {
    pub name: String,
    pub arguments: Vec<Value>,
}

/// A string that depends on an event.
#[derive(Clone, Debug)]
pub(crate) enum Text {
    Literal(Arc<[u8]>),
    /// A C string in the event.
    Stored(Span),
    /// The constant string at a kernel address.
    Kernel(Num),
    /// The first text if the number is not 0, or else the second.
    Select(Num, Arc<[Text; 2]>, Size),
    Joined(Arc<[Text]>, Size),
    Call(Arc<Call>, Size),
}

/// The work and the stack that walking a value takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    cost: usize,
    depth: usize,
}

impl Size {
    fn leaf(cost: usize) -> Self {
        Self { cost, depth: 0 }
    }

    pub(super) fn above(parts: impl IntoIterator<Item = Size>) -> Compiled<Self> {
        let add = |sum: Self, part: Self| Self { cost: sum.cost + part.cost, depth: sum.depth.max(part.depth + 1) };
        let size = parts.into_iter().fold(Self::leaf(1), add);
        within_limits(size.cost, size.depth).map(|()| size)
    }
}

impl Text {
    pub(super) fn literal(text: &[u8]) -> Self {
        Self::Literal(text.into())
    }

    pub(super) fn size(&self) -> Size {
        match self {
            Self::Literal(text) => Size::leaf(1 + text.len() / 64),
            Self::Stored(span) => Size::leaf(span.cost()),
            Self::Kernel(num) => Size::leaf(num.cost()),
            Self::Select(.., size) | Self::Joined(_, size) | Self::Call(_, size) => *size,
        }
    }

    fn steps(&self) -> usize {
        match self {
            Self::Select(condition, texts, _) => condition.cost() + texts[0].steps().max(texts[1].steps()),
            Self::Joined(texts, _) => texts.iter().map(Self::steps).sum(),
            Self::Call(call, _) => call.arguments.iter().map(Value::steps).sum(),
            _ => self.size().cost,
        }
    }

    pub(super) fn select(condition: Num, then: Self, otherwise: Self) -> Compiled<Self> {
        Ok(match condition.constant() {
            Some(0) => otherwise,
            Some(_) => then,
            None => {
                let size = Size::above([Size::leaf(condition.cost()), then.size(), otherwise.size()])?;
                Self::Select(condition, Arc::new([then, otherwise]), size)
            }
        })
    }

    pub(super) fn call(name: &str, arguments: Vec<Value>) -> Compiled<Self> {
        let size = Size::above(arguments.iter().map(Value::size))?;
        Ok(Self::Call(Arc::new(Call { name: name.into(), arguments }), size))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Int(Int),
    Memory(Memory),
    Text(Text),
    /// Values in braces: an array, or a row of a helper's table.
    List(Arc<[Value]>, Size),
    /// `REC`, the event itself.
    Record,
    /// A position in the scratch text that `trace_seq_printf` adds to, as a count of calls.
    Scratch(usize),
    /// A variable that has no value yet.
    Unset,
    /// In a filter, `COMM`.
    Task,
    /// In a filter, a name that is not one of the event's fields.
    Absent(Arc<str>),
}

impl Value {
    pub(super) fn int(num: Num, ty: IntType) -> Self {
        Self::Int(Int { num, ty, pointee: None, field: None, place: None })
    }

    pub(super) fn size(&self) -> Size {
        match self {
            Self::Int(int) => Size::leaf(int.num.cost()),
            Self::Memory(memory) => Size::leaf(memory.span.cost()),
            Self::Text(text) => text.size(),
            Self::List(_, size) => *size,
            _ => Size::leaf(1),
        }
    }

    /// About how many steps it takes to print this for one event. A table is searched once for each value.
    pub(crate) fn steps(&self) -> usize {
        match self {
            Self::Text(text) => text.steps(),
            Self::List(rows, _) => 1 + rows.len() / 16,
            _ => self.size().cost,
        }
    }

    pub(super) fn into_int(self) -> Compiled<Int> {
        match self {
            Self::Int(int) => Ok(int),
            Self::Text(Text::Call(call, _)) => Err(call.unknown()),
            _ => Err("a number is needed where there is none".into()),
        }
    }

    /// The value converted to `ty`.
    pub fn number(&self, ty: IntType) -> Compiled<Num> {
        let int = self.clone().into_int()?;
        if int.ty == ty { Ok(int.num) } else { int.num.cast(ty) }
    }

    /// The value as a condition. A pointer to a string or into the event is never null.
    pub(super) fn condition(self) -> Compiled<Num> {
        match self {
            Self::Memory(_) | Self::Text(Text::Literal(_) | Text::Stored(_)) => Ok(Num::ONE),
            Self::Absent(_) => Ok(Num::ZERO),
            _ => Ok(self.into_int()?.num),
        }
    }

    /// The value as `%s` takes it.
    pub fn text(&self) -> Compiled<Text> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::Memory(memory) => Ok(Text::Stored(memory.span.clone())),
            Self::Int(int) if int.num.constant() == Some(0) => Ok(Text::literal(b"(null)")),
            Self::Int(int) => Ok(Text::Kernel(int.num.clone())),
            Self::Unset => Ok(Text::literal(b"")),
            _ => Err("a string is needed where there is none".into()),
        }
    }

    /// The bytes of the event that the value points to.
    pub fn span(&self) -> Option<Span> {
        if let Self::Memory(memory) = self { Some(memory.span.clone()) } else { None }
    }

    /// The string, if it is a constant.
    pub fn literal(&self) -> Option<&[u8]> {
        if let Self::Text(Text::Literal(text)) = self { Some(text) } else { None }
    }

    /// The index of the field that the value is, casts aside.
    pub fn field(&self) -> Option<usize> {
        if let Self::Int(int) = self { int.field } else { None }
    }

    /// `condition ? then : otherwise`.
    pub(super) fn select(condition: Num, then: Self, otherwise: Self) -> Compiled<Self> {
        if let (Self::Int(a), Self::Int(b)) = (&then, &otherwise) {
            let ty = a.ty.common(b.ty);
            let num = condition.select(then.number(ty)?, otherwise.number(ty)?)?;
            return Ok(Self::Int(Int { num, ty, pointee: a.pointee.or(b.pointee), field: None, place: None }));
        }
        Ok(match (condition.constant(), then, otherwise) {
            (Some(0), _, value) | (Some(_), value, _) | (_, value, Self::Unset) | (_, Self::Unset, value) => value,
            (_, Self::Memory(a), Self::Memory(b)) => {
                let start = condition.clone().select(a.span.start, b.span.start)?;
                let span = Span { start, len: condition.select(a.span.len, b.span.len)? };
                Self::Memory(Memory { span, element: a.element })
            }
            (_, then, otherwise) => Self::Text(Text::select(condition, then.text()?, otherwise.text()?)?),
        })
    }
}

impl Memory {
    /// The pointer moved on by `count` elements.
    pub(super) fn advanced(self, count: Num) -> Compiled<Self> {
        let ty = IntType::U64;
        let bytes = Num::binary(Operator::Multiply, ty, count, Num::Const(self.element.size.into()))?;
        let start = Num::binary(Operator::Add, ty, self.span.start, bytes.clone())?;
        let len = Num::binary(Operator::Subtract, ty, self.span.len, bytes)?;
        Ok(Self { span: Span { start, len }, element: self.element })
    }
}

impl Call {
    /// The error for a function that nothing implements.
    pub fn unknown(&self) -> String {
        format!("it calls {}(), which only the kernel has", self.name)
    }
}
