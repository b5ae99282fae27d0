//! Where a thread waits, if it is already blocked when the recording begins.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::{MAX_STACK_SIZE, plan, system};
use crate::perf::pipeline::Pipeline;

/// Notes that a thread is blocked, if it is, with its stack where `/proc` gives it.
pub(super) fn note(pipeline: &mut Pipeline, pid: u32, tid: u32) {
    let folder = format!("/proc/{pid}/task/{tid}");
    let switches = || system::status(tid, "voluntary_ctxt_switches");
    let before = switches();
    if system::thread_stat(tid).is_none_or(|stat| matches!(stat.state, 'R' | 'Z' | 'X')) {
        return;
    }
    let snapshot = || {
        // The system call's number and arguments, then the stack pointer and the program counter.
        let call = system::read(format!("{folder}/syscall"))?;
        let mut words = call.rsplit(' ').map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let (pc, sp) = (words.next()??, words.next()??);
        let mut stack = vec![0; MAX_STACK_SIZE as usize];
        let len = File::open(format!("{folder}/mem")).ok()?.read_at(&mut stack, sp).ok()?;
        stack.truncate(len);
        // The copy is only this wait's stack if the thread has not run since.
        (system::read(format!("{folder}/syscall"))? == call && switches() == before).then_some((pc, sp, stack))
    };
    let snapshot = plan::arch().zip(snapshot());
    pipeline.start_blocked(pid, tid, snapshot.as_ref().map(|(arch, (pc, sp, stack))| (*arch, *pc, *sp, &stack[..])));
}
