//! Compares our text with trace-cmd's. Each difference must be one that `docs/differences.md` lists, matched by the
//! event and the reason.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// One event's text, or the text before the first.
#[derive(Debug, PartialEq)]
pub struct Entry<'a> {
    /// Everything up to the colon after the time.
    pub head: &'a str,
    pub name: &'a str,
    pub body: &'a str,
}

pub fn regex(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){pattern}")).unwrap()
}

pub fn entries(text: &str) -> Vec<Entry<'_>> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"(?m)^(?:[^\n]*?-\d+ +\[?\d+\]?[^\n:]*\d:|[^\n]*\[UNKNOWN EVENT\])(?: \(\+-?\d+\))? +(\w+|\(NULL\)): ")
    });
    let starts: Vec<_> = START.find_iter(text.as_bytes()).map(|found| found.range()).collect();
    let ends = starts.iter().map(|start| start.start).chain([text.len()]).collect::<Vec<_>>();
    let events = starts.iter().zip(&ends[1..]).map(|(start, &end)| {
        let (head, name) = text[start.start..start.end - 2].rsplit_once(' ').unwrap();
        Entry { head, name, body: &text[start.end..end] }
    });
    [Entry { head: "", name: "", body: &text[..ends[0]] }].into_iter().chain(events).collect()
}

/// Events, a reason, and a pattern. The two texts must be the same once its matches are taken out of both.
const REASONS: &[(&str, &str, &str)] = &[
    ("timer_start", "operators in parentheses", r"flags=\S*"),
    ("sock_(recv|send)_length", "signed comparison", r"length = -?\d+, error = -?\d+"),
    ("demo_scalars", "sign extension", r" (a|f|div)=\S+"),
    ("writeback_single_inode(_start)?", "a kernel variable", r"age=\S+"),
    (
        "jbd2_(run|checkpoint)_stats",
        "the length of a jiffy",
        r"(wait|delay|running|locked|flushing|logging|chp_time)[ =]\w+",
    ),
    ("btrfs_\\w+|find_free_extent\\w*", "a negative key", r"root=\d+\(\w+\)"),
    ("btrfs_get_extent", "an unexpanded key", r"flags=(PINNED)? "),
    ("bprint", "%c, %hd and %-5d", r"(?s)demo_emit: (left|char) .*"),
    ("bprint", "%px", r"raw (\(nil\)|0x[0-9a-f]+)x?"),
    ("demo_arrays", "%pM, %pI4 and byte order", r" (mac|ip4|halves|words|mask)=\S*"),
    ("tcp_probe", "byte order", r" (src|dest)=\S*"),
    ("rcu_utilization", "byte order", r"(?s).*"),
    ("bputs", "byte order", r"(: |str=).*"),
    ("wbt_step", "byte order", r"(: |msg=)[\w ]+(: | step)"),
    ("ma_(op|read|write)", "byte order", r"\w+(\t| min=)"),
    ("open|leaf", "elements of a probe's array", r"=\{[^}]*\}"),
    ("open", "%c of NUL", r"(?s) first=(''.*|'\n| .*|\n)"),
    ("blktrace", "the blk tracer", r"(?s).*"),
    ("kernel_stack|bprint|raw_data", "a raw array that runs to the end", r"(?s) (caller|buf)=.*"),
    ("demo_cpumask|s390_cio_adapter_int", "a raw mask or structure", r" (cpus|tpi_info)=(\d+|ARRAY\[[^\]]*\])"),
    ("xfs_dir2_sf_create|xfs_rename|open|eopen", "a raw string without a NUL", r" (\w*name|file)=[^ ]*"),
];

/// The text with each number from 2^31 to 2^32 replaced by the negative one that it stands for.
fn with_signs(text: &[u8]) -> Vec<u8> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| regex(r"\b[2-4]\d{9}\b"));
    let signed =
        |found: &regex::bytes::Captures<'_>| (super::latin1(&found[0]).parse::<i64>().unwrap() - (1 << 32)).to_string();
    NUMBER.replace_all(text, signed).into_owned()
}

