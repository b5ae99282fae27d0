//! How far a profile can be trusted: what was lost, cut short or left unnamed.

use std::fmt;

use super::{EventKind, ModuleKind, Profile, Selection, StackId, TRUNCATED, Totals, Unit};
use crate::{Result, Trace};

/// Counts of what is wrong with a profile. It displays as one line of shares.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "export", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Quality {
    /// The samples that were taken.
    pub samples: u64,
    /// The samples that the kernel lost.
    pub lost: u64,
    /// The samples whose stack does not reach its root.
    pub truncated: u64,
    /// The frames of all samples, without inline ones.
    pub frames: u64,
    /// Those of them that have no name.
    pub unnamed_frames: u64,
    /// The CPU time that the samples stand for, in nanoseconds.
    pub sampled_ns: u64,
    /// The CPU time that could not be sampled.
    pub unsampled_ns: u64,
    /// The file with the most frames that have no name.
    pub most_unnamed: Option<String>,
    /// What the recorder had to say.
    pub notes: Vec<String>,
    /// Whether the stacks are perf's, and not ftrace's.
    pub sampled: bool,
}

impl Quality {
    /// The note of a profile whose event leaves out the kernel, so that its unsampled time is not known.
    pub const NO_KERNEL: &str = "the event leaves out the kernel, so these are shares of user time alone";

    /// The quality of a trace's samples; nothing if it is not a profile.
    pub fn of(trace: &Trace) -> Result<Option<Self>> {
        if !Profile::is_in(trace) {
            return Ok(None);
        }
        let totals = Totals::read(trace, &Selection::default(), &|_| ())?;
        let mut quality = Self::default();
        quality.add(&totals);
        Ok((totals.unit != Unit::Events).then_some(quality))
    }

    /// Adds the counts of some samples.
    pub fn add(&mut self, totals: &Totals) {
        let profile = &totals.profile;
        let mut through = vec![0u64; profile.stack_count()];
        for total in &totals.totals {
            through[total.stack.index()] += total.count;
            self.samples += total.count;
            let kind = profile.events()[total.event.index()].kind;
            self.sampled |= !matches!(kind, EventKind::Call | EventKind::Stack);
            self.sampled_ns = self
                .sampled_ns
                .saturating_add(totals.nanoseconds(total).filter(|_| kind == EventKind::Cpu).unwrap_or(0));
        }
        let mut unnamed = vec![0; profile.modules().len()];
        for stack in (1..through.len()).rev() {
            let (count, Some((callers, frame))) = (through[stack], profile.split(StackId(stack as u32))) else {
                continue;
            };
            through[callers.index()] += count;
            match profile.frame(frame) {
                frame if frame.module.kind == ModuleKind::Marker => {
                    self.truncated += if frame.function == Some(TRUNCATED) { count } else { 0 }
                }
                frame => {
                    self.frames += count;
                    unnamed[frame.module_id.index()] += if frame.function.is_none() { count } else { 0 };
                }
            }
        }
        self.unnamed_frames += unnamed.iter().sum::<u64>();
        let worst = unnamed
            .iter()
            .zip(profile.modules())
            .filter(|(count, module)| **count > 0 && !module.path.is_empty())
            .max_by_key(|(count, _)| **count);
        self.most_unnamed = self.most_unnamed.take().or(worst.map(|(_, module)| module.path.clone()));
        self.lost = self.lost.saturating_add(totals.lost);
        self.unsampled_ns = self.unsampled_ns.saturating_add(profile.unsampled_time());
        let known: foldhash::HashSet<_> = self.notes.iter().cloned().collect();
        self.notes.extend(profile.notes().map(str::to_owned).filter(|note| !known.contains(note)));
    }

    /// The percentages of lost samples, cut stacks, unnamed frames and CPU time that was not sampled.
    fn shares(&self) -> [f64; 4] {
        let percent = |part: u64, whole: u64| 100.0 * part as f64 / whole.max(1) as f64;
        [
            percent(self.lost, self.samples.saturating_add(self.lost)),
            percent(self.truncated, self.samples),
            percent(self.unnamed_frames, self.frames),
            // The recorder stands samples in for that time, so it is part of the whole already.
            percent(self.unsampled_ns, self.sampled_ns.max(self.unsampled_ns)),
        ]
    }

    /// A sentence with a remedy for each fault that is large enough to mislead, and then the recorder's notes.
    pub fn advice(&self) -> Vec<String> {
        let [lost, truncated, unnamed, unsampled] = self.shares();
        let worst = self.most_unnamed.as_ref().map_or(String::new(), |path| format!(", most of them in {path}"));
        let remedies = if self.sampled {
            [
                "samples were lost: record with a lower -F or a smaller --stack-size".to_owned(),
                "stacks are cut short: record with a larger --stack-size, or build with frame pointers".to_owned(),
                format!("frames have no name{worst}: install the debug symbols, or point --debug-dir at them"),
                "some CPU time could not be sampled: record as root, or with kernel.perf_event_paranoid at 1 or less"
                    .to_owned(),
            ]
        } else {
            [
                "events were lost: record with a larger buffer (trace-cmd record -b)".to_owned(),
                "stacks are cut short: ftrace keeps 8 user frames, and misses calls that began before the trace"
                    .to_owned(),
                format!("frames have no name{worst}: `trace-rs convert --symbolize` names user addresses"),
                String::new(),
            ]
        };
        let matters = [lost >= 0.5, truncated >= 2.0, unnamed >= 5.0, unsampled >= 2.0 && self.sampled];
        let few = (self.sampled && (1..100).contains(&self.samples))
            .then(|| "there are few samples, so shares are rough: record for longer, or with a higher -F".to_owned());
        remedies
            .into_iter()
            .zip(matters)
            .filter(|(_, matters)| *matters)
            .map(|(remedy, _)| remedy)
            .chain(few)
            .chain(self.notes.iter().cloned())
            .collect()
    }
}

impl fmt::Display for Quality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [lost, truncated, unnamed, unsampled] = self.shares();
        write!(
            f,
            "{} samples, {} lost ({lost:.1}%), {truncated:.1}% of stacks truncated, {unnamed:.1}% of frames unnamed",
            self.samples, self.lost
        )?;
        if self.notes.iter().any(|note| note == Self::NO_KERNEL) {
            write!(f, ", kernel time left out")?;
        } else if self.sampled {
            write!(f, ", {unsampled:.1}% of CPU time unsampled")?;
        }
        Ok(())
    }
}
