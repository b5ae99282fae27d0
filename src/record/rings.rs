//! Two rings for each CPU, read together in time order.
//!
//! Samples have one ring. Mappings, names, forks and exits have the other, so that a flood of samples cannot push
//! them out, and so that each wakes the reader at once, while the process is still there to be looked at.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use perf_event_open_sys::bindings::perf_event_attr;

use super::sys::{Descriptor, Ring};
use super::{Event, refusal, system};
use crate::perf::attr::field;
use crate::perf::bytes::Bytes;
use crate::perf::record::{Raw, kind};
use crate::{Error, ErrorKind, Result};

/// A record about a task is never longer than this, so a ring with less room may have dropped one.
const LONGEST_TASK_RECORD: usize = 4096 + 256;

/// Gives an attr the fields and the clock that all records in these rings share.
pub(super) fn stamped(mut attr: perf_event_attr) -> perf_event_attr {
    attr.sample_type |= field::IDENTIFIER | field::IP | field::TID | field::TIME | field::CPU;
    attr.set_sample_id_all(1);
    attr.set_use_clockid(1);
    attr.clockid = libc::CLOCK_MONOTONIC;
    attr
}

/// Which of a CPU's rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    Tasks,
    Samples,
}

pub(super) struct Rings {
    pub cpus: Vec<u32>,
    /// The size of each sample ring.
    pub size: usize,
    /// For each CPU, its task ring and then its sample ring.
    rings: Vec<Ring>,
    /// Holds a record that wraps.
    scratch: Vec<u8>,
}

/// What [`Rings::drain`] finds.
pub(super) enum Found<'a> {
    Record(Lane, Raw<'a>),
    /// A task ring filled up at about this point.
    Overflow,
}

impl Rings {
    /// Maps sample rings of `wanted` bytes, or the largest that the limit on locked memory allows. Unless `prompt`,
    /// they wake the reader only when partly full.
    pub(super) fn new(cpus: &[u32], wanted: usize, prompt: bool) -> Result<Self> {
        const K: usize = 1024;
        let halves = std::iter::successors(Some(wanted), |size| Some(size / 2)).take_while(|&size| size >= 512 * K);
        let tight =
            [(512, 16), (256, 128), (128, 64), (64, 32), (32, 16)].map(|(samples, tasks)| (samples * K, tasks * K));
        for (size, tasks) in halves.map(|size| (size, (size / 8).min(256 * K))).chain(tight) {
            match Self::map(cpus, size, tasks, prompt) {
                Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {}
                Err(error) => return Err(Error::io("cannot map a perf ring", error)),
                Ok(rings) => return rings,
            }
        }
        let needed = 600 * cpus.len();
        let message = format!(
            "the rings need {needed} KiB of locked memory, and other recordings or the limit leave less; \
             raise it with `ulimit -l {needed}` or `sysctl kernel.perf_event_mlock_kb`"
        );
        Err(Error::new(ErrorKind::Limit, message))
    }

    /// The outer error is from mapping, and the inner one from opening.
    fn map(cpus: &[u32], size: usize, tasks: usize, prompt: bool) -> io::Result<Result<Self>> {
        let mut rings = Self { cpus: Vec::new(), size, rings: Vec::new(), scratch: Vec::new() };
        // Each ring belongs to an idle event of our own, so it outlives whichever threads write to it.
        let (owner, us) = (Event::dummy().user_only(), std::process::id());
        'cpus: for &cpu in cpus {
            for (size, watermark) in [(tasks, 1), (size, if prompt { 1 } else { size / 8 })] {
                let mut attr = stamped(owner.attr());
                attr.set_watermark(1);
                attr.wakeup_watermark = watermark as u32;
                match Descriptor::open(&attr, Some(us), Some(cpu), None) {
                    Ok(descriptor) => rings.rings.push(Ring::map(descriptor, size)?),
                    Err(error) if error.raw_os_error() == Some(libc::ENODEV) && !system::is_online(cpu) => {
                        rings.rings.truncate(2 * rings.cpus.len());
                        continue 'cpus;
                    }
                    Err(error) => return Ok(Err(refusal::explain(error, &owner, Some(us)))),
                }
            }
            rings.cpus.push(cpu);
        }
        Ok(Ok(rings))
    }

    /// The event to redirect to, for the CPU at `index` in `cpus`.
    pub(super) fn owner(&self, index: usize, lane: Lane) -> &Descriptor {
        self.rings[2 * index + lane as usize].owner()
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(|ring| ring.owner().as_fd())
    }

    /// Whether a sample ring may have dropped records that it has not reported.
    pub(super) fn may_owe_loss(&self) -> bool {
        self.rings.iter().skip(Lane::Samples as usize).step_by(2).any(Ring::may_owe_loss)
    }

    /// Passes on every record made so far, in time order and in place, and returns the time that they reach.
    ///
    /// A mapping's record is in its ring before any code in it can run. So once the clock has been read, every
    /// record that an earlier sample depends on is there to be found, whichever CPU made it.
    pub(super) fn drain(&mut self, mut visit: impl FnMut(Found)) -> u64 {
        let until = system::now();
        let mut next = BinaryHeap::new();
        let mut full = Vec::new();
        for (index, ring) in self.rings.iter_mut().enumerate() {
            if ring.refresh() < LONGEST_TASK_RECORD && index % 2 == 0 {
                full.push(index);
            }
            next.extend(peek(ring).map(|(time, _)| Reverse((time, index))));
        }
        while let Some(Reverse((_, index))) = next.pop().filter(|first| first.0.0 <= until) {
            let ring = &mut self.rings[index];
            let lane = if index % 2 == 0 { Lane::Tasks } else { Lane::Samples };
            let turn_ends = next.peek().map_or(until, |other| other.0.0.min(until));
            while let Some((time, len)) = peek(ring) {
                if time > turn_ends {
                    next.push(Reverse((time, index)));
                    break;
                }
                let (first, second) = ring.bytes();
                let bytes = first.get(..len).unwrap_or_else(|| {
                    self.scratch.clear();
                    self.scratch.extend_from_slice(first);
                    self.scratch.extend_from_slice(&second[..len - first.len()]);
                    &self.scratch
                });
                if let Some(raw) = Raw::new(Bytes::native(bytes)) {
                    visit(Found::Record(lane, raw));
                }
                ring.consume(len);
            }
            if full.contains(&index) && peek(ring).is_none() {
                visit(Found::Overflow);
            }
        }
        until
    }
}

/// The time and length of a ring's next record. Records are whole words, so no word is split by the wrap.
#[inline]
fn peek(ring: &Ring) -> Option<(u64, usize)> {
    let (first, second) = ring.bytes();
    let at = |offset: usize| first.get(offset..offset + 8).or_else(|| second.get(offset.checked_sub(first.len())?..));
    let (kind, _, len) = Raw::header(Bytes::native(at(0)?))?;
    // A sample starts with its header, id, ip and thread; any other record ends with the time, CPU and id.
    let time = if kind == kind::SAMPLE { 32 } else { len.checked_sub(24)? };
    (8..=first.len() + second.len()).contains(&len).then_some((Bytes::native(at(time)?).u64()?, len))
}
