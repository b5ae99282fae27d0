// Something for rustc to optimize: six types, each through a BTreeMap and a HashSet.

use std::collections::{BTreeMap, HashSet};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key<const N: usize>(u32, String, [u8; N]);

fn fill<const N: usize>(count: u32) {
    let keys = (0..count).map(|number| Key(number, number.to_string(), [0; N]));
    let (mut map, set): (BTreeMap<_, _>, HashSet<_>) = (keys.clone().zip(0u32..).collect(), keys.collect());
    map.retain(|_, value| *value % 2 == 0);
    println!("{map:?} {set:?}");
}

fn main() {
    let count = std::env::args().count() as u32;
    [fill::<1>, fill::<2>, fill::<3>, fill::<4>, fill::<5>, fill::<6>].iter().for_each(|fill| fill(count));
}
