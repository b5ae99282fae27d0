//! The records of the blk tracer, which the kernel does not describe: each is a `struct blk_io_trace`.

use super::decoders::lookup;
use super::out::Out;
use super::program::Input;
use crate::format::until_nul;
use crate::read::Trace;
use crate::schema::EventFormat;

/// The format that trace-cmd makes up for them, unless a real one has their id.
pub(super) fn format(trace: &Trace) -> Option<EventFormat> {
    // Their id follows that of the first of these which the kernel has.
    let before =
        ["ftrace:power", "ftrace:kmem_free", "ftrace:user_stack"].iter().find_map(|name| trace.formats().find(name))?;
    let id = before.id.checked_add(1).filter(|&id| trace.formats().get(id).is_none())?;
    let fields = [
        ("unsigned short common_type", 0, 2),
        ("unsigned char common_flags", 2, 1),
        ("unsigned char common_preempt_count", 3, 1),
        ("int common_pid", 4, 4),
        ("u64 sector", 16, 8),
        ("int bytes", 24, 4),
        ("int action", 28, 4),
        ("int pid", 32, 4),
        ("int device", 36, 4),
        ("int cpu", 40, 4),
        ("short error", 44, 2),
        ("short pdu_len", 46, 2),
        ("void data", 48, 0),
    ];
    let line = |(field, offset, size): (&str, u8, u8)| {
        format!("\tfield:{field};\toffset:{offset};\tsize:{size};\tsigned:0;\n")
    };
    let text =
        format!("name: blktrace\nID: {id}\nformat:\n{}\nprint fmt: \"%d\", REC->pid\n", fields.map(line).concat());
    EventFormat::parse("ftrace", text.as_bytes(), trace.layout()).ok()
}

/// Adds a record much as the kernel does: `  8,0    Q  WS 2048 + 8`.
pub(super) fn write(out: &mut Out, Input { data, kernel, .. }: Input<'_>) {
    const ACTIONS: &str = "1=Q M F G S R D C P U UT I X B A";
    const WITH_CGROUP: u64 = 1 << 8;
    let number = |at: usize, size: usize| data.get(at..at + size).map_or(0, |bytes| kernel.integer(bytes));
    let (sector, bytes, action, device) = (number(16, 8), number(24, 4), number(28, 4), number(36, 4));
    let category = |bit: u32| action >> (16 + bit) & 1 != 0;
    let extra = data.get(48..(48 + number(46, 2) as usize).min(data.len())).unwrap_or_default();
    let extra = extra.get(if action & WITH_CGROUP != 0 { 8 } else { 0 }..).unwrap_or_default();
    let extra_number =
        |at: usize, size: usize| extra.iter().skip(at).take(size).fold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let column = |out: &mut Out, width: usize, write: &dyn Fn(&mut Out)| {
        let start = out.len();
        write(out);
        out.align_right(start, width);
    };
    let show = |out: &mut Out, label: &str, value: u64| {
        out.push(label.as_bytes());
        out.decimal(value);
    };
    let show_device = |out: &mut Out, device: u64| out.join([device >> 20, device & 0xf_ffff], b",", Out::decimal);

    let notice = category(10);
    let name = if notice { "m" } else { lookup(ACTIONS, action & 0xff).unwrap_or("?") };
    column(out, 3, &|out| out.decimal(device >> 20));
    let minor = out.len();
    show(out, ",", device & 0xf_ffff);
    out.align_left(minor, 4);
    column(out, 3, &|out| out.push(name.as_bytes()));
    out.byte(b' ');
    column(out, 3, &|out| {
        let kind = [(!notice && category(13), b'D'), (!notice && category(1), b'W'), (!notice && bytes > 0, b'R')];
        out.first(b"F", category(2).into());
        out.byte(kind.iter().find(|kind| kind.0).map_or(b'N', |kind| kind.1));
        for (bit, letter) in [(15, b'F'), (11, b'A'), (3, b'S'), (12, b'M')] {
            out.first(&[letter], category(bit).into());
        }
    });
    match name {
        "m" => {
            out.byte(b' ');
            out.push(until_nul(extra));
        }
        "P" => {}
        "U" | "UT" => show(out, " ", extra_number(0, 8)),
        "X" => {
            show(out, " ", sector);
            show(out, " / ", extra_number(0, 8));
        }
        _ => {
            show(out, " ", sector);
            if bytes >> 9 > 0 {
                show(out, " + ", bytes >> 9);
            }
        }
    }
    if name == "A" {
        out.push(b" <- (");
        show_device(out, extra_number(0, 4));
        show(out, ") ", extra_number(8, 8));
    } else if matches!(name, "C" | "R") {
        out.push(b" [");
        out.signed((number(44, 2) as i16).into());
        out.byte(b']');
    }
}
