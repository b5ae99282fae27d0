//! `top`: where the time went.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;
use trace_rs::limits::{self, Budget};
use trace_rs::profile::{CallTree, Grouping, Label, NodeKind, Quality, Unit, Weights};
use trace_rs::{Error, Result, Trace};

use crate::import::Binaries;
use crate::input;
use crate::stacks::StackArgs;
use crate::terminal::Stdout;

#[derive(clap::Args)]
pub struct Args {
    /// The files to read, which are summed by name; - is standard input [default: trace.dat]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// What to add up
    #[arg(long, value_enum, value_name = "WHAT")]
    by: Option<By>,
    /// Show the call tree
    #[arg(long, group = "mode")]
    tree: bool,
    /// Show who calls this function; a part of its name is enough
    #[arg(long, value_name = "FUNCTION", group = "mode")]
    callers: Option<String>,
    /// Show what this function calls
    #[arg(long, value_name = "FUNCTION", group = "mode")]
    callees: Option<String>,
    /// Compare shares with those in another profile, largest change first
    #[arg(long, value_name = "BASE")]
    diff: Option<PathBuf>,
    /// What to sort by [default: self, but total for callers and callees]
    #[arg(long, value_enum, value_name = "COLUMN")]
    sort: Option<Sort>,
    /// Show at most N rows; 0 shows all [default: 30, or all for --tree and --json]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Leave out of the tree what has less than this share [default: 0.5, or 0 for --json]
    #[arg(long, value_name = "PERCENT", requires = "tree")]
    min: Option<f64>,
    /// Write JSON, for programs
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    binaries: Binaries,
    #[command(flatten)]
    stacks: StackArgs,
    /// Stop at this time
    #[arg(long, visible_alias = "until", value_name = "SECS", value_parser = input::parse_end)]
    to: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
    Function,
    /// Source lines
    Line,
    /// Programs and libraries
    File,
    /// Source files
    Source,
    Thread,
    Process,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Sort {
    /// The time in the function itself
    #[value(name = "self")]
    Own,
    /// The time in it and in all that it calls
    Total,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    file: &'a str,
    #[serde(skip)]
    kind: NodeKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    depth: Option<usize>,
    #[serde(rename = "self")]
    own: u64,
    total: u64,
    self_percent: f64,
    total_percent: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<Base>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Base {
    self_percent: f64,
    total_percent: f64,
}

#[derive(Serialize)]
struct Table<'a> {
    unit: &'static str,
    total: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    base_total: Option<u64>,
    events: &'a [String],
    quality: &'a Quality,
    rows: Vec<Row<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tasks: Option<Vec<Row<'a>>>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut paths = [&args.input[..], &args.files].concat();
    if paths.is_empty() {
        paths.push(input::DEFAULT.into());
    }
    input::with_traces(&[paths, Vec::from_iter(args.diff.clone())].concat(), &args.binaries, |traces| {
        let (traces, base) = traces.split_at(traces.len() - usize::from(args.diff.is_some()));
        let by = args.by.unwrap_or(By::Function);
        let tree = args.stacks.tree(traces, args.to, by.grouping())?;
        let base = (!base.is_empty()).then(|| args.stacks.tree(base, args.to, by.grouping())).transpose()?;
        let counts_events = tree.unit() == Unit::Events;
        let plain =
            args.by.is_none() && base.is_none() && !args.tree && args.callers.is_none() && args.callees.is_none();
        let tasks =
            (counts_events && plain).then(|| args.stacks.tree(traces, args.to, Grouping::Thread)).transpose()?;
        let budget = limits::VIEW_BYTES.budget("bytes in the rows to show", traces.iter().map(Trace::size).sum());
        let table = Table {
            unit: tree.unit().name(),
            total: tree.unit().shown(tree.total()),
            base_total: base.as_ref().map(|base| base.unit().shown(base.total())),
            events: &tree.events,
            quality: &tree.quality,
            rows: args.rows(&tree, base.as_ref(), &budget)?,
            tasks: tasks.as_ref().map(|tasks| args.rows(tasks, None, &budget)).transpose()?,
        };
        let mut out = Stdout::new();
        if args.json {
            serde_json::to_writer(&mut out, &table).map_err(std::io::Error::from)?;
            writeln!(out)?;
        } else {
            print_heading(&mut out, &tree, base.as_ref())?;
            let title = match (&args.callers, &args.callees, by) {
                (Some(name), ..) => format!("Callers of {}", tree.labels()[find(&tree, name)? as usize].name),
                (_, Some(name), _) => format!("Callees of {}", tree.labels()[find(&tree, name)? as usize].name),
                (.., By::Function) if counts_events => "Event".to_owned(),
                _ => by.title().to_owned(),
            };
            print_rows(&mut out, &table.rows, &title, tree.unit())?;
            table.tasks.iter().try_for_each(|tasks| print_rows(&mut out, tasks, "Task", tree.unit()))?;
        }
        Ok(out.flush()?)
    })
}

impl By {
    fn grouping(self) -> Grouping {
        [Grouping::Function, Grouping::Line, Grouping::File, Grouping::Source, Grouping::Thread, Grouping::Process]
            [self as usize]
    }

