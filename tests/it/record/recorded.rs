//! Recording a program, and asking what its profile says.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use trace_rs::Trace;
use trace_rs::output::{Access, Output};
use trace_rs::perf::IN_KERNEL;
use trace_rs::profile::{self, EventKind, ModuleKind, Profile, Sample, TRUNCATED};

use super::programs::{Running, User, signal, wait_until};
use crate::support::{Run, scratch};

/// A sample, with its names.
pub struct Seen {
    pub sample: Sample,
    pub event: String,
    pub kind: EventKind,
    pub thread: String,
    /// From the root to the leaf, with inline frames. A frame with no name is its file and offset.
    pub stack: Vec<String>,
    /// How many of them are not the kernel's.
    pub user_frames: usize,
}

impl Seen {
    /// Whether the stack has these frames one after another, given as `main;outer`.
    pub fn has(&self, path: &str) -> bool {
        let path: Vec<_> = path.split(';').collect();
        self.stack.windows(path.len()).any(|window| window == path)
    }

    pub fn count(&self, name: &str) -> usize {
        self.stack.iter().filter(|frame| *frame == name).count()
    }

    /// Whether it starts where a thread does. One that is being made or torn down has no frames of its own.
    pub fn is_rooted(&self) -> bool {
        let starts = [
            "_start",
            "main",
            "start_thread",
            "clone3",
            "clone",
            "__libc_start_main",
            "__libc_start_call_main",
            "_dl_start_user",
        ];
        self.stack.first().is_some_and(|root| root != TRUNCATED)
            && (self.user_frames == 0 || self.stack[0] == IN_KERNEL || starts.iter().any(|start| self.has(start)))
    }
}

fn percent(samples: Vec<&Seen>, holds: impl Fn(&Seen) -> bool) -> f64 {
    100.0 * samples.iter().filter(|seen| holds(seen)).count() as f64 / samples.len() as f64
}

/// The samples of a file, and what was said when it was made.
pub struct Recorded {
    pub trace: Trace,
    pub profile: Profile,
    pub samples: Vec<Seen>,
    pub said: String,
    /// An emulated CPU counts the time that its host keeps it waiting, and takes no samples then.
    pub is_emulated: bool,
}

impl Recorded {
    pub fn read(path: &Path, said: String) -> Self {
        let trace = Trace::open(path).unwrap_or_else(|error| panic!("{error}\n{said}"));
        let (profile, mut samples) = (Profile::read(&trace), Vec::new());
        let mut events = trace.events();
        while let Some(event) = events.next_readable() {
            let Some(sample) = profile.sample(&event) else { continue };
            let (info, frames) = (&profile.events()[sample.event.index()], profile.frames(sample.stack));
            let mut stack: Vec<_> = frames.clone().map(|frame| frame.label().into_owned()).collect();
            stack.reverse();
            samples.push(Seen {
                event: info.name.clone(),
                kind: info.kind,
                thread: profile.thread_name(sample.tid, sample.time).unwrap_or_default().to_owned(),
                user_frames: frames.filter(|frame| frame.module.kind != ModuleKind::Kernel).count(),
                stack,
                sample,
            });
        }
        drop(events);
        assert!(trace.damage().is_empty(), "{:?}", trace.damage());
        Self { trace, profile, samples, said, is_emulated: false }
    }

    /// Runs a command that must succeed and write `trace.dat` in its folder.
    pub fn by(command: &mut Command) -> Self {
        let output = command.outcome();
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(output.status.success(), "{command:?}: {}: {said}", output.status);
        Self::read(&command.get_current_dir().unwrap().join("trace.dat"), said)
    }

    /// The samples of CPU time.
    pub fn cpu(&self) -> impl Iterator<Item = &Seen> {
        self.samples.iter().filter(|seen| seen.kind == EventKind::Cpu)
    }

    /// The percentage of them for which something holds.
    pub fn percent(&self, holds: impl Fn(&Seen) -> bool) -> f64 {
        percent(self.cpu().collect(), holds)
    }

    /// The samples of CPU time that a workload's truth is about. It leaves out starting and ending processes and page
    /// faults, which take long on a virtual machine whose memory is cold.
    #[track_caller]
    fn work(&self) -> Vec<&Seen> {
        let mut starts = BTreeMap::new();
        // `split` begins with `hot60`, which shows also where its stacks are cut.
        for seen in self.cpu().filter(|seen| seen.has("main") || seen.has("hot60")) {
            starts.entry((seen.sample.tid, &seen.thread)).or_insert(seen.sample.time);
        }
        let is_work = |seen: &&Seen| {
            starts.get(&(seen.sample.tid, &seen.thread)).is_none_or(|&start| seen.sample.time >= start)
                && ![IN_KERNEL, "do_execveat_common", "do_exit", "handle_mm_fault"].iter().any(|name| seen.has(name))
        };
        let work: Vec<_> = self.cpu().filter(is_work).collect();
        assert!(work.len() >= 100 && work.len() * 2 > self.cpu().count(), "too few samples of the work\n{self}");
        work
    }

