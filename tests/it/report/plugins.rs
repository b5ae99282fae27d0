//! Events that trace-cmd's plugins print and that no recorded trace has, against trace-cmd 3.4's stored text.

use std::process::Command;

use trace_rs::format::{Encoder, Endian, Guest, RawOption, ShiftSample, TimeShift, TraceOption, id};

use super::crafted::V::{B, N};
use super::crafted::{Crafted, Made, TEXT, longs};
use super::{refreshing, report};
use crate::support::{Run, peer, testdata};

const FIRST: i64 = TEXT + 0x1000;
const SECOND: i64 = TEXT + 0x2000;
const THIRD: i64 = TEXT + 0x3000;

fn compare(name: &str, made: &Made, flags: &[&str]) {
    let stored = testdata(&format!("reports/{name}.txt"));
    if refreshing() {
        let text = Command::new(peer("trace-cmd").unwrap()).arg("report").args(flags).arg("-i").arg(&made.path).bytes();
        std::fs::write(&stored, text).unwrap();
    }
    let (ours, theirs) = (report(&made.path, flags).text(), std::fs::read_to_string(stored).unwrap());
    let differing: Vec<_> = theirs.lines().zip(ours.lines()).filter(|(theirs, ours)| theirs != ours).collect();
    assert!(ours == theirs, "{name}, trace-cmd's and ours: {differing:#?}");
}

/// BTF for `first(int count, unsigned long flags, void *data)` and `second(enum mode mode, struct pair pair, int last)`.
fn btf() -> Vec<u8> {
    let strings = "\0int\0long\0mode\0FAST\0pair\0count\0flags\0data\0last\0first\0second\0";
    let name = |name: &str| strings.find(&format!("\0{name}\0")).unwrap() as u32 + 1;
    let types: [&[u32]; 10] = [
        &[name("int"), 1 << 24, 4, 1 << 24 | 32],
        &[name("long"), 1 << 24, 8, 64],
        &[0, 2 << 24, 0],
        &[name("mode"), 6 << 24 | 1, 4, name("FAST"), 2],
        &[name("pair"), 4 << 24, 16],
        &[0, 10 << 24, 2],
        &[0, 13 << 24 | 3, 1, name("count"), 1, name("flags"), 6, name("data"), 3],
        &[0, 13 << 24 | 3, 1, name("mode"), 4, name("pair"), 5, name("last"), 1],
        &[name("first"), 12 << 24, 7],
        &[name("second"), 12 << 24, 8],
    ];
    let (types, mut blob) = (types.concat(), Encoder::new(Endian::Little));
    let size = 4 * types.len() as u32;
    [0x1_eb9f, 24, 0, size, size, strings.len() as u32].iter().chain(&types).for_each(|&word| _ = blob.u32(word));
    blob.bytes(strings.as_bytes()).take()
}

