//! The counts of `perf stat record`.

use foldhash::HashMap;

use super::facts::Facts;
use crate::perf::bytes::Bytes;
use crate::perf::pipeline::Pipeline;
use crate::profile::Count;

/// A counter: its event's index, its CPU and its thread.
type Key = (usize, Option<u32>, Option<u32>);

#[derive(Default)]
pub(super) struct Counts {
    /// Readings refer to CPUs and threads by their place in these lists.
    pub cpus: Vec<Option<u32>>,
    pub own_cpus: HashMap<usize, Vec<Option<u32>>>,
    threads: Vec<Option<u32>>,
    /// The value and times of each counter so far.
    totals: HashMap<Key, [u64; 3]>,
    /// What the round in progress has added.
    round: Vec<(Key, [u64; 3])>,
    rounds: u64,
    /// Whether perf was asked for one sum over all CPUs and threads, as it is by default.
    summed: bool,
    pub stored: u64,
}

/// A list of CPUs, in any of perf's three encodings. `None` in it stands for any CPU.
pub(super) fn cpu_list(mut body: Bytes) -> Option<Vec<Option<u32>>> {
    let cpu = |number: u16| (number != u16::MAX).then_some(number.into());
    match body.u16()? {
        0 => (0..body.u16()?).map(|_| body.u16().map(cpu)).collect(),
        1 => {
            let (count, size) = (body.u16()?, body.u16()?);
            let bits = 8 * u32::from(size.min(8));
            body.take(if size == 8 { 4 } else { 0 })?;
            let word = |_| if size == 8 { body.u64() } else { body.u32().map(u64::from) };
            let words: Vec<u64> = (0..count.min(1024)).map(word).collect::<Option<_>>()?;
            let is_set = |cpu: &u32| words[(cpu / bits) as usize] >> (cpu % bits) & 1 != 0;
            Some((0..words.len() as u32 * bits).filter(is_set).map(Some).collect())
        }
        2 => {
            let any = (body.take(2)?.rest[0] != 0).then_some(None);
            Some(any.into_iter().chain((body.u16()?..=body.u16()?).filter_map(cpu).map(Some)).collect())
        }
        _ => None,
    }
}

impl Counts {
    pub(super) fn set_threads(&mut self, mut body: Bytes) -> Option<()> {
        let count = body.u64()?;
        let thread = |_| Some(Some(body.take(24)?.u64()? as u32).filter(|&tid| tid != u32::MAX));
        self.threads = (0..count).map(thread).collect::<Option<_>>()?;
        Some(())
    }

    pub(super) fn configure(&mut self, mut body: Bytes) -> Option<()> {
        const GLOBAL_AGGREGATION: (u64, u64) = (0, 1);
        for _ in 0..body.u64()? {
            self.summed |= (body.u64()?, body.u64()?) == GLOBAL_AGGREGATION;
        }
        Some(())
    }

    pub(super) fn add(&mut self, mut body: Bytes, facts: &Facts) -> Option<()> {
        let (id, cpu, thread) = (body.u64()?, body.u32()? as usize, body.u32()? as usize);
        // perf also writes readings of what it never opened: events that the machine lacks, and its own.
        if id == 0 {
            return Some(());
        }
        let event = *facts.ids.get(&id)?;
        let cpu = self.own_cpus.get(&event).unwrap_or(&self.cpus).get(cpu).copied().flatten();
        let key = (event, cpu, self.threads.get(thread).copied().flatten());
        let totals = [body.u64()?, body.u64()?, body.u64()?];
        let before = self.totals.insert(key, totals).unwrap_or_default();
        let added: [u64; 3] = std::array::from_fn(|index| totals[index].saturating_sub(before[index]));
        let key = if self.summed { (event, None, None) } else { key };
        match self.round.last_mut().filter(|last| last.0 == key) {
            Some((_, sum)) => *sum = std::array::from_fn(|index| sum[index].saturating_add(added[index])),
            None => self.round.push((key, added)),
        }
        Some(())
    }

    /// Stores the round that a record ends.
    pub(super) fn end_round(&mut self, mut body: Bytes, facts: &Facts, pipeline: &mut Pipeline) -> Option<()> {
        let (is_final, time) = (body.u64()? == 1, body.u64()?);
        let round = std::mem::take(&mut self.round);
        // After intervals, the last round only repeats the one before.
        if is_final && self.rounds > 0 && round.iter().all(|(_, added)| *added == [0; 3]) {
            return Some(());
        }
        self.rounds += 1;
        pipeline.time = pipeline.time.max(time);
        for ((event, cpu, thread), added) in round {
            self.store(facts.name(event), pipeline.time, cpu, thread, added, pipeline);
        }
        Some(())
    }

    pub(super) fn store(
        &mut self,
        event: String,
        time: u64,
        cpu: Option<u32>,
        thread: Option<u32>,
        count: [u64; 3],
        pipeline: &mut Pipeline,
    ) {
        let [value, enabled, running] = count;
        self.stored += 1;
        pipeline
            .write(move |writer| writer.count(&Count { event: &event, time, cpu, thread, value, enabled, running }));
    }
}