    fn title(self) -> &'static str {
        ["Function", "Line", "File", "Source", "Thread", "Process"][self as usize]
    }
}

fn row<'a>(tree: &CallTree, label: &'a Label, own: u64, total: u64) -> Row<'a> {
    let percent = |weight: u64| 100.0 * weight as f64 / tree.total() as f64;
    let (self_percent, total_percent, unit) = (percent(own), percent(total), tree.unit());
    let Label { name, file, kind } = label;
    Row {
        name,
        file,
        kind: *kind,
        depth: None,
        own: unit.shown(own),
        total: unit.shown(total),
        self_percent,
        total_percent,
        base: None,
    }
}

impl Row<'_> {
    fn as_base(&self) -> Base {
        Base { self_percent: self.self_percent, total_percent: self.total_percent }
    }
}

impl Args {
    fn most_rows(&self) -> usize {
        match self.limit.unwrap_or(if self.tree || self.json { 0 } else { 30 }) {
            0 => usize::MAX,
            limit => limit,
        }
    }

    fn rows<'a>(&self, tree: &'a CallTree, base: Option<&'a CallTree>, budget: &Budget) -> Result<Vec<Row<'a>>> {
        let mut rows = if self.tree { self.tree_rows(tree, base, budget)? } else { self.flat_rows(tree, base)? };
        rows.truncate(self.most_rows());
        let indent = |row: &Row<'_>| if self.json { 0 } else { 2 * row.depth.unwrap_or(0) };
        budget.spend(rows.iter().map(|row| row.name.len() + row.file.len() + indent(row)).sum()).map(|()| rows)
    }

    fn tree_rows<'a>(&self, tree: &'a CallTree, base: Option<&CallTree>, budget: &Budget) -> Result<Vec<Row<'a>>> {
        let least = self.min.unwrap_or(if self.json { 0.0 } else { 0.5 });
        let counterparts = base.map(|base| (base, base.counterparts(tree)));
        let rows = tree.walk(true).map(|(depth, id)| {
            let node = tree.nodes()[id as usize];
            let label = &tree.labels()[node.label as usize];
            let base = counterparts.as_ref().map(|(base, ids)| {
                let other = ids[id as usize].map_or_default(|id| base.nodes()[id as usize]);
                row(base, label, other.own, other.total).as_base()
            });
            Row { depth: Some(depth), kind: node.kind, base, ..row(tree, label, node.own, node.total) }
        });
        let shown = rows.filter(|row| row.total_percent >= least).take(self.most_rows());
        shown.map(|row| budget.spend(size_of_val(&row)).map(|()| row)).collect()
    }

    fn flat_rows<'a>(&self, tree: &'a CallTree, base: Option<&'a CallTree>) -> Result<Vec<Row<'a>>> {
        let focus = self.callers.as_ref().or(self.callees.as_ref()).map(|name| find(tree, name)).transpose()?;
        let weights = |of: &CallTree| match focus.map(|label| of.find_label(&tree.labels()[label as usize])) {
            None => of.weights(),
            Some(Some(label)) if self.callers.is_some() => of.callers(label),
            Some(label) => label.map_or(Vec::new(), |label| of.callees(label)),
        };
        let make = |of: &'a CallTree, weights: &Weights| {
            row(of, &of.labels()[weights.label as usize], weights.own, weights.total)
        };
        let (weights_now, mut places) = (weights(tree), vec![None; tree.labels().len()]);
        weights_now.iter().enumerate().for_each(|(place, weights)| places[weights.label as usize] = Some(place));
        let mut rows: Vec<_> = weights_now
            .iter()
            .map(|weights| Row { base: base.map(|_| Base::default()), ..make(tree, weights) })
            .collect();
        for (base, before) in
            base.into_iter().flat_map(|base| weights(base).into_iter().map(move |before| (base, before)))
        {
            let (label, shares) = (&base.labels()[before.label as usize], Some(make(base, &before).as_base()));
            match tree.find_label(label).and_then(|label| places[label as usize]) {
                Some(place) => rows[place].base = shares,
                None => rows.push(Row { base: shares, ..row(tree, label, 0, 0) }),
            }
        }
        let by_total = self.sort.map_or(focus.is_some(), |sort| sort == Sort::Total);
        let key = |row: &Row<'_>| {
            let before = row.base.unwrap_or_default();
            if by_total { row.total_percent - before.total_percent } else { row.self_percent - before.self_percent }
                .abs()
        };
        rows.sort_by(|a, b| key(b).total_cmp(&key(a)));
        Ok(rows)
    }
}

