//! Events together with their stacks, also where ftrace records the stack after the event.

use foldhash::HashMap;

use super::{Profile, Sample, Sampler};
use crate::{Event, Events, Trace};

/// How many events are read ahead. A stack follows its event within microseconds.
const LEAD: usize = 2048;

/// A cursor that gives each event with the sample that it is, or that the `kernel_stack` and `user_stack` after it make.
pub struct StackedEvents {
    events: Events,
    /// A second cursor in front, for a trace that is no profile.
    ahead: Option<Events>,
    lead: usize,
    sampler: Sampler,
    fresh: Vec<Sample>,
    /// By the CPU, time and type of the event that each belongs to.
    found: HashMap<(u32, u64, u16), Sample>,
}

impl StackedEvents {
    /// Starts before the first event of a trace.
    pub fn new(trace: &Trace) -> Self {
        let events = trace.events();
        let sampler = Sampler::new(trace, events.streams().len()).without_calls();
        let ahead = (!Profile::is_in(trace)).then(|| trace.events());
        Self { events, ahead, lead: 0, sampler, fresh: Vec::new(), found: HashMap::default() }
    }

    /// The next event that can be read, its sample, and what holds the sample's stack and the names of threads.
    pub fn next_readable(&mut self) -> Option<(Event<'_>, Option<Sample>, &Sampler)> {
        let event = self.events.next_readable()?;
        if let Some(ahead) = &mut self.ahead {
            while self.lead < LEAD
                && let Some(later) = ahead.next_readable()
            {
                self.sampler.add(&later, &mut self.fresh);
                self.lead += 1;
            }
            self.lead = self.lead.saturating_sub(1);
            self.sampler.complete(&event, &mut self.fresh);
            let kinds = self.sampler.profile().events();
            let of_ftrace =
                self.fresh.drain(..).filter(|sample| kinds[sample.event.index()].kind == super::EventKind::Stack);
            self.found.extend(
                of_ftrace.map(|sample| ((sample.cpu, sample.time, kinds[sample.event.index()].type_id), sample)),
            );
        }
        let sample = self
            .sampler
            .profile()
            .sample(&event)
            .or_else(|| self.found.remove(&(event.cpu(), event.time(), event.type_id())));
        Some((event, sample, &self.sampler))
    }
}
