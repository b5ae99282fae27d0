//! The performance monitoring units that the kernel describes in sysfs.

use std::fs;
use std::sync::LazyLock;

use super::{Event, system};
use crate::perf::attr::kind;
use crate::{Error, Result};

const ROOT: &str = "/sys/bus/event_source/devices";

fn units() -> Vec<String> {
    let entries = fs::read_dir(ROOT).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

fn unit_type(unit: &str) -> Option<u32> {
    system::read(format!("{ROOT}/{unit}/type"))?.parse().ok()
}

/// An event of `unit` with no terms yet.
pub(super) fn event(unit: &str) -> Result<Event> {
    let unknown = || Error::invalid(format!("this machine has no PMU '{unit}'; it has {}", units().join(", ")));
    Ok(Event::new(unit, unit_type(unit).ok_or_else(unknown)?, 0))
}

/// An event that some unit lists by name.
pub(super) fn alias(name: &str) -> Option<Event> {
    let lists = |unit: &String| system::read(format!("{ROOT}/{unit}/events/{name}")).is_some();
    let unit = units().into_iter().find(lists)?;
    let mut event = event(&unit).ok()?;
    apply(&unit, name, &mut event.config).ok().map(|()| event)
}

pub(super) fn number(text: &str) -> Result<u64> {
    let parsed = text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
    parsed.map_err(|_| Error::invalid(format!("'{text}' is not a number")))
}

/// Sets the bits of `config` that a term such as `umask=0x1`, or the name of one of the unit's events, stands for.
pub(super) fn apply(unit: &str, term: &str, config: &mut [u64; 3]) -> Result<()> {
    let listed = system::read(format!("{ROOT}/{unit}/events/{term}"));
    for term in listed.as_deref().unwrap_or(term).split(',') {
        let (key, value) = term.split_once('=').unwrap_or((term, "1"));
        let format = system::read(format!("{ROOT}/{unit}/format/{key}")).unwrap_or_else(|| format!("{key}:0-63"));
        let bad =
            || Error::invalid(format!("{unit} has no term '{key}', or {value} does not fit it; see {ROOT}/{unit}"));
        place(&format, number(value)?, config).ok_or_else(bad)?;
    }
    Ok(())
}

/// Spreads `value` over the bits that a format such as `config:0-7,32-35` lists.
fn place(format: &str, mut value: u64, config: &mut [u64; 3]) -> Option<()> {
    let (word, bits) = format.split_once(':')?;
    let word = &mut config[["config", "config1", "config2"].iter().position(|name| *name == word)?];
    for bit in system::parse_cpus(bits).ok()? {
        *word = *word & !1u64.checked_shl(bit)? | (value & 1) << bit;
        value >>= 1;
    }
    (value == 0).then_some(())
}

/// The configs to open for an event on one CPU or on all. Where there are several kinds of core, each has its own
/// unit, and a generic hardware event must name one.
pub(super) fn configs(event: &Event, cpu: Option<u32>) -> Vec<u64> {
    static CORES: LazyLock<Vec<(u32, Vec<u32>)>> = LazyLock::new(|| {
        let cpus = |unit: &str| system::parse_cpus(&system::read(format!("{ROOT}/{unit}/cpus"))?).ok();
        units().iter().filter_map(|unit| Some((unit_type(unit)?, cpus(unit)?))).collect()
    });
    if !matches!(event.kind, kind::HARDWARE | kind::CACHE) || CORES.len() < 2 {
        return vec![event.config[0]];
    }
    let cores = CORES.iter().filter(|(_, cpus)| cpu.is_none_or(|cpu| cpus.contains(&cpu)));
    cores.map(|(unit, _)| event.config[0] | u64::from(*unit) << 32).collect()
}

/// Whether an event can be counted on `cpu`. A unit that a whole socket shares lists one CPU to count it on.
pub(super) fn counts_on(event: &Event, cpu: u32) -> bool {
    static MASKS: LazyLock<Vec<(u32, Vec<u32>)>> = LazyLock::new(|| {
        let list =
            |unit: &str| ["cpumask", "cpus"].iter().find_map(|file| system::read(format!("{ROOT}/{unit}/{file}")));
        units().iter().filter_map(|unit| Some((unit_type(unit)?, system::parse_cpus(&list(unit)?).ok()?))).collect()
    });
    MASKS.iter().all(|(unit, cpus)| *unit != event.kind || cpus.contains(&cpu))
}

#[cfg(test)]
mod tests {
    use super::place;

    #[test]
    fn a_value_is_spread_over_its_bit_ranges() {
        let mut config = [0; 3];
        assert_eq!(place("config:0-7,32-35", 0x1c2, &mut config), Some(()));
        assert_eq!(place("config1:23", 1, &mut config), Some(()));
        assert_eq!(config, [0x1_0000_00c2, 1 << 23, 0]);
        assert_eq!(place("config:8-15", 0x100, &mut config), None);
    }
}
