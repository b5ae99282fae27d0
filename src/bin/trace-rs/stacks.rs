//! The flags that choose and shape stacks, which `top` and `convert` share.

use trace_rs::profile::{CallTree, Grouping, Selection, Totals, View};
use trace_rs::{Error, Result, Trace};

use crate::{input, terminal};

#[derive(clap::Args)]
#[command(next_help_heading = "Choosing samples")]
pub struct StackArgs {
    /// Start at this time, in seconds as `report` shows them
    #[arg(long, value_name = "SECS", value_parser = input::parse_start)]
    pub from: Option<u64>,
    /// Only this thread, by id or name; may be repeated
    #[arg(long, value_name = "TID|NAME")]
    thread: Vec<String>,
    /// Only these processes
    #[arg(long, value_name = "N[,N…]", value_delimiter = ',')]
    pid: Vec<u32>,
    /// This kind of sample or event, such as cycles, blocked or sched_switch; may be repeated [default: the main kind]
    #[arg(short, long, value_name = "NAME")]
    event: Vec<String>,
    /// Only stacks with a function that matches this regular expression
    #[arg(long, value_name = "REGEX")]
    focus: Option<String>,
    /// Leave out stacks with a function that matches this regular expression
    #[arg(long, value_name = "REGEX")]
    ignore: Option<String>,
    /// Count inlined functions as part of the function that holds them
    #[arg(long)]
    no_inline: bool,
}

impl StackArgs {
    pub fn picks_threads(&self) -> bool {
        !(self.thread.is_empty() && self.pid.is_empty())
    }

    pub fn picks_events(&self) -> bool {
        !self.event.is_empty()
    }

    /// Whether a flag was given that only a call tree can honour.
    pub fn shapes(&self) -> bool {
        self.focus.is_some() || self.ignore.is_some() || self.no_inline
    }

    pub fn selection(&self, to: Option<u64>) -> Selection {
        Selection {
            from: self.from,
            to,
            threads: self.thread.clone(),
            pids: self.pid.clone(),
            events: self.event.clone(),
        }
    }

    pub fn totals(&self, trace: &Trace, to: Option<u64>) -> Result<Totals> {
        trace.refuse_latency()?;
        Totals::read(trace, &self.selection(to), &terminal::progress("Reading"))
    }

    /// The call tree of some traces, summed by name. It is an error if there is nothing in it.
    pub fn tree(&self, traces: &[Trace], to: Option<u64>, grouping: Grouping) -> Result<CallTree> {
        let view =
            View { grouping, fold_inline: self.no_inline, focus: self.focus.clone(), ignore: self.ignore.clone() };
        let mut tree = CallTree::new(view)?;
        traces.iter().try_for_each(|trace| tree.add(&self.totals(trace, to)?))?;
        if tree.total() == 0 {
            let names = traces.iter().map(Trace::name).collect::<Vec<_>>().join(", ");
            let is_narrowed =
                self.picks_threads() || self.picks_events() || self.shapes() || self.from.or(to).is_some();
            let cause =
                if is_narrowed { "no sample or event matches the flags" } else { "there are no samples or events" };
            return Err(Error::invalid(format!("nothing to show of {names}: {cause}")));
        }
        Ok(tree)
    }
}
