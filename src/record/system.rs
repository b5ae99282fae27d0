//! Facts about this machine, its limits, and waiting.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;
use std::{fs, io};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::sys;
use crate::{Error, ErrorKind, Result, limits};

/// The time that the kernel stamps our records with: CLOCK_MONOTONIC, outside any time namespace.
pub(super) fn now() -> u64 {
    static OFFSET: LazyLock<i64> = LazyLock::new(|| {
        let text = read("/proc/self/timens_offsets").unwrap_or_default();
        let mut numbers = text.split_whitespace().skip(1).map_while(|word| word.parse::<i64>().ok());
        numbers.next().unwrap_or(0) * 1_000_000_000 + numbers.next().unwrap_or(0)
    });
    let time = clock_gettime(ClockId::Monotonic);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec - *OFFSET) as u64
}

/// A time of day, such as a file's, on the clock of [`now`].
pub(super) fn wall_to_monotonic(seconds: i64, nanoseconds: i64) -> i64 {
    to_monotonic(ClockId::Realtime, seconds.saturating_mul(1_000_000_000).saturating_add(nanoseconds))
}

/// A time since boot, which includes suspension, on the clock of [`now`].
pub(super) fn boot_to_monotonic(nanoseconds: u64) -> i64 {
    to_monotonic(ClockId::Boottime, nanoseconds as i64)
}

/// The result is never too late, even if this thread is preempted between the two clocks.
fn to_monotonic(clock: ClockId, time: i64) -> i64 {
    let (ours, theirs) = (now() as i64, clock_gettime(clock));
    ours.saturating_add(time.saturating_sub(theirs.tv_sec * 1_000_000_000 + theirs.tv_nsec))
}

/// A small file of the kernel's, without its last newline.
pub(super) fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim_end_matches('\n').to_owned())
}

/// A number under `/proc/sys/kernel`.
pub(super) fn setting(name: &str) -> Option<i64> {
    read(format!("/proc/sys/kernel/{name}"))?.parse().ok()
}

/// Parses a list of CPUs such as `0,2-5`, into sorted numbers.
pub fn parse_cpus(list: &str) -> Result<Vec<u32>> {
    let mut cpus = Vec::new();
    for part in list.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (first.trim().parse::<u32>(), last.trim().parse::<u32>()) {
            (Ok(first), Ok(last)) if first <= last && u64::from(last) < limits::CPUS => cpus.extend(first..=last),
            _ => return Err(Error::invalid(format!("'{list}' is not a list of CPUs such as 0,2-5"))),
        }
    }
    cpus.sort_unstable();
    cpus.dedup();
    Ok(cpus)
}

fn cpus(which: &str) -> Result<Vec<u32>> {
    if let Some(list) = read(format!("/sys/devices/system/cpu/{which}")) {
        return parse_cpus(&list);
    }
    let stat =
        read("/proc/stat").ok_or_else(|| Error::new(ErrorKind::NotFound, "neither /sys nor /proc is mounted"))?;
    Ok(stat.lines().filter_map(|line| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok()).collect())
}

/// The numbers of the CPUs that are online.
pub fn online_cpus() -> Result<Vec<u32>> {
    cpus("online")
}

pub(super) fn is_online(cpu: u32) -> bool {
    online_cpus().is_ok_and(|online| online.contains(&cpu))
}

/// The CPUs that are online or could be brought online.
pub(super) fn present_cpus() -> Result<Vec<u32>> {
    cpus("present")
}

/// The names in a folder that are numbers, sorted.
pub(super) fn numbered(folder: impl AsRef<Path>) -> io::Result<Vec<u32>> {
    let entries = fs::read_dir(folder)?.map_while(Result::ok);
    let mut numbers: Vec<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// The thread ids of a process.
pub fn threads_of(pid: u32) -> Result<Vec<u32>> {
    numbered(format!("/proc/{pid}/task")).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => no_such_process(pid),
        _ => Error::io(format!("cannot list the threads of process {pid}"), error),
    })
}

pub(super) fn no_such_process(pid: u32) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no process {pid}; find the one you want with `pgrep -a NAME`"))
}

/// The words of one line of `/proc/PID/status`.
pub(super) fn status(pid: u32, key: &str) -> Option<Vec<u32>> {
    let text = read(format!("/proc/{pid}/status"))?;
    let line = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    line.split_whitespace().map(|word| word.parse().ok()).collect()
}

/// From `/proc/TID/stat`.
pub(super) struct ThreadStat {
    pub name: String,
    pub state: char,
    /// When it started, in nanoseconds of CLOCK_BOOTTIME.
    pub started: u64,
    pub is_exiting: bool,
    /// The nanoseconds that it has run, with those of the children that it has waited for.
    pub cpu_time: u64,
    /// Where it last ran.
    pub cpu: u32,
}

pub(super) fn thread_stat(tid: u32) -> Option<ThreadStat> {
    parse_stat(&read(format!("/proc/{tid}/task/{tid}/stat"))?)
}

/// The same for a process's first thread, but with the CPU time of all.
pub(super) fn process_stat(pid: u32) -> Option<ThreadStat> {
    parse_stat(&read(format!("/proc/{pid}/stat"))?)
}

