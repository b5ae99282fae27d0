//! `convert`.
use std::path::PathBuf;
use std::process::ExitCode;
use trace_rs::Result;
use trace_rs::format::{Compression, Version};
use trace_rs::profile::Grouping;
use trace_rs::rewrite::{self, Target};

use crate::input;
use crate::stacks::StackArgs;

/// Convert a trace to another version or format
#[derive(clap::Args)]
pub struct Args {
    /// The file to read
    #[arg(short, long, default_value = input::DEFAULT)]
    input: PathBuf,
    /// The file to write
    #[arg(short, long, default_value = "-")]
    output: PathBuf,
    /// The format
    #[arg(long, value_parser = ["dat", "folded"], default_value = "dat")]
    to: String,
    /// The version of a trace.dat
    #[arg(long, default_value_t = 7)]
    file_version: u8,
    /// The compression of a trace.dat
    #[arg(long, value_parser = ["none", "zstd", "zlib"], default_value = "zstd")]
    compression: String,
    #[command(flatten)]
    stacks: StackArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    input::with_traces(std::slice::from_ref(&args.input), |traces| {
        let mut output = input::create_output(&args.output, &[&args.input], traces[0].access())?;
        if args.to == "dat" {
            let version = if args.file_version == 6 { Version::V6 } else { Version::V7 };
            let compression = Compression::from_name(&args.compression).unwrap_or_default();
            return rewrite::convert(&traces[0], output, &Target { version, compression, ..Target::default() });
        }
        trace_rs::export::folded(&args.stacks.tree(traces, None, Grouping::ThreadAndFunction)?, &mut output)?;
        output.commit()
    })
}
