//! PID_SYMBOLS and PROCMAPS: from a process and an address to a symbol or a mapping.

use std::io::Write;
use std::sync::Arc;

use foldhash::HashMap;

use super::Profile;
use crate::format::{Mapping, RawOption, TraceOption, id};
use crate::schema::{hex_prefix, lines};
use crate::{Error, Result, Trace, limits};

/// One line of PID_SYMBOLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SymbolLine<'a> {
    /// The program or library.
    pub file: &'a str,
    /// The symbol that holds the address.
    pub function: &'a str,
    /// Where that starts in the process: `vma_start`.
    pub start: u64,
    /// The address in the stack: `vma_near`.
    pub near: u64,
}

impl SymbolLine<'_> {
    /// The PID_SYMBOLS option of one process.
    pub fn to_option(pid: u32, mut lines: Vec<Self>) -> RawOption {
        lines.sort_unstable_by_key(|line| line.near);
        let mut data = format!("{pid:x} {}\n", lines.len()).into_bytes();
        for Self { file, function, start, near } in lines {
            [file, function].into_iter().for_each(|name| add_word(&mut data, name));
            // Writing to a vector cannot fail.
            let _ = writeln!(data, "{start:x} {near:x}");
        }
        data.push(0);
        RawOption { id: id::PID_SYMBOLS, data }
    }
}

/// Adds a name as one word and a blank, with octal escapes as in `/proc/mounts`.
fn add_word(out: &mut Vec<u8>, name: &str) {
    let name = if name.is_empty() { "?" } else { name };
    let mut done = 0;
    for (at, special) in name.match_indices(|c: char| c.is_whitespace() || c.is_control() || c == '\\') {
        out.extend_from_slice(&name.as_bytes()[done..at]);
        out.extend(
            special.bytes().flat_map(|byte| [b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)]),
        );
        done = at + special.len();
    }
    out.extend_from_slice(&name.as_bytes()[done..]);
    out.push(b' ');
}

fn unescape(mut word: &[u8]) -> String {
    let mut name = Vec::with_capacity(word.len());
    loop {
        word = match word {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                name.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                name.push(*byte);
                rest
            }
            [] => return String::from_utf8_lossy_owned(name),
        };
    }
}

/// What a look-up finds.
#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    /// Where the function starts in the process.
    pub vma_start: u64,
    /// The address that was looked up.
    pub vma_near: u64,
    function: &'a Function,
}

impl<'a> Symbol<'a> {
    /// The program or library.
    #[inline]
    pub fn file(&self) -> &'a str {
        &self.function.file
    }

    /// The function that holds the address, not one that is inlined there.
    #[inline]
    pub fn name(&self) -> &'a str {
        &self.function.name
    }
}

impl std::fmt::Debug for Symbol<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} {:x} {:x}", self.file(), self.name(), self.vma_start, self.vma_near)
    }
}

struct Function {
    start: u64,
    file: Arc<str>,
    name: Arc<str>,
}

impl Function {
    #[inline]
    fn at(&self, address: u64) -> Symbol<'_> {
        Symbol { vma_start: self.start, vma_near: address, function: self }
    }
}

/// A process and an address. It is packed, so that with the place of its function it takes 16 bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(Rust, packed(4))]
struct Key(u32, u64);

/// What an address held from each time on.
type History = Vec<(u64, Option<Function>)>;

/// The symbols and mappings of a trace's processes. A look-up is one hash probe, and allocates nothing.
#[derive(Default)]
pub struct Symbols {
    functions: Vec<Function>,
    /// Places in `functions`.
    entries: HashMap<Key, u32>,
    /// For each address that held several things in turn.
    histories: HashMap<(u32, u64), History>,
    /// For each process, its mappings by start.
    mappings: HashMap<u32, Vec<Mapping>>,
    /// The process of each thread that is known.
    processes: HashMap<u32, u32>,
}

impl Symbols {
    /// Reads a trace's PID_SYMBOLS and PROCMAPS. With its [`Profile`], look-ups can be by time and by thread too.
    pub fn read(trace: &Trace, profile: &Profile) -> Self {
        let mut symbols = Self::default();
        for option in trace.options_with(&[id::PID_SYMBOLS, id::PROCMAPS]) {
            match option {
                TraceOption::PidSymbols(text) => {
                    trace.tolerate(symbols.add(text).map_err(|error| error.in_section("PID_SYMBOLS")));
                }
                TraceOption::ProcMaps(maps) => symbols.mappings.entry(maps.pid).or_default().extend(maps.mappings),
                _ => {}
            }
        }
        symbols.mappings.values_mut().for_each(|mappings| mappings.sort_by_key(|mapping| mapping.start));
        let mut known = HashMap::default();
        for (pid, time, frame) in profile.reused_addresses() {
            let mut name = |name| Arc::clone(known.entry(name).or_insert_with(|| Arc::from(name)));
            let entry = frame.function.map(|function| Function {
                start: frame.function_start,
                file: name(frame.module.path.as_str()),
                name: name(function),
            });
            symbols.histories.entry((pid, frame.address)).or_default().push((time, entry));
        }
        symbols.processes = profile.threads().map(|(_, pid, tid, _)| (tid, pid)).collect();
        symbols
    }

