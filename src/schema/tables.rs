//! The text tables: kernel symbols, printk strings and task names.

use std::ops::Range;

use foldhash::HashMap;

use crate::{Result, limits};

/// The lines of `text`, without their newlines.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    line_ranges(text).map(|range| &text[range])
}

fn line_ranges(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
    ends.map(move |end| std::mem::replace(&mut start, end + 1)..end).filter(|line| !line.is_empty())
}

/// The hexadecimal number that `text` starts with, and the count of its digits.
#[inline]
pub(crate) fn hex_prefix(text: &[u8]) -> Option<(u64, usize)> {
    const DIGITS: [u8; 256] = {
        let (mut table, mut digit) = ([u8::MAX; 256], 0);
        while digit < 16 {
            table[b"0123456789abcdef"[digit] as usize] = digit as u8;
            table[b"0123456789ABCDEF"[digit] as usize] = digit as u8;
            digit += 1;
        }
        table
    };
    let digits = text.iter().take(16).map(|&byte| DIGITS[usize::from(byte)]).take_while(|&digit| digit < 16);
    let (value, count) = digits.fold((0, 0), |(value, count), digit| (value << 4 | u64::from(digit), count + 1));
    (count > 0).then_some((value, count))
}

/// A place in a table's text. Sections are limited to far less than 4 GiB.
type Span = Range<u32>;

fn span(range: Range<usize>) -> Span {
    range.start as u32..range.end as u32
}

/// The same for a name, which is cut at the limit.
fn label(range: Range<usize>) -> Span {
    span(range.start..range.end.min(range.start + limits::LABEL_BYTES))
}

fn slice<'a>(text: &'a [u8], span: &Span) -> &'a [u8] {
    &text[span.start as usize..span.end as usize]
}

fn check_lines(what: &str, text: &[u8]) -> Result<usize> {
    let count = memchr::memchr_iter(b'\n', text).count();
    limits::check(what, count as u64, limits::TABLE_ENTRIES).map(|()| count)
}

/// A symbol of the kernel or of a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelSymbol<'a> {
    /// Its name.
    pub name: &'a [u8],
    /// Its module, without the brackets.
    pub module: Option<&'a [u8]>,
    /// Its first address.
    pub address: u64,
    /// The distance to the next symbol; 0 for the highest.
    pub size: u64,
}

/// The kernel's symbols, as in `/proc/kallsyms`.
#[derive(Default)]
pub struct Kallsyms {
    text: Vec<u8>,
    /// Sorted by address; the span holds the name and what follows it.
    symbols: Vec<(u64, Span)>,
}

impl Kallsyms {
    /// Parses lines of `hexaddress type name [module]`.
    ///
    /// Absolute symbols, Arm's `$` markers and addresses that the kernel hid as zero are left out.
    pub fn parse(text: Vec<u8>) -> Result<Self> {
        let mut symbols = Vec::with_capacity(check_lines("kernel symbols", &text)?);
        symbols.extend(line_ranges(&text).filter_map(|line| {
            let (address, digits) = hex_prefix(&text[line.clone()])?;
            let [b' ', kind, b' ', first, ..] = text[line.start + digits..line.end] else { return None };
            let wanted = address != 0 && !matches!(kind, b'a' | b'A') && first != b'$';
            wanted.then(|| (address, label(line.start + digits + 3..line.end)))
        }));
        symbols.sort_by_key(|symbol| symbol.0);
        Ok(Self { text, symbols })
    }

