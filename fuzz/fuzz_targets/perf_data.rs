//! perf.data, as a file or a pipe: its header, its features and its records. What is imported must have sound tables.

#![no_main]

use trace_rs::perf::{self, Input};
use trace_rs::profile::Profile;
use trace_rs::symbolize::Search;
use trace_rs::{ErrorKind, read::FileKind};
use trace_rs_fuzz::{output, scratch, seeds, written};

const LONGEST: usize = 32 << 10;

fn first_inputs() -> Vec<Vec<u8>> {
    let recordings = seeds::files().into_iter().filter(|path| FileKind::of_file(path) == Some(FileKind::PerfData));
    let start = |mut bytes: Vec<u8>| {
        bytes.truncate(LONGEST);
        bytes
    };
    recordings.map(|path| start(std::fs::read(path).unwrap())).collect()
}

fn read(mut input: &[u8]) {
    let search = Search { sysroot: Some(scratch("")), ..Search::default() };
    if perf::import(Input::Stream(&mut input), output(), &search, &|_| ()).is_ok() {
        let trace = written();
        let (profile, mut events) = (Profile::read(&trace), trace.events());
        while events.next_readable().map(|event| profile.sample(&event)).is_some() {}
        let faults = trace.damage().into_iter().filter(|error| error.kind() == ErrorKind::Damaged);
        assert_eq!(faults.filter(|error| error.section() == Some("profile tables")).collect::<Vec<_>>(), []);
    }
}

libfuzzer_sys::fuzz_target!(init: seeds::plant("perf_data", first_inputs), |input: &[u8]| read(input));
