//! A JIT compiler's `perf-PID.map`, read in pieces. In the end an address has the name of the last line that covers it.

#![no_main]

use trace_rs::symbolize::{JitName, PerfMap};
use trace_rs_fuzz::{SEPARATOR, seeds, some_parts};

fn first_inputs() -> Vec<Vec<u8>> {
    let pieces: [&[u8]; 3] =
        [b"1000 100 JS:*f app.js:1:2\r\n0x1040 0x10 in", b"side\n\n10f0\t20\tacross\n", b"1000 100 again"];
    vec![pieces.join(SEPARATOR), "\u{feff}ffffffffffffff00 ff void A.b(int)\n".into()]
}

fn read(input: &[u8]) {
    let mut map = PerfMap::default();
    for (piece, n) in some_parts(input).zip(0..) {
        map.extend(piece, 10 * n..10 * n + 10, (piece.len() % 2 == 0).then_some(3));
    }
    map.end_line(0..u64::MAX);
    let symbols: Vec<_> = (0..map.symbol_count() as u32).map(|index| map.symbol(index)).collect();
    let edges =
        symbols.iter().flat_map(|at| [at.start.wrapping_sub(1), at.start, at.start + at.size - 1, at.start + at.size]);
    for address in edges {
        let mut covering = symbols.iter().copied().filter(|symbol| address.wrapping_sub(symbol.start) < symbol.size);
        let named =
            |time| if let JitName::Known(index) = map.find(address, time) { Some(map.symbol(index)) } else { None };
        for found in [0, 9, 15, 28].into_iter().filter_map(named) {
            assert!(covering.clone().any(|symbol| symbol == found), "{found:?} does not hold {address:#x}");
        }
        assert_eq!(named(u64::MAX), covering.next_back(), "{address:#x}");
    }
}

libfuzzer_sys::fuzz_target!(init: seeds::plant("perf_map", first_inputs), |input: &[u8]| read(input));
