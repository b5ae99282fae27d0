//! The names of threads, from all that a trace knows of them.

use foldhash::HashMap;

use super::Profile;
use crate::read::Batch;
use crate::schema::Field;
use crate::{Event, Trace, limits};

/// What a thread is called when nothing names it.
pub const UNKNOWN_THREAD: &str = "<...>";

/// The names that are known before any event is read: a profile's, which change over time, or else the saved ones.
pub struct ThreadNames<'a> {
    profile: &'a Profile,
    saved: HashMap<i32, String>,
}

impl<'a> ThreadNames<'a> {
    /// Collects the names of a trace.
    pub fn new(trace: &Trace, profile: &'a Profile) -> Self {
        Self { profile, saved: saved_names(trace) }
    }

    /// The name of a thread at a time.
    #[inline]
    pub fn get(&self, tid: i32, time: u64) -> Option<&str> {
        self.profile.thread_name(tid as u32, time).or_else(|| self.saved.get(&tid).map(String::as_str))
    }

    /// The name of the thread of the event at `index` in a batch, for which a [`NameLearner`] gave `learned`.
    #[inline]
    pub fn in_batch<'b>(&'b self, event: &Event<'_>, index: usize, learned: &'b Learned) -> &'b str {
        let learned =
            || learned.0.get(&event.pid()).filter(|(since, _)| *since <= index).map(|(_, name)| name.as_str());
        self.get(event.pid(), event.time()).or_else(learned).unwrap_or(UNKNOWN_THREAD)
    }
}

fn saved_names(trace: &Trace) -> HashMap<i32, String> {
    let saved = trace.cmdlines().iter().map(|(tid, name)| (tid, String::from_utf8_lossy(name).into_owned()));
    saved.chain([(0, "<idle>".to_owned())]).collect()
}

/// Follows scheduler events to name the threads that the saved names lack, as `report` does.
pub struct NameLearner {
    /// By type id, the fields that hold a thread and its name.
    sources: Vec<Vec<(Field, Field)>>,
    /// Each name, and whether it was learned.
    names: HashMap<i32, (String, bool)>,
    any_learned: bool,
}

/// The learned names that one batch needs, each with the index of the first event that has it.
#[derive(Default)]
pub struct Learned(HashMap<i32, (usize, String)>);

impl NameLearner {
    /// Starts from the saved names.
    pub fn new(trace: &Trace) -> Self {
        let mut sources = vec![Vec::new(); trace.formats().id_limit()];
        for format in
            ["sched_switch", "sched_wakeup", "sched_wakeup_new"].iter().filter_map(|name| trace.formats().find(name))
        {
            let pair = |prefix| {
                Some((format.field(&format!("{prefix}pid"))?.clone(), format.field(&format!("{prefix}comm"))?.clone()))
            };
            sources[usize::from(format.id)] = ["prev_", "next_", ""].into_iter().filter_map(pair).collect();
        }
        Self {
            sources,
            names: saved_names(trace).into_iter().map(|(tid, name)| (tid, (name, false))).collect(),
            any_learned: false,
        }
    }

    /// Whether events of this type name threads.
    pub fn learns_from(&self, type_id: u16) -> bool {
        self.sources.get(usize::from(type_id)).is_some_and(|fields| !fields.is_empty())
    }

    /// Takes in the names that an event gives. A name that is known stays.
    #[inline]
    pub fn learn(&mut self, event: &Event<'_>) {
        for (tid, name) in self.sources.get(usize::from(event.type_id())).into_iter().flatten() {
            self.names.entry(tid.integer(event.data()) as i32).or_insert_with(|| {
                self.any_learned = true;
                let name = name.text(event.data());
                (String::from_utf8_lossy(&name[..name.len().min(limits::LABEL_BYTES)]).into_owned(), true)
            });
        }
    }

    /// The name of a thread so far.
    #[inline]
    pub fn get(&self, tid: i32) -> &str {
        self.names.get(&tid).map_or(UNKNOWN_THREAD, |(name, _)| name)
    }

    /// Goes through the next batch, and replaces `learned` by what [`ThreadNames::in_batch`] needs for it.
    pub fn follow(&mut self, batch: &Batch, learned: &mut Learned) {
        learned.0.clear();
        for (index, event) in batch.iter().enumerate() {
            if self.any_learned
                && let Some((name, true)) = self.names.get(&event.pid())
            {
                learned.0.entry(event.pid()).or_insert_with(|| (index, name.clone()));
            }
            self.learn(&event);
        }
    }
}
