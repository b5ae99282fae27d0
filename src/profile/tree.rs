//! Stacks by name: the call tree that `top`, folded stacks and flame graphs show.

use std::borrow::Cow;

use foldhash::HashMap;
use regex::Regex;

use super::{Frame, ModuleKind, Quality, StackId, Totals, Unit};
use crate::{Error, Result, limits};

/// What the nodes of a tree stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    /// Functions.
    #[default]
    Function,
    /// Functions, under a root for each thread's name.
    ThreadAndFunction,
    /// Source lines.
    Line,
    /// Programs and libraries.
    File,
    /// Source files.
    Source,
    /// Threads.
    Thread,
    /// Processes.
    Process,
}

/// How to make a tree of stacks.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// What the nodes stand for.
    pub grouping: Grouping,
    /// Count inlined functions as part of the one that holds them.
    pub fold_inline: bool,
    /// Take only the stacks in which some function matches this regular expression.
    pub focus: Option<String>,
    /// Leave out the stacks in which some function matches this one.
    pub ignore: Option<String>,
}

/// What kind of code a node is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum NodeKind {
    /// A function in a program or library.
    #[default]
    User,
    /// One that was inlined into its caller.
    Inline,
    /// A function of the kernel.
    Kernel,
    /// Generated code.
    Jit,
    /// A thread, an event or a marker such as `[truncated]`.
    Other,
}

impl NodeKind {
    /// The kind of a frame.
    pub fn of(frame: &Frame<'_>) -> Self {
        match frame.module.kind {
            ModuleKind::Kernel => Self::Kernel,
            ModuleKind::Jit => Self::Jit,
            ModuleKind::Marker => Self::Other,
            ModuleKind::User if frame.inline => Self::Inline,
            ModuleKind::User => Self::User,
        }
    }
}

/// A name in a tree. A kernel function is told apart from a user function of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    /// The name.
    pub name: String,
    /// The name of the file that holds the code, `(several)` or nothing.
    pub file: String,
    /// What kind of code it was first met as.
    pub kind: NodeKind,
}

/// A path of calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// The node of its caller, which comes earlier. Node 0 is the root of all.
    pub parent: u32,
    /// Its place in [`CallTree::labels`].
    pub label: u32,
    /// What kind of code it is here.
    pub kind: NodeKind,
    /// The weight of the stacks that end here.
    pub own: u64,
    /// The weight of the stacks that pass through here or end here.
    pub total: u64,
}

/// The weights of one label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weights {
    /// Its place in [`CallTree::labels`].
    pub label: u32,
    /// The weight of the stacks that end in it.
    pub own: u64,
    /// The weight of the stacks that hold it, however often.
    pub total: u64,
}

/// The samples of one trace or of several, summed by name.
pub struct CallTree {
    view: View,
    patterns: [Option<Regex>; 2],
    labels: Vec<Label>,
    nodes: Vec<Node>,
    label_ids: [HashMap<String, u32>; 2],
    node_ids: HashMap<(u32, u32), u32>,
    unit: Option<Unit>,
    /// The nanoseconds that each sample of the first trace stands for, if it has samples of CPU time.
    interval: Option<u64>,
    counts_cpu_samples: bool,
    /// The bytes in all the traces that have been added.
    input_size: u64,
    /// What was lost, cut short or left unnamed.
    pub quality: Quality,
    /// The kinds of sample that are in it.
    pub events: Vec<String>,
    /// The kinds that the traces have besides.
    pub other_events: Vec<String>,
}

impl CallTree {
    /// An empty tree.
    pub fn new(view: View) -> Result<Self> {
        let compile = |pattern: &Option<String>| {
            pattern
                .as_deref()
                .map(Regex::new)
                .transpose()
                .map_err(|error| Error::invalid(format!("bad pattern: {error}")))
        };
        Ok(Self {
            patterns: [compile(&view.focus)?, compile(&view.ignore)?],
            view,
            labels: vec![Label { name: "all".into(), file: String::new(), kind: NodeKind::Other }],
            nodes: vec![Node { kind: NodeKind::Other, ..Node::default() }],
            label_ids: Default::default(),
            node_ids: HashMap::default(),
            unit: None,
            interval: None,
            counts_cpu_samples: false,
            input_size: 0,
            quality: Quality::default(),
            events: Vec::new(),
            other_events: Vec::new(),
        })
    }

