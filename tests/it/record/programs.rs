//! The programs to record: building them, and running them as this user or an ordinary one.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use trace_rs::ErrorKind;
use trace_rs::record::{Counters, Event, Scope};

use crate::support::{Run, scratch, skip, testdata, tool};

/// A target of `testdata/workloads/Makefile`, built under `target/tmp`; or a skip if it cannot be built or sampled.
pub fn workload(name: &str) -> Option<PathBuf> {
    may_sample().and(tool("make")).and(tool("c++"))?;
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("workloads");
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    let (mut make, path) = (Command::new("make"), folder.join(name));
    make.arg("-f").arg(testdata("workloads/Makefile")).arg(format!("OUT={}", folder.display())).arg(&path).bytes();
    lock.unlock().unwrap();
    Some(path)
}

pub fn may_sample() -> Option<()> {
    match Counters::open(&Event::parse_list("task-clock:u").unwrap(), &Scope::default()) {
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) => {
            skip("the right to call perf_event_open")
        }
        opened => opened.map(|_| Some(())).unwrap(),
    }
}

pub fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

pub fn root() -> Option<()> {
    if is_root() { Some(()) } else { skip("root") }
}

/// A skip unless this user can make mount and pid namespaces.
pub fn namespaces() -> Option<()> {
    root().and(tool("unshare"))?;
    if Command::new("unshare").args(["-mpf", "true"]).outcome().status.success() {
        Some(())
    } else {
        skip("namespaces")
    }
}

/// Copies a program. Another process does it: a file that we had open for writing while some thread forked
/// could not be run.
pub fn copy(from: &Path, to: &Path) -> PathBuf {
    Command::new("cp").arg(from).arg(to).bytes();
    to.to_owned()
}

/// Waits for something that is bound to happen.
pub fn wait_until(what: &str, mut happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !happened() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn signal(pid: u32, name: &str) {
    Command::new("sh").args(["-c", &format!("kill -{name} {pid}")]).bytes();
}

/// A child that is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::null()).stdout(Stdio::null()).spawn().unwrap())
    }

    /// Starts a program and waits until it is at work.
    pub fn busy(command: &mut Command) -> Self {
        let running = Self::start(command);
        wait_for_work(running.pid());
        running
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Waits until a process has used 50 ms of CPU time in user space, and so is past its start-up.
pub fn wait_for_work(pid: u32) {
    let ticks = |stat: String| stat.rsplit_once(") ").unwrap().1.split(' ').nth(11).unwrap().parse::<u64>().unwrap();
    wait_until("the program works", || ticks(fs::read_to_string(format!("/proc/{pid}/stat")).unwrap()) >= 5);
}

/// The first child of a process, once it has one.
pub fn child_of(pid: u32) -> u32 {
    let is_child = |child: &u32| {
        fs::read_to_string(format!("/proc/{child}/status"))
            .is_ok_and(|text| text.contains(&format!("\nPPid:\t{pid}\n")))
    };
    let all = || fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    wait_until("it has a child", || all().any(|child| is_child(&child)));
    all().find(is_child).unwrap()
}

/// Somebody who runs commands in a scratch folder.
pub struct User {
    pub folder: tempfile::TempDir,
    /// What goes before each command.
    prefix: Vec<String>,
    trace_rs: PathBuf,
}

impl User {
    /// Whoever runs the tests.
    pub fn this() -> Self {
        Self { folder: scratch(), prefix: Vec::new(), trace_rs: env!("CARGO_BIN_EXE_trace-rs").into() }
    }

    /// A user who may not see the kernel, or a skip. Programs must be [`copied`](Self::copy) for them.
    pub fn ordinary() -> Option<Self> {
        if fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok().is_none_or(|level| level.trim() != "2") {
            return skip("kernel.perf_event_paranoid=2");
        }
        let mut user = Self::this();
        if is_root() {
            tool("setpriv")?;
            fs::set_permissions(&user.folder, Permissions::from_mode(0o777)).unwrap();
            user.trace_rs = copy(&user.trace_rs, &user.path("trace-rs"));
            // The kernel limits the locked memory of each user, so each test has its own.
            static USERS: AtomicU32 = AtomicU32::new(0);
            let id = 20_000 + std::process::id() % 400 * 100 + USERS.fetch_add(1, Ordering::Relaxed);
            user.prefix =
                format!("setpriv --reuid={id} --regid={id} --clear-groups").split(' ').map(String::from).collect();
        }
        Some(user)
    }

    /// Root, whose commands see tracefs in a mount namespace of their own. It needs [`namespaces`].
    pub fn with_tracefs() -> Self {
        let user = Self { prefix: vec!["unshare".into(), "-m".into()], ..Self::this() };
        user.after("{ [ -d /sys/kernel/tracing/events ] || mount -t tracefs none /sys/kernel/tracing; }")
    }

    /// This user and, if that is root, an ordinary one too.
    pub fn each() -> impl Iterator<Item = Self> {
        [Self::this()].into_iter().chain(is_root().then(Self::ordinary).flatten())
    }

    /// The same user, whose commands follow some shell code such as `ulimit -n 64`.
    pub fn after(mut self, code: &str) -> Self {
        self.prefix.extend(["sh", "-c", &format!("{code} && exec \"$@\""), "-"].map(String::from));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Copies a program into the folder.
    pub fn copy(&self, program: &Path) -> PathBuf {
        copy(program, &self.folder.path().join(program.file_name().unwrap()))
    }

    /// Builds `source` from `testdata/workloads` as `name` in the folder: without frame pointers, unless `flags` ask.
    pub fn compile(&self, name: &str, source: &str, flags: &str) -> Option<PathBuf> {
        let compiler = may_sample().and(tool(if source.ends_with(".c") { "cc" } else { "c++" }))?;
        let flags = format!("-O2 -g -fno-optimize-sibling-calls -fomit-frame-pointer -Wl,--build-id {flags} -o {name}");
        let mut command = Command::new(compiler);
        command
            .args(flags.split_whitespace())
            .arg(testdata("workloads").join(source))
            .current_dir(&self.folder)
            .bytes();
        Some(self.path(name))
    }

    /// Runs shell code in the folder, as whoever runs the tests.
    pub fn shell(&self, code: &str) -> String {
        Command::new("sh").args(["-ec", code]).current_dir(&self.folder).text()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut words = self.prefix.iter().map(OsStr::new).chain([program.as_ref()]);
        let mut command = Command::new(words.next().unwrap());
        // perf keeps its copies of binaries under HOME.
        command.args(words).current_dir(&self.folder).env("HOME", self.folder.path());
        command
    }

    /// Our command, with arguments that blanks separate.
    pub fn trace_rs(&self, arguments: &str) -> Command {
        let mut command = self.command(&self.trace_rs);
        command.args(arguments.split_whitespace());
        command
    }
}
