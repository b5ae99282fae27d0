//! What printing needs to know about the kernel that made a trace.

use std::sync::OnceLock;

use foldhash::HashMap;

use super::btf::Btf;
use super::out::Out;
use crate::expr::{IntType, Load, Scope};
use crate::format::{MetadataView, TraceOption, id};
use crate::profile::{Profile, Symbol, Symbols};
use crate::read::Trace;
use crate::schema::{EventFormat, Field, FieldKind, Kallsyms, hex_prefix, lines};

pub(super) struct Kernel {
    pub trace: Trace,
    pub big_endian: bool,
    pub long_size: u8,
    /// Symbols to use in place of the trace's.
    pub kallsyms: Option<Kallsyms>,
    /// The trace of the guest that each of the host's threads runs.
    guests: HashMap<i32, Trace>,
    /// For events from an earlier boot: where the kernel and each module were, and how far they have moved.
    moves: OnceLock<Vec<(u64, u64)>>,
    blktrace: Option<EventFormat>,
    btf: OnceLock<Option<Btf>>,
    profile: OnceLock<Profile>,
    symbols: OnceLock<Symbols>,
}

impl Kernel {
    pub fn new(trace: &Trace) -> Self {
        Self {
            trace: trace.clone(),
            big_endian: trace.layout().endian == crate::format::Endian::Big,
            long_size: trace.layout().long_size as u8,
            kallsyms: None,
            guests: HashMap::default(),
            moves: OnceLock::new(),
            blktrace: super::blktrace::format(trace),
            btf: OnceLock::new(),
            profile: OnceLock::new(),
            symbols: OnceLock::new(),
        }
    }

    /// Finds this kernel's guests among `traces`.
    pub fn adopt_guests(&mut self, traces: &[Trace]) {
        for option in self.trace.options_with(&[id::GUEST]) {
            if let TraceOption::Guest(guest) = option
                && let Some(trace) = traces.iter().find(|trace| trace.trace_id() == Some(guest.trace_id))
            {
                self.guests.extend(guest.cpus.iter().map(|&(_, pid)| (pid as i32, trace.clone())));
            }
        }
    }

    /// The format with an id: one of the trace's, or that of the blk tracer.
    pub fn format(&self, id: u16) -> Option<&EventFormat> {
        self.trace.formats().get(id).or(self.blktrace.as_ref().filter(|format| format.id == id))
    }

    /// The id, system and name of each such format.
    pub fn format_names(&self) -> impl Iterator<Item = (u16, &str, &str)> {
        self.trace
            .formats()
            .names()
            .chain(self.blktrace.iter().map(|format| (format.id, &*format.system, &*format.name)))
    }

    /// The kernel's `unsigned long`.
    pub fn long(&self) -> IntType {
        IntType::unsigned(self.long_size)
    }

    #[inline]
    pub fn integer(&self, bytes: &[u8]) -> u64 {
        self.trace.layout().endian.unsigned(bytes)
    }

