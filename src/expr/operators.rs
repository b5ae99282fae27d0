//! What C's operators, casts and member accesses do to typed values.

use super::num::{Operation, Operator};
use super::parser::Parser;
use super::types::Type;
use super::value::{Int, Memory};
use super::{Compiled, IntType, Num, Span, Text, Value};

impl Parser<'_> {
    /// `left mark right`.
    pub(super) fn operate(&mut self, mark: &str, left: Value, right: Value) -> Compiled<Value> {
        let truth = |num| Value::int(num, IntType::INT);
        match mark {
            "&&" => return left.condition()?.and(right.condition()?).map(truth),
            "||" => return left.condition()?.or(right.condition()?).map(truth),
            _ => {}
        }
        if self.filter
            && let Some(value) = self.filter_operation(mark, &left, &right)?
        {
            return Ok(value);
        }
        let (a, b) = match (mark, left, right) {
            ("+", Value::Memory(memory), count) | ("+", count, Value::Memory(memory)) => {
                return memory.advanced(count.number(IntType::U64)?).map(Value::Memory);
            }
            ("-", Value::Memory(memory), count) => {
                return memory.advanced(self.prefix("-", count)?.number(IntType::U64)?).map(Value::Memory);
            }
            (_, left, right) => (left.into_int()?, right.into_int()?),
        };
        let (operator, swap) = match mark {
            "+" => (Operator::Add, false),
            "-" => (Operator::Subtract, false),
            "*" => (Operator::Multiply, false),
            "/" => (Operator::Divide, false),
            "%" => (Operator::Remainder, false),
            "<<" => (Operator::ShiftLeft, false),
            ">>" => (Operator::ShiftRight, false),
            "&" => (Operator::And, false),
            "|" => (Operator::Or, false),
            "^" => (Operator::Xor, false),
            "==" => (Operator::Equal, false),
            "!=" => (Operator::NotEqual, false),
            "<" | ">" => (Operator::Less, mark == ">"),
            "<=" | ">=" => (Operator::LessOrEqual, mark == ">="),
            _ => return Err(format!("`{mark}` needs a string on its right")),
        };
        let (a, mut b) = if swap { (b, a) } else { (a, b) };
        if matches!(operator, Operator::ShiftLeft | Operator::ShiftRight) {
            let ty = a.ty.promoted();
            return Ok(Value::int(Num::binary(operator, ty, a.num, b.num)?, ty));
        }
        let pointee = a.pointee.filter(|_| matches!(mark, "+" | "-") && b.pointee.is_none());
        if let Some(pointee) = pointee {
            b.num = Num::binary(Operator::Multiply, IntType::U64, b.num, Num::Const(pointee.size.into()))?;
        }
        let ty = a.ty.common(b.ty);
        let convert = |int: Int| if int.ty.promoted() == ty { Ok(int.num) } else { int.num.cast(ty) };
        let num = Num::binary(operator, ty, convert(a)?, convert(b)?)?;
        Ok(match operator {
            Operator::Equal | Operator::NotEqual | Operator::Less | Operator::LessOrEqual => truth(num),
            _ => Value::Int(Int { num, ty, pointee, field: None, place: None }),
        })
    }

    /// `mark operand`.
    pub(super) fn prefix(&mut self, mark: &str, operand: Value) -> Compiled<Value> {
        let constant = |value: i64| Value::int(Num::Const(value as u64), IntType::INT);
        match (mark, operand) {
            ("!", operand) => Ok(Value::int(operand.condition()?.not()?, IntType::INT)),
            ("~", operand) => self.operate("^", operand, constant(-1)),
            ("*", operand) => self.index(operand, &constant(0)),
            ("&", Value::Int(Int { ty, place: Some(start), .. })) => {
                Ok(Value::Memory(Memory { span: Span { start, len: Span::REST }, element: ty }))
            }
            ("&", operand @ Value::Memory(_)) => Ok(operand),
            ("&", Value::Int(int)) if int.num.is_guess() => Ok(Value::Int(int)),
            ("&", _) => Err("it takes the address of something outside the event".into()),
            (_, operand) => self.operate(mark, constant(0), operand),
        }
    }

    pub(super) fn cast(&self, value: Value, to: Type) -> Compiled<Value> {
        let (ty, pointee) = match to {
            Type::Int(ty) => (ty, None),
            Type::Pointer(pointee) => (self.long(), Some(pointee)),
            Type::Bool => return Ok(Value::int(value.condition()?.truth()?, IntType::U8)),
            Type::Opaque => return Ok(value),
        };
        Ok(match (&value, pointee) {
            (Value::Int(int), _) => {
                Value::Int(Int { num: value.number(ty)?, ty, pointee, field: int.field, place: None })
            }
            (Value::Memory(memory), Some(element)) => Value::Memory(Memory { span: memory.span.clone(), element }),
            _ => value,
        })
    }

    /// `array[index]`.
    pub(super) fn index(&self, array: Value, index: &Value) -> Compiled<Value> {
        let index = index.number(IntType::U64)?;
        let items = match array {
            Value::Memory(memory) => {
                let Memory { span, element: ty } = memory.advanced(index)?;
                let num = span.start.clone().read(ty, self.scope.big_endian)?;
                return Ok(Value::Int(Int { num, ty, pointee: None, field: None, place: Some(span.start) }));
            }
            Value::List(items, _) => items,
            Value::Text(Text::Literal(text)) => {
                text.iter().chain(&[0]).map(|&byte| Value::int(Num::Const(byte.into()), IntType::U8)).collect()
            }
            Value::Text(Text::Call(call, _)) => return Err(call.unknown()),
            _ => return Err("it reads kernel memory outside the event".into()),
        };
        let outside = match items.first() {
            Some(Value::Int(int)) => Value::int(Num::ZERO, int.ty),
            _ => Value::Text(Text::literal(b"")),
        };
        if let Some(index) = index.constant() {
            return Ok(usize::try_from(index).ok().and_then(|index| items.get(index)).cloned().unwrap_or(outside));
        }
        items.iter().enumerate().try_rfold(outside, |rest, (at, item)| {
            let chosen = Num::binary(Operator::Equal, IntType::U64, index.clone(), Num::Const(at as u64))?;
            Value::select(chosen, item.clone(), rest)
        })
    }

    /// A member of one of the few kernel structures that print formats look into.
    pub(super) fn member(&mut self, value: Value, name: &str) -> Compiled<Value> {
        let constant = |value: u64| Value::int(Num::Const(value), IntType::INT);
        if let Some(index) = ["x1", "y1", "x2", "y2"].iter().position(|&corner| corner == name) {
            // struct drm_rect
            let corners = self.cast(value, Type::Pointer(IntType::INT))?;
            return self.index(corners, &constant(index as u64));
        }
        let (shift, bits) = match name {
            // The only member, or the whole, of a wrapper such as ktime_t, pte_t or uuid_t.
            "tv64" | "word" | "val" | "counter" | "b" | "pte" | "pmd" | "pud" | "p4d" | "pgd" | "pgprot" => {
                return Ok(value);
            }
            // union kvm_mmu_page_role
            "level" => (0, 4),
            "cr4_pae" | "gpte_is_8_bytes" | "has_4_byte_gpte" => (4, 1),
            "quadrant" => (5, 2),
            "direct" => (7, 1),
            "access" => (8, 3),
            "invalid" => (11, 1),
            "nxe" | "efer_nx" => (12, 1),
            "cr0_wp" => (13, 1),
            "ad_disabled" => (16, 1),
            _ => return Err(format!("it reads `{name}` of a structure that the trace does not describe")),
        };
        let shifted = self.operate(">>", value, constant(shift))?;
        self.operate("&", shifted, constant((1 << bits) - 1))
    }

    pub(super) fn size_of_type(&self, ty: Type) -> Compiled<Num> {
        Ok(Num::Const(match ty {
            Type::Int(ty) => ty.size.into(),
            Type::Bool => 1,
            Type::Pointer(_) => self.scope.long_size.into(),
            // The one that matters is struct page, which is eight longs in most kernels.
            Type::Opaque => return Num::node(Operation::Guess(8 * u64::from(self.scope.long_size)), []),
        }))
    }

    pub(super) fn size_of_value(&self, value: &Value) -> Compiled<Num> {
        match value {
            Value::Int(int) if !int.num.is_guess() || int.place.is_some() => self.size_of_type(Type::Int(int.ty)),
            Value::Memory(memory) if memory.span.len.constant().is_some() => Ok(memory.span.len.clone()),
            Value::Text(Text::Literal(text)) => Ok(Num::Const(text.len() as u64 + 1)),
            Value::List(items, _) => Ok(Num::Const(items.len() as u64 * u64::from(self.scope.long_size))),
            _ => self.size_of_type(Type::Opaque),
        }
    }
}