fn graph_formats(trace: &mut Crafted) -> [u16; 3] {
    let entry = "unsigned long func:8, unsigned long depth:8";
    let exit =
        "unsigned long func:8, unsigned long retval:8, int depth:4, int overrun:4, u64 calltime:8, u64 rettime:8";
    [
        trace.format("ftrace:funcgraph_entry", &format!("{entry}, unsigned long args[]:0"), r#""-->""#),
        trace.format("ftrace:fgraph_retaddr_entry", &format!("{entry}, unsigned long retaddr:8"), r#""-->""#),
        trace.format("ftrace:funcgraph_exit", exit, r#""<--""#),
    ]
}

#[test]
fn function_graph_shows_arguments_callers_and_return_values() {
    let mut trace = Crafted::new();
    trace.metadata.btf = Some(btf());
    let [entry, with_caller, exit] = graph_formats(&mut trace);
    trace.event(entry, &[N(FIRST), N(0), B(&longs(&[3, 0x40, 0x1000, 9, 9, 9]))]);
    let calls: [(_, &[i64], _, _); 6] = [
        (SECOND, &[2, 0xa, 0xb, 7], 0, 999),
        (SECOND, &[1, 0xa], -22, 10_001),
        (FIRST, &[1], 0x1000, 123_456),
        (THIRD, &[0x10, 0x20], -5000, 1_234_567),
        (THIRD, &[], 1, 999_999_999),
        (0x50, &[], 1, 12_345_678_901),
    ];
    for (function, arguments, value, nanoseconds) in calls {
        trace.event(entry, &[N(function), N(1), B(&longs(arguments))]);
        trace.numbers(exit, &[function, value, 1, 0, 50, 50 + nanoseconds]);
    }
    trace.numbers(with_caller, &[SECOND, 1, FIRST + 8]);
    trace.numbers(with_caller, &[THIRD, 2, SECOND + 8]);
    [(THIRD, 2), (SECOND, 1), (FIRST, 0)]
        .into_iter()
        .for_each(|(function, depth)| trace.numbers(exit, &[function, -1, depth, 0, 0, 2000]));
    let made = trace.finish();
    compare("graph", &made, &[]);
    compare("graph-names", &made, &["-O", "fgraph:tailprint=1", "-O", "fgraph:depth=1", "-O", "fgraph:retval-dec=1"]);
    compare("graph-hex", &made, &["-O", "fgraph:retval-hex=1"]);
    compare("graph-skip", &made, &["-O", "fgraph:retval-skip=1"]);
}

#[test]
fn a_narrow_argument_keeps_its_sign() {
    let mut trace = Crafted::new();
    trace.metadata.btf = Some(btf());
    let [entry, ..] = graph_formats(&mut trace);
    trace.event(entry, &[N(FIRST), N(0), B(&longs(&[0xffff_fffd, 0, 0]))]);
    trace.numbers(entry, &[0x50, 0]);
    let bodies = trace.finish().bodies(&[]);
    assert_eq!(bodies, ["             |  first(count=-3, flags=0x0, data=0x0) {", "             |  50() {"]);
}

#[test]
fn a_leaf_folds_across_other_buffers_but_not_across_a_cpu_or_a_loss() {
    let mut trace = Crafted::new();
    let ([entry, _, exit], other) = (graph_formats(&mut trace), trace.format("test:other", "", r#""other""#));
    let (top, instance) = (trace.buffer, trace.writer.add_buffer("side", "local", 4096).unwrap());
    for (buffer, cpu, lost) in [(instance, 0, false), (top, 1, false), (instance, 0, true)] {
        trace.numbers(entry, &[FIRST, 0]);
        (trace.buffer, trace.cpu) = (buffer, cpu);
        trace.numbers(other, &[]);
        (trace.buffer, trace.cpu) = (top, 0);
        lost.then(|| trace.lose(3));
        trace.numbers(exit, &[FIRST, 0, 0, 0, 0, 5]);
    }
    let text = report(&trace.finish().path, &[]).text();
    assert_eq!(
        [" first();", " first() {", "CPU:0 [3 EVENTS DROPPED]"].map(|part| text.matches(part).count()),
        [1, 2, 1]
    );
}

#[test]
fn the_function_tracer_indents_and_shows_arguments() {
    let mut trace = Crafted::new();
    trace.metadata.btf = Some(btf());
    let call = "unsigned long ip:8, unsigned long parent_ip:8";
    let function = trace.format("ftrace:function", &format!("{call}, unsigned long args[]:0"), r#""f""#);
    let repeats = trace.format(
        "ftrace:func_repeats",
        &format!("{call}, u16 count:2, u16 top_delta_ts:2, u32 bottom_delta_ts:4"),
        r#""r""#,
    );
    let stack = trace.format("ftrace:kernel_stack", "int size:4, int pad:4, unsigned long caller[]:0", r#""s""#);
    trace.event(function, &[N(FIRST + 4), N(TEXT + 8), B(&longs(&[1, 2, 3]))]);
    trace.event(function, &[N(SECOND + 4), N(FIRST + 0x20)]);
    trace.event(function, &[N(THIRD), N(SECOND + 0x20), B(&longs(&[0x1f, 2, 3]))]);
    trace.event(function, &[N(0x60), N(0x70)]);
    trace.numbers(repeats, &[THIRD, SECOND + 0x20, 12, 0, 2500]);
    trace.event(stack, &[N(3), N(0), B(&longs(&[THIRD + 1, 0x80, FIRST]))]);
    let made = trace.finish();
    compare("function", &made, &[]);
    compare("function-parents", &made, &["-t", "-O", "parent=1", "-O", "offset=1", "-O", "indent=0"]);
    // trace-cmd 3.4 ignores an option of this plugin that has no value.
    assert_eq!(made.bodies(&["-O", "parent"]), made.bodies(&["-O", "parent=1"]));
}

#[test]
fn futex_scsi_xen_and_wireless_events() {
    let mut trace = Crafted::new();
    let futex = trace.format(
        "syscalls:sys_enter_futex",
        "u32 * uaddr:8, unsigned op:8, u32 val:8, void * utime:8, u32 * uaddr2:8, u32 val3:8",
        r#""uaddr: 0x%08lx, op: 0x%08lx, val: 0x%08lx, utime: 0x%08lx, uaddr2: 0x%08lx, val3: 0x%08lx", REC->uaddr, REC->op, REC->val, REC->utime, REC->uaddr2, REC->val3"#,
    );
    (0..14).for_each(|op| trace.numbers(futex, &[0x7f00_0000_1000, op | (op % 4) << 7, 17, 18, 19, 20]));
    let scsi = trace.format(
        "scsi:command",
        "__data_loc u8[] cmnd:4",
        r#""%s", scsi_trace_parse_cdb(p, __get_dynamic_array(cmnd), 32)"#,
    );
    for (operation, action) in [0x08, 0x2a, 0x41, 0xa8, 0x88, 0x93, 0x42, 0x9e, 0x12]
        .map(|op| (op, 0))
        .into_iter()
        .chain([(0x7f, 9), (0x7f, 13)])
    {
        let mut block: Vec<u8> = (0x2f..0x4f).collect();
        (block[0], block[8], block[9]) = (operation, 0, action);
        trace.event(scsi, &[B(&block)]);
    }
    let xen =
        trace.format("xen:call", "u32 op:4", r#""%s %s", xen_hypercall_name(REC->op), jbd2_dev_to_name(REC->op)"#);
    [0, 11, 12, 34, 55, 8 << 20 | 3].into_iter().for_each(|op| trace.numbers(xen, &[op]));
    let wireless = trace.format(
        "mac80211:drv_bss_info_changed",
        "char wiphy_name[32]:32, int vif_type:4, __data_loc char[] vif_name:4, bool assoc:1, bool cts:1, u16 aid:2, u32 basic_rates:4",
        r#""w""#,
    );
    trace.event(wireless, &[B(b"phy0"), N(2), B(b"wlan0\0"), N(1), N(0), N(7), N(0x15f)]);
    let tlb = trace.format("tlb:tlb_flush", "int reason:4, unsigned long pages:8", r#""t""#);
    (0..5).for_each(|reason| trace.numbers(tlb, &[reason, reason - 1]));
    compare("devices", &trace.finish(), &[]);
}

#[test]
fn kvm_events_name_the_functions_of_a_guest_that_is_merged_in() {
    let option = |option: TraceOption<'_>| option.encode(Endian::Little);
    let mut guest = Crafted::new();
    let samples =
        [(0, 1500), (2_000_000_000, 3500)].map(|(time, offset)| ShiftSample { time, offset, scaling: 1, fraction: 0 });
    let shift = TimeShift { peer: 1, flags: 1, cpus: vec![samples.into()] };
    guest.metadata.options = vec![option(TraceOption::TraceId(2)), option(TraceOption::TimeShift(shift))];
    let tick = guest.format("test:tick", "", r#""in the guest""#);
    (0..2).for_each(|_| guest.numbers(tick, &[]));
    let guest = guest.finish();

    let mut host = Crafted::new();
    host.metadata.kallsyms.clear();
    let listed = Guest { name: "vm".into(), trace_id: 2, cpus: vec![(0, 7)] };
    host.metadata.options = vec![option(TraceOption::TraceId(1)), option(TraceOption::Guest(listed))];
    let entry = host.format("kvm:kvm_entry", "u32 vcpu_id:4, unsigned long rip:8", r#""e""#);
    host.numbers(entry, &[0, FIRST]);
    let exit = host.format(
        "kvm:kvm_exit",
        "u32 exit_reason:4, unsigned long guest_rip:8, u32 isa:4, u64 info1:8, u64 info2:8",
        r#""x""#,
    );
    let reasons =
        (0..66).map(|reason| (reason, 1)).chain((0..0x90).chain([0x400, 0x402, -1]).map(|reason| (reason, 2)));
    reasons.chain([(1, 3)]).for_each(|(reason, isa)| host.numbers(exit, &[reason, SECOND + 2, isa, 0xa, 0xb]));
    let emulate = host.format(
        "kvm:kvm_emulate_insn",
        "u64 rip:8, u32 csbase:4, u8 len:1, u8 insn[15]:15, u8 flags:1, u8 failed:1",
        r#""i""#,
    );
    host.event(emulate, &[N(THIRD), N(0x10), N(2), B(b"\x0f\x01\x02"), N(9), N(1)]);
    let nested = "u64 rip:8, u32 exit_code:4, u64 exit_info1:8, u64 exit_info2:8, u32 exit_int_info:4, u32 exit_int_info_err:4, u32 isa:4";
    for name in ["kvm:kvm_nested_vmexit", "kvm:kvm_nested_vmexit_inject"] {
        let id = host.format(name, nested, r#""n""#);
        host.numbers(id, &[0x99, 12, 1, 2, 3, 4, 1]);
    }
    for name in ["kvmmmu:kvm_mmu_get_page", "kvmmmu:kvm_mmu_sync_page"] {
        let id = host.format(name, "u64 gfn:8, u32 role:4, u32 root_count:4, bool unsync:1, bool created:1", r#""p""#);
        [0x0100_f5b4, 0x0a43].into_iter().for_each(|role| host.numbers(id, &[0xabc, role, 2, role & 1, role & 1]));
    }
    let host = host.finish();
    compare("kvm", &guest, &["-i", host.path.to_str().unwrap()]);
}

#[test]
fn every_flag_and_an_event_without_a_format() {
    let mut trace = Crafted::new();
    let id = trace.format("test:flags", "", r#""""#);
    for flags in (0..0x20).chain([0x20, 0x42, 0x80]) {
        trace.flags = flags;
        trace.numbers(id, &[]);
    }
    trace.numbers(999, &[]);
    let made = trace.finish();
    compare("flags", &made, &[]);
    compare("flags-raw", &made, &["-R", "-l"]);
}

#[test]
fn addresses_from_the_boot_before_are_moved() {
    let mut trace = Crafted::new();
    let id = trace.format("test:at", "unsigned long ip:8", r#""%pS", (void *)REC->ip"#);
    trace.metadata.options.push(RawOption { id: id::LAST_BOOT_INFO, data: b"boot:c5000000\t[kernel]\n\0".into() });
    trace.numbers(id, &[0xc500_2010]);
    assert_eq!(trace.finish().bodies(&[]), ["second+0x10"]);
}

#[test]
fn the_blk_tracer_prints_its_requests() {
    let mut trace = Crafted::new();
    let stack = trace.format("ftrace:user_stack", "", r#""u""#);
    let mut record = Encoder::new(Endian::Little);
    // A synchronous write of 4 KiB at sector 2048 of device 8,16 is queued.
    record
        .u16(stack + 1)
        .u16(0)
        .u32(7)
        .u64(0)
        .u64(2048)
        .u32(4096)
        .u32(1 | (2 | 8) << 16)
        .u32(7)
        .u32(8 << 20 | 16)
        .u64(0);
    trace.writer.event(trace.buffer, 0, 5, &record.take()).unwrap();
    let made = trace.finish();
    assert_eq!(made.bodies(&[]), ["  8,16   Q  WS 2048 + 8"]);
    assert_eq!(made.bodies(&["-N"]), ["7"]);
}

#[test]
fn handlers_print_the_right_value_where_trace_cmd_does_not() {
    let mut trace = Crafted::new();
    let timer = trace.format("timer:hrtimer_expire_entry", "void * hrtimer:8, s64 now:8, void * function:8", r#""t""#);
    trace.numbers(timer, &[0x10, 3, FIRST + 4]);
    let stack = trace.format("ftrace:kernel_stack", "int size:8, unsigned long caller[8]:64", r#""s""#);
    trace.event(stack, &[N(1), B(&longs(&[FIRST, 0x6b6b]))]);
    let scsi = trace.format("scsi:command", "u8 cmnd[8]:8", r#""%s", scsi_trace_parse_cdb(p, REC->cmnd, 6)"#);
    trace.event(scsi, &[B(&[0x08, 0, 0, 1, 0])]);
    let on_arm = trace.format("kvm:kvm_exit", "unsigned long vcpu_pc:8", r#""PC: 0x%lx", REC->vcpu_pc"#);
    trace.numbers(on_arm, &[0x40]);
    let expected =
        ["hrtimer=0x10 now=3 function=first/0x4", "<stack trace >\n=> first (c1001000)", "lba=1 txlen=256", "PC: 0x40"];
    assert_eq!(trace.finish().bodies(&[]), expected);
}
