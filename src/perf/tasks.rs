//! Threads and processes over time. Those that have ended are forgotten, so memory follows the living.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;

use super::outbox::Outbox;
use super::record::Task;
use super::schedule::Activity;
use super::space::Space;

/// A thread can still be sampled for a moment after its exit is reported.
const LINGER: u64 = 200_000_000;

pub(super) struct Thread {
    pub pid: u32,
    name: Option<Rc<str>>,
    pub exited: Option<u64>,
    pub activity: Activity,
}

#[derive(Default)]
pub(super) struct Process {
    pub space: Space,
    threads: u32,
}

#[derive(Default)]
pub(super) struct Tasks {
    pub threads: HashMap<u32, Thread>,
    pub processes: HashMap<u32, Process>,
    /// The time and thread of recent exits.
    exits: VecDeque<(u64, u32)>,
}

impl Tasks {
    /// A process, which is stale if nothing has been said of it.
    #[inline]
    pub(super) fn space(&mut self, pid: u32) -> &mut Space {
        let unknown = || {
            let mut process = Process::default();
            process.space.stale = true;
            process
        };
        &mut self.processes.entry(pid).or_insert_with(unknown).space
    }

    /// A thread. One that is new takes its process's name for now.
    #[inline]
    pub(super) fn thread(&mut self, pid: u32, tid: u32, time: u64, out: &mut Outbox) -> &mut Thread {
        if self.threads.get(&tid).is_none_or(|thread| thread.pid != pid) {
            let name = self.threads.get(&pid).and_then(|leader| leader.name.clone());
            self.add(pid, tid, name.or_else(|| (tid == 0).then(|| "swapper".into())), time, out);
        }
        self.threads.get_mut(&tid).expect("the thread was just added")
    }

    fn add(&mut self, pid: u32, tid: u32, name: Option<Rc<str>>, time: u64, out: &mut Outbox) {
        self.space(pid);
        self.processes.entry(pid).and_modify(|process| process.threads += 1);
        self.remove(tid, out);
        tell_name(time, pid, tid, name.as_deref().unwrap_or_default(), out);
        self.threads.insert(tid, Thread { pid, name, exited: None, activity: Activity::default() });
    }

    fn remove(&mut self, tid: u32, out: &mut Outbox) {
        let Some(Thread { pid, .. }) = self.threads.remove(&tid) else { return };
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.threads = process.threads.saturating_sub(1);
        if process.threads == 0 {
            self.replace_space(pid, Space::default(), out);
            self.processes.remove(&pid);
        }
    }

    fn replace_space(&mut self, pid: u32, space: Space, out: &mut Outbox) {
        if let Some(mut jit) = std::mem::replace(self.space(pid), space).jit {
            jit.name_late(out);
        }
    }

    pub(super) fn rename(&mut self, pid: u32, tid: u32, name: &str, exec: bool, time: u64, out: &mut Outbox) {
        match self.threads.get_mut(&tid).filter(|thread| thread.pid == pid) {
            // When another thread execs, it takes the id of the leader, which has exited.
            Some(thread) => {
                (thread.name, thread.exited) = (Some(name.into()), thread.exited.filter(|_| !exec));
                tell_name(time, pid, tid, name, out);
            }
            None => self.add(pid, tid, Some(name.into()), time, out),
        }
        if exec {
            self.replace_space(pid, Space::default(), out);
            self.space(pid).starting = true;
        }
    }

    pub(super) fn fork(&mut self, task: &Task, time: u64, out: &mut Outbox) {
        let name = self.threads.get(&task.parent_tid).and_then(|parent| parent.name.clone());
        self.add(task.pid, task.tid, name, time, out);
        if task.pid == task.tid && task.pid != task.parent_pid && !task.synthetic {
            let parent = self.processes.get(&task.parent_pid).map(|parent| parent.space.forked());
            let known = parent.is_some();
            self.replace_space(task.pid, parent.unwrap_or_default(), out);
            self.space(task.pid).stale |= !known;
        }
    }

    pub(super) fn exit(&mut self, tid: u32, time: u64, out: &mut Outbox) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.exited = Some(time);
            self.exits.push_back((time, tid));
        }
        while let Some((exited, tid)) = self.exits.pop_front_if(|exit| exit.0.saturating_add(LINGER) < time) {
            if self.threads.get(&tid).is_some_and(|thread| thread.exited == Some(exited)) {
                self.remove(tid, out);
            }
        }
    }
}

pub(super) fn tell_name(time: u64, pid: u32, tid: u32, name: &str, out: &mut Outbox) {
    let name = name.to_owned();
    out.tell(move |writer| writer.thread(time, pid, tid, &name));
}
