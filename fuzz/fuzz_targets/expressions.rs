//! Print formats and filters, over an event that has a field of each kind.
//!
//! An input is a byte of choices and these parts: a print format, a filter, the bytes of the fields.

#![no_main]

use trace_rs::format::Encoder;
use trace_rs::print::{Filter, Printer, Style};
use trace_rs::schema::{EventFormat, Field, FieldKind};
use trace_rs_fuzz::{Contents, SEPARATOR, layout, parts, seeds};

const FORMAT: &str = "name: e\nID: 100\nformat:
field:unsigned short common_type; offset:0; size:2; signed:0;
field:int common_pid; offset:4; size:4; signed:1;
field:int i; offset:8; size:4; signed:1;
field:__data_loc char[] d; offset:12; size:4; signed:0;
field:u64 u; offset:16; size:8; signed:0;
field:s8 b; offset:24; size:1; signed:1;
field:__rel_loc u32[] r; offset:28; size:4; signed:0;
field:char s[8]; offset:32; size:8; signed:0;
field:u8 a[28]; offset:40; size:28; signed:0;
print fmt: ";
const FIELDS: &[u8] = b"\xf0\xff\xff\xff\x20\0\x08\0\x10\x10\0\0\0\0\0\0\x85\0\0\0\x08\0\x08\0text\0\0\0\0\x02\0abcdefghijklmnopqrstuvwxyz";
const FILTERS: [&str; 4] = [
    r#"e: i < 5 && (s == "text" || !(d =~ "^t.*[a-z]$"))"#,
    r#"test/e, e*: COMM != "init" || CPU == 0 && u & 0x10"#,
    r#"e: s ~ "t?x*" && b * 3 % i >= -(u >> 2)"#,
    r#".*: u.function == f || d !~ 'x'"#,
];

/// The field of ours that is most like a real one.
fn stand_in(field: &Field) -> &'static str {
    match (field.kind, field.size) {
        (FieldKind::DataLoc, _) => "d",
        (FieldKind::RelLoc, _) => "r",
        (FieldKind::Array | FieldKind::Tail, _) => ["a", "s"][usize::from(field.is_text())],
        (_, 8) => "u",
        (_, 4) => "i",
        _ => "b",
    }
}

/// A real print format, over our fields.
fn adapted(format: &EventFormat) -> String {
    let (text, is_word) = (String::from_utf8_lossy(&format.print_fmt), |c: char| c.is_alphanumeric() || c == '_');
    let rename = |piece: &str| {
        let word = piece.trim_end_matches(|c| !is_word(c));
        format.field(word).map_or(word, |field| stand_in(field)).to_owned() + &piece[word.len()..]
    };
    text.split_inclusive(|c| !is_word(c)).map(rename).collect()
}

fn first_inputs() -> Vec<Vec<u8>> {
    let all = seeds::traces().flat_map(|trace| trace.formats().iter().map(adapted).collect::<Vec<_>>());
    let texts: std::collections::BTreeSet<_> = all.filter(|text| text.len() < 1500).collect();
    let input =
        |(text, filter): (&String, &&str)| [format!("\0{text}").as_bytes(), filter.as_bytes(), FIELDS].join(SEPARATOR);
    texts.iter().zip(FILTERS.iter().cycle()).map(input).collect()
}

fn read(input: &[u8]) {
    let Some((choice, mut parts)) = input.split_first().map(|(&choice, rest)| (choice, parts(rest))) else { return };
    let [print_fmt, rule, fields] = std::array::from_fn(|_| parts.next().unwrap_or_default());
    let format = [FORMAT.as_bytes(), print_fmt].concat();
    let payload = Encoder::new(layout(choice).endian).u16(100).u16(0).u32(1).bytes(fields).take();
    let contents = Contents {
        formats: vec![(b"test", &format)],
        kallsyms: b"1000 t f\n2000 t g\t[m]\n",
        printk: b"0x1010 : \"%s %d\"\n",
        cmdlines: b"1 init\n",
        payloads: vec![&payload, &payload, &payload[..payload.len() / 2]],
        options: Vec::new(),
    };
    let trace = contents.open(layout(choice));
    let (mut printer, mut filter, mut events) =
        (Printer::new(&trace, Style::default()), Filter::new(&trace), trace.events());
    let _ = filter.include(&String::from_utf8_lossy(rule));
    let mut next = || events.next_readable().map(|event| (filter.matches(&event), printer.text(&event).to_vec()));
    assert_eq!(next(), next(), "equal events have equal texts");
    next();
}

libfuzzer_sys::fuzz_target!(init: seeds::plant("expressions", first_inputs), |input: &[u8]| read(input));
