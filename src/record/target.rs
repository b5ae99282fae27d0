//! What to observe, and starting and waiting for it.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};

use super::{sys, system};
use crate::{Error, ErrorKind, Result};

/// The processes or CPUs to observe.
///
/// Processes are followed into every thread and child that they start. A command given together with `pids`, `all`
/// or `cpus` is not itself the subject: as in perf, it only sets how long to observe.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// Processes that are already running.
    pub pids: Vec<u32>,
    /// A program to start, and its arguments.
    pub command: Vec<OsString>,
    /// Whether to observe every process.
    pub all: bool,
    /// Only these CPUs. Without `pids`, this implies `all`.
    pub cpus: Vec<u32>,
}

impl Target {
    /// A running process.
    pub fn pid(pid: u32) -> Self {
        Self { pids: vec![pid], ..Self::default() }
    }

    /// A program to start.
    pub fn command(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { command: argv.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// The whole machine.
    pub fn system() -> Self {
        Self { all: true, ..Self::default() }
    }

    pub(super) fn is_system_wide(&self) -> bool {
        self.all || self.pids.is_empty() && !self.cpus.is_empty()
    }

    /// Whether the command is what is observed.
    pub(super) fn is_launch(&self) -> bool {
        self.pids.is_empty() && !self.is_system_wide()
    }

    /// Checks that the target exists, and replaces a thread's id by its process's.
    pub(super) fn checked(&self) -> Result<Self> {
        if self.all && !self.pids.is_empty() {
            return Err(Error::invalid("give either processes or the whole machine, not both"));
        }
        if self.is_launch() && self.command.is_empty() {
            return Err(Error::invalid("nothing to observe: give a process, a command or the whole machine"));
        }
        check_online(&self.cpus)?;
        let process = |&pid: &u32| system::status(pid, "Tgid")?.first().copied();
        let found = self.pids.iter().map(|pid| process(pid).ok_or_else(|| system::no_such_process(*pid)));
        let (mut pids, mut cpus) = (found.collect::<Result<Vec<_>>>()?, self.cpus.clone());
        for numbers in [&mut pids, &mut cpus] {
            numbers.sort_unstable();
            numbers.dedup();
        }
        Ok(Self { pids, cpus, ..self.clone() })
    }

    /// The CPUs to open events on. A thread's events can wait on a CPU that is offline; a CPU's own cannot.
    pub(super) fn cpu_list(&self) -> Result<Vec<u32>> {
        match &self.cpus[..] {
            [] if self.all => system::online_cpus(),
            [] => system::present_cpus(),
            cpus => Ok(cpus.to_vec()),
        }
    }

    /// The threads of the processes that are still there.
    pub(super) fn threads(&self) -> Vec<u32> {
        self.pids.iter().flat_map(|&pid| system::threads_of(pid).unwrap_or_default()).collect()
    }
}

pub(super) fn check_online(cpus: &[u32]) -> Result<()> {
    let online = system::online_cpus()?;
    match cpus.iter().find(|cpu| !online.contains(cpu)) {
        Some(cpu) => Err(Error::new(ErrorKind::NotFound, format!("CPU {cpu} is not online; these are: {online:?}"))),
        None => Ok(()),
    }
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// By itself, with this status.
    Status(ExitStatus),
    /// It was still running when observation stopped, and was sent SIGTERM.
    Stopped,
}

/// A thread that starts the command. Events that are opened on it with `inherit` and `enable_on_exec` pass to the
/// command, and start with its first instruction.
struct Launcher {
    tid: u32,
    commands: mpsc::Sender<Command>,
    children: mpsc::Receiver<io::Result<Child>>,
}

impl Launcher {
    fn new() -> io::Result<Self> {
        let ((commands, requests), (replies, children)) = (mpsc::channel::<Command>(), mpsc::channel());
        let (announce, tid) = mpsc::channel();
        std::thread::Builder::new().name("trace-rs".into()).spawn(move || {
            _ = announce.send(rustix::thread::gettid().as_raw_pid() as u32);
            requests.iter().try_for_each(|mut command| replies.send(command.spawn()))
        })?;
        Ok(Self { tid: tid.recv().map_err(io::Error::other)?, commands, children })
    }

    fn spawn(&self, command: Command) -> io::Result<Child> {
        self.commands.send(command).map_err(io::Error::other)?;
        self.children.recv().map_err(io::Error::other)?
    }
}

/// A target while it is observed.
pub(super) struct Subject {
    pub target: Target,
    launcher: Option<Launcher>,
    child: Option<(Child, Option<OwnedFd>)>,
    /// The attached processes that have not ended. Kernels before 5.3 have no descriptors for them.
    alive: Vec<(u32, Option<OwnedFd>)>,
}

fn pidfd(pid: u32) -> Option<OwnedFd> {
    rustix::process::pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty()).ok()
}

impl Subject {
    pub(super) fn new(target: &Target) -> Result<Self> {
        let target = target.checked()?;
        system::raise_limits();
        let launcher = (!target.command.is_empty()).then(Launcher::new).transpose();
        let launcher = launcher.map_err(|error| Error::io("cannot start a thread", error))?;
        let alive = target.pids.iter().map(|&pid| (pid, pidfd(pid))).collect();
        let mut subject = Self { target, launcher, child: None, alive };
        subject.has_ended();
        match subject.target.pids.iter().find(|&&pid| subject.alive.iter().all(|alive| alive.0 != pid)) {
            Some(pid) => Err(Error::new(ErrorKind::NotFound, format!("process {pid} has already exited"))),
            None => Ok(subject),
        }
    }

