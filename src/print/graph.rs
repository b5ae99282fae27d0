//! The lines of the function_graph tracer.

use super::cache::{Cache, Topic};
use super::kernel::Kernel;
use super::out::Out;
use super::program::Input;
use super::{ReturnValues, Style, btf};
use crate::expr::Load;
use crate::limits;
use crate::schema::EventFormat;

/// Prints the entries or the exits of functions.
pub(super) struct Graph {
    function: Load,
    depth: Load,
    /// Where an entry's saved arguments start.
    arguments: Option<usize>,
    caller: Option<Load>,
    exit: Exit,
    names: Topic,
    show_depth: bool,
    name_exits: bool,
}

/// The fields of `funcgraph_exit`.
#[derive(Clone, Copy)]
struct Exit {
    id: u16,
    function: Load,
    called: Load,
    returned: Load,
    value: Option<(Load, ReturnValues)>,
}

impl Graph {
    pub fn new(event: &EventFormat, kernel: &Kernel, style: &Style) -> Option<Self> {
        let exit = kernel.trace.formats().find("ftrace:funcgraph_exit").and_then(|exit| {
            let value = kernel.load(exit, "retval").filter(|_| style.return_values != ReturnValues::Hidden);
            Some(Exit {
                id: exit.id,
                function: kernel.load(exit, "func")?,
                called: kernel.load(exit, "calltime")?,
                returned: kernel.load(exit, "rettime")?,
                value: value.map(|value| (value, style.return_values)),
            })
        });
        Some(Self {
            function: kernel.load(event, "func")?,
            depth: kernel.load(event, "depth")?,
            arguments: event.field("args").map(|field| field.offset),
            caller: kernel.load(event, "retaddr"),
            exit: exit?,
            names: Topic::new(),
            show_depth: style.graph_depth,
            name_exits: style.graph_exit_names,
        })
    }

    /// Whether an event of the same task is the exit that belongs to an entry.
    #[inline(always)]
    pub fn is_exit_of(&self, entry: &[u8], id: u16, next: &[u8]) -> bool {
        self.exit.id == id && self.exit.function.get(next) == self.function.get(entry)
    }

    /// Adds an entry: a whole call if its `exit` came next, or else the start of one.
    #[inline]
    pub fn entry(&self, out: &mut Out, input: Input<'_>, exit: Option<&[u8]>, cache: &mut Cache) {
        let Input { data, kernel, .. } = input;
        match exit {
            Some(exit) => self.duration(out, exit),
            None => out.first(b"             |  ", 16),
        }
        let (depth, address) = (self.indent(out, data), self.function.get(data));
        cache.write(out, self.names, address, |out, _| {
            match kernel.symbol(address) {
                Some((name, _)) => out.push(name),
                None => out.hex(address, 1),
            }
            out.byte(b'(');
        });
        if self.arguments.is_none() && self.caller.is_none() && !self.show_depth {
            out.first(if exit.is_some() { b"); " } else { b") {" }, 3 - usize::from(exit.is_some()));
        } else {
            self.details(out, input, depth, exit.is_some());
        }
        if let Some(exit) = exit {
            self.return_value(out, kernel, exit);
        }
    }

    /// What follows the `(` of an entry.
    fn details(&self, out: &mut Out, Input { data, kernel, .. }: Input<'_>, depth: u64, leaf: bool) {
        if let (Some(start), Some((name, _))) = (self.arguments, kernel.symbol(self.function.get(data))) {
            btf::arguments(out, kernel, name, data.get(start..).unwrap_or_default());
        }
        out.byte(b')');
        if leaf {
            out.byte(b';');
            self.depth(out, depth);
        }
        if let Some((caller, _)) = self.caller.and_then(|caller| kernel.symbol(caller.get(data))) {
            [b" /* <-", caller, b" */"].iter().for_each(|part| out.push(part));
        }
        if !leaf {
            out.push(b" {");
            self.depth(out, depth);
        }
    }

    #[inline]
    pub fn exit(&self, out: &mut Out, Input { data, kernel, .. }: Input<'_>, cache: &mut Cache) {
        self.duration(out, data);
        let depth = self.indent(out, data);
        out.byte(b'}');
        if self.name_exits {
            let address = self.function.get(data);
            cache.write(out, self.names, address, |out, _| {
                if let Some((name, _)) = kernel.symbol(address) {
                    [b" /* ", name, b" */"].iter().for_each(|part| out.push(part));
                }
            });
        }
        self.depth(out, depth);
        self.return_value(out, kernel, data);
    }

    #[inline(always)]
    fn indent(&self, out: &mut Out, data: &[u8]) -> u64 {
        let depth = self.depth.get(data);
        out.blanks((2 * (depth as i32).clamp(0, limits::PRINTF_WIDTH as i32 / 2)) as usize);
        depth
    }

    #[inline(always)]
    fn depth(&self, out: &mut Out, depth: u64) {
        if self.show_depth {
            out.push(b" (");
            out.signed(depth as i64);
            out.byte(b')');
        }
    }

    #[inline(always)]
    fn duration(&self, out: &mut Out, data: &[u8]) {
        let time = self.exit.returned.get(data).wrapping_sub(self.exit.called.get(data));
        let level: usize =
            [10_000, 100_000, 1_000_000, 1_000_000_000].iter().map(|&limit| usize::from(time > limit)).sum();
        out.push(&[b" +!#$"[level], b' ']);
        let start = out.len();
        out.decimal(time / 1000);
        if time < 1_000_000_000 {
            out.byte(b'.');
            out.three_digits(time as u32);
        }
        out.first(b" us     ", 4 + 7usize.saturating_sub(out.len() - start));
        out.push(b"|  ");
    }

    #[inline(always)]
    fn return_value(&self, out: &mut Out, kernel: &Kernel, data: &[u8]) {
        let Some((value, style)) = self.exit.value else { return };
        let value = value.get(data);
        let signed = crate::expr::IntType::signed(kernel.long_size).wrap(value) as i64;
        out.push(b" (ret=");
        match style {
            ReturnValues::Decimal => out.signed(signed),
            ReturnValues::Automatic if (-4095..0).contains(&signed) => out.signed(signed),
            _ => out.address(value),
        }
        out.byte(b')');
    }
}
