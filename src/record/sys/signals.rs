//! Turning signals into a readable descriptor, and undoing our settings in a child.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::process::{Resource, Rlimit};

static EVENT_FD: AtomicI32 = AtomicI32::new(-1);

extern "C" fn on_stop(_signal: libc::c_int) {
    let one = 1u64;
    // SAFETY: write(2) may be called from a handler, and errno is put back for the code that was interrupted.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(EVENT_FD.load(Ordering::Relaxed), (&raw const one).cast(), size_of_val(&one));
        *libc::__errno_location() = errno;
    }
}

/// A handler, unlike `SIG_IGN`, is not passed on to the programs that we run.
extern "C" fn ignore(_signal: libc::c_int) {}

/// Makes SIGINT, SIGTERM and SIGHUP add to an eventfd, and a file size limit an error like a full disk.
pub(crate) fn catch_stop_signals(event_fd: BorrowedFd<'static>) -> io::Result<()> {
    EVENT_FD.store(event_fd.as_raw_fd(), Ordering::Relaxed);
    // SAFETY: only the disposition is read and set. While SIGCHLD is ignored, the kernel drops a child's exit status.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGCHLD, std::ptr::null(), &raw mut action);
        if action.sa_sigaction == libc::SIG_IGN {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        }
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGXFSZ] {
        let handler: extern "C" fn(libc::c_int) = if signal == libc::SIGXFSZ { ignore } else { on_stop };
        // SAFETY: all zeros is a valid sigaction, and both handlers are async-signal-safe.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &raw mut action);
            // Under nohup, a hang-up is meant to change nothing.
            if signal == libc::SIGHUP && action.sa_sigaction == libc::SIG_IGN {
                continue;
            }
            (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_RESTART);
            if libc::sigaction(signal, &raw const action, std::ptr::null_mut()) < 0 {
                return Err(io::Error::last_os_error());
            }
        }
    }
    Ok(())
}

/// Makes a command start with the given resource limits.
pub(crate) fn restore_in_child(command: &mut Command, limits: [(Resource, Rlimit); 2]) {
    let restore = move || {
        // A limit that cannot be put back, because the hard limit has since been lowered, stays as it is.
        limits.iter().for_each(|&(resource, limit)| _ = rustix::process::setrlimit(resource, limit));
        Ok(())
    };
    // SAFETY: the closure only makes system calls: it does not allocate or take locks.
    unsafe { command.pre_exec(restore) };
}
