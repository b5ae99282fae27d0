//! Statement expressions, run symbolically.
//!
//! Every statement is compiled under a guard, the condition on which control reaches it. An assignment turns a variable
//! into `guard ? new : old`, so branches need no jumps.

use super::lex::Token;
use super::num::within_limits;
use super::parser::Parser;
use super::types::Type;
use super::value::Size;
use super::{Compiled, Num, Text, Value};

struct Variable<'a> {
    name: &'a str,
    ty: Type,
    value: Value,
}

struct Switch {
    subject: Value,
    /// The guard of the whole statement.
    entered: Num,
    /// The condition on which no case matches.
    unmatched: Num,
}

/// The state of the symbolic run.
pub(super) struct Flow<'a> {
    guard: Num,
    variables: Vec<Variable<'a>>,
    switches: Vec<Switch>,
    /// What `trace_seq_printf` has written.
    pub(super) scratch: Vec<Text>,
}

impl Flow<'_> {
    pub(super) fn new() -> Self {
        Self { guard: Num::ONE, variables: Vec::new(), switches: Vec::new(), scratch: Vec::new() }
    }

    pub(super) fn variable(&self, name: &str) -> Option<&Value> {
        self.variables.iter().rfind(|variable| variable.name == name).map(|variable| &variable.value)
    }

    /// Adds to the scratch text, if control gets here.
    pub(super) fn write(&mut self, text: Text) -> Compiled<()> {
        self.scratch.push(Text::select(self.guard.clone(), text, Text::literal(b""))?);
        Ok(())
    }
}