    /// Asserts a percentage of the work, give or take four standard deviations and the workloads' own overhead.
    #[track_caller]
    pub fn assert_share_of(&self, what: &str, truth: f64, holds: impl Fn(&Seen) -> bool) {
        let work = self.work();
        let (count, found) = (work.len() as f64, percent(work, holds));
        let stalls = if self.is_emulated { truth.min(100.0 - truth) / 2.0 } else { 0.0 };
        let allowed = 1.0 + 0.04 * truth + stalls + 4.0 * (truth * (100.0 - truth) / count).sqrt();
        assert!((found - truth).abs() <= allowed, "{what} has {found:.1}%, not {truth}%\n{self}");
    }

    #[track_caller]
    pub fn assert_shares(&self, truths: &[(&str, f64)]) {
        for &(path, truth) in truths {
            self.assert_share_of(path, truth, |seen| seen.has(path));
        }
    }

    /// Asserts the truth of the workload `split`.
    #[track_caller]
    pub fn assert_split(&self) {
        self.assert_shares(&[("main;outer;hot60", 60.0), ("main;outer;warm30", 30.0), ("main;outer;cool10", 10.0)]);
        self.assert_rooted();
    }

    #[track_caller]
    pub fn assert_rooted(&self) {
        // What perf stores of an exec, or of a C library that starts without frame pointers, does not lead to a root.
        let is_from_perf = self.trace.clock_name().is_some_and(|clock| clock == "perf");
        let rooted = percent(if is_from_perf { self.work() } else { self.cpu().collect() }, Seen::is_rooted);
        assert!(rooted >= 99.0, "{rooted:.1}% of the stacks reach their root\n{self}");
    }

    /// Asserts that no frame has a name that starts so.
    #[track_caller]
    pub fn assert_never(&self, prefix: &str) {
        let mut frames = self.samples.iter().flat_map(|seen| &seen.stack);
        assert!(!frames.any(|name| name.starts_with(prefix)), "{prefix} is in a stack\n{self}");
    }
}

impl fmt::Display for Recorded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut counts = BTreeMap::<_, usize>::new();
        for seen in &self.samples {
            *counts.entry((&seen.thread, &seen.stack)).or_default() += 1;
        }
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_by_key(|((_, stack), count)| (stack.first().is_none_or(|root| root != TRUNCATED), !count));
        for ((thread, stack), count) in counts.iter().take(25) {
            writeln!(f, "{count:6} {thread};{:.400}", stack.join(";"))?;
        }
        write!(f, "{}", self.said)
    }
}

/// Records a program and its arguments with some flags, as whoever runs the tests.
pub fn launch(flags: &str, program: &Path, arguments: &str) -> Recorded {
    Recorded::by(User::this().trace_rs(&format!("perf {flags} --")).arg(program).args(arguments.split_whitespace()))
}

/// A recorder that is at work, on `trace.dat` in a user's folder.
pub struct Recorder {
    running: Running,
    folder: PathBuf,
}

impl Recorder {
    pub fn start(command: &mut Command) -> Self {
        let folder = command.get_current_dir().unwrap().to_owned();
        Self { running: Running::start(command.stderr(File::create(folder.join("said")).unwrap())), folder }
    }

    pub fn attach(user: &User, pid: u32) -> Self {
        Self::start(&mut user.trace_rs(&format!("perf --pid {pid}")))
    }

    fn said(&self) -> String {
        fs::read_to_string(self.folder.join("said")).unwrap()
    }

    /// The samples that are safe in its journal.
    pub fn saved(&self) -> u64 {
        let (folder, journals) = (scratch(), profile::unfinished(&self.folder.join("trace.dat")));
        let output = || Output::create(folder.path().join("copy"), Access::Private).unwrap();
        journals.first().and_then(|journal| profile::recover(journal, output()).ok()).map_or(0, |saved| saved.samples)
    }

    /// Waits until it has saved this many more samples.
    pub fn wait_for(mut self, samples: u64) -> Self {
        let wanted = self.saved() + samples;
        wait_until("there are samples", || {
            assert!(self.running.0.try_wait().unwrap().is_none(), "the recorder has stopped: {}", self.said());
            std::thread::sleep(std::time::Duration::from_millis(80));
            self.saved() >= wanted
        });
        self
    }

    pub fn signal(&self, name: &str) {
        signal(self.running.pid(), name);
    }

    /// Waits for its end, and gives its status and what it said.
    pub fn outcome(mut self) -> (ExitStatus, String) {
        wait_until("the recorder ends", || self.running.0.try_wait().unwrap().is_some());
        (self.running.0.wait().unwrap(), self.said())
    }

    /// Waits for its success.
    pub fn finish(self) -> Recorded {
        let (path, (status, said)) = (self.folder.join("trace.dat"), self.outcome());
        assert!(status.success(), "{status}: {said}");
        Recorded::read(&path, said)
    }

    pub fn stop(self) -> Recorded {
        self.signal("INT");
        self.finish()
    }
}
