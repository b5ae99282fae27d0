//! perf's names for the events that every kernel knows.

use super::attr::{Attr, flag, kind};

/// Indexed by `config`. The first name is the usual one.
const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];

const SOFTWARE: [&[&str]; 12] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &["bpf-output"],
    &["cgroup-switches"],
];

const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
/// For each operation, the suffix for its accesses and for its misses.
const CACHE_COUNTS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// Every name, with its type and config.
pub(crate) fn all() -> impl Iterator<Item = (String, u32, u64)> {
    let plain = |kind, table: &'static [&'static [&str]]| {
        (0..).zip(table).flat_map(move |(config, names)| names.iter().map(move |name| (name.to_string(), kind, config)))
    };
    let caches = (0..).zip(CACHES).flat_map(|(cache, name)| {
        let event = move |(operation, miss): (usize, usize)| {
            let config = cache | (operation as u64) << 8 | (miss as u64) << 16;
            (format!("{name}-{}", CACHE_COUNTS[operation][miss]), kind::CACHE, config)
        };
        (0..3).flat_map(|operation| [(operation, 0), (operation, 1)]).map(event)
    });
    plain(kind::HARDWARE, &HARDWARE).chain(plain(kind::SOFTWARE, &SOFTWARE)).chain(caches)
}

/// A name for an event in a file that stores none.
pub(crate) fn of(attr: &Attr) -> String {
    // The upper half of a hardware event's config picks one kind of core.
    let config =
        if matches!(attr.kind, kind::HARDWARE | kind::CACHE) { attr.config & 0xffff_ffff } else { attr.config };
    let name = match all().find(|event| (event.1, event.2) == (attr.kind, config)) {
        Some((name, ..)) => name,
        None if attr.kind == kind::RAW => format!("r{config:x}"),
        None => format!("type{}-{config:#x}", attr.kind),
    };
    match (attr.flag(flag::EXCLUDE_USER), attr.flag(flag::EXCLUDE_KERNEL)) {
        (false, true) => name + ":u",
        (true, false) => name + ":k",
        _ => name,
    }
}