    /// Settles the unit, and gives what each of the weights of `totals` counts for in it. Samples of CPU time that
    /// were taken at different rates are summed as time.
    fn scale(&mut self, totals: &Totals) -> Result<u64> {
        if self.unit.is_none() && !totals.totals.is_empty() {
            (self.unit, self.interval) = (Some(totals.unit), totals.interval());
            self.counts_cpu_samples = totals.counts_cpu_samples();
        }
        if let Some((first, this)) = self.interval.zip(totals.interval()) {
            if self.unit() == Unit::Samples && first.abs_diff(this) > first / 100 {
                self.nodes.iter_mut().for_each(|node| node.own = node.own.saturating_mul(first));
                self.unit = Some(Unit::Nanoseconds);
            }
            return Ok(if self.unit() == Unit::Samples { 1 } else { this });
        }
        if !totals.totals.is_empty()
            && (self.unit(), self.counts_cpu_samples) != (totals.unit, totals.counts_cpu_samples())
        {
            let [ours, theirs] = [(self.unit(), &self.events), (totals.unit, &totals.events)]
                .map(|(unit, events)| format!("{} of {}", unit.name(), events.join(", ")));
            let units = format!("{ours} and {theirs}");
            return Err(Error::invalid(format!("{units} cannot be summed; choose one kind of sample with --event")));
        }
        Ok(1)
    }