    #[inline]
    pub fn longs<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = u64> + 'a {
        bytes.chunks_exact(self.long_size.into()).map(|long| self.integer(long))
    }

    /// The reader of an integer field, if the event has it.
    pub fn load(&self, event: &EventFormat, name: &str) -> Option<Load> {
        let field = event.field(name).filter(|field| field.kind == FieldKind::Scalar)?;
        Some(Load::new(field.offset, IntType::of_size(field.size, field.signed)?, self.big_endian))
    }

    /// Compiles an expression over these fields.
    pub fn with_scope<T>(&self, fields: &[Field], compile: impl FnOnce(Scope<'_>) -> T) -> T {
        // Each look-up searches the whole table, and no real format names more than a few variables.
        let known = std::cell::RefCell::new(HashMap::<String, Option<u64>>::default());
        let symbol = |name: &str| {
            let mut known = known.borrow_mut();
            let find = || Some(self.kallsyms().find(name.as_bytes())?.address);
            if known.len() < 4 { *known.entry(name.into()).or_insert_with(find) } else { *known.get(name)? }
        };
        compile(Scope {
            fields,
            big_endian: self.big_endian,
            long_size: self.long_size,
            symbol: &symbol,
            hz: &|| self.hz(),
        })
    }

    /// The kernel's `HZ`. No file states it, but the format of a writeback event divides by it.
    fn hz(&self) -> Option<u64> {
        let format = self.trace.formats().find("writeback:writeback_single_inode")?;
        let (_, rest) = str::from_utf8(&format.print_fmt).ok()?.split_once("REC->dirtied_when) / ")?;
        rest.split(',').next()?.parse().ok().filter(|hz| (1..=10_000).contains(hz))
    }

    fn kallsyms(&self) -> &Kallsyms {
        self.kallsyms.as_ref().unwrap_or_else(|| self.trace.kallsyms())
    }

    /// The name and the start of the symbol that holds an address.
    pub fn symbol(&self, address: u64) -> Option<(&[u8], u64)> {
        let moves = self.moves.get_or_init(|| self.moves_since_last_boot());
        let moved = moves[..moves.partition_point(|&(start, _)| start <= address)].last().map_or(0, |&(_, by)| by);
        let symbol = self.kallsyms().lookup_like_trace_cmd(address.wrapping_add(moved))?;
        Some((symbol.name, symbol.address.wrapping_sub(moved)))
    }

    /// Compares `last_boot_info`, whose lines are `ADDRESS [kernel]` or `ADDRESS MODULE`, with the boot that saved it.
    fn moves_since_last_boot(&self) -> Vec<(u64, u64)> {
        let Some(TraceOption::LastBootInfo(text)) = self.trace.options_with(&[id::LAST_BOOT_INFO]).last() else {
            return Vec::new();
        };
        let modules = self.trace.view(id::MODULES_FILE, |view: &mut MetadataView<'_>| Ok(view.rest().to_vec()));
        let loaded = |line| {
            let mut words = <[u8]>::split(line, u8::is_ascii_whitespace);
            Some((words.next()?, hex_prefix(words.find_map(|word| word.strip_prefix(b"0x"))?)?.0))
        };
        let mut now: HashMap<&[u8], u64> = lines(modules.as_deref().unwrap_or_default()).filter_map(loaded).collect();
        now.extend(self.kallsyms().find(b"_text").map(|symbol| (&b"[kernel]"[..], symbol.address)));
        let moved = |line: &[u8]| {
            let (then, digits) = hex_prefix(line)?;
            Some((then, now.get(line[digits..].trim_ascii())?.wrapping_sub(then)))
        };
        let text = text.splitn(2, |&byte| byte == b':').last().unwrap_or_default();
        let mut moves: Vec<_> = lines(text).filter_map(moved).collect();
        moves.sort_unstable();
        moves
    }

    /// Adds ` function+0x10` for an address in the guest that a host thread runs.
    pub fn guest_symbol(&self, out: &mut Out, pid: i32, address: u64) {
        if let Some(symbol) = self.guests.get(&pid).and_then(|guest| guest.kallsyms().lookup(address)) {
            out.byte(b' ');
            out.push(symbol.name);
            if address != symbol.address {
                out.byte(b'+');
                out.address(address - symbol.address);
            }
        }
    }

    /// The constant string at an address.
    pub fn string(&self, address: u64) -> Option<&[u8]> {
        self.trace.printk().get(address)
    }

    /// The saved name of a task. A profile knows the name that it had at each time.
    pub fn task(&self, pid: i32, time: u64) -> Option<&[u8]> {
        if pid == 0 {
            return Some(b"<idle>");
        }
        let named = self.profile().thread_name(pid as u32, self.recorded(time));
        named.map(str::as_bytes).or_else(|| self.trace.cmdlines().get(pid))
    }

    /// The times at which the threads of a profile get their names.
    pub fn rename_times(&self) -> Vec<u64> {
        self.profile()
            .threads()
            .map(|(time, ..)| time.saturating_add_signed(self.trace.clock_settings().offset))
            .collect()
    }

    /// An event's time as a profile's tables have it, without an offset that the user asked for.
    fn recorded(&self, time: u64) -> u64 {
        time.wrapping_sub(self.trace.clock_settings().offset as u64)
    }

    pub fn profile(&self) -> &Profile {
        self.profile.get_or_init(|| Profile::read(&self.trace))
    }

    fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| Symbols::read(&self.trace, self.profile()))
    }

    /// Whether the trace has PID_SYMBOLS.
    pub fn has_user_symbols(&self) -> bool {
        !self.symbols().is_empty()
    }

    /// The symbol at an address of a thread's process.
    pub fn user_symbol(&self, thread: u32, address: u64, time: u64) -> Option<Symbol<'_>> {
        self.symbols().lookup_at(self.symbols().process_of(thread), address, self.recorded(time))
    }

    pub fn btf(&self) -> Option<&Btf> {
        self.btf.get_or_init(|| Btf::parse(self.trace.btf()?, self.trace.layout().endian)).as_ref()
    }
}
