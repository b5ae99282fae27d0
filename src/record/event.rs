//! Events, by the names that perf gives them.

use perf_event_open_sys::bindings::perf_event_attr;

use super::pmu;
use super::tracefs::{self, Tracepoint};
use crate::perf::attr::kind;
use crate::perf::names;
use crate::{Error, Result};

/// Something that the kernel can count or sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    name: String,
    pub(super) kind: u32,
    pub(super) config: [u64; 3],
    /// Whether to include user, kernel and hypervisor mode, if a modifier said.
    pub(super) modes: Option<[bool; 3]>,
    precise: u8,
    /// The `period=` or `freq=` term.
    pub(super) rate: Option<Rate>,
    /// Whether it is in the group of the event before it.
    pub(super) grouped: bool,
    /// A tracepoint's system and its format file.
    pub(super) format: Option<(String, String)>,
}

/// How often to sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rate {
    Period(u64),
    Frequency(u64),
}

impl Event {
    /// Parses a list such as `cycles:u,page-faults,sched:sched_switch,r01c2,cpu/event=0x3c/,{cycles,instructions}`.
    /// A tracepoint's system and name may hold `*`.
    pub fn parse_list(list: &str) -> Result<Vec<Self>> {
        let mut events = Vec::new();
        for item in split(list) {
            let Some((members, modifiers)) = item.strip_prefix('{').and_then(|group| group.rsplit_once('}')) else {
                events.extend(Self::parse(item)?);
                continue;
            };
            let first = events.len();
            for member in split(members) {
                let own = member.ends_with('/') || member.rsplit_once(':').is_some_and(|(_, last)| is_modifiers(last));
                events.extend(Self::parse(&format!("{member}{}", modifiers.trim_start_matches(|c| own && c == ':')))?);
            }
            events.iter_mut().skip(first + 1).for_each(|event| event.grouped = true);
        }
        Ok(events)
    }

    /// The name as it was given, with its modifiers.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it counts nanoseconds: cpu-clock and task-clock do.
    pub fn is_clock(&self) -> bool {
        self.kind == kind::SOFTWARE && self.config[0] <= 1
    }

    pub(super) fn new(name: &str, kind: u32, config: u64) -> Self {
        let config = [config, 0, 0];
        Self { name: name.into(), kind, config, modes: None, precise: 0, rate: None, grouped: false, format: None }
    }

    pub(super) fn cpu_clock() -> Self {
        Self::new("cpu-clock", kind::SOFTWARE, 0)
    }

    pub(super) fn context_switches() -> Self {
        Self::new("context-switches", kind::SOFTWARE, 3)
    }

    /// An event that counts nothing.
    pub(super) fn dummy() -> Self {
        Self::new("dummy", kind::SOFTWARE, 9)
    }

    fn parse(text: &str) -> Result<Vec<Self>> {
        if let Some((unit, (terms, modifiers))) = text.split_once('/').and_then(|(a, b)| Some((a, b.rsplit_once('/')?)))
        {
            let mut event = Self::builtin(unit).map_or_else(|| pmu::event(unit), Ok)?;
            event.name = text.into();
            event.apply_terms(unit, terms)?;
            return Ok(vec![event.modified(modifiers.trim_start_matches(':'))?]);
        }
        let (base, rest) = text.split_once(':').unwrap_or((text, ""));
        if let Some(event) = Self::builtin(base).or_else(|| pmu::alias(base)) {
            return Ok(vec![Self { name: text.into(), ..event }.modified(rest)?]);
        }
        if rest.is_empty() || is_modifiers(rest) {
            let message = format!(
                "unknown event '{base}'; use a name such as cycles, instructions, cpu-clock, task-clock or page-faults, \
                 a tracepoint as SYSTEM:NAME, a raw code as rHEX, or PMU/TERM=VALUE/"
            );
            return Err(Error::invalid(message));
        }
        let (name, modifiers) = rest.split_once(':').unwrap_or((rest, ""));
        let event = |Tracepoint { system, name, id, format }| {
            let event = Self::new(&format!("{system}:{name}"), kind::TRACEPOINT, id);
            Self { format: Some((system, format)), ..event }.modified(modifiers)
        };
        tracefs::find(base, name)?.into_iter().map(event).collect()
    }

