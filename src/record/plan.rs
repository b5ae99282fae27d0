//! Choosing the events, the stack size and the rings for a recording.

use std::time::{Duration, Instant};

use perf_event_open_sys::bindings::perf_event_attr;

use super::event::Rate;
use super::rings::Rings;
use super::sys::{Descriptor, Ring};
use super::{Event, Options, Target, pmu, refusal, system};
use crate::perf::attr::{field, kind};
use crate::perf::unwind::Arch;
use crate::{Error, Result};

/// The most that one sample can carry of the stack.
pub const MAX_STACK_SIZE: u32 = 65_528;
/// The stack size for events that may come very often.
const BUSY_STACK_SIZE: u32 = 32 << 10;
/// The least that is chosen to suit small rings.
const MIN_STACK_SIZE: u32 = 20 << 10;
/// The kernel samples a clock no more often than this, whatever period it then states.
const LEAST_CLOCK_PERIOD: u64 = 10_000;
/// How long a ring should last if the reader is kept from running.
const RING_MILLISECONDS: u64 = 50;

/// What is opened for a recording.
pub(super) struct Plan {
    pub events: Vec<(Event, perf_event_attr)>,
    /// Whether the last event only catches the stacks that threads block in.
    pub parks: bool,
    pub switches: bool,
    pub kernel_is_visible: bool,
    pub stack_size: u32,
    pub rings: Rings,
}

pub(super) fn arch() -> Option<Arch> {
    Arch::from_name(rustix::system::uname().machine().to_str().ok()?)
}

/// The attr that samples an event, by its own rate or else by `rate`.
pub(super) fn sampling(event: &Event, rate: Rate) -> Result<perf_event_attr> {
    let mut attr = event.attr();
    let every_time = event.format.is_some() && matches!(rate, Rate::Frequency(_));
    match event.rate.unwrap_or(if every_time { Rate::Period(1) } else { rate }) {
        Rate::Period(0) | Rate::Frequency(0) => {
            return Err(Error::invalid("the frequency or period must be at least 1"));
        }
        Rate::Period(period) if period >> 63 != 0 => return Err(Error::invalid("the period is too long")),
        Rate::Period(period) if event.is_clock() => attr.sample_period = period.max(LEAST_CLOCK_PERIOD),
        Rate::Period(period) => {
            attr.sample_period = period;
            // With a period in each sample, the kernel samples a software event once each time. Without one, it repeats
            // the sample for all that the event adds: for `sched_stat_runtime`, each nanosecond.
            attr.sample_type |= if period == 1 { field::PERIOD } else { 0 };
        }
        Rate::Frequency(hertz) => {
            if let Some(limit) = system::setting("perf_event_max_sample_rate").filter(|&limit| hertz > limit as u64) {
                let remedy = "use a lower one, or raise `sysctl kernel.perf_event_max_sample_rate`";
                return Err(Error::invalid(format!(
                    "the frequency {hertz} is above this kernel's limit of {limit}; {remedy}"
                )));
            }
            attr.set_freq(1);
            attr.sample_freq = hertz;
            attr.sample_type |= field::PERIOD;
        }
    }
    Ok(attr)
}

/// Whether the machine has a cycle counter that really interrupts. Some hypervisors offer one that never does.
fn cycles_work() -> bool {
    let cycles = Event::new("cycles", kind::HARDWARE, 0);
    let mut attr = cycles.attr();
    attr.sample_period = 100_000;
    attr.set_disabled(0);
    let open =
        |config| Ring::map(Descriptor::open(&perf_event_attr { config, ..attr }, Some(0), None, None).ok()?, 0).ok();
    let mut rings: Vec<_> = pmu::configs(&cycles, None).into_iter().filter_map(open).collect();
    let started = Instant::now();
    while !rings.is_empty() && started.elapsed() < Duration::from_millis(20) {
        rings.iter_mut().for_each(|ring| _ = ring.refresh());
        if rings.iter().any(|ring| !ring.bytes().0.is_empty()) {
            return true;
        }
    }
    false
}

