//! The language of print formats. The expected values are those of C and of the kernel's `printk-formats.rst`.

use proptest::prelude::*;
use trace_rs::Trace;
use trace_rs::format::{Encoder, Endian, Layout};
use trace_rs::print::{Filter, Printer, Style};

use super::crafted::V::{B, N};
use super::crafted::{Crafted, Made, TEXT};
use super::report;
use crate::support::Run;

const FIELDS: &str = "unsigned int x:4, int i:4, short h:2, u8 b:1, s8 c:1, u32 zero:4, u64 big:8, char name[8]:8, \
    u8 bytes[28]:28, __data_loc char[] text:4, __data_loc u32[] words:4";

/// A trace with one event for each format, all with the same fields.
fn events(layout: Layout, formats: &[impl AsRef<str>]) -> Made {
    let mut trace = Crafted::with_layout(layout);
    let words = Encoder::new(layout.endian).u32(13).u32(1).take();
    let bytes: Vec<u8> = (1..=28).collect();
    for (index, format) in formats.iter().enumerate() {
        let id = trace.format(&format!("test:case{index}"), FIELDS, &format.as_ref().replace('$', "REC->"));
        let numbers = [5, -5, -2, 200, -3, 0, 0x1234_5678_9abc_def0].map(N);
        trace.event(id, &[&numbers[..], &[B(b"abc"), B(&bytes), B(b"hello\0\0\0"), B(&words)]].concat());
    }
    trace.finish()
}

const LAYOUTS: [Layout; 4] = [
    Layout { endian: Endian::Little, long_size: 8 },
    Layout { endian: Endian::Little, long_size: 4 },
    Layout { endian: Endian::Big, long_size: 8 },
    Layout { endian: Endian::Big, long_size: 4 },
];

fn check(cases: &[(&str, &str)]) {
    for layout in LAYOUTS {
        let bodies = events(layout, &cases.iter().map(|case| case.0).collect::<Vec<_>>()).bodies(&[]);
        assert_eq!(bodies.len(), cases.len());
        for ((format, expected), body) in cases.iter().zip(bodies) {
            assert_eq!(body, *expected, "{format} with {layout:?}");
        }
    }
}

