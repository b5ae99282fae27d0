//! Folded stacks: `thread;root;…;leaf weight`, a line for each stack.

use std::io::{BufWriter, Write};

use crate::profile::CallTree;
use crate::{Result, limits};

/// Writes a tree as folded stacks, sorted by name. In a name, `;` becomes `:` and a control character a blank.
pub fn folded(tree: &CallTree, out: impl Write) -> Result<()> {
    let names: Vec<String> = tree.labels().iter().map(|label| frame_name(&label.name)).collect();
    let (mut out, mut line, mut ends) = (BufWriter::with_capacity(256 << 10, out), Vec::new(), vec![0]);
    for (depth, id) in tree.walk(false) {
        let node = tree.nodes()[id as usize];
        ends.truncate(depth + 1);
        line.truncate(ends[depth]);
        line.extend(if depth == 0 { &b""[..] } else { b";" });
        line.extend(names[node.label as usize].as_bytes());
        ends.push(line.len());
        limits::check("bytes in the text of a stack", line.len() as u64, limits::EVENT_TEXT_BYTES as u64)?;
        let weight = tree.unit().shown(node.own);
        if weight > 0 {
            line.push(b' ');
            line.extend(itoa::Buffer::new().format(weight).as_bytes());
            line.push(b'\n');
            out.write_all(&line)?;
        }
    }
    Ok(out.flush()?)
}

fn frame_name(name: &str) -> String {
    let name = name.replace(';', ":").replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ");
    match name.trim_end().rsplit_once(' ') {
        // Readers would take a number at the end of a leaf's name for a second weight.
        Some((start, last)) if last.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') => {
            format!("{start}_{last}")
        }
        _ => name,
    }
}
