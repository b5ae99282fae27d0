//! C expressions over the fields of an event: the language of print formats and of filters.
//!
//! The compiler works in one pass and builds no syntax tree. It checks types and folds constants as it parses, and
//! runs statement expressions symbolically, so what is left is a [`Num`] or a [`Text`] without variables or loops. The
//! cost of evaluating one is therefore known, and limited, before the first event is read.

mod calls;
mod compare;
mod lex;
mod num;
mod operators;
mod parser;
mod pattern;
mod statements;
mod types;
mod value;

pub(crate) use lex::unescape;
pub(crate) use num::{Load, Num, Span, Surroundings};
pub(crate) use parser::{Scope, arguments, condition};
pub(crate) use pattern::Pattern;
pub(crate) use types::IntType;
pub(crate) use value::{Call, Text, Value};

/// The result of compiling. An error says what is wrong, and the caller adds where.
pub(crate) type Compiled<T> = Result<T, String>;
