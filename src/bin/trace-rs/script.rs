//! `script`: handing over to the Python package, so that this program never links libpython.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use trace_rs::{Error, Result};

use crate::input;

/// The working folder leaves the module path, since it may hold a stranger's files.
const HAND_OVER: &str = r#"import sys
sys.path[:] = filter(None, sys.path)
try:
    from trace_rs.script import main
except ImportError as error:
    sys.exit(f"trace-rs: script needs the Python package trace_rs, and {sys.executable} lacks it ({error}).\n"
             "Install it with `pip install ./python` in the source folder, or name another Python in TRACE_RS_PYTHON.")
sys.exit(main(*sys.argv[1:]))"#;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("action").required(true))]
pub struct Args {
    /// The trace.dat or perf.data to read; - is standard input
    #[arg(short, long, value_name = "FILE", default_value = input::DEFAULT)]
    input: PathBuf,
    /// The script to run
    #[arg(short, long, value_name = "FILE.py", group = "action")]
    script: Option<PathBuf>,
    /// Write trace-script.py, a starter script for the file's events
    #[arg(short, long, value_name = "LANGUAGE", group = "action", num_args = 0..=1, default_missing_value = "python", value_parser = ["python", "py"])]
    gen_script: Option<String>,
    /// Arguments for the script
    #[arg(value_name = "ARG", trailing_var_arg = true, allow_hyphen_values = true, conflicts_with = "gen_script")]
    arguments: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let python = std::env::var_os("TRACE_RS_PYTHON").unwrap_or_else(|| "python3".into());
    let (action, script) = args.script.map_or(("generate", "trace-script.py".into()), |script| ("run", script));
    let mut command = Command::new(&python);
    command.args(["-c", HAND_OVER, action]).args([args.input, script]).args(args.arguments);
    let context = format!(
        "script needs Python 3.10 or later with the package trace_rs (`pip install ./python`), and {} cannot be run",
        python.display()
    );
    let ended = cfg_select! {
        unix => Err(std::os::unix::process::CommandExt::exec(&mut command)),
        _ => command.status().map(|status| ExitCode::from(status.code().unwrap_or(1) as u8)),
    };
    ended.map_err(|error| Error::io(context, error))
}
