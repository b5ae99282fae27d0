//! Half of the work is in `spin::<[u8; 2]>`, and half in a `spin` whose v0 symbol is over 1 KiB long.

use std::hint::black_box;

struct AStructureWhoseNameIsLongEnoughToMakeASymbolGrow<const N: u128, T>(T);

macro_rules! nested {
    () => { () };
    ($first:literal $($rest:literal)*) => {
        AStructureWhoseNameIsLongEnoughToMakeASymbolGrow<{ u128::MAX - $first }, nested!($($rest)*)>
    };
}

#[inline(never)]
fn spin<T>() {
    black_box(std::any::type_name::<T>());
    let mut value = 1u64;
    for _ in 0..200_000 {
        value = black_box(value.wrapping_mul(3));
    }
}

fn main() {
    for _ in 0..1000 {
        spin::<[u8; 2]>();
        spin::<nested!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28)>();
    }
}
