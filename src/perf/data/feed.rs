//! The kernel's records of a perf.data, on their way to the pipeline.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::HashMap;

use super::counts::Counts;
use super::facts::Facts;
use super::stream::{Held, Sorter};
use crate::limits;
use crate::perf::attr::{Attr, branch, field, flag, kind::TRACEPOINT};
use crate::perf::bytes::Bytes;
use crate::perf::pipeline::{Pipeline, Track};
use crate::perf::record::{Mode, Raw, Record, Sample, Stamp, context, kind};
use crate::profile::EventKind;

const DATA_SOURCE: u64 = 1 << 15;
/// The parts of a sample that are not stored, by their bits in `sample_type`.
const NOT_CARRIED: [(u64, &str); 5] = [
    (field::ADDR | 1 << 19 | 1 << 22, "data addresses"),
    (1 << 14 | DATA_SOURCE | 1 << 24, "memory access sources and weights"),
    (1 << 18, "register values"),
    (1 << 20, "processor traces"),
    (1 << 21, "cgroups"),
];

/// More than a kernel has modules.
const MAX_KERNEL_MAPS: usize = 512;

pub(super) struct Feed {
    pub big_endian: bool,
    pub facts: Rc<RefCell<Facts>>,
    pub pipeline: Pipeline,
    pub counts: Counts,
    pub left_out: BTreeSet<&'static str>,
    /// Whether some samples do not say which CPU took them.
    pub lacks_cpus: bool,
    /// How many records were malformed, and the offset of the first.
    pub malformed: Option<(u64, u64)>,
    sorter: Sorter,
    /// By index in `facts.attrs`, from an event's first sample on.
    tracks: Vec<Option<Track>>,
    /// The last value of each counter that samples carry, by id and, if threads inherit it, thread.
    values: HashMap<(u64, u32), u64>,
    /// The user frames that the kernel sent after their samples, by thread and cookie.
    deferred: HashMap<(u32, u64), Vec<u8>>,
    /// The kernel's mappings, which wait for the first time: that helps to tell whose kernel it is.
    kernel_maps: Option<Vec<(usize, Held)>>,
    /// The totals that perf adds at the end, which repeat what the rings reported.
    stated_lost: u64,
}

impl Feed {
    pub(super) fn new(big_endian: bool, facts: Rc<RefCell<Facts>>, pipeline: Pipeline) -> Self {
        let (counts, left_out, sorter, tracks, values, deferred) = Default::default();
        Self {
            big_endian,
            facts,
            pipeline,
            counts,
            left_out,
            lacks_cpus: false,
            malformed: None,
            sorter,
            tracks,
            values,
            deferred,
            kernel_maps: Some(Vec::new()),
            stated_lost: 0,
        }
    }

    pub(super) fn leave_out(&mut self, what: &'static str) {
        self.left_out.insert(what);
    }

    /// Counts a record as malformed unless it was understood.
    #[inline]
    pub(super) fn check(&mut self, understood: Option<()>, at: u64) {
        if understood.is_none() {
            self.malformed.get_or_insert((0, at)).0 += 1;
        }
    }

    /// A record's event and time.
    #[inline]
    fn place(&mut self, raw: &Raw) -> Option<(usize, u64)> {
        let facts = self.facts.borrow();
        let first = facts.attrs.first()?;
        let has_id = facts.attrs.len() > 1 && (raw.kind == kind::SAMPLE || first.flag(flag::SAMPLE_ID_ALL));
        let event = match first.id_position().filter(|_| has_id).map(|position| raw.id(position)) {
            // The records that perf makes up have no id.
            None | Some(Some(0)) => 0,
            Some(id) => id.and_then(|id| facts.ids.get(&id).copied()).or((raw.kind != kind::SAMPLE).then_some(0))?,
        };
        let stamp = raw.stamp(&facts.attrs[event])?;
        if raw.kind == kind::CALLCHAIN_DEFERRED {
            let mut body = raw.body;
            let (cookie, count) = (body.u64()?, body.u64()?);
            self.deferred.insert((stamp.tid, cookie), body.take_words(count)?.rest.to_vec());
        }
        Some((event, if stamp.time == u64::MAX { 0 } else { stamp.time }))
    }

    #[inline]
    pub(super) fn kernel_record(&mut self, held: Held, at: u64) {
        let Some((raw, (event, time))) = held.raw(self.big_endian).and_then(|raw| Some((raw, self.place(&raw)?)))
        else {
            return self.check(None, at);
        };
        if let Some(maps) = &mut self.kernel_maps {
            if time > 0 || raw.kind == kind::SAMPLE || maps.len() > MAX_KERNEL_MAPS {
                self.facts.borrow_mut().first_time = time;
                self.kernel_maps.take().into_iter().flatten().for_each(|(event, map)| self.deliver(0, event, &map, at));
            } else if matches!(raw.decode(), Some(Record::Mmap(map)) if map.mode == Mode::Kernel) {
                return maps.push((event, held));
            }
        }
        if time == 0 {
            self.deliver(0, event, &held, at)
        } else {
            self.sorter.push(time, event, held)
        }
        if let Some(until) = self.sorter.overflow() {
            self.release(until, at);
        }
    }

    pub(super) fn end_round(&mut self, at: u64) {
        let until = self.sorter.mark();
        self.release(until, at);
    }

    fn release(&mut self, until: u64, at: u64) {
        for (time, event, held) in self.sorter.release(until) {
            self.deliver(time, event as usize, &held, at);
        }
    }

