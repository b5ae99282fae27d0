//! Cutting a trace by time, count, CPU and instance.

use super::{Part, Target, copy};
use crate::output::Output;
use crate::read::Stream;
use crate::{Error, Events, Result, Trace};

/// How much goes into one file, from each buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The events up to this long after the first, in nanoseconds.
    Time(u64),
    /// This many events.
    Events(u64),
    /// This many pages of each CPU.
    Pages(u64),
}

/// A buffer to keep. The top buffer's name is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kept {
    /// Its name in the input.
    pub name: String,
    /// Its name in the output.
    pub new_name: String,
}

/// What to take from a trace. The default takes it all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The earliest time to take, corrected as [`Event::time`](crate::Event::time) is.
    pub start: Option<u64>,
    /// The latest time to take.
    pub end: Option<u64>,
    /// How much goes into one file.
    pub limit: Option<Limit>,
    /// Whether the limit holds for each CPU by itself.
    pub per_cpu: bool,
    /// The only CPU to take.
    pub cpu: Option<u32>,
    /// The buffers to take; all of them if it is empty.
    pub buffers: Vec<Kept>,
}

/// Writes a selection of a trace to one file after another. Every event goes to exactly one of them.
pub struct Splitter {
    trace: Trace,
    selection: Selection,
    /// For each buffer of the output, that of the input and the new name.
    buffers: Vec<(Option<usize>, String)>,
    /// A cursor for each set of streams that a limit holds for, and the output's buffer that it goes to.
    groups: Vec<(Events, usize)>,
}

impl Splitter {
    /// Seeks to the start of the selection.
    pub fn new(trace: &Trace, selection: Selection) -> Result<Self> {
        if trace.is_latency() {
            return Err(Error::invalid(format!(
                "{} is a latency trace, which is text and cannot be split",
                trace.name()
            )));
        }
        if selection.end.is_some_and(|end| Some(end) < selection.start) {
            return Err(Error::invalid("the end time is before the start time"));
        }
        if let Some(cpu) = selection.cpu.filter(|&cpu| cpu >= trace.cpus()) {
            return Err(Error::invalid(format!("there is no CPU {cpu}: the trace has {} CPUs", trace.cpus())));
        }
        let buffers = choose_buffers(trace, &selection.buffers)?;
        let per_cpu = selection.limit.is_some_and(|limit| selection.per_cpu || matches!(limit, Limit::Pages(_)));
        let mut groups = Vec::new();
        for (to, from) in buffers.iter().enumerate().filter_map(|(to, buffer)| Some((to, buffer.0?))) {
            let wanted = |stream: Stream| stream.buffer == from && selection.cpu.is_none_or(|cpu| cpu == stream.cpu);
            let all = Events::new(std::slice::from_ref(trace), wanted);
            for mut events in if per_cpu { all.into_streams() } else { vec![all] } {
                events.seek(selection.start.unwrap_or(0));
                events.stop_after(selection.end.unwrap_or(u64::MAX));
                events.stay_on_this_thread();
                groups.push((events, to));
            }
        }
        Ok(Self { trace: trace.clone(), selection, buffers, groups })
    }

    /// Whether any event of the selection is still to be written.
    pub fn has_more(&mut self) -> bool {
        self.groups.iter_mut().any(|(events, _)| events.peek().is_some())
    }

    /// Writes the next file.
    pub fn write_next(&mut self, output: Output, target: &Target) -> Result<()> {
        let (mut parts, start, end) =
            (Vec::new(), self.selection.start.take().filter(|&start| start > 0), self.selection.end);
        for (events, to) in &mut self.groups {
            let starts = events.places();
            match (self.selection.limit, events.peek().map(|first| first.time())) {
                (_, None) => {}
                (None, _) => pass_until(events, end),
                (Some(Limit::Time(span)), Some(first)) => {
                    // As in trace-cmd, a file has its first event however late that is.
                    let until = start.unwrap_or(first).saturating_add(span).max(first);
                    pass_until(events, Some(until.min(end.unwrap_or(until))));
                    if events.places().iter().zip(&starts).any(|(now, before)| now < before)
                        || events.peek().is_some_and(|next| next.time() <= first)
                    {
                        return Err(Error::damaged(
                            "time runs backwards on a CPU, so split by events (-e) or pages (-p)",
                        ));
                    }
                }
                (Some(Limit::Events(count)), _) => {
                    (0..count).take_while(|_| events.next_readable().is_some()).for_each(drop)
                }
                (Some(Limit::Pages(count)), _) => pass_pages(events, count),
            }
            parts.extend(Part::between(events, &starts, |_| *to));
        }
        copy(&self.trace, output, target, &self.buffers, parts)
    }
}

fn pass_until(events: &mut Events, last: Option<u64>) {
    match last.and_then(|last| last.checked_add(1)) {
        Some(after) => events.seek(after),
        None => events.seek_to_end(),
    }
}

fn pass_pages(events: &mut Events, mut pages: u64) {
    let mut current = None;
    while let Some(event) = events.peek() {
        let (position, page_size) = (event.position(), event.trace().buffers()[event.buffer()].page_size);
        let page = Some((position.chunk, position.offset / page_size));
        if std::mem::replace(&mut current, page) != page {
            let Some(left) = pages.checked_sub(1) else { return };
            pages = left;
        }
        events.next_readable();
    }
}

fn choose_buffers(trace: &Trace, kept: &[Kept]) -> Result<Vec<(Option<usize>, String)>> {
    if kept.is_empty() {
        return Ok(trace
            .buffers()
            .iter()
            .enumerate()
            .map(|(from, buffer)| (Some(from), buffer.name.clone()))
            .collect());
    }
    let mut buffers = vec![(None, String::new())];
    for Kept { name, new_name } in kept {
        let from = trace.buffers().iter().position(|buffer| buffer.name == *name).ok_or_else(|| {
            let names: Vec<_> = trace.buffers()[1..].iter().map(|buffer| buffer.name.as_str()).collect();
            Error::invalid(format!("there is no instance {name:?}; the trace has {names:?}"))
        })?;
        match buffers.iter_mut().find(|buffer| buffer.1 == *new_name) {
            Some((Some(_), _)) if new_name.is_empty() => {
                return Err(Error::invalid("only one buffer can be the top one"));
            }
            Some((Some(_), _)) => return Err(Error::invalid(format!("two buffers would be called {new_name:?}"))),
            Some((top, _)) => *top = Some(from),
            None => buffers.push((Some(from), new_name.clone())),
        }
    }
    Ok(buffers)
}
