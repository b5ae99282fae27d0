//! Chooses events by their names and fields.

use foldhash::HashSet;

use super::EventPattern;
use super::kernel::Kernel;
use crate::expr::{self, Load, Num, Pattern, Surroundings};
use crate::read::{Event, Trace};
use crate::{Error, Result};

/// The conditions on one kind of event.
#[derive(Clone, Default)]
struct Rules {
    included: Vec<Num>,
    excluded: Vec<Num>,
    /// Its fields that name a task.
    tasks: Vec<Load>,
}

/// A test of the events of one trace, in the language of `trace-cmd report -F`.
///
/// A rule is `EVENTS` or `EVENTS: CONDITION`. `EVENTS` is a list of [`EventPattern`]s with commas between them, and
/// `CONDITION` is a C expression over the event's fields, `COMM` and `CPU`. An event passes if no rule excludes it and,
/// when there are rules that include, one of them does.
pub struct Filter {
    kernel: Kernel,
    /// By event id.
    rules: Vec<Rules>,
    includes: bool,
    tasks: HashSet<i32>,
    names: Vec<Pattern>,
    unknown_fields: Vec<String>,
}

/// What a filter says about an event.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Passes,
    NotIncluded,
    Excluded,
}

impl Filter {
    /// A filter that passes every event of `trace`.
    pub fn new(trace: &Trace) -> Self {
        let (kernel, tasks) = (Kernel::new(trace), HashSet::default());
        Self { kernel, rules: Vec::new(), includes: false, tasks, names: Vec::new(), unknown_fields: Vec::new() }
    }

    /// The trace whose events it tests.
    pub fn trace(&self) -> &Trace {
        &self.kernel.trace
    }

    /// Adds a rule that includes events. It is an error if the rule is malformed or names no event of the trace.
    pub fn include(&mut self, rule: &str) -> Result<()> {
        for (id, condition) in self.compile(rule)? {
            self.rules_of(id).included.push(condition);
        }
        self.includes = true;
        Ok(())
    }

    /// Adds a rule that excludes events.
    pub fn exclude(&mut self, rule: &str) -> Result<()> {
        for (id, condition) in self.compile(rule)? {
            self.rules_of(id).excluded.push(condition);
        }
        Ok(())
    }

    /// Includes the events of these tasks, and those whose `pid` or `next_pid` is one of them.
    pub fn include_tasks(&mut self, pids: impl IntoIterator<Item = i32>) {
        self.tasks.extend(pids);
        self.includes = true;
        for id in self.kernel.format_names().map(|(id, ..)| id).collect::<Vec<_>>() {
            let fields = ["common_pid", "pid", "next_pid"].map(|name| self.kernel.load(self.kernel.format(id)?, name));
            self.rules_of(id).tasks = fields.into_iter().flatten().collect();
        }
    }

    /// Includes the events of each task for as long as it has this name.
    pub fn include_name(&mut self, name: &str) {
        self.names.push(Pattern::Exact(name.as_bytes().into()));
        self.include_tasks([]);
    }

    /// The names in the rules that are not a field of any event that they apply to. A comparison with one is false.
    pub fn unknown_fields(&self) -> &[String] {
        &self.unknown_fields
    }

    /// Whether an event passes.
    pub fn matches(&self, event: &Event<'_>) -> bool {
        self.verdict(event, &|pid, pattern| pattern.matches(self.kernel.task(pid, event.time()).unwrap_or(b"<...>")))
            == Verdict::Passes
    }

    /// Whether any event with this id can pass.
    pub(super) fn may_pass(&self, id: u16) -> bool {
        let rules = self.rules.get(usize::from(id));
        !self.includes || rules.is_some_and(|rules| !rules.included.is_empty() || !rules.tasks.is_empty())
    }

    pub(super) fn includes(&self) -> bool {
        self.includes
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.includes && self.rules.is_empty()
    }

