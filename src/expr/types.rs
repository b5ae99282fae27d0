//! C's types, as far as the kernel's print formats use them.

use super::Compiled;
use super::lex::{Literal, Token};
use super::parser::Parser;
use super::value::Value;

/// An integer type. Its values are held in a `u64`, sign-extended if it is signed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct IntType {
    /// In bytes: 1, 2, 4 or 8.
    pub size: u8,
    pub signed: bool,
}

impl IntType {
    pub const INT: Self = Self::signed(4);
    pub const U8: Self = Self::unsigned(1);
    pub const U64: Self = Self::unsigned(8);

    pub const fn signed(size: u8) -> Self {
        Self { size, signed: true }
    }

    pub const fn unsigned(size: u8) -> Self {
        Self { size, signed: false }
    }

    /// The type of `size` bytes, if there is one.
    pub fn of_size(size: usize, signed: bool) -> Option<Self> {
        matches!(size, 1 | 2 | 4 | 8).then_some(Self { size: size as u8, signed })
    }

    /// Converts a value to this type.
    #[inline]
    pub fn wrap(self, value: u64) -> u64 {
        let shift = 64 - 8 * u32::from(self.size);
        if self.signed { ((value << shift) as i64 >> shift) as u64 } else { value << shift >> shift }
    }

    /// C's integer promotion.
    pub fn promoted(self) -> Self {
        if self.size < 4 { Self::INT } else { self }
    }

    /// C's usual arithmetic conversions.
    pub fn common(self, other: Self) -> Self {
        let (a, b) = (self.promoted(), other.promoted());
        match a.size.cmp(&b.size) {
            std::cmp::Ordering::Less => b,
            std::cmp::Ordering::Equal => Self { size: a.size, signed: a.signed && b.signed },
            std::cmp::Ordering::Greater => a,
        }
    }

    /// The first type that C allows for a literal and that holds it.
    pub(super) fn of_literal(literal: Literal, long_size: u8) -> Self {
        let smallest = [4, long_size, 8][literal.longs.min(2)];
        [Self::INT, Self::unsigned(4), Self::signed(8)]
            .into_iter()
            .filter(|ty| ty.size >= smallest)
            .filter(|ty| if ty.signed { !literal.unsigned } else { literal.unsigned || !literal.decimal })
            .find(|ty| ty.wrap(literal.value) == literal.value && literal.value as i64 >= 0)
            .unwrap_or(Self::U64)
    }
}

/// A type that a cast, a declaration or `sizeof` names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Type {
    Int(IntType),
    Bool,
    /// A pointer to integers. A pointer to anything else steps by bytes.
    Pointer(IntType),
    /// `void`, a structure, or a typedef that the trace does not describe.
    Opaque,
}

const QUALIFIERS: &[&str] =
    &["const", "volatile", "static", "register", "restrict", "__user", "__force", "__iomem", "__rcu", "__percpu"];
const TYPE_WORDS: &[&str] = &[
    "unsigned",
    "signed",
    "char",
    "short",
    "int",
    "long",
    "void",
    "bool",
    "_Bool",
    "struct",
    "union",
    "enum",
    "typeof",
    "__typeof__",
    "__typeof",
    "__auto_type",
];

/// The kernel's integer typedefs.
fn typedef(name: &str, long_size: u8) -> Option<IntType> {
    let unsigned = IntType::unsigned;
    Some(match name.strip_prefix("__kernel_").or(name.strip_prefix("__")).unwrap_or(name) {
        "u8" | "uint8_t" | "u_char" | "unchar" | "blk_status_t" => unsigned(1),
        "u16" | "le16" | "be16" | "uint16_t" | "ushort" | "umode_t" | "sum16" => unsigned(2),
        "u32" | "le32" | "be32" | "uint32_t" | "uint" | "gfp_t" | "fmode_t" | "dev_t" | "blk_opf_t" | "uid_t"
        | "gid_t" | "isolate_mode_t" | "slab_flags_t" | "vm_fault_t" | "poll_t" => unsigned(4),
        "u64" | "le64" | "be64" | "uint64_t" | "sector_t" | "blkcnt_t" | "netdev_features_t" => unsigned(8),
        "s8" | "int8_t" => IntType::signed(1),
        "s16" | "int16_t" => IntType::signed(2),
        "s32" | "int32_t" | "pid_t" | "rwf_t" | "clockid_t" => IntType::INT,
        "s64" | "int64_t" | "loff_t" | "ktime_t" | "time64_t" => IntType::signed(8),
        "size_t" | "ulong" | "uintptr_t" | "pgoff_t" | "ino_t" | "vm_flags_t" => unsigned(long_size),
        "ssize_t" | "off_t" | "ptrdiff_t" | "intptr_t" => IntType::signed(long_size),
        _ => return None,
    })
}