fn parse_stat(text: &str) -> Option<ThreadStat> {
    const PF_EXITING: u64 = 4;
    let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
    // By its number in proc(5).
    let field = |number: usize| rest.split(' ').nth(number - 3)?.parse::<u64>().ok();
    let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
    Some(ThreadStat {
        name: name.to_owned(),
        state: rest.chars().next()?,
        started: field(22)? * tick,
        is_exiting: field(9)? & PF_EXITING != 0,
        cpu_time: (14..=17).map(field).sum::<Option<u64>>()? * tick,
        cpu: field(39)? as u32,
    })
}

/// Raises the soft limits on descriptors and locked memory, and returns what they were at first.
pub(super) fn raise_limits() -> [(Resource, Rlimit); 2] {
    static ORIGINAL: OnceLock<[(Resource, Rlimit); 2]> = OnceLock::new();
    let current = [Resource::Nofile, Resource::Memlock].map(|resource| (resource, getrlimit(resource)));
    let original = *ORIGINAL.get_or_init(|| current);
    for (resource, limit) in current {
        // If this is refused, the error from whatever then runs short gives the limit.
        _ = setrlimit(resource, Rlimit { current: limit.maximum, ..limit });
    }
    original
}

fn open_descriptors() -> usize {
    numbered("/proc/self/fd").map_or(8, |open| open.len())
}

/// How many more descriptors can be opened.
pub(super) fn spare_descriptors() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize).saturating_sub(open_descriptors())
}

/// Refuses to go on unless `count` more descriptors can be opened. `what` says what they are for.
pub(super) fn reserve_descriptors(count: usize, what: impl Fn() -> String) -> Result<()> {
    /// For rings, binaries and the output.
    const SPARE: usize = 40;
    raise_limits();
    let needed = open_descriptors() + count + SPARE;
    match getrlimit(Resource::Nofile).current {
        Some(limit) if limit < needed as u64 => {
            // Threads that come and go while we attach each keep theirs.
            let advised = (2 * needed).next_multiple_of(1024);
            let message = format!(
                "{} needs {needed} open files, and the hard limit is {limit}; raise it with `ulimit -n {advised}` \
                 as root, or in /etc/security/limits.conf",
                what()
            );
            Err(Error::new(ErrorKind::Limit, message))
        }
        _ => Ok(()),
    }
}

/// Sleeps until a descriptor is readable or the time is up, and says whether one is.
pub(super) fn wait<'a>(descriptors: impl IntoIterator<Item = BorrowedFd<'a>>, timeout: Option<Duration>) -> bool {
    wait_either([], descriptors, timeout)
}

/// Sleeps until any descriptor is readable or the time is up, and says whether one of `controls` is.
pub(super) fn wait_either<'a>(
    rings: impl IntoIterator<Item = BorrowedFd<'a>>,
    controls: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Option<Duration>,
) -> bool {
    let entry = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
    let mut polled: Vec<_> = rings.into_iter().map(entry).collect();
    let first_control = polled.len();
    polled.extend(controls.into_iter().map(entry));
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    // A signal ends the wait early, and every caller then checks why it woke.
    _ = rustix::event::poll(&mut polled, timeout.as_ref());
    polled[first_control..].iter().any(|entry| !entry.revents().is_empty())
}

/// A flag that can be waited for: its descriptor is readable while it is raised. Clones share the flag.
#[derive(Clone, Debug)]
pub struct Flag(Arc<OwnedFd>);

impl Flag {
    /// A flag that is not raised.
    pub fn new() -> Result<Self> {
        let fd = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Ok(Self(Arc::new(fd.map_err(|error| Error::io("cannot create an eventfd", error.into()))?)))
    }

    /// The flag that SIGINT, SIGTERM and SIGHUP raise from now on, instead of ending this process.
    pub fn on_stop_signals() -> Result<Self> {
        static FLAG: LazyLock<Result<Flag>> = LazyLock::new(Flag::new);
        let flag = FLAG.as_ref().map_err(Error::clone)?;
        sys::catch_stop_signals(flag.as_fd()).map_err(|error| Error::io("cannot catch signals", error))?;
        Ok(flag.clone())
    }

    /// Raises the flag.
    pub fn raise(&self) {
        // This only fails when the counter is full, and so raised.
        _ = rustix::io::write(self, &1u64.to_ne_bytes());
    }

    /// Lowers the flag.
    pub fn lower(&self) {
        // This only fails when it is lowered already.
        _ = rustix::io::read(self, &mut [0; 8]);
    }

    /// Whether the flag is raised.
    pub fn is_raised(&self) -> bool {
        self.wait(Some(Duration::ZERO))
    }

    /// Waits until the flag is raised, the time is up or a signal arrives, and says whether it is raised.
    pub fn wait(&self, timeout: Option<Duration>) -> bool {
        wait([self.as_fd()], timeout)
    }
}

impl AsFd for Flag {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::parse_cpus;

    #[test]
    fn cpu_lists() {
        assert_eq!(parse_cpus("5,0-2,1").unwrap(), [0, 1, 2, 5]);
        for bad in ["", "3-1", "a", "1,", "-1", "0-4000000000"] {
            assert!(parse_cpus(bad).is_err(), "{bad}");
        }
    }
}