    /// `task_matches` tests the name of a task.
    #[inline]
    pub(super) fn verdict(&self, event: &Event<'_>, task_matches: &dyn Fn(i32, &Pattern) -> bool) -> Verdict {
        let not_included = if self.includes { Verdict::NotIncluded } else { Verdict::Passes };
        let Some(rules) = self.rules.get(usize::from(event.type_id())) else { return not_included };
        let around = Around { event, kernel: &self.kernel, task_matches };
        let holds = |condition: &Num| condition.evaluate(event.data(), &around) != 0;
        if rules.excluded.iter().any(holds) {
            Verdict::Excluded
        } else if rules.included.iter().any(holds)
            || rules.tasks.iter().any(|field| self.tasks.contains(&(field.get(event.data()) as i32)))
            || self.names.iter().any(|name| task_matches(event.pid(), name))
        {
            Verdict::Passes
        } else {
            not_included
        }
    }

    fn rules_of(&mut self, id: u16) -> &mut Rules {
        self.rules.resize(self.rules.len().max(usize::from(id) + 1), Rules::default());
        &mut self.rules[usize::from(id)]
    }

    /// The condition for each kind of event that a rule names.
    fn compile(&mut self, rule: &str) -> Result<Vec<(u16, Num)>> {
        let fail = |reason: String| Error::invalid(format!("filter {rule:?}: {reason}"));
        let (names, condition) = rule.split_once(':').unwrap_or((rule, ""));
        let mut ids = Vec::new();
        for name in names.split(',') {
            let (pattern, before) = (EventPattern::new(name).map_err(|error| fail(error.to_string()))?, ids.len());
            ids.extend(
                self.kernel.format_names().filter(|known| pattern.matches(known.1, known.2)).map(|known| known.0),
            );
            if ids.len() == before {
                return Err(fail(format!(
                    "the trace has no event or system {:?}; `report -E` lists them",
                    name.trim()
                )));
            }
        }
        if condition.trim().is_empty() {
            return Ok(ids.into_iter().map(|id| (id, Num::ONE)).collect());
        }
        let (mut conditions, mut error, mut unknown, mut fits) = (Vec::new(), None, None::<Vec<String>>, false);
        for event in ids.into_iter().filter_map(|id| self.kernel.format(id)) {
            match self.kernel.with_scope(&event.fields, |scope| expr::condition(condition.as_bytes(), scope)) {
                Ok((condition, absent)) => {
                    fits |= absent.is_empty();
                    unknown.get_or_insert_with(|| absent.clone()).retain(|name| absent.contains(name));
                    conditions.push((event.id, condition));
                }
                Err(reason) => error = error.or(Some(reason)),
            }
        }
        // Among many events, a name may stand for fields of different types. The rule is for those that it fits.
        match error {
            Some(reason) if !fits => Err(fail(reason)),
            _ => {
                self.unknown_fields.extend(unknown.unwrap_or_default());
                self.unknown_fields.dedup();
                Ok(conditions)
            }
        }
    }
}

struct Around<'a> {
    event: &'a Event<'a>,
    kernel: &'a Kernel,
    task_matches: &'a dyn Fn(i32, &Pattern) -> bool,
}

impl Surroundings for Around<'_> {
    fn cpu(&self) -> u64 {
        self.event.cpu().into()
    }

    fn task_matches(&self, pattern: &Pattern) -> bool {
        (self.task_matches)(self.event.pid(), pattern)
    }

    fn address_matches(&self, address: u64, pattern: &Pattern) -> bool {
        let address = self.kernel.long().wrap(address);
        match self.kernel.string(address).or_else(|| Some(self.kernel.symbol(address)?.0)) {
            Some(text) => pattern.matches(text),
            None => {
                let mut text = std::io::Cursor::new([0; 18]);
                let _ = std::io::Write::write_fmt(&mut text, format_args!("{address:#x}"));
                pattern.matches(&text.get_ref()[..text.position() as usize])
            }
        }
    }
}
