//! Why the kernel refused an event, and what to do about it.

use std::io;

use super::sys::Descriptor;
use super::{Event, system};
use crate::{Error, ErrorKind};

/// Whether this process may observe the kernel's side of its own threads.
pub(super) fn kernel_is_visible() -> bool {
    Descriptor::open(&Event::cpu_clock().attr(), Some(0), None, None).is_ok()
}

/// Whether an error means that the machine has no such event.
pub(super) fn is_unsupported(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::EINVAL | libc::ENXIO))
}

/// Explains a failure to open `event` on a thread, or with no thread on a whole CPU.
pub(super) fn explain(error: io::Error, event: &Event, tid: Option<u32>) -> Error {
    let name = event.name();
    let (kind, message) = match error.raw_os_error().unwrap_or(0) {
        libc::EACCES | libc::EPERM => {
            (ErrorKind::PermissionDenied, format!("permission denied: {}", denial(event, tid)))
        }
        libc::ESRCH => return system::no_such_process(tid.unwrap_or(0)),
        libc::ENOENT | libc::ENODEV | libc::ENXIO => {
            let hint = "virtual machines often have no hardware counters, but cpu-clock works everywhere";
            (ErrorKind::Unsupported, format!("the event {name} is not supported on this machine; {hint}"))
        }
        libc::EOPNOTSUPP => {
            (ErrorKind::Unsupported, format!("this machine cannot sample {name}, or not as precisely; try cpu-clock"))
        }
        libc::EINVAL | libc::E2BIG => {
            let hint = "it may not support these modifiers, or may only be counted, for whole CPUs";
            (ErrorKind::Unsupported, format!("the kernel rejected the event {name}: {hint}"))
        }
        libc::ENOSYS => {
            (ErrorKind::Unsupported, "this kernel or sandbox has no perf_event_open (CONFIG_PERF_EVENTS)".to_owned())
        }
        libc::EMFILE | libc::ENFILE => {
            (ErrorKind::Limit, format!("too many open files for {name}; raise the limit with `ulimit -n`"))
        }
        libc::EBUSY => (ErrorKind::Io, format!("another program has exclusive use of the counters for {name}")),
        libc::ENOSPC => (ErrorKind::Limit, format!("the hardware has no room for {name}; ask for fewer events")),
        _ => return Error::io(format!("cannot open the event {name}"), error),
    };
    Error::new(kind, message)
}

/// Finds which rule was broken by trying for less.
fn denial(event: &Event, tid: Option<u32>) -> String {
    let level = system::setting("perf_event_paranoid").unwrap_or(2);
    let lower = |to| format!("run as root, or `sysctl kernel.perf_event_paranoid={to}` (it is {level})");
    let opens = |tid| Descriptor::open(&Event::dummy().user_only().attr(), Some(tid), None, None).is_ok();
    match tid {
        _ if !opens(0) && level > 2 => format!("this system keeps profiling for root; {}", lower(2)),
        _ if !opens(0) => "a seccomp filter or security module blocks perf_event_open; \
                           in a container, add the capability PERFMON or SYS_ADMIN"
            .to_owned(),
        None => format!("observing whole CPUs needs more rights; {}", lower(0)),
        Some(tid) if !opens(tid) => {
            let process = system::status(tid, "Tgid").and_then(|ids| ids.first().copied()).unwrap_or(tid);
            match system::status(tid, "Uid").and_then(|ids| ids.first().copied()) {
                Some(uid) if uid != rustix::process::getuid().as_raw() => {
                    format!("process {process} belongs to user {uid}; run as that user or as root")
                }
                _ => format!("process {process} is privileged or has made itself undumpable; run as root"),
            }
        }
        Some(_) if event.format.is_some() => {
            format!("the tracepoint {} needs more rights; {}", event.name(), lower(-1))
        }
        Some(_) => format!("{} includes the kernel; use the modifier :u, or {}", event.name(), lower(1)),
    }
}
