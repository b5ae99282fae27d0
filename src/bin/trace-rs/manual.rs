//! `completions` and `man`, made from the same definition of the flags as `--help`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use trace_rs::{Error, Result};

#[derive(clap::Args)]
pub struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct Man {
    /// Where to put them, such as ~/.local/share/man/man1
    folder: PathBuf,
}

pub fn completions(args: &Completions, mut command: clap::Command) -> Result<ExitCode> {
    let mut text = Vec::new();
    clap_complete::generate(args.shell, &mut command, "trace-rs", &mut text);
    // clap_complete 4.6 spells a hyphen in the program's name in two ways in one bash script.
    let text = String::from_utf8_lossy(&text).replace("trace__subcmd__rs", "trace__rs");
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

pub fn man(args: &Man, command: clap::Command) -> Result<ExitCode> {
    let written = std::fs::create_dir_all(&args.folder).and_then(|()| clap_mangen::generate_to(command, &args.folder));
    written
        .map(|()| ExitCode::SUCCESS)
        .map_err(|error| Error::io(format_args!("cannot write to {}", args.folder.display()), error))
}