fn add_stacks(attr: &mut perf_event_attr, stack_size: u32) {
    attr.sample_type |= field::CALLCHAIN;
    // Without this an ordinary user is refused, even though the event never fires in the kernel.
    attr.set_exclude_callchain_kernel(attr.exclude_kernel());
    if let Some(arch) = arch().filter(|_| stack_size > 0) {
        attr.sample_type |= field::REGS_USER | field::STACK_USER;
        (attr.sample_regs_user, attr.sample_stack_user) = (arch.sample_mask(), stack_size);
    }
}

impl Plan {
    pub(super) fn new(target: &Target, options: &Options) -> Result<Self> {
        if options.stack_size.is_some_and(|size| size > MAX_STACK_SIZE + 8) {
            return Err(Error::invalid(format!("a sample can carry at most {MAX_STACK_SIZE} bytes of stack")));
        }
        if options.off_cpu && !target.cpus.is_empty() && target.cpus != system::online_cpus()? {
            return Err(Error::invalid("blocked time needs all CPUs, since a thread may wake on any; leave out --cpu"));
        }
        let kernel_is_visible = refusal::kernel_is_visible();
        let mut events = options.events.clone();
        if events.is_empty() {
            // Only a clock can be set beside blocked time, or tell how much time the kernel kept to itself.
            let cycles = kernel_is_visible && !options.off_cpu && cycles_work();
            events.push(if cycles { Event::new("cycles", kind::HARDWARE, 0) } else { Event::cpu_clock() });
        }
        let rate = options.period.map_or(Rate::Frequency(options.frequency.into()), Rate::Period);
        let sampled = |event: Event| {
            let event = if kernel_is_visible { event } else { event.user_only() };
            sampling(&event, rate).map(|attr| (event, attr))
        };
        let mut events = events.into_iter().map(sampled).collect::<Result<Vec<_>>>()?;
        let parks = options.off_cpu && kernel_is_visible;
        if parks {
            events.push((Event::context_switches(), sampling(&Event::context_switches(), Rate::Period(1))?));
        }
        // What an event with a period will do is not known, so it is taken to be frequent.
        let hertz = |attr: &perf_event_attr| if attr.freq() != 0 { attr.sample_freq } else { 10_000 };
        let stack_size = |attr: &perf_event_attr| if hertz(attr) <= 2_500 { MAX_STACK_SIZE } else { BUSY_STACK_SIZE };
        let wanted = |attr: &perf_event_attr| {
            options.stack_size.unwrap_or(stack_size(attr)).next_multiple_of(8).min(MAX_STACK_SIZE)
        };
        let per_second: u64 = events.iter().map(|(_, attr)| hertz(attr) * u64::from(wanted(attr) + 1024)).sum();
        let cpus = target.cpu_list()?;
        let most = ((512 << 20) / cpus.len().next_power_of_two()).clamp(1 << 20, 32 << 20);
        let nearest = (per_second * RING_MILLISECONDS / 1000 * 2 / 3).next_power_of_two();
        let rings = Rings::new(&cpus, (nearest as usize).clamp(512 << 10, most), false)?;
        let ring = rings.size as u32;
        let fits = if options.stack_size.is_some() { ring / 2 } else { (ring / 32).max(MIN_STACK_SIZE.min(ring / 4)) };
        for (event, attr) in &mut events {
            add_stacks(attr, wanted(attr).min(fits));
            attr.sample_type |= if event.format.is_some() { field::RAW } else { 0 };
        }
        let user_clock = events.iter().any(|(event, attr)| event.is_clock() && attr.exclude_kernel() != 0);
        let switches = options.switches || options.off_cpu || user_clock && !kernel_is_visible;
        events[0].1.set_context_switch(switches.into());
        Ok(Self { stack_size: events[0].1.sample_stack_user, events, parks, switches, kernel_is_visible, rings })
    }
}
