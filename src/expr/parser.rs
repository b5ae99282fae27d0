//! The grammar of C expressions.

use super::lex::{Token, tokenize};
use super::num::{Operation, within_limits};
use super::statements::Flow;
use super::value::{Int, Memory, Size};
use super::{Compiled, IntType, Load, Num, Span, Text, Value, unescape};
use crate::schema::{Field, FieldKind};

/// What the names in an expression refer to.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub fields: &'a [Field],
    pub big_endian: bool,
    /// The size of the kernel's `long`.
    pub long_size: u8,
    /// The address of a kernel symbol.
    pub symbol: &'a dyn Fn(&str) -> Option<u64>,
    /// The number of jiffies in a second.
    pub hz: &'a dyn Fn() -> Option<u64>,
}

/// Compiles the arguments of a `printk`.
pub(crate) fn arguments(source: &[u8], scope: Scope<'_>) -> Compiled<Vec<Value>> {
    let mut parser = Parser::new(source, scope, false)?;
    let values = parser.list(Token::End)?;
    Size::above(values.iter().map(Value::size))?;
    Ok(values)
}

/// Compiles a filter's condition, in which fields go by their bare names. Also gives the names that are not fields.
pub(crate) fn condition(source: &[u8], scope: Scope<'_>) -> Compiled<(Num, Vec<String>)> {
    let mut parser = Parser::new(source, scope, true)?;
    let value = parser.conditional()?;
    match parser.next() {
        Token::End => Ok((value.condition()?, parser.absent)),
        token => Err(format!("expected an operator before {}", token.describe())),
    }
}

pub(super) struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    pub(super) at: usize,
    depth: usize,
    pub(super) scope: Scope<'a>,
    pub(super) filter: bool,
    pub(super) flow: Flow<'a>,
    pub(super) absent: Vec<String>,
}

impl<'a> Parser<'a> {
    fn new(source: &'a [u8], scope: Scope<'a>, filter: bool) -> Compiled<Self> {
        if source.len() > crate::limits::EXPRESSION_BYTES {
            return Err(format!("it is longer than the limit of {} bytes", crate::limits::EXPRESSION_BYTES));
        }
        let tokens = tokenize(source, filter)?;
        Ok(Self { tokens, at: 0, depth: 0, scope, filter, flow: Flow::new(), absent: Vec::new() })
    }

