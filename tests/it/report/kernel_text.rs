//! Real traces, against the text that the kernel printed for the same buffers.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::differences::{entries, regex};
use super::{in_parallel, latin1, recorded, report, unpacked};
use crate::support::{Run, shared, testdata, traces_in};

/// The words and marks of a text, without what the kernel adds to a symbol: its size and its module.
fn words(text: &str) -> Vec<&str> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| regex(r"\(nil\)|\(_*ptrval_*\)|/0x[0-9a-f]+|\[[a-z]\w+\]|[\w|]+|[!-~]"));
    let words = WORD.find_iter(text.as_bytes()).map(|word| &text[word.range()]);
    words.filter(|word| *word == "[" || !(word.starts_with("/0x") || word.starts_with('['))).collect()
}

/// Whether our word is the kernel's, or as near as the file allows.
fn agrees(kernel: &str, ours: &str, format: &str) -> bool {
    let is_hex = |word: &str| matches!(word.len(), 8 | 16) && word.bytes().all(|digit| digit.is_ascii_hexdigit());
    let hashed_pointer = is_hex(kernel) || kernel.contains("ptrval");
    // A name whose key the format leaves unexpanded can only be shown as a number.
    let unexpanded = || {
        let named = |name: &str| {
            regex(&format!(r#"[A-Z_]{{4,}}\w*\)*\s*,\s*"{}""#, regex::escape(name))).is_match(format.as_bytes())
        };
        named(kernel)
            || kernel
                .split('|')
                .filter(|name| !name.starts_with("0x") && !ours.split('|').any(|ours| ours == *name))
                .all(named)
    };
    kernel == ours
        || matches!((kernel, ours), ("0x0", "0") | ("0x0000", "000000"))
        || (hashed_pointer && (ours == "(nil)" || ours.starts_with("0x")))
        || (ours == "?" && format.contains("jiffies"))
        || (ours.contains("0x") && unexpanded())
}

fn compare(file: &Path, kernel_text: &str) {
    // The kernel runs the next line on after a `trace_printk` that has no newline.
    let kernel_text = regex(r"no newline \d+").replace_all(kernel_text.as_bytes(), b"$0\n");
    let kernel_text = str::from_utf8(&kernel_text).unwrap();
    let place = regex(r"(?m)^[^\n]{1,16}-(\d+) +\[(\d+)\] \S+ +(\d+\.\d+):");
    let key = |text: &str| {
        let found = place.captures(text.as_bytes()).unwrap();
        [1, 2, 3].map(|group| latin1(&found[group]))
    };
    let (trace, ours) = (trace_rs::Trace::open(file).unwrap(), latin1(&report(file, &["-N"]).bytes()));
    let mut by_place = HashMap::<_, VecDeque<_>>::new();
    entries(&ours).into_iter().skip(1).for_each(|entry| by_place.entry(key(entry.head)).or_default().push_back(entry));

    let heads: Vec<_> = place.find_iter(kernel_text.as_bytes()).map(|head| head.range()).collect();
    let mut verdicts = HashMap::new();
    assert!(heads.len() > 100, "{file:?}");
    for (index, head) in heads.iter().enumerate() {
        let theirs = kernel_text[head.end..heads.get(index + 1).map_or(kernel_text.len(), |next| next.start)].trim();
        let ours = by_place.get_mut(&key(&kernel_text[head.clone()])).and_then(VecDeque::pop_front);
        let ours = ours.unwrap_or_else(|| panic!("{file:?}: we lack {theirs}"));
        // The kernel prints these with code of its own, and not with their formats.
        if ours.name == "kernel_stack" || ours.name.starts_with("sys_enter_") || ours.name.starts_with("sys_exit_") {
            continue;
        }
        // It also refuses some formats as unsafe.
        if theirs.contains("HAS UNSAFE POINTER FIELD") {
            continue;
        }
        // The kernel spells a cpumask as a mask, and trace-cmd as a list.
        if ours.name == "demo_cpumask" {
            let (mask, list) = (theirs.rsplit(',').next().unwrap(), ours.body.trim().strip_prefix("cpus=").unwrap());
            let ranges = list.split(',').map(|part| part.split_once('-').unwrap_or((part, part)));
            let cpus = ranges.flat_map(|(first, last)| first.parse::<u32>().unwrap()..=last.parse().unwrap());
            assert_eq!(format!("{:08x}", cpus.map(|cpu| 1u32 << cpu).sum::<u32>()), mask, "{file:?}");
            continue;
        }
        let format = latin1(&trace.formats().find(ours.name).unwrap().print_fmt);
        let kernel = words(theirs.trim_prefix(&format!("{}:", ours.name)));
        let our_words = words(ours.body);
        // Most files were recorded with only the symbols of code, so that of a table of operations is not known.
        let agree = |(index, (&kernel_word, &our_word))| {
            *verdicts
                .entry((ours.name, kernel_word, our_word))
                .or_insert_with(|| agrees(kernel_word, our_word, &format))
                || (index > 0 && kernel[index - 1] == "ops")
        };
        let same = kernel.len() == our_words.len() && kernel.iter().zip(&our_words).enumerate().all(agree);
        assert!(same, "{file:?}\n  kernel: {theirs}\ntrace-rs: {ours:?}");
    }
}

#[test]
fn a_big_endian_trace_reads_as_the_kernel_printed_it() {
    compare(&recorded("s390x-6.1-printk.v7-zstd"), &unpacked(&testdata("reports/s390x-6.1-printk.kernel.txt.zst")));
}

#[test]
fn the_corpus_reads_as_the_kernel_printed_it() {
    let Some(folder) = shared("corpus/recorded") else { return };
    let kernel_text =
        |file: &Path| folder.join(file.file_name().unwrap().to_str().unwrap().replace("v7-zstd.dat", "kernel.txt.zst"));
    let mut files = traces_in(&folder);
    files.retain(|file| kernel_text(file) != *file && kernel_text(file).exists());
    assert_eq!(files.len(), 7);
    in_parallel(&files, |file| compare(file, &unpacked(&kernel_text(file))));
}
