//! One thread's calls as function_graph records them, and the time that each has to itself.

use super::StackId;

/// A call whose entry has been seen, and not its exit.
#[derive(Clone, Copy)]
pub(super) struct Open {
    depth: usize,
    function: u64,
    pub stack: StackId,
    /// How many of the ended calls came before its entry.
    mark: usize,
}

/// Calls in a row that have ended, and that no caller has taken from its own time yet.
struct Ended {
    depth: usize,
    /// When the first was called.
    called: u64,
    time: u64,
}

/// An interrupt can come between a call's start and its entry record, or just after its exit record. The calls in it
/// are then a level deeper than the open calls explain, and only their times tell whose they are.
#[derive(Default)]
pub(super) struct Calls {
    open: Vec<Open>,
    ended: Vec<Ended>,
}

impl Calls {
    /// Closes the calls at a depth and below it, and gives the one at that depth if it is of this function.
    pub fn close(&mut self, depth: usize, function: u64) -> Option<Open> {
        let last = std::iter::from_fn(|| self.open.pop_if(|open| open.depth >= depth)).last();
        last.filter(|open| (open.depth, open.function) == (depth, function))
    }

    /// The stack of the innermost open call.
    pub fn caller(&self) -> Option<StackId> {
        self.open.last().map(|open| open.stack)
    }

    pub fn enter(&mut self, depth: usize, function: u64, stack: StackId) {
        self.open.push(Open { depth, function, stack, mark: self.ended.len() });
    }

    /// Ends a call that took `time` from `called` on, and gives the part that was not in its callees.
    pub fn leave(&mut self, entry: Option<Open>, depth: usize, called: u64, time: u64) -> u64 {
        let floor = self.open.last().map_or(0, |caller| caller.mark);
        let mut in_callees = 0u64;
        while let Some(last) = self.ended.last().filter(|_| self.ended.len() > floor) {
            let is_callee = match entry {
                Some(entry) => self.ended.len() > entry.mark || last.depth > depth && last.called >= called,
                None => last.depth > depth,
            };
            if !is_callee {
                break;
            }
            in_callees = in_callees.saturating_add(last.time);
            self.ended.pop();
        }
        // An interrupt between its end and its exit record passes for a callee that is longer than the call.
        let mut row = Ended { depth, called, time: time.max(in_callees) };
        while self.ended.len() > floor
            && let Some(earlier) = self.ended.pop_if(|earlier| earlier.depth >= depth)
        {
            (row.called, row.time) = (earlier.called, row.time.saturating_add(earlier.time));
        }
        self.ended.push(row);
        time.saturating_sub(in_callees)
    }
}
