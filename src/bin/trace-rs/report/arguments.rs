//! The flags of `report`. As in trace-cmd, some apply to the `-i` before them.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::{ArgAction, ArgMatches, Command};
use trace_rs::print::EventPattern;

type Cpus = Vec<RangeInclusive<u32>>;

#[derive(clap::Args)]
#[command(args_override_self = true, disable_version_flag = true)]
pub struct Flags {
    /// The same as -i
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A file to read; - is standard input. Several are merged [default: trace.dat]
    #[arg(short = 'i', long = "input", value_name = "FILE")]
    inputs: Vec<PathBuf>,

    /// Print only these events: 'EVENT[,EVENT...][: CONDITION]'. After an -i, for that file only
    #[arg(short = 'F', long = "filter", value_name = "FILTER", help_heading = "Choosing events")]
    filters: Vec<String>,
    /// Make every -F after this leave its events out
    #[arg(short = 'v', action = ArgAction::Append, num_args = 0, default_missing_value = "true", help_heading = "Choosing events")]
    exclude: Vec<bool>,
    /// Check the filters, print them and stop
    #[arg(short = 'T', long, help_heading = "Choosing events")]
    pub filter_test: bool,
    /// Print only the events of these CPUs, such as 0,2-3
    #[arg(long, value_name = "LIST", value_parser = cpu_list, help_heading = "Choosing events")]
    pub cpu: Vec<Cpus>,
    /// Print only the events of these tasks, and those whose pid or next_pid is one
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Choosing events")]
    pub pid: Vec<i32>,
    /// The same, by name
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Choosing events")]
    pub comm: Vec<String>,
    /// Start at this time, as the report shows it
    #[arg(long, value_name = "TIME", help_heading = "Choosing events")]
    pub from: Option<String>,
    /// Stop after this time
    #[arg(long, value_name = "TIME", help_heading = "Choosing events")]
    pub to: Option<String>,
    /// Leave out events in hard interrupts
    #[arg(short = 'I', help_heading = "Choosing events")]
    pub no_irqs: bool,
    /// Leave out events in soft interrupts
    #[arg(short = 'S', help_heading = "Choosing events")]
    pub no_softirqs: bool,

    /// Print every event by its own format, without trace-cmd's plugins
    #[arg(short = 'N', help_heading = "Text")]
    pub no_plugins: bool,
    /// The same as -N
    #[arg(short = 'L', help_heading = "Text")]
    pub no_system_plugins: bool,
    /// Print these events by their own format
    #[arg(short = 'n', value_name = "EVENTS", value_parser = EventPattern::new, help_heading = "Text")]
    pub no_handler: Vec<EventPattern>,
    /// Print every event as its fields
    #[arg(short = 'R', help_heading = "Text")]
    pub raw: bool,
    /// Print these events as their fields
    #[arg(short = 'r', value_name = "EVENTS", value_parser = EventPattern::new, help_heading = "Text")]
    pub raw_events: Vec<EventPattern>,
    /// Use narrow columns for the task and the CPU
    #[arg(short = 'l', help_heading = "Text")]
    pub latency: bool,
    /// Set parent, indent=0, offset, fgraph:tailprint, fgraph:depth or fgraph:retval-{skip,dec,hex}
    #[arg(short = 'O', value_name = "OPTION", help_heading = "Text")]
    pub options: Vec<String>,
    /// Show how long each woken task waited to run, and a summary
    #[arg(short = 'w', help_heading = "Text")]
    pub wakeups: bool,
    /// Name kernel addresses from this copy of /proc/kallsyms
    #[arg(long, value_name = "FILE", help_heading = "Text")]
    pub kallsyms: Option<PathBuf>,
    /// Print no warnings. Damage is still reported
    #[arg(short = 'q', long, help_heading = "Text")]
    pub quiet: bool,

