//! The names that a JIT compiler writes to `/tmp/perf-PID.map`: a line of `START SIZE NAME` for each piece of code.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::limits::NAME_BYTES;

/// A piece of generated code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JitSymbol {
    /// The rest of its line.
    pub name: Box<str>,
    /// Its first address.
    pub start: u64,
    /// Its length in bytes.
    pub size: u64,
}

#[derive(Clone, Copy)]
struct Piece {
    end: u64,
    symbol: u32,
    /// An index into `PerfMap::history`, for what was at these addresses before.
    earlier: Option<u32>,
    /// When the line was written: at or after the first time, and by the second.
    written: (u64, u64),
}

/// The symbols of one process over time. The lines carry no times, so the caller says when each was written, as
/// closely as it knows. While it is unknown which of two names an address had, it has neither.
#[derive(Default)]
pub struct PerfMap {
    symbols: Vec<JitSymbol>,
    /// The latest name of each address, by start. The ranges do not overlap.
    pieces: BTreeMap<u64, Piece>,
    history: Vec<Piece>,
    /// The start of a line whose end has not been written yet.
    partial: Vec<u8>,
}

impl PerfMap {
    /// Takes the next bytes of the file, which were written during `written`. If they are the last in the file,
    /// their last line was written at the end of that time, give or take `slack`.
    pub fn extend(&mut self, bytes: &[u8], written: Range<u64>, slack: Option<u64>) {
        let mut rest = bytes;
        while let Some(end) = memchr::memchr(b'\n', rest) {
            self.keep(&rest[..end]);
            rest = &rest[end + 1..];
            let exact = slack.filter(|_| rest.is_empty()).map(|slack| written.end.saturating_sub(slack));
            self.end_line(exact.unwrap_or(0).max(written.start)..written.end);
        }
        self.keep(rest);
    }

    /// Says that the file has been written anew, so that the next bytes start a line.
    pub fn restart(&mut self) {
        self.partial.clear();
    }

    /// Says that the file can no longer be followed, so that no name in it can be relied on.
    pub fn abandon(&mut self) {
        self.pieces.clear();
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.partial.extend_from_slice(&bytes[..bytes.len().min(NAME_BYTES - self.partial.len())]);
    }

    /// Takes the last line of a finished file, which may lack its newline.
    pub fn end_line(&mut self, written: Range<u64>) {
        if let Some(symbol) = parse(&String::from_utf8_lossy(&self.partial)) {
            self.insert(symbol, (written.start, written.end));
        }
        self.partial.clear();
    }

    fn insert(&mut self, symbol: JitSymbol, written: (u64, u64)) {
        let (start, end) = (symbol.start, symbol.start + symbol.size);
        if self.pieces.get(&start).is_some_and(|old| old.end == end && self.symbols[old.symbol as usize] == symbol) {
            return;
        }
        // One piece covers the new code. It remembers what it replaces only if that is all one symbol; otherwise
        // those addresses have no name before it.
        let (mut replaced, mut count) = (None, 0);
        while let Some((&old_start, &old)) = self.pieces.range(..end).next_back().filter(|(_, old)| old.end > start) {
            self.pieces.remove(&old_start);
            if old.end > end {
                self.pieces.insert(end, old);
            }
            if old_start < start {
                self.pieces.insert(old_start, Piece { end: start, ..old });
            }
            (replaced, count) = (Some(old), count + 1);
        }
        let earlier = replaced.map(|old| {
            self.history.push(if count == 1 { old } else { Piece { end: 0, earlier: None, ..old } });
            self.history.len() as u32 - 1
        });
        self.pieces.insert(start, Piece { end, symbol: self.symbols.len() as u32, earlier, written });
        self.symbols.push(symbol);
    }

    /// What is known of `address` at `time`.
    pub fn find(&self, address: u64, time: u64) -> JitName {
        let Some((_, mut piece)) = self.pieces.range(..=address).next_back().filter(|(_, piece)| address < piece.end)
        else {
            return JitName::NotYet;
        };
        for _ in 0..16 {
            let holds = address >= self.symbols[piece.symbol as usize].start && address < piece.end;
            match piece.earlier {
                _ if !holds => break,
                Some(earlier) if time < piece.written.0 => piece = &self.history[earlier as usize],
                Some(_) if time < piece.written.1 => break,
                _ => return JitName::Known(piece.symbol),
            }
        }
        JitName::Ambiguous
    }

    /// How many symbols there have been.
    pub fn symbol_count(&self) -> usize {
        self.symbols.len()
    }

    /// The symbol that [`find`](Self::find) gave the index of.
    pub fn symbol(&self, index: u32) -> &JitSymbol {
        &self.symbols[index as usize]
    }
}

/// The answer to a look-up in a [`PerfMap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JitName {
    /// The index of the symbol.
    Known(u32),
    /// No line covers the address so far.
    NotYet,
    /// The address has had several names, and it is not known which one held then.
    Ambiguous,
}

fn parse(line: &str) -> Option<JitSymbol> {
    let number = |word: &str| {
        u64::from_str_radix(word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")).unwrap_or(word), 16).ok()
    };
    let (start, rest) = line.trim_start_matches('\u{feff}').trim_start().split_once(char::is_whitespace)?;
    let (size, name) = rest.trim_start().split_once(char::is_whitespace)?;
    let (start, size, name) = (number(start)?, number(size)?, name.trim());
    start.checked_add(size)?;
    (size > 0 && !name.is_empty()).then(|| JitSymbol { name: name.into(), start, size })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(map: &PerfMap, address: u64, time: u64) -> Option<&str> {
        let JitName::Known(index) = map.find(address, time) else { return None };
        Some(&map.symbol(index).name)
    }

    #[test]
    fn reads_lines_as_runtimes_and_editors_write_them() {
        let mut map = PerfMap::default();
        let text =
            "\u{feff}1000 10 JS:*f app.js:1:2\r\n\nnonsense\n0x0000000000002000 0x20 void A.b(int)\n3000\t8\tcut";
        for byte in text.as_bytes().chunks(1) {
            map.extend(byte, 0..0, None);
        }
        assert_eq!(name(&map, 0x100f, 0), Some("JS:*f app.js:1:2"));
        assert_eq!(name(&map, 0x1010, 0), None);
        assert_eq!(name(&map, 0x201f, 0), Some("void A.b(int)"));
        assert_eq!(map.find(0x3000, 0), JitName::NotYet);
        map.end_line(0..0);
        assert_eq!(name(&map, 0x3000, 0), Some("cut"));
    }

    #[test]
    fn a_reused_address_is_named_by_time_or_not_at_all() {
        let mut map = PerfMap::default();
        map.extend(b"1000 100 old\n", 0..10, None);
        map.extend(b"1040 10 new\n", 100..200, None);
        assert_eq!(
            [5, 99, 150, 200].map(|time| name(&map, 0x1044, time)),
            [Some("old"), Some("old"), None, Some("new")]
        );
        assert_eq!([0x1000, 0x1050].map(|address| name(&map, address, 150)), [Some("old"); 2]);
        map.extend(b"1040 10 newer\n", 300..400, Some(5));
        assert_eq!([394, 397, 400].map(|time| name(&map, 0x1044, time)), [Some("new"), None, Some("newer")]);
    }

    #[test]
    fn a_repeated_line_changes_nothing() {
        let mut map = PerfMap::default();
        map.extend(b"1000 10 same\n1000 10 same\n", 0..u64::MAX, None);
        assert_eq!(name(&map, 0x1000, 7), Some("same"));
    }
}
