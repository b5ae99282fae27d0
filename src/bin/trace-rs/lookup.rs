//! `lookup`: from a process and an address to a symbol.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use trace_rs::profile::{Profile, Symbol, Symbols};
use trace_rs::{Error, ErrorKind, Result};

use crate::input;
use crate::terminal::Stdout;

#[derive(clap::Args)]
pub struct Args {
    /// The file to read; - is standard input
    #[arg(short, long, value_name = "FILE", default_value = input::DEFAULT)]
    input: PathBuf,
    /// The process, or one of its threads
    #[arg(short, long, value_name = "N")]
    pid: u32,
    /// For an address that held several functions in turn: the one at this time, in seconds [default: list them all]
    #[arg(long, value_name = "SECS", value_parser = input::parse_seconds)]
    time: Option<u64>,
    /// Addresses in hexadecimal, with or without 0x
    #[arg(value_name = "ADDR", required = true, value_parser = parse_address)]
    addresses: Vec<u64>,
}

fn parse_address(text: &str) -> Result<u64> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
    u64::from_str_radix(digits, 16).map_err(|_| Error::invalid("give an address in hexadecimal"))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let trace = input::open(&args.input)?;
    let symbols = Symbols::read(&trace, &Profile::read(&trace));
    let known = symbols.processes();
    let Some(pid) = [args.pid, symbols.process_of(args.pid)].into_iter().find(|pid| known.contains(pid)) else {
        input::report_damage(&trace);
        let remedy = match known.len() {
            0 => "it has none; record with `trace-rs perf`, or add them with `trace-rs convert --symbolize`".to_owned(),
            count => format!("it has {count}, starting with {:?}", &known[..count.min(10)]),
        };
        return Err(Error::new(ErrorKind::NotFound, format!("{} has no process {}: {remedy}", trace.name(), args.pid)));
    };
    let (mut out, mut all_named) = (Stdout::new(), true);
    for address in args.addresses {
        let mut print = |symbol: Option<Symbol<'_>>, since: &str| match symbol {
            Some(symbol) => {
                let offset = address.wrapping_sub(symbol.vma_start);
                writeln!(
                    out,
                    "{address:#x} {}+{offset:#x} {} start={:#x}{since}",
                    symbol.name(),
                    symbol.file(),
                    symbol.vma_start
                )
            }
            None => {
                all_named = false;
                writeln!(
                    out,
                    "{address:#x} ? {}{since}",
                    symbols.mapping(pid, address).map_or("?", |mapping| &mapping.path)
                )
            }
        };
        let history: Vec<_> = symbols.history(pid, address).filter(|_| args.time.is_none()).collect();
        for &(time, symbol) in &history {
            print(symbol, &format!(" since={}.{:09}", time / 1_000_000_000, time % 1_000_000_000))?;
        }
        if history.is_empty() {
            print(symbols.lookup_at(pid, address, args.time.unwrap_or(u64::MAX)), "")?;
        }
    }
    out.flush()?;
    let status = input::finish(&[trace]);
    Ok(if all_named { status } else { ExitCode::FAILURE })
}