    /// Show times to the nanosecond
    #[arg(short = 't', help_heading = "Times")]
    pub nanoseconds: bool,
    /// Add nanoseconds to the times of the -i before this, or of all files
    #[arg(long, value_name = "NS", allow_negative_numbers = true, help_heading = "Times")]
    ts_offset: Vec<i64>,
    /// Take the clock of the -i before this, or of all files, to tick this often in a second
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u64).range(1..), help_heading = "Times")]
    ts2secs: Vec<u64>,
    /// Show the time since the line before
    #[arg(long, help_heading = "Times")]
    pub ts_diff: bool,
    /// Warn where time goes backwards
    #[arg(long, help_heading = "Times")]
    pub ts_check: bool,
    /// Leave out the offset to the time of day that `record --date` saved
    #[arg(long, help_heading = "Times")]
    pub nodate: bool,
    /// Show times as they were recorded, with no correction
    #[arg(long, help_heading = "Times")]
    pub raw_ts: bool,
    /// Count time from the start of the trace
    #[arg(long, help_heading = "Times")]
    pub align_ts: bool,

    /// Print the byte order
    #[arg(short = 'e', help_heading = "Instead of events")]
    pub endian: bool,
    /// Print the page size
    #[arg(short = 'p', help_heading = "Instead of events")]
    pub page_size: bool,
    /// List the kernel's symbols
    #[arg(short = 'f', help_heading = "Instead of events")]
    pub functions: bool,
    /// List the kernel's constant strings
    #[arg(short = 'P', help_heading = "Instead of events")]
    pub printk: bool,
    /// List the names of the events that the file describes
    #[arg(short = 'E', help_heading = "Instead of events")]
    pub event_names: bool,
    /// Print every event's format
    #[arg(long, help_heading = "Instead of events")]
    pub events: bool,
    /// Print the formats of the events that match [SYSTEM:]EVENT
    #[arg(long, value_name = "REGEX", value_parser = EventPattern::partial, help_heading = "Instead of events")]
    pub event: Option<EventPattern>,
    /// List the formats that cannot be compiled, and fail if there are any
    #[arg(long, help_heading = "Instead of events")]
    pub check_events: bool,
    /// List the CPUs that have events
    #[arg(long, help_heading = "Instead of events")]
    pub cpus: bool,
    /// List the time of each CPU's first event
    #[arg(long, help_heading = "Instead of events")]
    pub first_event: bool,
    /// List the time of each CPU's last event
    #[arg(long, help_heading = "Instead of events")]
    pub last_event: bool,
    /// Print the ring buffers' statistics
    #[arg(long, help_heading = "Instead of events")]
    pub stat: bool,
    /// Print the traced machine's uname
    #[arg(long, help_heading = "Instead of events")]
    pub uname: bool,
    /// Print the version of the recorder
    #[arg(long, help_heading = "Instead of events")]
    pub version: bool,

    #[command(flatten)]
    pub binaries: crate::import::Binaries,

    // trace-cmd's flags that are refused by name.
    #[arg(long, hide = true)]
    profile: bool,
    #[arg(long, hide = true)]
    by_comm: bool,
    #[arg(short = 'G', hide = true)]
    global: bool,
    #[arg(short = 'H', hide = true)]
    hook: Option<String>,
    #[arg(long, hide = true)]
    boundary: bool,
    #[arg(long, hide = true)]
    debug: bool,
    #[arg(short = 'V', long, hide = true, num_args = 0..=1, default_missing_value = "")]
    verbose: Option<String>,
}

impl Flags {
    /// A flag of trace-cmd's that was given and that we lack.
    pub fn unsupported(&self) -> Option<&'static str> {
        let flags = [
            (self.profile, "--profile; `trace-rs top` shows where the time went"),
            (self.by_comm, "--by-comm, which belongs to --profile"),
            (self.global, "-G, which belongs to --profile"),
            (self.hook.is_some(), "-H, which belongs to --profile"),
            (self.boundary, "--boundary; `trace-rs dump --validate` checks every page"),
            (self.debug, "--debug; `trace-rs dump --validate` checks every page"),
            (self.verbose.is_some(), "--verbose; all warnings are shown unless -q is given"),
        ];
        flags.into_iter().find_map(|(given, name)| given.then_some(name))
    }
}

/// A file to read, with the flags that apply to it.
pub struct File {
    pub path: PathBuf,
    /// Each filter, and whether it excludes.
    pub filters: Vec<(String, bool)>,
    pub offset: i64,
    pub ticks_per_second: Option<u64>,
}

pub struct Args {
    pub flags: Flags,
    pub files: Vec<File>,
}

impl clap::FromArgMatches for Args {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flags = Flags::from_arg_matches(matches)?;
        let places = |id: &str| matches.indices_of(id).into_iter().flatten();
        let mut paths: Vec<_> = places("inputs").zip(&flags.inputs).chain(places("files").zip(&flags.files)).collect();
        paths.sort();
        let default = PathBuf::from(crate::input::DEFAULT);
        if paths.is_empty() {
            paths.push((0, &default));
        }
        let excluding_from = places("exclude").next().unwrap_or(usize::MAX);
        let file = |&(own, path): &(usize, &PathBuf)| {
            // A flag applies to the file that was named last before it, if that was with -i, or else to all.
            let applies = |at: &usize| {
                let before = paths.iter().rfind(|(place, _)| place < at).map(|(place, _)| *place);
                before
                    .filter(|before| places("inputs").any(|place| place == *before))
                    .is_none_or(|before| before == own)
            };
            let filters = places("filters").zip(&flags.filters).filter(|(at, _)| applies(at));
            // trace-cmd takes a rate after the first -i for every file that has none of its own.
            let first_only = |at: &usize| paths.get(1).is_none_or(|second| *at < second.0);
            let rates = places("ts2secs").zip(&flags.ts2secs).filter(|(at, _)| applies(at) || first_only(at));
            File {
                path: path.clone(),
                filters: filters.map(|(at, rule)| (rule.clone(), at > excluding_from)).collect(),
                offset: places("ts_offset")
                    .zip(&flags.ts_offset)
                    .filter(|(at, _)| applies(at))
                    .last()
                    .map_or(0, |(_, &offset)| offset),
                ticks_per_second: rates.last().map(|(_, &rate)| rate),
            }
        };
        Ok(Self { files: paths.iter().map(file).collect(), flags })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|args| *self = args)
    }
}

impl clap::Args for Args {
    fn augment_args(command: Command) -> Command {
        Flags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Flags::augment_args_for_update(command)
    }
}

fn cpu_list(text: &str) -> Result<Cpus, &'static str> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|range| !range.is_empty())
    };
    text.split([',', ':']).map(range).collect::<Option<_>>().ok_or("give CPUs and rising ranges of them, such as 0,2-3")
}