    fn symbol(&self, index: usize) -> KernelSymbol<'_> {
        let (address, span) = &self.symbols[index];
        let mut words = slice(&self.text, span).split(u8::is_ascii_whitespace);
        let name = words.next().unwrap_or_default();
        let module = words.find_map(|word| word.strip_circumfix(b"[", b"]"));
        let later = &self.symbols[index + 1..];
        let aliases = if later.first().is_some_and(|next| next.0 == *address) {
            later.partition_point(|next| next.0 == *address)
        } else {
            0
        };
        KernelSymbol { name, module, address: *address, size: later.get(aliases).map_or(0, |next| next.0 - address) }
    }

    /// The nearest symbol at or below `address`; of several at one address, the first, as in the kernel.
    ///
    /// The highest symbol has no known end, and matches only its own address.
    pub fn lookup(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let after = self.symbols.partition_point(|symbol| symbol.0 <= address);
        let start = self.symbols[..after].last()?.0;
        let first = self.symbols[..after].partition_point(|symbol| symbol.0 < start);
        (after < self.symbols.len() || start == address).then(|| self.symbol(first))
    }

    /// The same, but of several symbols at exactly `address`, the one that trace-cmd shows.
    ///
    /// That is the first one that a binary search meets, in a table that has each address's symbols in reverse.
    pub(crate) fn lookup_like_trace_cmd(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let (mut low, mut high) = (0, self.symbols.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.symbols[middle].0.cmp(&address) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => {
                    let first = low + self.symbols[low..middle].partition_point(|symbol| symbol.0 < address);
                    let end = middle + self.symbols[middle..high].partition_point(|symbol| symbol.0 == address);
                    return Some(self.symbol(first + (end - 1 - middle)));
                }
            }
        }
        self.lookup(address)
    }

    /// The lowest symbol of that name. This searches the whole table.
    pub fn find(&self, name: &[u8]) -> Option<KernelSymbol<'_>> {
        let candidates = (0..self.symbols.len()).filter(|&at| slice(&self.text, &self.symbols[at].1).starts_with(name));
        candidates.map(|at| self.symbol(at)).find(|symbol| symbol.name == name)
    }

    /// Every symbol, by address.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = KernelSymbol<'_>> {
        (0..self.symbols.len()).map(|index| self.symbol(index))
    }
}

/// The kernel's constant strings, by address.
#[derive(Default)]
pub struct Printk {
    text: Vec<u8>,
    strings: HashMap<u64, Span>,
}

impl Printk {
    /// Parses lines of `0xaddress : "text"`.
    pub fn parse(text: Vec<u8>) -> Result<Self> {
        check_lines("printk strings", &text)?;
        let entry = |line: Range<usize>| {
            let (address, digits) = hex_prefix(text[line.clone()].strip_prefix(b"0x")?)?;
            let quoted = text[line.start + 2 + digits..line.end].strip_prefix(b" : ")?;
            let unopened = quoted.trim_prefix(b"\"");
            let start = line.end - unopened.len();
            Some((address, span(start..start + unopened.trim_suffix(b"\"").trim_suffix(b"\\n").len())))
        };
        let strings = line_ranges(&text).filter_map(entry).collect();
        Ok(Self { text, strings })
    }

    /// The string at exactly `address`, without its quotes and one final `\n`. Other escapes stay as written.
    #[inline]
    pub fn get(&self, address: u64) -> Option<&[u8]> {
        self.strings.get(&address).map(|span| slice(&self.text, span))
    }

    /// Every address and its string, in no order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u64, &[u8])> {
        self.strings.iter().map(|(&address, span)| (address, slice(&self.text, span)))
    }
}

/// The saved names of tasks, by thread id.
#[derive(Default)]
pub struct Cmdlines {
    text: Vec<u8>,
    names: HashMap<i32, Span>,
}

impl Cmdlines {
    /// Parses lines of `pid name`. Of two lines for one pid, the later stays.
    pub fn parse(text: Vec<u8>) -> Result<Self> {
        check_lines("task names", &text)?;
        let entry = |line: Range<usize>| {
            let blank = line.start + memchr::memchr(b' ', &text[line.clone()])?;
            let pid = str::from_utf8(&text[line.start..blank]).ok()?.parse().ok()?;
            Some((pid, label(blank + 1..line.end)))
        };
        let names = line_ranges(&text).filter_map(entry).collect();
        Ok(Self { text, names })
    }

    /// The name of a thread.
    #[inline]
    pub fn get(&self, pid: i32) -> Option<&[u8]> {
        self.names.get(&pid).map(|span| slice(&self.text, span))
    }

    /// Every thread and its name, in no order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (i32, &[u8])> {
        self.names.iter().map(|(&pid, span)| (pid, slice(&self.text, span)))
    }
}
