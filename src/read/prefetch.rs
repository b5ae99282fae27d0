//! Loading blocks before they are needed, on whichever thread is free.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::block::{Block, Origin};
use crate::parallel::lock;

/// The plain bytes that may be loaded ahead, over all streams.
const AHEAD_BYTES: u64 = 2 << 20;
/// With very many streams, the most to spend on keeping just one block of each ahead.
const ONE_AHEAD_BYTES: u64 = 24 << 20;

pub(super) struct Prefetch {
    origins: Vec<Arc<Origin>>,
    /// The most blocks to keep ahead on each stream.
    depth: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    queues: Vec<Queue>,
    /// A lane for each block that is worth loading.
    orders: VecDeque<usize>,
    sleepers: usize,
    closed: bool,
}

#[derive(Default)]
struct Queue {
    /// The index of the block in the first slot.
    front: usize,
    /// Blocks in a row; `None` while one is being loaded.
    slots: VecDeque<Option<Block>>,
    /// How many of the orders are for this lane.
    ordered: usize,
}

impl Prefetch {
    pub fn new(origins: Vec<Arc<Origin>>) -> Self {
        let one_each: u64 = origins.iter().map(|origin| origin.chunks().plain_sizes().0).sum();
        let depth = (AHEAD_BYTES / one_each.max(1)).clamp((one_each <= ONE_AHEAD_BYTES).into(), 8) as usize;
        let state = State { queues: origins.iter().map(|_| Queue::default()).collect(), ..State::default() };
        Self { origins, depth, state: Mutex::new(state), changed: Condvar::new() }
    }

    /// Gives a lane's block. Asking for blocks in a row makes the later ones be loaded ahead.
    pub fn take(&self, lane: usize, index: usize) -> Block {
        let mut state = lock(&self.state);
        let in_a_row = state.queues[lane].front == index;
        if !in_a_row {
            state.queues[lane].slots.clear();
        }
        let ready = loop {
            match state.queues[lane].slots.front() {
                Some(None) if state.orders.is_empty() => {
                    // The wait is shorter than a sleep would be.
                    drop(state);
                    std::thread::yield_now();
                    state = lock(&self.state);
                }
                Some(None) => state = self.fill_order(state),
                _ => break state.queues[lane].slots.pop_front().flatten(),
            }
        };
        let queue = &mut state.queues[lane];
        queue.front = index + 1;
        // Two orders for each block that is taken: reading ahead builds up only on a long read.
        let more = if in_a_row { self.depth.saturating_sub(queue.slots.len() + queue.ordered).min(2) } else { 0 };
        queue.ordered += more;
        state.orders.extend(std::iter::repeat_n(lane, more));
        if state.sleepers > 0 && state.orders.len() >= self.depth {
            self.changed.notify_one();
        }
        drop(state);
        ready.unwrap_or_else(|| self.origins[lane].load(index))
    }

    /// Loads the block of the oldest order.
    fn fill_order<'a>(&'a self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let Some(lane) = state.orders.pop_front() else { return state };
        let queue = &mut state.queues[lane];
        queue.ordered -= 1;
        let index = queue.front + queue.slots.len();
        if index >= self.origins[lane].chunks().len() {
            return state;
        }
        queue.slots.push_back(None);
        drop(state);
        let block = self.origins[lane].load(index);
        let mut state = lock(&self.state);
        let queue = &mut state.queues[lane];
        if let Some(slot) = index.checked_sub(queue.front).and_then(|at| queue.slots.get_mut(at)) {
            *slot = Some(block);
        }
        state
    }

    /// Loads what has been ordered so far.
    pub fn catch_up(&self) {
        let mut state = lock(&self.state);
        for _ in 0..state.orders.len() {
            state = self.fill_order(state);
        }
    }

    /// Loads what is ordered until [`close`](Self::close).
    pub fn serve(&self) {
        let mut state = lock(&self.state);
        while !state.closed {
            if state.orders.is_empty() {
                state.sleepers += 1;
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                state.sleepers -= 1;
            }
            state = self.fill_order(state);
        }
    }

    pub fn close(&self) {
        lock(&self.state).closed = true;
        self.changed.notify_all();
    }
}