    pub(super) fn look(&self, ahead: usize) -> Token<'a> {
        self.tokens.get(self.at + ahead).copied().unwrap_or(Token::End)
    }

    pub(super) fn next(&mut self) -> Token<'a> {
        let token = self.look(0);
        self.at += 1;
        token
    }

    /// Takes the next token if it is this mark or word.
    pub(super) fn eat(&mut self, text: &str) -> bool {
        let found = matches!(self.look(0), Token::Mark(next) | Token::Word(next) if next == text);
        self.at += usize::from(found);
        found
    }

    pub(super) fn expect(&mut self, text: &str) -> Compiled<()> {
        if self.eat(text) { Ok(()) } else { Err(format!("expected `{text}` before {}", self.look(0).describe())) }
    }

    pub(super) fn word(&mut self) -> Compiled<&'a str> {
        match self.next() {
            Token::Word(word) => Ok(word),
            token => Err(format!("expected a name before {}", token.describe())),
        }
    }

    /// Runs a rule that may come back to itself, within the limit on nesting.
    pub(super) fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Compiled<T>) -> Compiled<T> {
        self.depth += 1;
        within_limits(0, self.depth)?;
        let result = rule(self);
        self.depth -= 1;
        result
    }

    /// The kernel's `unsigned long`.
    pub(super) fn long(&self) -> IntType {
        IntType::unsigned(self.scope.long_size)
    }

    /// Whether a name is known to stand for a value, and so not for a type.
    pub(super) fn is_value(&self, name: &str) -> bool {
        name == "REC" || self.flow.variable(name).is_some() || (self.filter && self.find_field(name).is_some())
    }

    /// Values between commas, up to and including `close`.
    pub(super) fn list(&mut self, close: Token<'_>) -> Compiled<Vec<Value>> {
        let mut values = Vec::new();
        while self.look(0) != close {
            values.push(self.initializer()?);
            if self.look(0) != close {
                self.expect(",")?;
            }
        }
        self.next();
        Ok(values)
    }

    /// An expression, or a list in braces.
    pub(super) fn initializer(&mut self) -> Compiled<Value> {
        if self.look(0) == Token::Mark(".") {
            self.next();
            self.word()?;
            self.expect("=")?;
        }
        if self.eat("{") {
            let values = self.nested(|parser| parser.list(Token::Mark("}")))?;
            let size = Size::above(values.iter().map(Value::size))?;
            return Ok(Value::List(values.into(), size));
        }
        self.assignment()
    }

    pub(super) fn expression(&mut self) -> Compiled<Value> {
        let mut value = self.assignment()?;
        while self.eat(",") {
            value = self.assignment()?;
        }
        Ok(value)
    }

    pub(super) fn conditional(&mut self) -> Compiled<Value> {
        let first = self.binary(1)?;
        if !self.eat("?") {
            return Ok(first);
        }
        let condition = first.clone().condition()?;
        let then = if self.look(0) == Token::Mark(":") { first } else { self.only_if(&condition, Self::expression)? };
        self.expect(":")?;
        let otherwise = self.only_if(&condition.clone().not()?, Self::conditional)?;
        Value::select(condition, self.settled(then)?, self.settled(otherwise)?)
    }

    /// Operators that bind at least as tightly as `weakest`.
    fn binary(&mut self, weakest: u8) -> Compiled<Value> {
        let mut left = self.nested(Self::unary)?;
        while let Token::Mark(mark) = self.look(0) {
            let strength = match mark {
                "||" => 1,
                "&&" => 2,
                "|" => 3,
                "^" => 4,
                "&" => 5,
                "==" | "!=" => 6,
                "=~" | "!~" | "~" if self.filter => 6,
                "<" | ">" | "<=" | ">=" => 7,
                "<<" | ">>" => 8,
                "+" | "-" => 9,
                "*" | "/" | "%" => 10,
                _ => 0,
            };
            if strength < weakest {
                break;
            }
            self.next();
            // In a filter, `flags & 4 == 4` tests the flag, as whoever wrote it meant.
            let bitwise_in_filter = self.filter && (3..=5).contains(&strength);
            let right = self.nested(|parser| parser.binary(if bitwise_in_filter { 8 } else { strength + 1 }))?;
            left = self.operate(mark, left, right)?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Compiled<Value> {
        match self.look(0) {
            Token::Mark(mark @ ("-" | "+" | "!" | "~" | "*" | "&")) => {
                self.next();
                let operand = self.nested(Self::unary)?;
                self.prefix(mark, operand)
            }
            Token::Mark("(") if self.at_type(1) => {
                self.next();
                let ty = self.type_name()?;
                self.expect(")")?;
                if self.look(0) != Token::Mark("{") {
                    let operand = self.nested(Self::unary)?;
                    return self.cast(operand, ty);
                }
                // A compound literal. Those in print formats wrap one number.
                match self.initializer()? {
                    Value::List(values, _) if values.len() == 1 => self.postfix(values[0].clone()),
                    list => self.postfix(list),
                }
            }
            Token::Word("sizeof") => {
                self.next();
                let size = if self.look(0) == Token::Mark("(") && self.at_type(1) {
                    self.next();
                    let ty = self.type_name()?;
                    self.expect(")")?;
                    self.size_of_type(ty)?
                } else {
                    let operand = self.nested(Self::unary)?;
                    self.size_of_value(&operand)?
                };
                Ok(Value::int(size, self.long()))
            }
            _ => {
                let value = self.primary()?;
                self.postfix(value)
            }
        }
    }

    fn postfix(&mut self, mut value: Value) -> Compiled<Value> {
        loop {
            if self.eat("[") {
                let index = self.expression()?;
                self.expect("]")?;
                value = self.index(value, &index)?;
            } else if self.eat("->") || self.eat(".") {
                let name = self.word()?;
                value = match value {
                    Value::Record => {
                        let index = self.dotted_field(name)?;
                        self.field(index)?
                    }
                    _ => self.member(value, name)?,
                };
            } else {
                return Ok(value);
            }
        }
    }

    fn primary(&mut self) -> Compiled<Value> {
        match self.next() {
            Token::Number(literal) => {
                Ok(Value::int(Num::Const(literal.value), IntType::of_literal(literal, self.scope.long_size)))
            }
            Token::Character(text) => {
                let code = unescape(text).iter().fold(0, |code, &byte| code << 8 | u64::from(byte));
                Ok(Value::int(Num::Const(IntType::INT.wrap(code)), IntType::INT))
            }
            // A filter's strings are patterns, whose backslashes are their own.
            Token::String(text) if self.filter => Ok(Value::Text(Text::literal(text))),
            Token::String(first) => {
                let mut text = unescape(first);
                while let Token::String(more) = self.look(0) {
                    self.next();
                    text.extend(unescape(more));
                }
                Ok(Value::Text(Text::literal(&text)))
            }
            Token::Mark("(") => {
                let value = if !self.filter && self.eat("{") { self.block()? } else { self.expression()? };
                self.expect(")")?;
                self.settled(value)
            }
            Token::Word(name) if self.filter => self.filter_name(name),
            Token::Word(name) if self.eat("(") => self.call(name),
            Token::Word("REC") => Ok(Value::Record),
            Token::Word(name) => match self.flow.variable(name) {
                Some(value) => Ok(value.clone()),
                None => self.global(name),
            },
            token => Err(format!("expected a value before {}", token.describe())),
        }
    }

    fn filter_name(&mut self, name: &str) -> Compiled<Value> {
        match (self.find_field(name), name) {
            (Some(index), _) => self.field(index),
            (None, "COMM") => Ok(Value::Task),
            (None, "CPU") => Ok(Value::int(Num::node(Operation::Cpu, [])?, IntType::INT)),
            (None, _) => {
                self.absent.push(name.into());
                Ok(Value::Absent(name.into()))
            }
        }
    }

    /// A name that the kernel's preprocessor left as it was: an enumerator or a variable.
    fn global(&self, name: &str) -> Compiled<Value> {
        const SOFTIRQS: [&str; 10] =
            ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];
        let known = match name {
            "NULL" | "false" | "HRTIMER_NORESTART" | "BTRFS_ORDERED_REGULAR" => Some(0),
            "true" | "HRTIMER_RESTART" => Some(1),
            "BLOCK_IOPOLL_SOFTIRQ" => Some(5),
            "nvme_fabrics_command" => Some(0x7f),
            _ => name.strip_suffix("_SOFTIRQ").and_then(|name| SOFTIRQS.iter().position(|&known| known == name)),
        };
        if let Some(value) = known {
            return Ok(Value::int(Num::Const(value as u64), IntType::INT));
        }
        // `p` is the scratch text that helpers are handed, and enumerators are upper case: neither is a symbol.
        let variable = name != "p" && name.contains(|letter: char| letter.is_ascii_lowercase());
        let address = if variable { (self.scope.symbol)(name) } else { None };
        Ok(Value::int(Num::node(Operation::Guess(address.unwrap_or(0)), [])?, self.long()))
    }

    fn find_field(&self, name: &str) -> Option<usize> {
        // An event's own field hides a common one of the same name.
        self.scope.fields.iter().rposition(|field| field.name == name)
    }

    /// The field called `name`. In old formats a field's name may go on after a dot.
    pub(super) fn dotted_field(&mut self, name: &str) -> Compiled<usize> {
        if let (Token::Mark("."), Token::Word(member)) = (self.look(0), self.look(1))
            && let Some(index) = self.find_field(&format!("{name}.{member}"))
        {
            self.at += 2;
            return Ok(index);
        }
        self.find_field(name).ok_or_else(|| format!("it has no field `{name}`"))
    }

    /// The value of a field.
    pub(super) fn field(&self, index: usize) -> Compiled<Value> {
        let field = &self.scope.fields[index];
        let start = Num::Const(field.offset as u64);
        let span = match (field.kind, IntType::of_size(field.size, field.signed)) {
            (FieldKind::Scalar, Some(ty)) => {
                let num = Num::Load(Load::new(field.offset, ty, self.scope.big_endian));
                let pointee = field.type_name.contains('*').then_some(IntType::U8);
                return Ok(Value::Int(Int { num, ty, pointee, field: Some(index), place: Some(start) }));
            }
            (FieldKind::Scalar | FieldKind::Array, _) => Span { start, len: Num::Const(field.size as u64) },
            (FieldKind::Tail, _) => Span { start, len: Span::REST },
            (FieldKind::DataLoc | FieldKind::RelLoc, _) => self.scope.located(field, 0)?,
        };
        let element = IntType::of_size(field.element_size, field.signed).unwrap_or(IntType::U8);
        Ok(Value::Memory(Memory { span, element }))
    }
}

impl Scope<'_> {
    /// The data that a `__data_loc` or `__rel_loc` field points to. A probe's array of strings has a descriptor for
    /// each, and `index` chooses one.
    pub(super) fn located(&self, field: &Field, index: usize) -> Compiled<Span> {
        let at = field.offset.saturating_add(index.saturating_mul(4));
        let half = |at| Num::Load(Load::new(at, IntType::unsigned(2), self.big_endian));
        let second = at.saturating_add(2);
        let (mut start, len) = match (field.size, self.big_endian) {
            (2, _) => (half(at), Span::REST),
            (_, true) => (half(second), half(at)),
            (_, false) => (half(at), half(second)),
        };
        if field.kind == FieldKind::RelLoc {
            let base = Num::Const(at.saturating_add(4) as u64);
            start = Num::binary(super::num::Operator::Add, IntType::U64, start, base)?;
        }
        Ok(Span { start, len })
    }
}