impl Parser<'_> {
    /// Compiles something that runs only if `condition` holds.
    pub(super) fn only_if(&mut self, condition: &Num, rule: fn(&mut Self) -> Compiled<Value>) -> Compiled<Value> {
        // With no variable in sight there is nothing for a guard to protect.
        let guard =
            if self.flow.variables.is_empty() { Num::ONE } else { self.flow.guard.clone().and(condition.clone())? };
        let outer = std::mem::replace(&mut self.flow.guard, guard);
        let value = self.nested(rule);
        self.flow.guard = outer;
        value
    }

    /// Turns a position in the scratch text into what has been written since.
    pub(super) fn settled(&self, value: Value) -> Compiled<Value> {
        let Value::Scratch(start) = value else { return Ok(value) };
        let parts = &self.flow.scratch[start..];
        Ok(Value::Text(Text::Joined(parts.into(), Size::above(parts.iter().map(Text::size))?)))
    }

    pub(super) fn assignment(&mut self) -> Compiled<Value> {
        let Token::Word(name) = self.look(0) else { return self.conditional() };
        let Some(index) = self.flow.variables.iter().rposition(|variable| variable.name == name) else {
            return self.conditional();
        };
        // A union is assigned through the member that covers all of it.
        let target = if self.look(1) == Token::Mark(".") { 3 } else { 1 };
        let operator = match self.look(target) {
            Token::Mark(mark) if !matches!(mark, "==" | "!=" | "<=" | ">=") => mark.strip_suffix('='),
            _ => None,
        };
        let Some(operator) = operator else { return self.conditional() };
        self.at += target + 1;
        let mut value = self.nested(Self::assignment)?;
        let Variable { ty, value: old, .. } = &self.flow.variables[index];
        let (ty, old) = (*ty, old.clone());
        if !operator.is_empty() {
            value = self.operate(operator, old.clone(), value)?;
        }
        let value = self.cast(value, ty)?;
        self.flow.variables[index].value = Value::select(self.flow.guard.clone(), value.clone(), old)?;
        Ok(value)
    }

    /// The statements after a `{`, and its `}`. The value is that of the last one.
    pub(super) fn block(&mut self) -> Compiled<Value> {
        let outer = self.flow.variables.len();
        let mut value = Value::Unset;
        while !self.eat("}") {
            value = self.nested(Self::statement)?;
        }
        self.flow.variables.truncate(outer);
        Ok(value)
    }

    fn statement(&mut self) -> Compiled<Value> {
        let start = self.at;
        match self.next() {
            Token::Mark(";") => {}
            Token::Mark("{") => drop(self.block()?),
            Token::Word("if") => self.if_statement()?,
            Token::Word("switch") => self.switch_statement()?,
            Token::Word(label @ ("case" | "default" | "break")) => self.switch_label(label)?,
            Token::Word("do") => {
                self.nested(Self::statement)?;
                self.expect("while")?;
                if self.parenthesized()?.condition()?.constant() != Some(0) {
                    return Err("it has a loop".into());
                }
            }
            Token::Word("for" | "while" | "goto") => return Err("it has a loop".into()),
            // Checks that the kernel's compiler has already made.
            Token::Word("_Static_assert" | "extern" | "__attribute__") => {
                while !matches!(self.next(), Token::Mark(";") | Token::End) {}
            }
            _ => {
                self.at = start;
                let value = if self.at_type(0) { self.declaration()? } else { self.expression()? };
                self.expect(";")?;
                return Ok(value);
            }
        }
        Ok(Value::Unset)
    }

    fn parenthesized(&mut self) -> Compiled<Value> {
        self.expect("(")?;
        let value = self.expression()?;
        self.expect(")")?;
        Ok(value)
    }

    fn declaration(&mut self) -> Compiled<Value> {
        let base = self.base_type()?;
        loop {
            let ty = self.pointers(base);
            let name = self.word()?;
            if self.eat("[") && !self.eat("]") {
                self.conditional()?;
                self.expect("]")?;
            }
            let value = if self.eat("=") { self.initializer()? } else { Value::Unset };
            let value = self.cast(value, ty)?;
            self.flow.variables.push(Variable { name, ty, value });
            within_limits(0, self.flow.variables.len())?;
            if !self.eat(",") {
                return Ok(Value::Unset);
            }
        }
    }

    fn if_statement(&mut self) -> Compiled<()> {
        let condition = self.parenthesized()?.condition()?;
        let entered = self.flow.guard.clone();
        self.flow.guard = entered.clone().and(condition.clone())?;
        self.nested(Self::statement)?;
        let after_then = std::mem::replace(&mut self.flow.guard, entered.clone().and(condition.not()?)?);
        if self.eat("else") {
            self.nested(Self::statement)?;
        }
        // Only a `break` keeps control from coming out at the end.
        self.flow.guard =
            if self.flow.switches.is_empty() { entered } else { after_then.or(self.flow.guard.clone())? };
        Ok(())
    }

    fn switch_statement(&mut self) -> Compiled<()> {
        let subject = self.parenthesized()?;
        self.expect("{")?;
        let unmatched = self.no_case_matches(&subject)?;
        let entered = std::mem::replace(&mut self.flow.guard, Num::ZERO);
        let switch = Switch { subject, entered: entered.clone(), unmatched };
        self.flow.switches.push(switch);
        self.block()?;
        self.flow.switches.pop();
        self.flow.guard = entered;
        Ok(())
    }

    /// Looks ahead through the labels of a switch, since `default` may come before some of them.
    fn no_case_matches(&mut self, subject: &Value) -> Compiled<Num> {
        let (start, mut depth, mut matched) = (self.at, 1, Num::ZERO);
        while depth > 0 {
            match self.next() {
                Token::Mark("{") => depth += 1,
                Token::Mark("}") => depth -= 1,
                Token::Word("case") if depth == 1 => matched = self.case_matches(subject)?.or(matched)?,
                Token::End => break,
                _ => {}
            }
        }
        self.at = start;
        matched.not()
    }

    fn case_matches(&mut self, subject: &Value) -> Compiled<Num> {
        let length =
            (0..).take_while(|&ahead| !matches!(self.look(ahead), Token::Mark(":" | "{") | Token::End)).count();
        if self.look(length) != Token::Mark(":") {
            return Err("a case label is not a constant".into());
        }
        let label = self.conditional()?;
        self.operate("==", subject.clone(), label)?.condition()
    }

    fn switch_label(&mut self, label: &str) -> Compiled<()> {
        let switch = self.flow.switches.last().ok_or_else(|| format!("`{label}` is outside a switch"))?;
        let (subject, entered, unmatched) = (switch.subject.clone(), switch.entered.clone(), switch.unmatched.clone());
        let jumps_here = match label {
            "case" => self.case_matches(&subject)?,
            "default" => unmatched,
            _ => {
                self.flow.guard = Num::ZERO;
                return self.expect(";");
            }
        };
        self.flow.guard = self.flow.guard.clone().or(entered.and(jumps_here)?)?;
        self.expect(":")
    }
}
