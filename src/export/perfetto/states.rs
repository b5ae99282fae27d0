//! The states of threads. Perfetto reads their bits by the kernel's release, and the trace names them in its format.

use crate::Trace;
use crate::print::name_tables;
use crate::schema::EventFormat;

/// From the bits of a trace's `prev_state` to those that Perfetto takes for the same letters.
pub(super) struct States {
    named: Vec<(u64, u64)>,
    /// A bit above all the named ones says that the thread was preempted.
    highest: u64,
    preempted: u64,
}

impl States {
    /// Nothing for an event whose format does not name the bits.
    pub fn new(trace: &Trace, format: &EventFormat) -> Option<Self> {
        let table = name_tables(trace, format).into_iter().find(|table| table.field == "prev_state")?;
        let release = assumed_release(trace);
        // Each letter has the bit of its place.
        let (letters, preempted) = match release {
            _ if release >= (4, 14) => ("SDTtXZPI", 0x100),
            _ if release >= (4, 8) => ("SDTtXZxKWPN", 0x1000),
            _ => ("SDTtXZxKWPN", 0x800),
        };
        let bit = |letter: &str| letters.find(letter).filter(|_| letter.len() == 1).map(|place| 1 << place);
        let bits = |letter: &str| match letter {
            "I" => bit("I").or_else(|| Some(bit("D")? | bit("N")?)),
            "x" => bit("x").or_else(|| bit("X")),
            _ => bit(letter),
        };
        let names = table.names.iter().take(u64::BITS as usize);
        let named: Vec<_> = names.map(|(value, letter)| (*value, bits(letter).unwrap_or(0))).collect();
        Some(Self { highest: named.iter().fold(0, |all, (value, _)| all | value), named, preempted })
    }

    #[inline]
    pub fn translate(&self, state: u64) -> u64 {
        let preempted = if state > self.highest { self.preempted } else { 0 };
        self.named.iter().fold(preempted, |all, &(ours, theirs)| all | if state & ours != 0 { theirs } else { 0 })
    }
}

/// The release that Perfetto goes by: the one that we state, or else 4.4.
fn assumed_release(trace: &Trace) -> (u32, u32) {
    let stated = super::uname(trace).filter(|[system, ..]| system == b"Linux").and_then(|[_, release, _]| {
        let mut numbers = str::from_utf8(release).ok()?.split('.');
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    });
    stated.unwrap_or((4, 4))
}