impl Parser<'_> {
    /// Whether a type's name starts `ahead` tokens from here.
    pub(super) fn at_type(&self, ahead: usize) -> bool {
        let Token::Word(word) = self.look(ahead) else { return false };
        if self.is_value(word) {
            return false;
        }
        if QUALIFIERS.contains(&word) || TYPE_WORDS.contains(&word) || typedef(word, 8).is_some() {
            return true;
        }
        // An unknown name is a typedef where a value could not stand.
        match (self.look(ahead + 1), self.look(ahead + 2)) {
            (Token::Word(_), _) | (Token::Mark("*"), Token::Mark(")" | "*")) => true,
            (Token::Mark(")"), Token::Word(_) | Token::Number(_) | Token::Mark("(" | "~" | "!" | "{")) => true,
            (Token::Mark(")"), _) => word.ends_with("_t"),
            _ => false,
        }
    }

    /// A whole type name, as in a cast.
    pub(super) fn type_name(&mut self) -> Compiled<Type> {
        let base = self.base_type()?;
        let ty = self.pointers(base);
        if self.eat("[") {
            return self.expect("]").map(|()| Type::Opaque);
        }
        Ok(ty)
    }

    /// The words of a type, up to any `*`.
    pub(super) fn base_type(&mut self) -> Compiled<Type> {
        let long_size = self.long().size;
        let (mut named, mut size, mut signed, mut longs) = (None, None, None, 0);
        while let Token::Word(word) = self.look(0) {
            let started = named.is_some() || size.is_some() || signed.is_some() || longs > 0;
            if started && !QUALIFIERS.contains(&word) && !TYPE_WORDS.contains(&word) {
                break;
            }
            self.next();
            match word {
                "unsigned" | "signed" => signed = Some(word == "signed"),
                "char" => size = Some(1),
                "short" => size = Some(2),
                "int" => size = size.or(Some(4)),
                "long" => longs += 1,
                "bool" | "_Bool" => named = Some(Type::Bool),
                "struct" | "union" | "enum" => {
                    self.word()?;
                    named = Some(if word == "enum" { Type::Int(IntType::unsigned(4)) } else { Type::Opaque });
                }
                "typeof" | "__typeof__" | "__typeof" => named = Some(self.type_of()?),
                _ if QUALIFIERS.contains(&word) => {}
                _ => named = Some(typedef(word, long_size).map_or(Type::Opaque, Type::Int)),
            }
        }
        let size = [size.unwrap_or(4), long_size, 8][longs.min(2)];
        // The kernel is built with an unsigned plain `char`.
        Ok(named.unwrap_or(Type::Int(IntType { size, signed: signed.unwrap_or(size > 1) })))
    }

    /// Applies any `*` that follow to `base`.
    pub(super) fn pointers(&mut self, mut base: Type) -> Type {
        while self.eat("*") {
            base = Type::Pointer(match base {
                Type::Int(ty) => ty,
                Type::Pointer(_) => self.long(),
                Type::Bool | Type::Opaque => IntType::U8,
            });
            while matches!(self.look(0), Token::Word(word) if QUALIFIERS.contains(&word)) {
                self.next();
            }
        }
        base
    }

    fn type_of(&mut self) -> Compiled<Type> {
        self.expect("(")?;
        let ty = if self.at_type(0) {
            self.nested(Self::type_name)?
        } else {
            match self.expression()? {
                Value::Int(int) => int.pointee.map_or(Type::Int(int.ty), Type::Pointer),
                _ => Type::Opaque,
            }
        };
        self.expect(")")?;
        Ok(ty)
    }
}