/// The documented reason why an event's text differs, if there is one.
fn reason(theirs: &Entry<'_>, ours: &Entry<'_>, raw: bool) -> Option<&'static str> {
    static RULES: LazyLock<Vec<(Regex, &str, Regex)>> = LazyLock::new(|| {
        REASONS.iter().map(|&(events, reason, part)| (regex(&format!("^({events})$")), reason, regex(part))).collect()
    });
    if ours.body.contains("[FAILED TO PARSE]") || ours.name == "(NULL)" {
        return None;
    }
    if theirs.name == "(NULL)" {
        return Some("an array of strings");
    }
    if (theirs.head, theirs.name) != (ours.head, ours.name) {
        return None;
    }
    if theirs.body.contains("[FAILED TO PARSE]") || (raw && ours.name.starts_with("thermal_power_")) {
        return Some("a format that trace-cmd cannot parse");
    }
    let rules =
        RULES.iter().filter(|rule| rule.0.is_match(ours.name.as_bytes()) && (raw || !rule.1.starts_with("a raw")));
    let name = ours.name;
    let (mut theirs, mut ours) = (theirs.body.as_bytes().to_vec(), ours.body.as_bytes().to_vec());
    if matches!(name, "sys_exit" | "tlb_flush") {
        theirs = with_signs(&theirs);
    }
    if theirs == ours {
        return Some("sign extension");
    }
    for (_, reason, part) in rules {
        [theirs, ours] = [theirs, ours].map(|text| part.replace_all(&text, b"").into_owned());
        if theirs == ours {
            return Some(reason);
        }
    }
    None
}

/// Whether the only difference is that trace-cmd names the task as a scheduler event at the `start` of its text did.
fn has_early_name(theirs: &Entry<'_>, ours: &Entry<'_>, start: &str) -> bool {
    let (Some((name, rest)), Some((_, our_rest))) = (theirs.head.rsplit_once('-'), ours.head.rsplit_once('-')) else {
        return false;
    };
    let task = format!("{}:{} ", name.trim_start(), rest.split(' ').next().unwrap());
    (rest, theirs.name, theirs.body) == (our_rest, ours.name, ours.body) && start.contains(&task)
}

/// Asserts that two reports differ only as documented.
pub fn assert_same(theirs: &str, ours: &str, flags: &[&str], what: impl std::fmt::Debug) {
    if theirs == ours {
        return;
    }
    let start = &theirs[..theirs.floor_char_boundary(2000)];
    let (theirs, ours) = (entries(theirs), entries(ours));
    let filtered = flags.iter().any(|flag| matches!(*flag, "-F" | "--pid" | "--comm"));
    let is_stack = |entry: &Entry<'_>| filtered && matches!(entry.name, "kernel_stack" | "user_stack");
    let place = |entry: &Entry<'_>| (entry.head.rsplit('-').next().map(str::to_owned), entry.name.to_owned());
    let mut ours = ours.iter().peekable();
    for theirs in &theirs {
        // trace-cmd also prints the stacks of some events that its filter has left out.
        if is_stack(theirs) && ours.peek().is_none_or(|ours| place(ours) != place(theirs)) {
            continue;
        }
        let ours = ours.next().unwrap_or_else(|| panic!("{what:?} {flags:?}: we lack {theirs:?}"));
        let explained = theirs == ours
            || has_early_name(theirs, ours, start)
            || reason(theirs, ours, flags.contains(&"-R")).is_some();
        assert!(explained, "{what:?} {flags:?}\ntrace-cmd: {theirs:?}\n trace-rs: {ours:?}");
    }
    assert_eq!(ours.next(), None, "{what:?} {flags:?}: trace-cmd lacks an event");
}
