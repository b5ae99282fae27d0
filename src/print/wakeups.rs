//! The time from a task's wake-up until it runs, for `report -w`.

use foldhash::HashMap;

use super::out::Out;

/// Totals over a set of latencies. The extremes come with the times at which they ended.
#[derive(Default)]
struct Summary {
    count: u64,
    total: u128,
    longest: (u64, u64),
    shortest: (u64, u64),
}

#[derive(Default)]
pub(super) struct Wakeups {
    woken: HashMap<i32, u64>,
    all: Summary,
    real_time: Summary,
}

/// Adds nanoseconds as `12.345 usecs`.
pub(super) fn microseconds(out: &mut Out, nanoseconds: u64) {
    out.decimal(nanoseconds / 1000);
    out.byte(b'.');
    out.padded(nanoseconds % 1000, 3);
    out.push(b" usecs");
}

impl Wakeups {
    pub fn wake(&mut self, pid: i32, time: u64) {
        self.woken.insert(pid, time);
    }

    /// Notes that a task starts to run, and gives its latency if it was woken.
    pub fn run(&mut self, pid: i32, priority: i32, time: u64) -> Option<u64> {
        let latency = time.saturating_sub(self.woken.remove(&pid)?);
        self.all.add(latency, time);
        if priority < 100 {
            self.real_time.add(latency, time);
        }
        Some(latency)
    }

    pub fn summarize(&self, out: &mut Out) {
        for (heading, summary) in [("", &self.all), ("RT task timings:\n", &self.real_time)] {
            if summary.count > 0 {
                out.push(heading.as_bytes());
                summary.write(out);
            }
        }
    }
}

impl Summary {
    fn add(&mut self, latency: u64, time: u64) {
        if latency > self.longest.0 || self.count == 0 {
            self.longest = (latency, time);
        }
        if latency < self.shortest.0 || self.count == 0 {
            self.shortest = (latency, time);
        }
        self.count += 1;
        self.total += u128::from(latency);
    }

    fn write(&self, out: &mut Out) {
        out.push(b"\nAverage wakeup latency: ");
        microseconds(out, (self.total / u128::from(self.count)) as u64);
        for (label, (latency, time)) in [("\nMaximum Latency: ", self.longest), ("\nMinimum Latency: ", self.shortest)]
        {
            let time = time.saturating_add(500) / 1000;
            out.push(label.as_bytes());
            microseconds(out, latency);
            out.push(b" at timestamp: ");
            out.decimal(time / 1_000_000);
            out.byte(b'.');
            out.padded(time % 1_000_000, 6);
        }
        out.push(b"\n\n");
    }
}