    /// Adds the samples of a trace.
    pub fn add(&mut self, totals: &Totals) -> Result<()> {
        let scale = self.scale(totals)?;
        self.quality.add(totals);
        for (known, names) in [(&mut self.events, &totals.events), (&mut self.other_events, &totals.other_events)] {
            known.extend_from_slice(names);
            known.sort();
            known.dedup();
        }
        let (profile, matched) = (&totals.profile, self.matches(totals));
        // For each frame its labels from the outermost, and for each stack the root and node that it last had.
        let (mut frame_labels, mut all_labels) = (vec![0..0; profile.frame_count()], Vec::new());
        let (mut last_nodes, mut path) = (vec![(u32::MAX, 0); profile.stack_count()], Vec::new());
        let mut processes = HashMap::default();
        processes.extend(profile.threads().filter(|thread| thread.1 == thread.2).map(|(_, pid, _, name)| (pid, name)));
        self.input_size += totals.input_size;
        let mut chosen: Vec<_> = totals
            .totals
            .iter()
            .filter(|total| matched.as_ref().is_none_or(|matched| matched[total.stack.index()]))
            .collect();
        if self.view.grouping == Grouping::ThreadAndFunction {
            // A stack's node is remembered for one root at a time.
            chosen.sort_by_key(|total| total.thread_name);
        }
        let mut visits = 0;
        for total in chosen {
            let name = totals.thread_name(total);
            let root: Option<Cow<'_, str>> = match self.view.grouping {
                Grouping::ThreadAndFunction => Some(name.into()),
                Grouping::Thread => Some(format!("{name} ({})", total.tid).into()),
                Grouping::Process => {
                    Some(format!("{} ({})", processes.entry(total.pid).or_insert(name), total.pid).into())
                }
                _ => None,
            };
            let root = root.map_or(0, |name| {
                let label = self.label(&name, "", NodeKind::Other);
                self.child(0, label, NodeKind::Other)
            });
            let mut stack = if matches!(self.view.grouping, Grouping::Thread | Grouping::Process) {
                StackId::EMPTY
            } else {
                total.stack
            };
            while let Some((callers, frame)) = profile.split(stack).filter(|_| last_nodes[stack.index()].0 != root) {
                path.push((stack, frame));
                stack = callers;
            }
            let mut node = if stack == StackId::EMPTY { root } else { last_nodes[stack.index()].1 };
            for (stack, frame) in path.drain(..).rev() {
                if frame_labels[frame.index()].is_empty() {
                    let (start, levels) = (all_labels.len(), if self.view.fold_inline { 1 } else { usize::MAX });
                    all_labels.extend(
                        profile
                            .expand(frame)
                            .rev()
                            .take(levels)
                            .map(|frame| (self.frame_label(&frame), NodeKind::of(&frame))),
                    );
                    frame_labels[frame.index()] = start..all_labels.len();
                }
                for &(label, kind) in &all_labels[frame_labels[frame.index()].clone()] {
                    let same_file = matches!(self.view.grouping, Grouping::File | Grouping::Source)
                        && self.nodes[node as usize].label == label;
                    node = if same_file { node } else { self.child(node, label, kind) };
                }
                last_nodes[stack.index()] = (root, node);
                visits += frame_labels[frame.index()].len() as u64;
                limits::FRAME_VISITS.check("frames gone through", visits, totals.input_size)?;
                limits::TREE_NODES.check("nodes in the call tree", self.nodes.len() as u64, self.input_size)?;
            }
            if node == 0 {
                let label = self.label("[no stack]", "", NodeKind::Other);
                node = self.child(0, label, NodeKind::Other);
            }
            let own = &mut self.nodes[node as usize].own;
            *own = own.saturating_add(totals.weight(total).saturating_mul(scale));
        }
        self.nodes.iter_mut().for_each(|node| node.total = node.own);
        for index in (1..self.nodes.len()).rev() {
            let Node { parent, total, .. } = self.nodes[index];
            self.nodes[parent as usize].total = self.nodes[parent as usize].total.saturating_add(total);
        }
        Ok(())
    }

    /// For each stack, whether the patterns let it through; nothing if there are none.
    fn matches(&self, totals: &Totals) -> Option<Vec<bool>> {
        self.patterns.iter().flatten().next()?;
        let profile = &totals.profile;
        let [focused, ignored] = self.patterns.each_ref().map(|pattern| {
            let pattern = pattern.as_ref()?;
            let matches = |frame| profile.expand(super::FrameId(frame)).any(|frame| pattern.is_match(&frame.label()));
            let (frames, mut stacks) = ((0..profile.frame_count() as u32).map(matches).collect::<Vec<_>>(), Vec::new());
            for stack in 0..profile.stack_count() as u32 {
                stacks.push(
                    profile
                        .split(StackId(stack))
                        .is_some_and(|(callers, frame)| frames[frame.index()] || stacks[callers.index()]),
                );
            }
            Some(stacks)
        });
        let passes = |stack: usize| {
            focused.as_ref().is_none_or(|hit| hit[stack]) && !ignored.as_ref().is_some_and(|hit| hit[stack])
        };
        Some((0..profile.stack_count()).map(passes).collect())
    }

    fn frame_label(&mut self, frame: &Frame<'_>) -> u32 {
        let file = frame.module.file_name();
        let name = match (self.view.grouping, frame.file) {
            _ if frame.module.kind == ModuleKind::Marker => frame.label(),
            (Grouping::Line, Some(source)) => format!("{source}:{} {}", frame.line, frame.label()).into(),
            (Grouping::Source, Some(source)) => source.into(),
            (Grouping::File | Grouping::Source, _) => {
                if frame.module.path.is_empty() { "[unknown]" } else { &frame.module.path }.into()
            }
            _ => frame.label(),
        };
        self.label(&name, if self.view.grouping == Grouping::File { "" } else { file }, NodeKind::of(frame))
    }

    fn label(&mut self, name: &str, file: &str, kind: NodeKind) -> u32 {
        let ids = &mut self.label_ids[usize::from(kind == NodeKind::Kernel)];
        if let Some(&id) = ids.get(name) {
            let known = &mut self.labels[id as usize].file;
            if known != file {
                "(several)".clone_into(known);
            }
            return id;
        }
        ids.insert(name.to_owned(), self.labels.len() as u32);
        self.labels.push(Label { name: name.to_owned(), file: file.to_owned(), kind });
        self.labels.len() as u32 - 1
    }

    #[inline]
    fn child(&mut self, parent: u32, label: u32, kind: NodeKind) -> u32 {
        *self.node_ids.entry((parent, label)).or_insert_with(|| {
            self.nodes.push(Node { parent, label, kind, own: 0, total: 0 });
            self.nodes.len() as u32 - 1
        })
    }

    /// What the weights are counted in.
    pub fn unit(&self) -> Unit {
        self.unit.unwrap_or(Unit::Samples)
    }

    /// The weight of all samples.
    pub fn total(&self) -> u64 {
        self.nodes[0].total
    }

    /// The names that nodes refer to.
    pub fn labels(&self) -> &[Label] {
        &self.labels
    }

    /// The nodes, callers first.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// This tree's label with the name of another tree's.
    pub fn find_label(&self, label: &Label) -> Option<u32> {
        self.label_ids[usize::from(label.kind == NodeKind::Kernel)].get(&label.name).copied()
    }

    /// For each of `other`'s nodes, the node with the same path here.
    pub fn counterparts(&self, other: &Self) -> Vec<Option<u32>> {
        let labels: Vec<_> = other.labels.iter().map(|label| self.find_label(label)).collect();
        other.nodes[1..].iter().fold(vec![Some(0)], |mut found, node| {
            let key = found[node.parent as usize].zip(labels[node.label as usize]);
            found.push(key.and_then(|key| self.node_ids.get(&key).copied()));
            found
        })
    }

    /// Every node but the root with its depth from 0, each before its callees, which come heaviest or by name first.
    pub fn walk(&self, heaviest_first: bool) -> impl Iterator<Item = (usize, u32)> + use<> {
        let mut by_name: Vec<u32> = (0..self.labels.len() as u32).collect();
        by_name.sort_unstable_by_key(|&label| (&self.labels[label as usize].name, label));
        let mut ranks = vec![0; by_name.len()];
        by_name.iter().zip(0u32..).for_each(|(&label, rank)| ranks[label as usize] = rank);

        // The children of all nodes in a row, by a counting sort on the parent.
        let mut starts = vec![0; self.nodes.len() + 2];
        self.nodes[1..].iter().for_each(|node| starts[node.parent as usize + 2] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let mut children = vec![0; self.nodes.len() - 1];
        for (node, id) in self.nodes.iter().zip(0..).skip(1) {
            let next = &mut starts[node.parent as usize + 1];
            children[std::mem::replace(next, *next + 1)] = id;
        }
        for siblings in starts.windows(2) {
            children[siblings[0]..siblings[1]].sort_unstable_by_key(|&id: &u32| {
                let node = &self.nodes[id as usize];
                (if heaviest_first { !node.total } else { 0 }, ranks[node.label as usize])
            });
        }
        let mut open: Vec<_> = std::iter::once(starts[0]..starts[1]).collect();
        std::iter::from_fn(move || {
            while open.pop_if(|siblings| siblings.start == siblings.end).is_some() {}
            let id = children[open.last_mut()?.next()?];
            open.push(starts[id as usize]..starts[id as usize + 1]);
            Some((open.len() - 2, id))
        })
    }

    /// Sums the nodes by the label that `key` gives each, if any. Recursion counts once in a total.
    fn sum_by(&self, key: impl Fn(&Node) -> Option<u32>) -> Vec<Weights> {
        let mut sums: Vec<_> = (0..self.labels.len() as u32).map(|label| Weights { label, own: 0, total: 0 }).collect();
        let (mut on_path, mut path) = (vec![0u32; self.labels.len()], Vec::new());
        for (depth, id) in self.walk(false) {
            path.drain(depth..).flatten().for_each(|label: u32| on_path[label as usize] -= 1);
            let node = &self.nodes[id as usize];
            path.push(key(node));
            if let Some(label) = key(node) {
                let (sum, times) = (&mut sums[label as usize], &mut on_path[label as usize]);
                sum.own = sum.own.saturating_add(node.own);
                sum.total = sum.total.saturating_add(if *times == 0 { node.total } else { 0 });
                *times += 1;
            }
        }
        sums.retain(|sum| sum.total > 0);
        sums.sort_by_key(|sum| (!sum.own, !sum.total, &self.labels[sum.label as usize].name));
        sums
    }

    /// The weights of each label, the one with most of its own first.
    pub fn weights(&self) -> Vec<Weights> {
        self.sum_by(|node| Some(node.label))
    }

    /// For each label that calls `callee`, the weights that `callee` has under it.
    pub fn callers(&self, callee: u32) -> Vec<Weights> {
        self.sum_by(|node| (node.label == callee && node.parent != 0).then(|| self.nodes[node.parent as usize].label))
    }

    /// For each label that `caller` calls, the weights that it has under `caller`.
    pub fn callees(&self, caller: u32) -> Vec<Weights> {
        self.sum_by(|node| (self.nodes[node.parent as usize].label == caller).then_some(node.label))
    }
}
