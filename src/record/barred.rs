//! Processes that the kernel stops us from following, because they run a set-id or unreadable program.
//!
//! The kernel reports such an exec as an exit and closes the events. `/proc` still gives the CPU time.

use std::collections::BTreeSet;

use super::system::{self, ThreadStat};
use crate::perf::pipeline::Pipeline;
use crate::perf::record::Stamp;

/// The most programs that the note names.
const NAMED: usize = 5;

struct Process {
    pid: u32,
    started: u64,
    name: String,
    /// Its CPU time that the profile accounts for.
    counted: u64,
}

#[derive(Default)]
pub(super) struct Barred {
    processes: Vec<Process>,
    programs: BTreeSet<String>,
}

impl Barred {
    /// Looks whether a process lives on, whose exit was reported at `time`.
    pub(super) fn check(&mut self, pipeline: &Pipeline, pid: u32, time: u64) {
        let Some(stat) = system::process_stat(pid).filter(|stat| !stat.is_exiting && !pipeline.follows(pid)) else {
            return;
        };
        // It cannot have run for longer than the time that has passed since.
        let counted = stat.cpu_time.saturating_sub(system::now().saturating_sub(time));
        self.processes.push(Process { pid, started: stat.started, name: String::new(), counted });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    /// Gives the pipeline the CPU time since the last call.
    pub(super) fn measure(&mut self, pipeline: &mut Pipeline) {
        self.processes.retain_mut(|process| {
            let pid = process.pid;
            let Some(stat) = system::process_stat(pid).filter(|stat| stat.started == process.started) else {
                return false;
            };
            if process.name != stat.name {
                process.name.clone_from(&stat.name);
                pipeline.rename(pid, &stat.name);
            }
            let due = family_time(pid, &stat).saturating_sub(process.counted);
            process.counted += pipeline.stand_in(Stamp { pid, tid: pid, cpu: stat.cpu, ..Stamp::default() }, due);
            if due > 0 && self.programs.len() < NAMED {
                self.programs.insert(stat.name);
            }
            true
        });
    }

    /// What to tell the user, if any time was missed.
    pub(super) fn note(&self) -> Option<String> {
        let programs = Vec::from_iter(self.programs.iter().map(String::as_str)).join(", ");
        (!programs.is_empty()).then(|| {
            format!("the kernel bars following a set-id or unreadable program ({programs}); record with -a, as root")
        })
    }
}

/// The CPU time of a process and of all that it has started.
fn family_time(pid: u32, stat: &ThreadStat) -> u64 {
    let (mut time, mut parents) = (stat.cpu_time, vec![pid]);
    while let Some(parent) = parents.pop() {
        let children = system::read(format!("/proc/{parent}/task/{parent}/children")).unwrap_or_default();
        for child in children.split(' ').filter_map(|child| child.parse().ok()) {
            time += system::process_stat(child).map_or(0, |stat| stat.cpu_time);
            parents.push(child);
        }
    }
    time
}
