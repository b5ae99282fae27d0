//! The arguments of traced functions, named and typed by the kernel's BTF.

use foldhash::HashMap;

use super::kernel::Kernel;
use super::out::Out;
use crate::expr::IntType;
use crate::format::Endian;
use crate::format::until_nul;

const INT: u32 = 1;
const POINTER: u32 = 2;
const ENUM: u32 = 6;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const KINDS: [&str; 20] = [
    "UNKNOWN",
    "INT",
    "PTR",
    "ARRAY",
    "STRUCT",
    "UNION",
    "ENUM",
    "FWD",
    "TYPEDEF",
    "VOLATILE",
    "CONST",
    "RESTRICT",
    "FUNC",
    "FUNC_PROTO",
    "VAR",
    "DATASEC",
    "FLOAT",
    "DECL_TAG",
    "TYPE_TAG",
    "ENUM64",
];

/// An index of the types and functions in a BTF blob.
pub(super) struct Btf {
    endian: Endian,
    types: Vec<u8>,
    strings: Vec<u8>,
    /// Where each type starts, from the one with id 1.
    starts: Vec<u32>,
    /// The id of each function's prototype.
    functions: HashMap<Box<[u8]>, u32>,
}

/// One type's record.
#[derive(Clone, Copy)]
struct Type<'a> {
    btf: &'a Btf,
    start: usize,
}

impl<'a> Type<'a> {
    fn word(self, index: usize) -> u32 {
        let at = self.start + 4 * index;
        self.btf.types.get(at..at + 4).map_or(0, |bytes| self.btf.endian.unsigned(bytes) as u32)
    }

    fn string(self, index: usize) -> &'a [u8] {
        until_nul(self.btf.strings.get(self.word(index) as usize..).unwrap_or_default())
    }

    fn kind(self) -> u32 {
        self.word(1) >> 24 & 0x1f
    }

    /// How many members or parameters follow the first three words.
    fn count(self) -> usize {
        (self.word(1) & 0xffff) as usize
    }

    /// The size of the type, or the id of the type that it refers to.
    fn size_or_target(self) -> u32 {
        self.word(2)
    }

    /// The length of the record, in words.
    fn words(self) -> usize {
        3 + match self.kind() {
            INT | 14 | 17 => 1,
            3 => 3,
            ENUM | PROTOTYPE => 2 * self.count(),
            4 | 5 | 15 | 19 => 3 * self.count(),
            _ => 0,
        }
    }
}

impl Btf {
    pub fn parse(blob: &[u8], endian: Endian) -> Option<Self> {
        let word = |at: usize| Some(endian.unsigned(blob.get(at..at + 4)?) as usize);
        let part = |at: usize| Some(blob.get(word(4)?..)?.get(word(at)?..)?.get(..word(at + 4)?)?.to_vec());
        if endian.unsigned(blob.get(..2)?) != 0xeb9f {
            return None;
        }
        let mut btf =
            Self { endian, types: part(8)?, strings: part(16)?, starts: Vec::new(), functions: HashMap::default() };
        let (mut starts, mut functions, mut start) = (Vec::new(), HashMap::default(), 0);
        while start < btf.types.len() {
            let ty = Type { btf: &btf, start };
            starts.push(start as u32);
            // No kernel symbol is longer than this, and a name that never ends must not be copied for each type.
            let name = btf.strings.get(ty.word(0) as usize..).filter(|_| ty.kind() == FUNCTION);
            if let Some(name) = name.map(|name| until_nul(&name[..name.len().min(512)])) {
                functions.entry(name.into()).or_insert(ty.size_or_target());
            }
            start += 4 * ty.words();
        }
        (btf.starts, btf.functions) = (starts, functions);
        Some(btf)
    }

    fn get(&self, id: u32) -> Option<Type<'_>> {
        Some(Type { btf: self, start: *self.starts.get(id.checked_sub(1)? as usize)? as usize })
    }

    /// A type without its typedefs and qualifiers.
    fn plain(&self, id: u32) -> Option<Type<'_>> {
        let chain = std::iter::successors(self.get(id), |ty| self.get(ty.size_or_target()));
        chain.take(64).find(|ty| !matches!(ty.kind(), 8..=11 | 18))
    }
}

/// Adds the arguments of `function`, given the registers that were saved at its entry.
pub(super) fn arguments(out: &mut Out, kernel: &Kernel, function: &[u8], saved: &[u8]) {
    let mut registers = kernel.longs(saved);
    let prototype = kernel.btf().and_then(|btf| btf.get(*btf.functions.get(function)?));
    let Some(prototype) = prototype.filter(|ty| ty.kind() == PROTOTYPE) else {
        return out.join(registers, b", ", |out, value| out.hex(value, 1));
    };
    for index in 0..prototype.count() {
        out.first(b", ", if index > 0 { 2 } else { 0 });
        let Some(value) = registers.next() else { return out.push(b"...") };
        out.push(prototype.string(3 + 2 * index));
        out.byte(b'=');
        let Some(ty) = prototype.btf.plain(prototype.word(4 + 2 * index)) else {
            out.byte(b'?');
            out.address(value);
            continue;
        };
        // The upper part of a register that holds a narrow integer is undefined.
        let narrowed =
            |signed| IntType::of_size(ty.size_or_target() as usize, signed).map_or(value, |ty| ty.wrap(value));
        match ty.kind() {
            POINTER => out.address(value),
            INT if ty.word(3) >> 24 & 1 != 0 => out.signed(narrowed(true) as i64),
            INT => out.address(narrowed(false)),
            ENUM => out.signed(narrowed(ty.word(1) >> 31 != 0) as i64),
            kind => {
                ["(", KINDS.get(kind as usize).unwrap_or(&KINDS[0]), ")["]
                    .iter()
                    .for_each(|part| out.push(part.as_bytes()));
                out.address(value);
                for _ in 1..ty.size_or_target().div_ceil(kernel.long_size.into()) {
                    out.byte(b':');
                    let Some(value) = registers.next() else { return out.push(b"...]") };
                    out.address(value);
                }
                out.byte(b']');
            }
        }
    }
}
