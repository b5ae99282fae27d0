//! Kernel symbols in the text form of `/proc/kallsyms`.

use std::io::{BufRead, Read};

/// No kernel function is longer, so a greater distance to the next symbol means that there is a gap.
const MAX_FUNCTION: u64 = 256 << 10;

/// A kernel function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KernelSymbol<'a> {
    pub name: &'a str,
    /// The loadable module that holds it, `bpf` for a BPF program, or nothing for the kernel itself.
    pub module: &'a str,
    pub address: u64,
    pub size: u64,
    pub kind: u8,
}

#[derive(Clone, Copy)]
struct Entry {
    address: u64,
    /// The range of `NAME` or `NAME\t[MODULE]` in the text.
    text: (u32, u32),
    kind: u8,
}

/// A symbol list that is read no further than the look-ups need: the kernel takes far longer to print it than we
/// take to parse it.
pub(crate) struct Kallsyms {
    input: Option<Box<dyn BufRead + Send>>,
    entries: Vec<Entry>,
    text: Vec<u8>,
}

impl Kallsyms {
    pub(crate) fn new(input: impl BufRead + Send + 'static) -> Self {
        Self { input: Some(Box::new(input)), entries: Vec::new(), text: Vec::new() }
    }

    /// Reads until `enough` accepts an entry. The kernel's own symbols come first and in order; the rest are
    /// in no order, so once they start, all are read.
    fn read_until(&mut self, enough: impl Fn(&Entry, &[u8]) -> bool) {
        let Some(input) = &mut self.input else { return };
        let (mut line, mut in_order) = (Vec::new(), true);
        loop {
            line.clear();
            if !matches!(input.take(1024).read_until(b'\n', &mut line), Ok(1..)) || self.text.len() > 1 << 30 {
                break;
            }
            let Some((address, kind, name)) = parse(line.trim_ascii_end()) else { continue };
            let start = self.text.len() as u32;
            self.text.extend_from_slice(name);
            let entry = Entry { address, kind, text: (start, self.text.len() as u32) };
            in_order &= !name.ends_with(b"]") && self.entries.last().is_none_or(|last| last.address <= address);
            self.entries.push(entry);
            if in_order && enough(&entry, name) {
                return;
            }
        }
        self.input = None;
        self.entries.sort_by_key(|entry| entry.address);
    }

    fn text(&self, entry: &Entry) -> &str {
        str::from_utf8(&self.text[entry.text.0 as usize..entry.text.1 as usize]).unwrap_or_default()
    }

    /// The address of one of the kernel's own symbols.
    pub(crate) fn address_of(&mut self, name: &str) -> Option<u64> {
        let find = |this: &Self| this.entries.iter().find(|entry| this.text(entry) == name).map(|entry| entry.address);
        find(self).or_else(|| {
            self.read_until(|_, found| found == name.as_bytes());
            find(self)
        })
    }

    pub(crate) fn find(&mut self, address: u64) -> Option<KernelSymbol<'_>> {
        // On some machines modules lie below the kernel.
        let first = self.entries.first().map(|entry| entry.address);
        if self.entries.last().is_none_or(|last| last.address <= address) {
            self.read_until(|entry, _| entry.address > address);
        }
        if first.or(self.entries.first().map(|entry| entry.address)).is_some_and(|first| address < first) {
            self.read_until(|_, _| false);
        }
        let after = self.entries.partition_point(|entry| entry.address <= address);
        let start = self.entries[..after].last()?.address;
        let aliases = self.entries[..after].iter().rev().take_while(|entry| entry.address == start);
        let is_end = |name: &str| name.starts_with("_e") && name.ends_with("text");
        let code = aliases.filter(|entry| matches!(entry.kind, b't' | b'T' | b'w' | b'W') && !is_end(self.text(entry)));
        // The linker's marks, such as `__sched_text_start`, share an address with the first function after them.
        let is_mark = |name: &str| name.starts_with('_') && (name.ends_with("text") || name.contains("text_"));
        let entry = code.min_by_key(|entry| is_mark(self.text(entry)))?;
        let next = self.entries.get(after).map(|next| next.address - start).filter(|&size| size <= MAX_FUNCTION);
        // The last function before a gap is only trusted to the end of its page.
        let size = next.unwrap_or(4096 - start % 4096);
        let text = self.text(entry);
        let (name, module) = text.split_once(['\t', ' ']).unwrap_or((text, ""));
        let module = module.trim().trim_matches(['[', ']']);
        (address - start < size).then_some(KernelSymbol { name, module, address: start, size, kind: entry.kind })
    }
}

/// `ADDRESS KIND NAME`. Addresses that the kernel hides are zero, and marks such as `$x` are no names.
fn parse(line: &[u8]) -> Option<(u64, u8, &[u8])> {
    let blank = memchr::memchr(b' ', line)?;
    let address =
        line[..blank].iter().try_fold(0u64, |sum, &c| Some(sum << 4 | u64::from((c as char).to_digit(16)?)))?;
    let [_, kind, b' ', name @ ..] = &line[blank..] else { return None };
    (address != 0 && !matches!(kind, b'a' | b'A') && !name.starts_with(b"$")).then_some((address, *kind, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = "\
ffff800080000000 T _stext
ffff800080000000 T first
ffff800080000100 t second
ffff800080000200 T _etext
ffff800080001000 D data
ffff800070000400 t later\t[ext4]
ffff800070000000 t earlier\t[ext4]
";

    fn name(list: &'static str, address: u64) -> Option<String> {
        Kallsyms::new(list.as_bytes()).find(address).map(|symbol| format!("{} {}", symbol.name, symbol.module))
    }

    #[test]
    fn names_code_in_the_kernel_and_in_modules_below_it() {
        assert_eq!(name(LIST, 0xffff_8000_8000_00ff).unwrap(), "first ");
        assert_eq!(name(LIST, 0xffff_8000_8000_0100).unwrap(), "second ");
        assert_eq!(name(LIST, 0xffff_8000_7000_0010).unwrap(), "earlier ext4");
        assert_eq!(name(LIST, 0xffff_8000_7000_0410).unwrap(), "later ext4");
    }

    #[test]
    fn names_nothing_in_gaps_or_data() {
        for address in [0xffff_8000_8000_0200, 0xffff_8000_8000_1008, 0xffff_8000_7000_2000, 0x1000] {
            assert_eq!(name(LIST, address), None, "{address:x}");
        }
    }

    #[test]
    fn names_nothing_from_hidden_addresses() {
        assert_eq!(name("0000000000000000 T first\n0000000000000000 T second\n", 0x10), None);
    }
}
