//! Format files and the text tables, with events of those formats, through `report`, its handlers and the exports.
//!
//! An input is two bytes of choices and these parts: a system, two format files, kallsyms, printk, cmdlines, payloads.

#![no_main]

use trace_rs::format::Endian;
use trace_rs_fuzz::{Contents, SEPARATOR, layout, seeds, some_parts};

fn first_inputs() -> Vec<Vec<u8>> {
    let (mut inputs, mut known) = (Vec::new(), std::collections::HashSet::new());
    for trace in seeds::traces() {
        let choices =
            [u8::from(trace.layout().endian == Endian::Big) | u8::from(trace.layout().long_size == 4) << 1, 0];
        let examples = seeds::examples(&trace);
        for (index, (format, payloads)) in examples.iter().enumerate() {
            let (other, more) = &examples[index.saturating_sub(1)];
            // Each word of an event may be the address of a function or of a string.
            let words = payloads.iter().flat_map(|payload| payload.chunks_exact(trace.layout().long_size).take(6));
            let (mut kallsyms, mut printk) = (String::new(), String::new());
            for address in words.map(|word| trace.layout().endian.unsigned(word)) {
                let symbol = trace.kallsyms().lookup(address);
                kallsyms.extend(symbol.map(|found| format!("{:x} t {}\n", found.address, found.name.escape_ascii())));
                let string = trace.printk().get(address).map(String::from_utf8_lossy);
                printk.extend(string.map(|text| format!("{address:#x} : \"{text}\"\n")));
            }
            kallsyms += "ffffffffffffffff t end\t[module]\n";
            let texts = [
                format.system.as_bytes(),
                &format.text,
                &other.text,
                kallsyms.as_bytes(),
                printk.as_bytes(),
                b"1 init\n",
            ];
            let parts: Vec<_> = texts.into_iter().chain(more.iter().chain(payloads).map(Vec::as_slice)).collect();
            if known.insert((format.name.clone(), choices)) {
                inputs.push([&choices[..], &parts.join(SEPARATOR)].concat());
            }
        }
    }
    inputs
}

fn read(input: &[u8]) {
    let [choice, flags, rest @ ..] = input else { return };
    let parts: Vec<_> = some_parts(rest).collect();
    let [system, first, second, kallsyms, printk, cmdlines, ref payloads @ ..] = parts[..] else { return };
    let (formats, payloads) = (vec![(system, first), (system, second)], payloads.to_vec());
    let trace = Contents { formats, kallsyms, printk, cmdlines, payloads, options: Vec::new() }.open(layout(*choice));
    trace_rs::validate(&trace).unwrap();
    trace_rs_fuzz::report(&trace, *flags);
    trace_rs_fuzz::export(&trace, choice >> 2);
}

libfuzzer_sys::fuzz_target!(init: seeds::plant("formats", first_inputs), |input: &[u8]| read(input));
