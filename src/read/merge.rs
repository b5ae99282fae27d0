//! Choosing the stream whose event is next.

/// A tournament of keys. A change costs one comparison a level, with no branch to mispredict.
pub(super) struct Tournament {
    /// A binary tree from index 1, with the lanes as leaves. A node is the least of `key << 64 | lane` below it.
    nodes: Vec<u128>,
}

const RETIRED: u128 = u128::MAX;

impl Tournament {
    pub fn new(lanes: usize) -> Self {
        Self { nodes: vec![RETIRED; 2 * lanes.next_power_of_two()] }
    }

    /// The lane with the least key; of equals, the lowest.
    #[inline]
    pub fn winner(&self) -> Option<usize> {
        let lane = self.nodes[1] as u64;
        (lane != u64::MAX).then_some(lane as usize)
    }

    #[inline]
    pub fn set(&mut self, lane: usize, key: u64) {
        self.replay(lane, u128::from(key) << 64 | lane as u128);
    }

    pub fn retire(&mut self, lane: usize) {
        self.replay(lane, RETIRED);
    }

    #[inline]
    fn replay(&mut self, lane: usize, mut least: u128) {
        let mut node = self.nodes.len() / 2 + lane;
        while node > 1 {
            self.nodes[node] = least;
            let rival = self.nodes[node ^ 1];
            least = std::hint::select_unpredictable(rival < least, rival, least);
            node /= 2;
        }
        self.nodes[1] = least;
    }
}
