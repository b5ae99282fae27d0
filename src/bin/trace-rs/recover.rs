//! `recover`: a sound file from a damaged one, or from what a killed recorder left.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use trace_rs::output::{Access, Output};
use trace_rs::read::FileKind;
use trace_rs::rewrite::{self, Target};
use trace_rs::{Error, Result, Trace, profile};

use crate::import::Binaries;
use crate::input::{self, Input};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The trace.dat to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    binaries: Binaries,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let path = args.input.path();
    match &profile::unfinished(path)[..] {
        [] if FileKind::of_file(path) == Some(FileKind::Journal) => from_journal(path, &args)?,
        [] => from_trace(&input::open_any(path, &args.binaries)?, &args)?,
        [newest, older @ ..] => {
            from_journal(newest, &args)?;
            for journal in older {
                input::warn(format_args!(
                    "an older recording waits too: `trace-rs recover -i {} -o OUT`",
                    journal.display()
                ));
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn from_journal(journal: &Path, args: &Args) -> Result<()> {
    let output: Output = input::create_output(&args.output, &[journal], Access::Private)?.keeping_old();
    let in_place = args.output == args.input.path();
    let summary = profile::recover(journal, output)?;
    if let Some(damage) = &summary.damage {
        input::warn(format_args!("the end of {} is damaged: {damage}", journal.display()));
    }
    let (count, what) = if summary.samples > 0 { (summary.samples, "samples") } else { (summary.events, "events") };
    input::warn(format_args!("recovered {count} {what} to {}", args.output.display()));
    if in_place && summary.damage.is_none() {
        return std::fs::remove_file(journal)
            .map_err(|error| Error::io(format_args!("cannot remove {}", journal.display()), error));
    }
    input::warn(format_args!("{} can now be removed", journal.display()));
    Ok(())
}

fn from_trace(trace: &Trace, args: &Args) -> Result<()> {
    let count = trace_rs::validate(trace).inspect_err(|_| _ = input::report_damage(trace))?;
    if count == 0 && !trace.is_latency() && !trace.damage().is_empty() {
        input::report_damage(trace);
        return Err(Error::damaged(format!("no event of {} can be recovered", trace.name())));
    }
    let output = input::create_output(&args.output, &[args.input.path()], trace.access())?;
    let only_valid_records = !trace.damage().is_empty();
    rewrite::convert(trace, output, &Target { only_valid_records, ..Target::like(trace) })?;
    let state = if input::report_damage(trace) { "" } else { "no damage was found; " };
    input::warn(format_args!("{state}recovered {count} events to {}", args.output.display()));
    Ok(())
}