    /// Adds the text of one PID_SYMBOLS option. A bad line is an error, and costs only itself.
    pub fn add(&mut self, text: &[u8]) -> Result<()> {
        let malformed = |number: usize| Error::damaged(format!("line {number} is malformed"));
        let hex = |word: &[u8]| hex_prefix(word).filter(|&(_, digits)| digits == word.len()).map(|(value, _)| value);
        let mut lines = lines(text);
        let head = lines.next().and_then(|line| {
            let (pid, count) = str::from_utf8(line).ok()?.split_once(' ')?;
            Some((u32::from_str_radix(pid, 16).ok()?, count.parse::<usize>().ok()?))
        });
        let (pid, count) = head.ok_or_else(|| malformed(1))?;
        limits::check("symbols", (self.entries.len() as u64).saturating_add(count as u64), limits::TABLE_ENTRIES)?;
        self.entries.reserve(count.min(text.len() / 8));
        let (mut known, mut previous, mut seen, mut first_bad) = (HashMap::default(), None, 0, None);
        for line in lines.take(count + 1) {
            seen += 1;
            let mut words = line.splitn(4, |&byte| byte == b' ');
            let mut parse = || Some((words.next()?, words.next()?, hex(words.next()?)?, hex(words.next()?)?));
            let Some((file, function, start, near)) = parse() else {
                first_bad.get_or_insert(seen + 1);
                continue;
            };
            // The lines are sorted by address, so those of a function are together.
            if previous.replace((start, function, file)) != previous {
                let mut name = |word| Arc::clone(known.entry(word).or_insert_with(|| Arc::from(unescape(word))));
                self.functions.push(Function { start, file: name(file), name: name(function) });
            }
            self.entries.insert(Key(pid, near), self.functions.len() as u32 - 1);
        }
        first_bad.map_or(Ok(()), |number| Err(malformed(number)))?;
        if seen != count {
            return Err(Error::damaged(format!("process {pid} does not have the {count} lines that are announced")));
        }
        Ok(())
    }

    /// The symbol of an address that is in one of the process's stacks. If the address was reused, its last.
    #[inline]
    pub fn lookup(&self, pid: u32, address: u64) -> Option<Symbol<'_>> {
        self.entries.get(&Key(pid, address)).map(|&place| self.functions[place as usize].at(address))
    }

    /// The symbol that the address had at a time, by the last sample that saw it then.
    pub fn lookup_at(&self, pid: u32, address: u64, time: u64) -> Option<Symbol<'_>> {
        let Some(history) = self.histories.get(&(pid, address)) else { return self.lookup(pid, address) };
        let (_, entry) = &history[history.partition_point(|held| held.0 <= time).saturating_sub(1)];
        entry.as_ref().map(|function| function.at(address))
    }

    /// For an address that held several things in turn: when each was first seen, and its symbol. Otherwise nothing.
    pub fn history(&self, pid: u32, address: u64) -> impl Iterator<Item = (u64, Option<Symbol<'_>>)> {
        let history = self.histories.get(&(pid, address)).into_iter().flatten();
        history.map(move |(time, entry)| (*time, entry.as_ref().map(|function| function.at(address))))
    }

    /// The mapping that holds an address.
    pub fn mapping(&self, pid: u32, address: u64) -> Option<&Mapping> {
        let mappings = self.mappings.get(&pid)?;
        mappings[..mappings.partition_point(|mapping| mapping.start <= address)]
            .last()
            .filter(|mapping| address < mapping.end)
    }

    /// Where the mappings of the file at an address start. PROCMAPS has no file offsets, so this stands for offset 0.
    pub fn file_base(&self, pid: u32, address: u64) -> Option<u64> {
        let (own, all) = (self.mapping(pid, address)?, self.mappings.get(&pid)?);
        let up_to_own = &all[..all.partition_point(|mapping| mapping.start <= own.start)];
        up_to_own.iter().rev().take(16).take_while(|mapping| mapping.path == own.path).last().map(|first| first.start)
    }

    /// The process of a thread; for one that is not known, its own id.
    pub fn process_of(&self, tid: u32) -> u32 {
        self.processes.get(&tid).copied().unwrap_or(tid)
    }

    /// The processes that have symbols or mappings, in order.
    pub fn processes(&self) -> Vec<u32> {
        let all = self.entries.keys().map(|key| key.0).chain(self.mappings.keys().copied());
        all.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// The number of addresses that have a symbol.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether no address has a symbol.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}