    /// The thread to open events on, if the command is what is observed.
    pub(super) fn launching_thread(&self) -> Option<u32> {
        self.launcher.as_ref().filter(|_| self.target.is_launch()).map(|launcher| launcher.tid)
    }

    /// Starts the command, if there is one.
    pub(super) fn launch(&mut self) -> Result<()> {
        let (Some(launcher), [program, arguments @ ..]) = (&self.launcher, &self.target.command[..]) else {
            return Ok(());
        };
        let mut command = Command::new(program);
        sys::restore_in_child(command.args(arguments), system::raise_limits());
        let child = launcher.spawn(command).map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::NotFound if program.as_encoded_bytes().contains(&b'/') => "; check its path",
                io::ErrorKind::NotFound => "; no such command is in PATH (write ./NAME for one in this folder)",
                io::ErrorKind::PermissionDenied => "; check that it is an executable file",
                _ => "",
            };
            let error = Error::from(error);
            Error::new(error.kind(), format!("cannot run {}: {error}{remedy}", program.display()))
        })?;
        let descriptor = pidfd(child.id());
        self.child = Some((child, descriptor));
        Ok(())
    }

    pub(super) fn child_pid(&self) -> Option<u32> {
        self.child.as_ref().map(|(child, _)| child.id())
    }

    /// Descriptors that become readable when [`has_ended`](Self::has_ended) may have changed.
    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let all = self.alive.iter().map(|(_, fd)| fd).chain(self.child.iter().map(|(_, fd)| fd));
        all.flatten().map(AsFd::as_fd)
    }

    /// Whether the command has exited, or every attached process has.
    pub(super) fn has_ended(&mut self) -> bool {
        self.alive.retain(|(pid, descriptor)| match descriptor {
            Some(descriptor) => !system::wait([descriptor.as_fd()], Some(Duration::ZERO)),
            None => {
                let threads = system::threads_of(*pid).unwrap_or_default();
                threads.into_iter().any(|tid| system::thread_stat(tid).is_some_and(|stat| stat.state != 'Z'))
            }
        });
        // The command is left for `finish` to reap, so that `/proc` still has it.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let has_exited =
            |child| !matches!(rustix::process::waitid(WaitId::Pid(Pid::from_child(child)), options), Ok(None));
        let exited = self.child.as_ref().is_some_and(|(child, _)| has_exited(child));
        exited || !self.target.pids.is_empty() && self.alive.is_empty()
    }

    /// Ends the command if it is still running, and says how it ended.
    pub(super) fn finish(&mut self) -> Option<Exit> {
        /// How long a command gets to clean up. One that takes longer is left to finish by itself.
        const GRACE: Duration = Duration::from_secs(2);
        let (mut child, descriptor) = self.child.take()?;
        if let Some(status) = child.try_wait().ok()? {
            return Some(Exit::Status(status));
        }
        _ = rustix::process::kill_process(Pid::from_child(&child), Signal::TERM);
        let asked = Instant::now();
        while asked.elapsed() < GRACE && matches!(child.try_wait(), Ok(None)) {
            system::wait(descriptor.as_ref().map(AsFd::as_fd), Some(Duration::from_millis(20)));
        }
        Some(Exit::Stopped)
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        self.finish();
    }
}