    /// Passes on what still waits.
    pub(super) fn finish(&mut self, at: u64) {
        self.release(u64::MAX, at);
        self.pipeline.record(Stamp::default(), Record::Lost(self.stated_lost.saturating_sub(self.pipeline.lost)));
    }

    #[inline]
    fn deliver(&mut self, time: u64, event: usize, held: &Held, at: u64) {
        let shared = self.facts.clone();
        let facts = shared.borrow();
        let attr = &facts.attrs[event];
        let stamped = |stamp: Stamp| {
            let cpu = if attr.has(field::CPU) { stamp.cpu } else { facts.id_cpus.get(&stamp.id).copied().unwrap_or(0) };
            (u64::from(cpu) < limits::CPUS || cpu == u32::MAX).then_some(Stamp { time, cpu, ..stamp })
        };
        let understood = held.raw(self.big_endian).and_then(|raw| {
            if raw.kind == kind::SAMPLE {
                let sample = raw.sample(attr)?;
                self.lacks_cpus =
                    self.lacks_cpus || !(attr.has(field::CPU) || facts.id_cpus.contains_key(&sample.stamp.id));
                self.sample(&facts, event, Sample { stamp: stamped(sample.stamp)?, ..sample });
                return Some(());
            }
            // The tail of a record that perf makes up may be left uninitialized.
            let stamp = stamped(raw.stamp(attr)?).or((time == 0).then(Stamp::default))?;
            match raw.decode()? {
                Record::LostSamples(count) if time == 0 => self.stated_lost = self.stated_lost.saturating_add(count),
                Record::Other if raw.kind == kind::CALLCHAIN_DEFERRED => {
                    _ = self.deferred.remove(&(stamp.tid, { raw.body }.u64()?))
                }
                record @ Record::Switch { other, .. } => {
                    let is_switch = |format: &super::facts::Format| format.name == "sched_switch";
                    self.pipeline.store_switches(
                        other.is_none()
                            || !(0..facts.attrs.len()).any(|event| facts.format(event).is_some_and(is_switch)),
                    );
                    self.pipeline.record(stamp, record);
                }
                record => self.pipeline.record(stamp, record),
            }
            Some(())
        });
        self.check(understood, at);
    }

    fn add_track(&mut self, facts: &Facts, event: usize) {
        let (attr, format) = (&facts.attrs[event], facts.format(event));
        // With stack copies perf also asks for data addresses and sources, which these events leave empty.
        let is_implied = attr.has(field::STACK_USER) && (attr.measures_cpu() || attr.kind == TRACEPOINT);
        let wanted = if is_implied { !(field::ADDR | DATA_SOURCE) } else { u64::MAX };
        self.left_out.extend(NOT_CARRIED.iter().filter(|(fields, _)| attr.has(fields & wanted)).map(|(_, what)| what));
        if attr.has(field::BRANCH_STACK) && attr.branch_sample_type & branch::CALL_STACK == 0 {
            self.leave_out("branch records");
        }
        let format = format.filter(|_| attr.has(field::RAW)).map(|format| (format.system.clone(), format.text.clone()));
        if attr.has(field::RAW) && format.is_none() {
            self.leave_out(if attr.kind == TRACEPOINT {
                "the fields of tracepoints with no usable format"
            } else {
                "raw data"
            });
        }
        self.pipeline.set_arch(facts.arch(), facts.attrs.iter().any(|attr| attr.has(field::STACK_USER)));
        let kind = if facts.is_cpu_time(event) { EventKind::Cpu } else { EventKind::Other };
        self.tracks.resize(facts.attrs.len(), None);
        self.tracks[event] = Some(self.pipeline.add_event(attr.clone(), &facts.name(event), kind, format));
    }

    #[inline]
    fn sample(&mut self, facts: &Facts, event: usize, mut sample: Sample) {
        if self.tracks.get(event).is_none_or(Option::is_none) {
            self.add_track(facts, event);
        }
        if !sample.counts.rest.is_empty() {
            self.read_counters(facts, &facts.attrs[event], &mut sample);
        }
        let mut sample = sample;
        if !self.deferred.is_empty() {
            let cookie = sample.callchain.words().skip_while(|&word| word != context::USER_DEFERRED).nth(1);
            let frames = cookie.and_then(|cookie| self.deferred.get(&(sample.stamp.tid, cookie)));
            sample.deferred = Bytes::new(frames.map_or(&[], Vec::as_slice), self.big_endian);
        }
        if let Some(track) = &self.tracks[event] {
            self.pipeline.sample(track, &sample);
        }
    }

    /// In leader sampling, a sample carries its group's totals. Its own gives its period, and the others become counts.
    fn read_counters(&mut self, facts: &Facts, attr: &Attr, sample: &mut Sample) {
        let Stamp { tid, time, cpu, .. } = sample.stamp;
        let values: Vec<_> = sample.counts(attr).collect();
        for (position, (id, total)) in values.into_iter().enumerate() {
            let owner = if attr.flag(flag::INHERIT) { tid } else { 0 };
            let added = total.wrapping_sub(self.values.insert((id, owner), total).unwrap_or(0));
            match facts.ids.get(&id) {
                _ if id == sample.stamp.id || position == 0 && sample.stamp.id == 0 => sample.period = added,
                Some(&event) => {
                    let time = self.pipeline.ordered(Stamp { time, cpu, ..Stamp::default() }).time;
                    self.counts.store(
                        facts.name(event),
                        time,
                        Some(cpu).filter(|&cpu| cpu != u32::MAX),
                        Some(tid),
                        [added, 0, 0],
                        &mut self.pipeline,
                    );
                }
                None => {}
            }
        }
    }
}