#[test]
fn arithmetic_is_that_of_c() {
    check(&[
        (r#""%d %ld %d %d %u", $h, (long)$i, $c, (s8)$b, $i"#, "-2 -5 -3 -56 4294967291"),
        (r#""%d %d %d %d", $i < 0, $i / 2, $i % 2, $i >> 1"#, "1 -2 -1 -3"),
        (r#""%d %d %d %d %d", $x - 2 - 1, 100 / $x / 2, 2 * ($x + 1), $x & (2 | 8), $x ^ 1"#, "2 10 12 0 4"),
        (r#""%d %d %d", $i < $x, $h < $b, -1 < 0u"#, "0 1 0"),
        (r#""%llu %llx %x", (u64)$x - 6, (u64)($x - 6), ~$b"#, "18446744073709551615 ffffffff ffffff37"),
        (r#""%d %d %d", $x / $zero, $x % $zero, 1 << $b"#, "0 0 0"),
        (r#""%d %d %d", !$x || $i && $h, $zero ?: 9, $x > 9 ? 1 : $x > 4 ? 2 : 3"#, "1 9 2"),
        (r#""%x %x %x %d", (u8)$big, (u16)($big >> 16), (u32)$big, (bool)$big"#, "f0 9abc 9abcdef0 1"),
        (r#""%d %d %d %d %d", 'a', '\n', 010, (int)sizeof(u16), (int)sizeof($name)"#, "97 10 8 2 8"),
        (r#""%d %u", (REC)->x, (typeof($b))$i + (gfp_t)1 + (unknown_t)0"#, "5 252"),
        (r#""%u %u %c", ((u32 *)__get_dynamic_array(words))[1], *($bytes + 2), __get_str(text)[1]"#, "1 3 e"),
        (
            r#""%x %x %d", __builtin_bswap16($x), __le16_to_cpup((__le16 *)$bytes), __builtin_expect($x, 0)"#,
            "500 201 5",
        ),
        (r#""%u", __builtin_constant_p($x) ? 1 : __builtin_choose_expr(1, __fswab32($x), 3)"#, "83886080"),
        (r#""%llu.%09u", __print_ns_to_secs($big), __print_ns_without_secs($big)"#, "1311768467.463790320"),
    ]);
}

#[test]
fn statement_expressions_run() {
    check(&[
        (r#""%d", ({ int a = $i, b = 3; a < b ? a : b; })"#, "-5"),
        (r#""%d", ({ int a = 1; if ($x > 4) a += 10; else a = 0; if ($zero) { a = 99; } a; })"#, "11"),
        (
            r#""%s", ({ char *s; switch ($x) { default: s = "?"; break; case 5: s = "five"; break; case 6: s = "6"; } s; })"#,
            "five",
        ),
        (r#""%d", ({ int n = 0; switch ($x) { case 5: n += 1; case 6: n += 2; break; case 7: n += 4; } n; })"#, "3"),
        (r#""%s", ({ char *s = "-"; switch ($i) { case 1: s = "one"; break; default: s = "other"; } s; })"#, "other"),
        (r#""%s", ({ static const char *t[] = { "a", "b", "c" }; t[$x - 3]; })"#, "c"),
        (
            r#""[%s]", ({ const char *r = trace_seq_buffer_ptr(p); trace_seq_printf(p, "x=%d", $x);
                if ($zero) trace_seq_puts(p, "!"); trace_seq_putc(p, 0); r; })"#,
            "[x=5]",
        ),
        (r#""%lld", ((ktime_t) { .tv64 = $i }).tv64 + 0LL"#, "-5"),
    ]);
}

#[test]
fn conversions_are_those_of_printf() {
    check(&[
        (r#""[%5d][%-5d][%05d][%+d][% d][%.3d]", $i, $i, $i, $x, $x, $x"#, "[   -5][-5   ][-0005][+5][ 5][005]"),
        (r#""%#x %#x %X %#06x %o %#o", $b, $zero, $b, $b, $b, $b"#, "0xc8 0 C8 0x00c8 310 0310"),
        (r#""%hhd %hu %zd %Lx 100%%", $b, $i, (ssize_t)$i, $big"#, "-56 65531 -5 123456789abcdef0 100%"),
        (r#""[%*d][%*d][%.*s][%0*x]", $x, 1, $i, 1, $x - 3, $name, 4, $b"#, "[    1][1    ][ab][00c8]"),
        (
            r#""[%5s][%-5s][%.1s][%c][%3c]", $name, (char *)$name, __get_str(text), 'x', 'y'"#,
            "[  abc][abc  ][h][x][  y]",
        ),
        (r#""a" "b %s%s", $x ? "\tq\"" : "", $zero ? __get_str(text) : "c" "d""#, "ab \tq\"cd"),
        (r#""name="%s" x=%d", $name, $x"#, "name=\"abc\" x=5"),
        (r#""age=%lu", (jiffies - $x) / 250"#, "age=?"),
    ]);
}

#[test]
fn helpers_print_as_the_kernels() {
    check(&[
        (r#""%s", __print_flags($b, "|", { 0x80, "A" }, { 0x41, "B" }, { 8, "C" })"#, "A|C|0x40"),
        (
            r#""[%6s][%s]", __print_flags($x, ",", { 1, "a" }, { 4, "b" }), __print_flags($zero, "|", { NAME, "n" })"#,
            "[   a,b][]",
        ),
        (
            r#""%s %s", __print_symbolic($i, { -5, "EIO" }), __print_symbolic($x, { 1, "a" }, { }, { 5, "b" })"#,
            "EIO 0x5",
        ),
        (r#""%s", __print_symbolic_u64($big, { 0x9abcdef0, "low" }, { 0x123456789abcdef0ULL, "all" })"#, "all"),
        (r#""%s", __print_symbolic($x - 2, { TIMER_SOFTIRQ, "TIMER" }, { NET_RX_SOFTIRQ, "NET_RX" })"#, "NET_RX"),
        (r#""%s %s", __print_hex($bytes, 3), __print_hex_str($bytes, $x - 3)"#, "01 02 03 0102"),
        (r#""%s", __print_array(__get_dynamic_array(words), __get_dynamic_array_len(words) / 4, 4)"#, "{0xd,0x1}"),
        (r#""%s %s", __print_dynamic_array(words, sizeof(u32)), str_yes_no($x)"#, "{0xd,0x1} yes"),
        (
            r#""%s", __print_hex_dump("", 2, 16, 1, $bytes, 18, 0)"#,
            "\n00000000: 01 02 03 04 05 06 07 08 09 0a 0b 0c 0d 0e 0f 10\n00000010: 11 12",
        ),
    ]);
    let bodies = events(LAYOUTS[0], &[r#""%s %s", __get_bitmask(words), __get_cpumask(words)"#]).bodies(&[]);
    assert_eq!(bodies, ["00000001,0000000d 0,2-3,32"]);
}

#[test]
fn pointers_print_as_the_kernels() {
    check(&[
        (r#""%p %p %px %pK %pe", (void *)$x, NULL, $x, $x, (long)$i"#, "0x5 (nil) 0x5 0x5 -EIO"),
        (r#""%ps %pS %pB %pS", 0xc1001010, 0xc1001010, 0xc1002000, $x"#, "first first+0x10 first+0x1000 0x5"),
        (
            r#""%pM %pMR %pMF %pm", $bytes, $bytes, $bytes, $bytes"#,
            "01:02:03:04:05:06 06:05:04:03:02:01 01-02-03-04-05-06 010203040506",
        ),
        (r#""%pI4 %pi4 %pI4l", $bytes, &$bytes[8], $bytes"#, "1.2.3.4 009.010.011.012 4.3.2.1"),
        (r#""%pI6 %pI6c", $bytes, $bytes"#, "0102:0304:0506:0708:090a:0b0c:0d0e:0f10 102:304:506:708:90a:b0c:d0e:f10"),
        (r#""%pUb %pUL", $bytes, $bytes"#, "01020304-0506-0708-090a-0b0c0d0e0f10 04030201-0605-0807-090A-0B0C0D0E0F10"),
        (r#""%*ph %3phC %2phN %*pE", 2, $bytes, $bytes, $bytes, 3, $bytes + 7"#, "01 02 01:02:03 0102 \\010\\t\\n"),
        (r#""%pad %pISpc", &$big, $bytes"#, "0x123456789abcdef0 (einval)"),
    ]);
    assert_eq!(events(LAYOUTS[0], &[r#""%*pbl %12pb", 8, $bytes, $bytes"#]).bodies(&[]), ["0 201"]);
}

#[test]
fn trace_printk_unpacks_every_size() {
    let mut trace = Crafted::new();
    trace.metadata.printk = b"0x10 : \"%c %hd %-4d|%s %lld %*d %ps %pI4\\n\"\n".into();
    let id = trace.format(
        "ftrace:bprint",
        "unsigned long ip:8, const char * fmt:8, u32 buf[]:0",
        r#""%ps: %s", REC->ip, REC->fmt"#,
    );
    let mut packed = Encoder::new(Endian::Little);
    packed.bytes(b"z\0").u16(-2i16 as u16).u32(7).bytes(b"ab\0\0").u64(-9i64 as u64).u32(3).u32(1);
    packed.u64(TEXT as u64 + 0x2000).bytes(b"10.0.0.1\0");
    trace.event(id, &[N(TEXT + 0x1000), N(0x10), B(&packed.take())]);
    trace.event(id, &[N(TEXT + 0x1000), N(0x20)]);
    assert_eq!(
        trace.finish().bodies(&[]),
        ["first: z -2 7   |ab -9   1 second 10.0.0.1", "first: (NO FORMAT FOUND at 20)"]
    );
}

#[test]
fn a_format_that_calls_the_kernel_prints_its_fields_and_warns_once() {
    let mut trace = Crafted::new();
    let id = trace.format("test:secret", "int x:4", r#""%s", decode_secret(REC->x)"#);
    trace.format("test:unused", "int x:4", r#""%d", REC->x +"#);
    [1, 2].into_iter().for_each(|x| trace.numbers(id, &[x]));
    let made = trace.finish();
    assert_eq!(made.bodies(&[]), [" x=1", " x=2"]);
    let warnings = String::from_utf8(report(&made.path, &[]).outcome().stderr).unwrap();
    assert!(
        warnings.lines().count() == 1 && warnings.contains("test:secret") && warnings.contains("decode_secret"),
        "{warnings}"
    );
    assert_eq!(report(&made.path, &["-q"]).outcome().stderr, b"");
    let check = report(&made.path, &["--check-events"]).outcome();
    assert_eq!((check.status.code(), String::from_utf8_lossy(&check.stderr).lines().count()), (Some(22), 2));
}

#[test]
fn formats_past_a_limit_are_refused_by_name() {
    let around = |open: &str, close: &str| format!(r#""%d", {}$x{}"#, open.repeat(20_000), close.repeat(20_000));
    let formats = [
        around("(", ")"),
        around("-", ""),
        around("", " + $x"),
        around("$x ? 1 : ", ""),
        around("({ ", "; })"),
        around("f(", ")"),
        around("(typeof(", "))1"),
        around("{", "}"),
        format!(r#""%d", ({{ int a = $x; {} a; }})"#, "a = a * a;".repeat(100)),
        format!(r#""%s", ({{ char *a = $name; {} a; }})"#, "a = $x ? f(a) : g(a);".repeat(100)),
        r#""%99999999999999999999d", $x"#.into(),
    ];
    let output = report(&events(LAYOUTS[0], &formats).path, &[]).outcome();
    let warnings = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{warnings}");
    assert_eq!(warnings.lines().filter(|line| line.contains("the limit of")).count(), formats.len(), "{warnings}");

    let huge = format!(r#""{}"{}"#, "%4096d".repeat(3000), ", $x".repeat(3000));
    assert!(report(&events(LAYOUTS[0], &[huge]).path, &[]).failure().contains("past the limit"));
}

const TOKENS: &str = r#"$x $i $name $bytes $text $big REC x name COMM a p 0 1 -1 64 0xffffffffffffffff 'a' "s" "%s" ( ) ( ) [ ] { } ({ })
    , , ; ? : = += + - * / % << >> < == =~ ~ ! & && || . -> int u8 char struct typeof sizeof if else switch case default break
    __get_str( __get_dynamic_array( __get_bitmask( text words __print_flags( __print_symbolic( __print_hex( __print_array(
    __print_hex_dump( __format( trace_seq_printf( trace_seq_buffer_ptr( scsi_trace_parse_cdb( __get_stacktrace("#;

fn soup() -> impl Strategy<Value = String> {
    let tokens: Vec<_> = TOKENS.split_whitespace().collect();
    prop::collection::vec(prop::sample::select(tokens), 1..9).prop_map(|tokens| tokens.join(" "))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_format_or_filter_gives_text_or_an_error(soups in prop::collection::vec(soup(), 1500)) {
        let conversions = ["%d", "%s", "%*ph", "%pISpc", "%5.*s"].iter().cycle();
        let formats: Vec<_> = soups.iter().zip(conversions).map(|(soup, conversion)| format!("\"<{conversion}>\", {soup}")).collect();
        let made = events(LAYOUTS[3], &formats);
        let trace = Trace::open(&made.path).unwrap();
        let (mut printer, mut events, mut soups) = (Printer::new(&trace, Style::default()), trace.events(), soups.iter());
        while let Some(event) = events.next().unwrap() {
            let text = printer.text(&event);
            prop_assert!(text.starts_with(b"<") || text.starts_with(b" x=5 i=-5"));
            let mut filter = Filter::new(&trace);
            let rule = format!("{}: {}", event.format().unwrap().name, soups.next().unwrap().replace('$', ""));
            if filter.exclude(&rule).is_ok() && filter.matches(&event) {
                prop_assert!(filter.include(&rule).is_ok() && !filter.matches(&event));
            }
        }
    }
}