/// The label called `name`, with or without its parameters, or else the only one that holds it.
fn find(tree: &CallTree, name: &str) -> Result<u32> {
    let label = |weights: &Weights| tree.labels()[weights.label as usize].name.as_str();
    let mut all = tree.weights();
    all.sort_by_key(|weights| !weights.total);
    all.retain(|weights| label(weights).contains(name));
    let bare = |weights: &&Weights| {
        label(weights).split('(').next().is_some_and(|path| path == name || path.ends_with(&format!("::{name}")))
    };
    let closer: Vec<_> = all.iter().filter(bare).copied().collect();
    match (all.iter().find(|weights| label(weights) == name), &closer[..], &all[..]) {
        (Some(one), ..) | (_, [one], _) | (.., [one]) => Ok(one.label),
        (.., []) => {
            Err(Error::invalid(format!("no sample has a function called {name:?}; `trace-rs top -n 0` lists them all")))
        }
        _ => {
            let some = all.iter().take(10).map(|weights| format!("\n  {}", label(weights))).collect::<String>();
            Err(Error::invalid(format!("{} functions match {name:?}; give more of the name:{some}", all.len())))
        }
    }
}

fn print_heading(out: &mut Stdout, tree: &CallTree, base: Option<&CallTree>) -> Result<()> {
    let list = |names: &[String]| if names.len() > 6 { format!("{} kinds", names.len()) } else { names.join(", ") };
    let amount = |tree: &CallTree| format!("{} {}", tree.unit().shown(tree.total()), tree.unit().name());
    // Shares hide a change of the whole, which is often the gain that was sought.
    let against = base.map_or(String::new(), |base| format!("; the base has {}", amount(base)));
    out.styled("1", format_args!("{} of {}{against}\n", amount(tree), list(&tree.events)))?;
    if tree.unit() != Unit::Events {
        writeln!(out, "{}", tree.quality)?;
    } else if tree.quality.lost > 0 {
        writeln!(out, "{} events were lost", tree.quality.lost)?;
    }
    tree.quality.advice().iter().try_for_each(|advice| out.styled("33", format_args!("note: {advice}\n")))?;
    if !tree.other_events.is_empty() {
        writeln!(out, "Also in the file, for --event: {}", list(&tree.other_events))?;
    }
    Ok(())
}

fn print_rows(out: &mut Stdout, rows: &[Row<'_>], title: &str, unit: Unit) -> Result<()> {
    let count = if unit == Unit::Nanoseconds {
        "Self us"
    } else if matches!(unit, Unit::Events | Unit::Periods) {
        "Events"
    } else {
        "Samples"
    };
    let count_width = rows.iter().map(|row| row.own.to_string().len()).fold(count.len(), usize::max);
    let file_width = rows
        .iter()
        .map(|row| row.file.chars().count())
        .max()
        .filter(|&width| width > 0)
        .map_or(0, |width| width.clamp(4, 24) + 2);
    let (compares, one_line) =
        (rows.iter().any(|row| row.base.is_some()), |text: &str| text.replace(['\n', '\t'], " "));
    let change = if compares { "   Change     Base" } else { "" };
    let heading = format!(
        "   Self{change}    Total{change}  {count:>count_width$}  {:file_width$}{title}",
        if file_width > 0 { "File" } else { "" }
    );
    out.styled("1", format_args!("\n{heading}\n"))?;
    for row in rows {
        let before = row.base.unwrap_or_default();
        for (gap, now, before) in
            [("", row.self_percent, before.self_percent), ("  ", row.total_percent, before.total_percent)]
        {
            out.styled(
                if now >= 10.0 {
                    "1;31"
                } else if now >= 1.0 {
                    "33"
                } else {
                    ""
                },
                format_args!("{gap}{now:6.2}%"),
            )?;
            if compares {
                out.styled(if now > before { "31" } else { "32" }, format_args!(" {:+7.2}%", now - before))?;
                write!(out, "  {before:6.2}%")?;
            }
        }
        write!(out, "  {:count_width$}  ", row.own)?;
        out.styled("2", format_args!("{:file_width$.cut$}", one_line(row.file), cut = file_width.saturating_sub(2)))?;
        write!(out, "{:indent$}", "", indent = 2 * row.depth.unwrap_or(0))?;
        let colour = match row.kind {
            NodeKind::Kernel => "35",
            NodeKind::Inline | NodeKind::Jit => "36",
            _ => "",
        };
        out.styled(colour, one_line(row.name))?;
        writeln!(out, "{}", if row.kind == NodeKind::Inline && row.depth.is_some() { " (inlined)" } else { "" })?;
    }
    Ok(())
}
