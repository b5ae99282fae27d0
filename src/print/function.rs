//! The lines of the function tracer, and the indent that shows who called whom.

use foldhash::HashMap;

use super::cache::{Cache, Topic};
use super::kernel::Kernel;
use super::out::Out;
use super::program::Input;
use super::{Style, btf};
use crate::expr::Load;
use crate::limits;
use crate::schema::EventFormat;

/// Adds a function's name for the function tracer or a stack, with `+0x10 ` after it if `offsets`.
pub(super) fn name(out: &mut Out, kernel: &Kernel, address: u64, offsets: bool) -> bool {
    let Some((name, start)) = kernel.symbol(address) else { return false };
    out.push(name);
    if offsets {
        out.byte(b'+');
        out.address(address - start);
        out.byte(b' ');
    }
    true
}

/// Prints `function` or `func_repeats`.
pub(super) struct Function {
    function: Load,
    parent: Load,
    arguments: Option<usize>,
    /// For `func_repeats`: the count, and the two halves of the time since the last call.
    pub repeats: Option<[Load; 3]>,
    pub indents: bool,
    names: Topic,
    show_parent: bool,
    offsets: bool,
}

impl Function {
    pub fn new(event: &EventFormat, kernel: &Kernel, style: &Style) -> Option<Self> {
        let load = |name| kernel.load(event, name);
        Some(Self {
            function: load("ip")?,
            parent: load("parent_ip")?,
            arguments: event.field("args").map(|field| field.offset),
            repeats: (|| Some([load("count")?, load("top_delta_ts")?, load("bottom_delta_ts")?]))(),
            indents: style.function_indent,
            names: Topic::new(),
            show_parent: style.function_parent,
            offsets: style.function_offsets,
        })
    }

    #[inline]
    pub fn write(&self, out: &mut Out, Input { data, kernel, detail: level, .. }: Input<'_>, cache: &mut Cache) {
        let mut show = |out: &mut Out, address| {
            cache.write(out, self.names, address, |out, _| {
                if !name(out, kernel, address, self.offsets) {
                    out.address(address);
                }
            });
        };
        out.blanks(3 * level as usize);
        show(out, self.function.get(data));
        // A call that was traced without its arguments has the same format, and at most padding here.
        if let Some(saved) = self.arguments.and_then(|start| data.get(start..))
            && saved.len() >= 3 * usize::from(kernel.long_size)
            && let Some((name, _)) = kernel.symbol(self.function.get(data))
        {
            out.byte(b'(');
            btf::arguments(out, kernel, name, saved);
            out.byte(b')');
        }
        if self.show_parent {
            out.push(b" <-- ");
            show(out, self.parent.get(data));
        }
    }
}

/// Guesses the depth of each call from the names of the functions before it on its CPU.
#[derive(Default)]
pub(super) struct Indents {
    /// A number for the name at each address of each trace.
    by_address: HashMap<(usize, u64), Option<u32>>,
    by_name: HashMap<Box<[u8]>, u32>,
    /// The latest function at each level, for each CPU.
    levels: Vec<Vec<u32>>,
}

impl Indents {
    fn name(&mut self, trace: usize, kernel: &Kernel, address: u64) -> Option<u32> {
        if let Some(&name) = self.by_address.get(&(trace, address)) {
            return name;
        }
        let next = self.by_name.len() as u32;
        let name = kernel.symbol(address).map(|(name, _)| *self.by_name.entry(name.into()).or_insert(next));
        if self.by_address.len() >= 1 << 18 {
            self.by_address.clear();
        }
        self.by_address.insert((trace, address), name);
        name
    }

    /// The level of a call: that of its parent, if the parent has been seen.
    pub fn level(&mut self, function: &Function, trace: usize, cpu: usize, kernel: &Kernel, data: &[u8]) -> usize {
        let Some(parent) = self.name(trace, kernel, function.parent.get(data)) else { return 0 };
        let child = self.name(trace, kernel, function.function.get(data));
        if self.levels.len() <= cpu {
            self.levels.resize(cpu + 1, Vec::new());
        }
        let levels = &mut self.levels[cpu];
        let found = levels.iter().position(|&name| name == parent);
        let mut place = |level: usize, name: u32| match levels.get_mut(level) {
            Some(slot) => *slot = name,
            None if level <= limits::PRINTF_WIDTH / 3 => levels.push(name),
            None => {}
        };
        if found.is_none() {
            place(0, parent);
        }
        let level = found.unwrap_or(0);
        child.into_iter().for_each(|child| place(level + 1, child));
        level
    }
}
