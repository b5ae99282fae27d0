//! The addresses in ftrace's stacks and probes, and their names from kallsyms and PID_SYMBOLS.

use std::borrow::Cow;

use super::{Profile, Symbols};
use crate::format::id;
use crate::schema::{EventFormat, Field};
use crate::{Trace, limits};

/// The addresses that one event holds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Addresses {
    /// Their process, or nothing for the kernel.
    pub pid: Option<u32>,
    /// From the leaf up.
    pub list: Vec<u64>,
    /// Whether they fill all the room that the event has.
    pub cut: bool,
}

/// What is known of an address.
pub(crate) struct Named<'a> {
    #[cfg_attr(not(any(feature = "export", feature = "arrow")), expect(dead_code))]
    pub address: u64,
    pub function: Option<Cow<'a, str>>,
    pub function_start: u64,
    pub module: Cow<'a, str>,
    /// Where the module's first mapping starts.
    pub base: u64,
}

impl<'a> Named<'a> {
    /// The same text as [`Frame::label`](super::Frame::label).
    #[cfg(any(feature = "export", feature = "arrow"))]
    pub fn label(self) -> Cow<'a, str> {
        self.function
            .unwrap_or_else(|| super::reader::unnamed(&self.module, self.address - self.base, self.address).into())
    }
}

#[derive(Clone)]
enum Holder {
    /// The callers, and their count.
    Kernel(Field, Option<Field>),
    /// The callers, and the process.
    User(Field, Option<Field>),
    Probe(Field),
}

pub(crate) struct AddressNames {
    trace: Trace,
    symbols: Symbols,
    /// By type id, where an event has addresses.
    holders: Vec<Option<Holder>>,
}

impl AddressNames {
    pub fn new(trace: &Trace, profile: &Profile) -> Self {
        let formats = trace.formats();
        let names_users =
            !Profile::is_in(trace) && trace.raw_options().iter().any(|option| option.true_id() == id::PID_SYMBOLS);
        let holder = |format: &EventFormat| {
            let field = |name| format.field(name).cloned();
            match (format.system.as_str(), format.name.as_str()) {
                ("ftrace", "kernel_stack") => Some(Holder::Kernel(field("caller")?, field("size"))),
                ("ftrace", "user_stack") => Some(Holder::User(field("caller")?, field("tgid"))),
                _ => field("__probe_ip").or(field("__probe_func")).map(Holder::Probe),
            }
        };
        let mut holders = vec![None; formats.id_limit()];
        for (id, ..) in
            formats.names().filter(|&(_, system, name)| names_users || (system == "ftrace" && name.ends_with("_stack")))
        {
            holders[usize::from(id)] = formats.get(id).and_then(holder);
        }
        let has_users = holders.iter().flatten().any(|holder| !matches!(holder, Holder::Kernel(..)));
        Self {
            trace: trace.clone(),
            symbols: if has_users { Symbols::read(trace, profile) } else { Symbols::default() },
            holders,
        }
    }

    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// Whether events of this type can hold addresses: they are stacks, or probes in a trace with user symbols.
    #[inline]
    pub fn holds_addresses(&self, type_id: u16) -> bool {
        matches!(self.holders.get(usize::from(type_id)), Some(Some(_)))
    }

    #[inline]
    pub fn is_stack(&self, type_id: u16) -> bool {
        matches!(self.holders.get(usize::from(type_id)), Some(Some(Holder::Kernel(..) | Holder::User(..))))
    }

    /// The addresses of a stack, or that of a probe if it has a name.
    pub fn addresses(&self, type_id: u16, tid: i32, data: &[u8]) -> Option<Addresses> {
        let (pid, callers, count) = match self.holders.get(usize::from(type_id))?.as_ref()? {
            // Old kernels leave the count at 0, and end the list with all ones.
            Holder::Kernel(callers, size) => {
                (None, callers, size.as_ref().map(|size| size.unsigned(data)).filter(|&size| size > 0))
            }
            Holder::User(callers, tgid) => {
                (Some(tgid.as_ref().map_or(tid as u32, |tgid| tgid.unsigned(data) as u32)), callers, None)
            }
            Holder::Probe(address) => {
                let (pid, address) = (self.symbols.process_of(tid as u32), address.unsigned(data));
                return self.symbols.lookup(pid, address).map(|_| Addresses {
                    pid: Some(pid),
                    list: vec![address],
                    cut: false,
                });
            }
        };
        let all_ones = u64::MAX >> (64 - 8 * callers.element_size.clamp(1, 8));
        let all = callers.integers(data).map(|address| address as u64 & all_ones);
        let (room, most) = (all.len(), count.unwrap_or(u64::MAX).min(limits::STACK_DEPTH / 2));
        let list: Vec<_> = all.take_while(|&address| address != 0 && address != all_ones).take(most as usize).collect();
        Some(Addresses { pid, cut: pid.is_some() && list.len() == room, list })
    }

    pub fn name(&self, pid: Option<u32>, address: u64) -> Named<'_> {
        let mut named = Named { address, function: None, function_start: address, module: "".into(), base: 0 };
        if let Some(pid) = pid {
            if let Some((mapping, base)) = self.symbols.mapping(pid, address).zip(self.symbols.file_base(pid, address))
            {
                (named.module, named.base) = (mapping.path.as_str().into(), base);
            }
            if let Some(symbol) = self.symbols.lookup(pid, address) {
                (named.function, named.function_start, named.module) =
                    (Some(symbol.name().into()), symbol.vma_start, symbol.file().into());
            }
        } else if let Some(symbol) = self.trace.kallsyms().lookup(address) {
            named.module = symbol
                .module
                .map_or("[kernel.kallsyms]".into(), |name| format!("[{}]", String::from_utf8_lossy(name)).into());
            (named.function, named.function_start) = (Some(String::from_utf8_lossy(symbol.name)), symbol.address);
        }
        named
    }

    /// What is known of each address that an event holds, from the leaf up.
    #[cfg(any(feature = "export", feature = "arrow"))]
    pub fn frames(&self, type_id: u16, tid: i32, data: &[u8]) -> impl Iterator<Item = Named<'_>> + use<'_> {
        let Addresses { pid, list, .. } = self.addresses(type_id, tid, data).unwrap_or_default();
        list.into_iter().map(move |address| self.name(pid, address))
    }
}
