//! Running the command and its peers, and finding test files.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::OnceLock;

/// Our command, with these arguments.
pub fn trace_rs<S: AsRef<OsStr>>(args: impl IntoIterator<Item = S>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_trace-rs"));
    command.args(args);
    command
}

/// Our command with arguments that blanks separate, after some bash such as `ulimit -n 256`.
pub fn limited(setup: &str, arguments: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", &format!("{setup}; exec \"$0\" \"$@\""), env!("CARGO_BIN_EXE_trace-rs")]);
    command.args(arguments.split_whitespace());
    command
}

pub trait Run {
    /// Runs it, whatever its status.
    fn outcome(&mut self) -> Output;

    /// Runs it, asserts success and gives its output.
    fn bytes(&mut self) -> Vec<u8>;

    /// The same as text.
    fn text(&mut self) -> String {
        String::from_utf8_lossy_owned(self.bytes())
    }

    /// Runs it, asserts a failure that is no crash, and gives its standard error.
    fn failure(&mut self) -> String {
        let output = self.outcome();
        let message = String::from_utf8_lossy_owned(output.stderr);
        assert!(matches!(output.status.code(), Some(1 | 2 | 126 | 127)), "{}: {message}", output.status);
        message
    }
}

impl Run for Command {
    fn outcome(&mut self) -> Output {
        self.output().unwrap_or_else(|error| panic!("cannot run {self:?}: {error}"))
    }

    fn bytes(&mut self) -> Vec<u8> {
        let output = self.outcome();
        assert!(output.status.success(), "{self:?}: {}: {}", output.status, String::from_utf8_lossy(&output.stderr));
        output.stdout
    }
}

/// A path in the checkout.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A path under `testdata/`.
pub fn testdata(path: &str) -> PathBuf {
    project("testdata").join(path)
}

/// A folder that is removed when it is dropped.
pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir().unwrap()
}

/// Says that the running test is skipped for want of `what`. In CI that is a failure.
pub fn skip<T>(what: &str) -> Option<T> {
    assert!(std::env::var_os("CI").is_none(), "{what} is missing, and no test may skip in CI");
    say_skipped(what)
}

fn say_skipped<T>(what: &str) -> Option<T> {
    // Straight to the descriptor, since the harness hides what a passing test prints.
    _ = writeln!(std::io::stderr(), "SKIPPED {}: needs {what}", std::thread::current().name().unwrap_or("a test"));
    None
}

/// A path under `../shared`, or a skip.
pub fn shared(path: &str) -> Option<PathBuf> {
    let path = project("../shared").join(path);
    if path.exists() { Some(path) } else { say_skipped("the shared corpus beside the checkout") }
}

/// A program on PATH, or a skip.
pub fn tool(name: &str) -> Option<PathBuf> {
    let found =
        std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.or_else(|| skip(name))
}

/// The newest `trace-cmd` or `perf`, or a skip. They come from Debian unstable, which CI cannot count on.
pub fn peer(name: &str) -> Option<PathBuf> {
    static FOLDER: OnceLock<Option<PathBuf>> = OnceLock::new();
    let folder = FOLDER.get_or_init(|| {
        let output =
            Command::new(project("../shared/tools/peers")).output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().into())
    });
    folder.as_ref().map(|folder| folder.join(name)).or_else(|| say_skipped("the newest peers"))
}

/// The `.dat` files in a folder, sorted.
pub fn traces_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        entries.filter(|path| path.extension().is_some_and(|extension| extension == "dat")).collect();
    assert!(!files.is_empty(), "no traces in {folder:?}");
    files.sort();
    files
}

/// The small traces in `testdata/`, and the shared corpus if it is there.
pub fn all_traces() -> Vec<PathBuf> {
    let corpus = ["corpus/recorded", "corpus/public/trace-dat"].into_iter().filter_map(shared);
    [testdata("traces")].into_iter().chain(corpus).flat_map(|folder| traces_in(&folder)).collect()
}

/// A command that runs `code` in the `python3` on PATH, or a skip if that cannot import `modules`.
pub fn python(modules: &str, code: &str) -> Option<Command> {
    let mut command = Command::new(tool("python3")?);
    if !Command::new("python3").args(["-c", &format!("import {modules}")]).outcome().status.success() {
        return skip(&format!("Python with {modules}"));
    }
    command.args(["-c", &format!("import sys, {modules}\n{code}")]);
    Some(command)
}