    fn builtin(name: &str) -> Option<Self> {
        let named = names::all().find(|event| event.0.eq_ignore_ascii_case(name)).map(|event| (event.1, event.2));
        let raw = || Some((kind::RAW, u64::from_str_radix(name.strip_prefix('r')?.trim_start_matches("0x"), 16).ok()?));
        named.or_else(raw).map(|(kind, config)| Self::new(name, kind, config))
    }

    fn apply_terms(&mut self, unit: &str, terms: &str) -> Result<()> {
        for term in terms.split(',').filter(|term| !term.is_empty()) {
            match term.split_once('=') {
                Some(("name", name)) => self.name = name.into(),
                Some(("period", value)) => self.rate = Some(Rate::Period(pmu::number(value)?.max(1))),
                Some(("freq", value)) => self.rate = Some(Rate::Frequency(pmu::number(value)?.max(1))),
                _ => pmu::apply(unit, term, &mut self.config)?,
            }
        }
        Ok(())
    }

    fn modified(mut self, modifiers: &str) -> Result<Self> {
        if !modifiers.is_empty() && !is_modifiers(modifiers) {
            return Err(Error::invalid(format!("{}: the modifiers are u, k, h and p", self.name)));
        }
        self.modes = Some(['u', 'k', 'h'].map(|mode| modifiers.contains(mode))).filter(|modes| modes.contains(&true));
        self.precise = modifiers.matches('p').count().min(3) as u8;
        Ok(self)
    }

    /// Limits an event with no modifier to user mode, and says so in its name as perf does.
    pub(super) fn user_only(mut self) -> Self {
        if self.modes.is_none() && self.format.is_none() {
            self.modes = Some([true, false, false]);
            self.name += if self.name.ends_with('/') || self.precise > 0 { "u" } else { ":u" };
        }
        self
    }

    /// The attr of a disabled event that does nothing else yet.
    pub(super) fn attr(&self) -> perf_event_attr {
        let mut attr = perf_event_attr { type_: self.kind, config: self.config[0], ..Default::default() };
        attr.size = size_of_val(&attr) as u32;
        (attr.config1, attr.config2) = (self.config[1], self.config[2]);
        let [user, kernel, hypervisor] = self.modes.unwrap_or([true; 3]);
        attr.set_exclude_user((!user).into());
        attr.set_exclude_kernel((!kernel).into());
        attr.set_exclude_hv((!hypervisor).into());
        attr.set_precise_ip(self.precise.into());
        attr.set_disabled(1);
        attr
    }
}

fn is_modifiers(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| "ukhp".contains(c))
}

/// Splits at the commas that are outside `/…/` and `{…}`.
fn split(list: &str) -> impl Iterator<Item = &str> {
    let (mut in_terms, mut in_group) = (false, false);
    let is_end = move |c| {
        in_terms ^= c == '/';
        in_group = c == '{' || in_group && c != '}';
        c == ',' && !in_terms && !in_group
    };
    list.split(is_end).map(str::trim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_have_the_codes_that_perf_shows() {
        let events =
            Event::parse_list("cycles:upp, L1-dcache-load-misses,dTLB-stores,r1a8,cs,faults/period=0x10/k").unwrap();
        let codes: Vec<_> = events.iter().map(|event| (event.kind, event.config[0])).collect();
        assert_eq!(codes, [(0, 0), (3, 0x10000), (3, 0x103), (4, 0x1a8), (1, 3), (1, 2)]);
        let attr = events[0].attr();
        assert_eq!((attr.exclude_user(), attr.exclude_kernel(), attr.exclude_hv(), attr.precise_ip()), (0, 1, 1, 2));
        assert_eq!((events[5].rate, events[5].modes), (Some(Rate::Period(16)), Some([false, true, false])));
    }

    #[test]
    fn a_group_shares_its_modifiers() {
        let events = Event::parse_list("{cycles,instructions:p}:u,faults").unwrap();
        let found: Vec<_> = events.iter().map(|event| (event.name(), event.grouped)).collect();
        assert_eq!(found, [("cycles:u", false), ("instructions:pu", true), ("faults", false)]);
    }

    #[test]
    fn a_mistake_is_named() {
        for (list, word) in [("cylces", "cylces"), ("cycles:z", "modifiers"), ("", "unknown"), ("nope/x=1/", "nope")] {
            assert!(Event::parse_list(list).unwrap_err().to_string().contains(word), "{list}");
        }
    }
}
