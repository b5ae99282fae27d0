//! Recordings that need hardware or a kernel which the tests may lack, written from perf_event_open(2).

use trace_rs::format::{Encoder, Endian};

use super::corpus::{assert_same_samples, perf_script};
use super::import;
use crate::record::programs::User;
use crate::record::recorded::Recorded;
use crate::support::peer;

const KERNEL: u64 = -128i64 as u64;
const USER: u64 = -512i64 as u64;
const USER_DEFERRED: u64 = -640i64 as u64;
const IN_KERNEL: u64 = 0xffff_ffff_8100_0000;

/// A pipe's worth of records from thread 8 of process 7, for cycles with ip, tid, time, callchain and period.
struct Pipe(Encoder, Endian);

impl Pipe {
    fn new(endian: Endian, with_lbr: bool) -> Self {
        let mut pipe = Self(Encoder::new(endian), endian);
        pipe.0.u64(u64::from_le_bytes(*b"PERFILE2")).u64(16);
        let (fields, branches) = if with_lbr { (0x927, 0x801) } else { (0x127, 0) };
        let sample_id_all = if endian == Endian::Big { 1 << 45 } else { 1 << 18 };
        pipe.record(64, 0, |out| {
            out.u32(0)
                .u32(80)
                .u64(0)
                .u64(1000)
                .u64(fields)
                .u64(0)
                .u64(sample_id_all)
                .bytes(&[0; 24])
                .u64(branches)
                .u64(1)
        });
        pipe.record(1, 2, |out| {
            out.u32(7).u32(7).u64(0x1000).u64(0x8000).u64(0).bytes(b"/absent\0").u32(7).u32(7).u64(1)
        });
        pipe
    }

    fn record(&mut self, kind: u32, misc: u16, body: impl FnOnce(&mut Encoder) -> &mut Encoder) {
        let body = body(&mut Encoder::new(self.1)).take();
        self.0.u32(kind).u16(misc).u16(8 + body.len() as u16).bytes(&body);
    }

    /// `rest` follows the callchain.
    fn sample(&mut self, time: u64, chain: &[u64], rest: &[u64]) {
        self.record(9, if chain[0] == KERNEL { 1 } else { 2 }, |out| {
            out.u64(chain[1]).u32(7).u32(8).u64(time).u64(1000).u64(chain.len() as u64);
            chain.iter().chain(rest).fold(out, |out, word| out.u64(*word))
        });
    }

    fn import(mut self, user: &User) -> Recorded {
        std::fs::write(user.path("perf.data"), self.0.take()).unwrap();
        import(user, "")
    }
}

fn stacks(recorded: &Recorded) -> Vec<String> {
    recorded.samples.iter().map(|seen| seen.stack.join(";")).collect()
}

#[test]
fn either_byte_order_and_records_out_of_order() {
    for endian in [Endian::Little, Endian::Big] {
        let (user, mut pipe) = (User::this(), Pipe::new(endian, false));
        pipe.sample(30, &[USER, 0x1030, 0x2000], &[]);
        pipe.record(68, 0, |out| out);
        pipe.sample(20, &[KERNEL, IN_KERNEL, USER, 0x1020, 0x2000], &[]);
        pipe.record(2, 0, |out| out.u64(1).u64(5).u32(7).u32(8).u64(40));
        // These were dropped by a filter, and not lost.
        pipe.record(13, 1 << 15, |out| out.u64(9).u32(7).u32(8).u64(41));
        let recorded = pipe.import(&user);
        let expected = ["absent+0x1000;absent+0x20;[kernel.kallsyms]+0xffffffff81000000", "absent+0x1000;absent+0x30"];
        assert_eq!((stacks(&recorded), recorded.profile.lost_samples()), (expected.map(String::from).into(), 5));
        // perf misreads a pipe of the other byte order.
        let Some(perf) = peer("perf").filter(|_| endian == Endian::Little) else { continue };
        assert_same_samples(&recorded, perf_script(&perf, &user.path("perf.data")).unwrap(), true, "crafted");
    }
}

#[test]
fn lbr_call_stacks() {
    let (user, mut pipe) = (User::this(), Pipe::new(Endian::Little, true));
    // Each call that has not returned, the latest first: from, to and flags.
    let calls = [2, 0x2010, 0x1000, 0, 0x3010, 0x2000, 0];
    pipe.sample(10, &[USER, 0x1020, 0x7777], &calls);
    pipe.sample(20, &[KERNEL, IN_KERNEL, USER, 0x1020], &calls);
    let (recorded, user_frames) = (pipe.import(&user), "absent+0x2010;absent+0x1010;absent+0x20");
    assert_eq!(stacks(&recorded), [user_frames.to_owned(), format!("{user_frames};[kernel.kallsyms]+{IN_KERNEL:#x}")]);
    assert!(!recorded.said.contains("branch records"));
}

#[test]
fn user_frames_that_the_kernel_sends_later() {
    let (user, mut pipe) = (User::this(), Pipe::new(Endian::Little, false));
    pipe.sample(10, &[KERNEL, IN_KERNEL, USER_DEFERRED, 99], &[]);
    pipe.record(22, 2, |out| out.u64(99).u64(2).u64(0x1020).u64(0x2000).u32(7).u32(8).u64(11));
    assert_eq!(stacks(&pipe.import(&user)), ["absent+0x1000;absent+0x20;[kernel.kallsyms]+0xffffffff81000000"]);
}
