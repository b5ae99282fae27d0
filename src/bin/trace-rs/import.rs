//! Inputs that need binaries to make sense of: perf.data, and ftrace's user addresses.

use std::path::{Path, PathBuf};

use trace_rs::perf::{self, MissingBinary, Source};
use trace_rs::symbolize::Search;
use trace_rs::{Result, Trace};

use crate::input::warn;
use crate::terminal;

/// How many missing binaries are listed.
const LISTED: usize = 20;

// Where to find the binaries of another tool's recording.
#[derive(clap::Args, Default)]
pub struct Binaries {
    /// For perf.data and --symbolize: a copy of the recorded machine's file system
    #[arg(long, alias = "symfs", value_name = "DIR", help_heading = "Finding binaries")]
    sysroot: Option<PathBuf>,
    /// Another folder of binaries or debug files, by name or under .build-id/; may be repeated
    #[arg(long, value_name = "DIR", help_heading = "Finding binaries")]
    debug_dir: Vec<PathBuf>,
    /// Ask the servers in DEBUGINFOD_URLS for what is not found here
    #[arg(long, help_heading = "Finding binaries")]
    debuginfod: bool,
}

impl Binaries {
    fn search(&self) -> Search {
        Search { sysroot: self.sysroot.clone(), debug_dirs: self.debug_dir.clone(), debuginfod: self.debuginfod }
    }

    /// Opens a trace.dat, or imports a perf.data and says what could not be brought along.
    pub fn open(&self, source: Source) -> Result<Trace> {
        let (trace, imported) = perf::open(source, &self.search(), &terminal::progress("Importing"))?;
        let (name, Some(imported)) = (trace.name(), imported) else { return Ok(trace) };
        let counts = if imported.counts > 0 { format!(" and {} counts", imported.counts) } else { String::new() };
        warn(format_args!("{name}: imported {} samples{counts}, {} lost", imported.samples, imported.lost));
        if imported.lacks_cpus {
            warn(format_args!(
                "{name} has no CPU numbers, so its samples show as CPU 0; `perf record --sample-cpu` stores them"
            ));
        }
        if !imported.left_out.is_empty() {
            warn(format_args!("{name} also holds what is not carried over: {}", imported.left_out.join(", ")));
        }
        list(&imported.missing);
        Ok(trace)
    }

    /// The ftrace recording at `path`, with its user addresses named.
    pub fn symbolized(&self, trace: &Trace, path: &Path) -> Result<Trace> {
        let written = path.metadata().ok().filter(|meta| meta.is_file()).and_then(|meta| meta.modified().ok());
        let found = perf::symbolize(trace, written, &self.search())?;
        warn(format_args!("{}: named {} of {} user addresses", trace.name(), found.named, found.addresses));
        if found.addresses == 0 {
            warn("there are none; record them with `-O userstacktrace`, or with uprobes");
        }
        list(&found.missing);
        found.added_to(trace)
    }
}

fn list(missing: &[MissingBinary]) {
    for MissingBinary { path, build_id, reason, .. } in missing.iter().take(LISTED) {
        let id = if build_id.is_empty() { String::new() } else { format!(" (build id {build_id})") };
        warn(format_args!("missing {path}{id}: {reason}"));
    }
    if missing.len() > LISTED {
        warn(format_args!("and {} more binaries are missing", missing.len() - LISTED));
    }
    if !missing.is_empty() {
        warn("their frames show as file and offset; --sysroot or --debug-dir says where the binaries are");
    }
}
