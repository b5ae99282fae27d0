//! A flame graph as one SVG file, with its script inside.

use std::fmt::{self, Display};
use std::io::{BufWriter, Write};

use crate::Result;
use crate::profile::{CallTree, Node, NodeKind};

/// The width for viewers that run no script; the script fits the graph to the window.
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW: usize = 17;
const TOP: usize = 62;
const BOTTOM: usize = 30;
const CHARACTER: f64 = 7.25;
/// Frames below this share are left out: they are a tenth of a pixel wide.
const LEAST_SHARE: f64 = 0.00005;

/// Text inside XML, where most control characters cannot be written at all.
struct Xml<'a>(&'a str);

impl Display for Xml<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let special = |c: char| c.is_control() || matches!(c, '<' | '>' | '&' | '"' | '\u{fffe}' | '\u{ffff}');
        for piece in self.0.split_inclusive(special) {
            let Some(last) = piece.chars().next_back().filter(|&c| special(c)) else { return f.write_str(piece) };
            f.write_str(&piece[..piece.len() - last.len_utf8()])?;
            match last {
                '<' => f.write_str("&lt;")?,
                '>' => f.write_str("&gt;")?,
                '&' => f.write_str("&amp;")?,
                '"' => f.write_str("&quot;")?,
                other => write!(f, "{}", other.escape_default())?,
            }
        }
        Ok(())
    }
}

/// For each kind of code: its word, the hue of its colours and how far they spread from it.
fn style(kind: NodeKind) -> (&'static str, u32, u32) {
    match kind {
        NodeKind::User => ("user", 12, 38),
        NodeKind::Inline => ("inlined", 172, 22),
        NodeKind::Kernel => ("kernel", 255, 35),
        NodeKind::Jit => ("jit", 95, 30),
        NodeKind::Other => ("other", 0, 0),
    }
}

/// A colour that is the same for a name in every graph.
fn colour(kind: NodeKind, name: &str) -> String {
    let hash = name.bytes().fold(0u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)) >> 8;
    match style(kind) {
        (_, _, 0) => "hsl(0,0%,82%)".into(),
        (_, hue, spread) => format!(
            "hsl({},{}%,{}%)",
            hue + hash % spread,
            if kind == NodeKind::User { 92 } else { 62 },
            64 + hash / 64 % 12
        ),
    }
}

/// Red for a share that grew and blue for one that shrank, by `change` from -1 to 1.
fn change_colour(change: f64) -> String {
    format!("hsl({},85%,{:.0}%)", if change > 0.0 { 0 } else { 215 }, 94.0 - 34.0 * change.abs().sqrt())
}

/// Writes a flame graph. With a `base`, widths are still `tree`'s, and colours show how each frame's share changed.
pub fn flamegraph(tree: &CallTree, base: Option<&CallTree>, title: &str, out: impl Write) -> Result<()> {
    let share = |tree: &CallTree, node: &Node| node.total as f64 / tree.total().max(1) as f64;
    // Each frame that is shown: its node, its row, and the weight to its left.
    let (mut frames, mut lefts) = (vec![(0, 0, 0)], vec![0u64]);
    for (depth, id) in tree.walk(false) {
        let (node, left) = (&tree.nodes()[id as usize], lefts[depth]);
        lefts.truncate(depth);
        lefts.extend([left.saturating_add(node.total), left]);
        frames.extend((share(tree, node) >= LEAST_SHARE).then_some((id as usize, depth + 1, left)));
    }
    let counterparts = base.map(|base| (base, base.counterparts(tree)));
    let change = |id: usize| {
        let (base, ids) = counterparts.as_ref()?;
        Some(share(tree, &tree.nodes()[id]) - ids[id].map_or(0.0, |id| share(base, &base.nodes()[id as usize])))
    };
    let largest_change =
        frames.iter().filter_map(|frame| change(frame.0)).fold(0.01, |most, change| change.abs().max(most));
    let height = TOP + BOTTOM + ROW * frames.iter().map(|frame| frame.1 + 1).max().unwrap_or(1);

    let mut out = BufWriter::new(out);
    write_head(&mut out, tree, base.is_some(), title, height)?;
    for (id, row, left) in frames {
        let (node, unit) = (&tree.nodes()[id], tree.unit());
        let (name, kind) = (&tree.labels()[node.label as usize].name, style(node.kind).0);
        let scale = (WIDTH - 2.0 * MARGIN) / tree.total().max(1) as f64;
        let (x, y, width) =
            (MARGIN + left as f64 * scale, height - BOTTOM - ROW * (row + 1), node.total as f64 * scale);
        let mut details = format!("{} {}, {:.2}%", unit.shown(node.total), unit.name(), 100.0 * share(tree, node));
        details.extend(change(id).map(|change| format!(", {:+.2}%", 100.0 * change)));
        details.extend((!matches!(node.kind, NodeKind::User | NodeKind::Other)).then(|| format!(", {kind}")));
        let fill = change(id).map_or_else(|| colour(node.kind, name), |change| change_colour(change / largest_change));
        write!(out, r#"<g class="{kind}" data-left="{left}" data-weight="{}" data-row="{row}">"#, node.total)?;
        write!(
            out,
            r#"<title>{} ({details})</title><rect x="{x:.2}" y="{y}" width="{width:.2}" height="{}" fill="{fill}"/>"#,
            Xml(name),
            ROW - 1
        )?;
        writeln!(out, r#"<text x="{:.2}" y="{}">{}</text></g>"#, x + 3.0, y + 12, Xml(&fitted(name, width)))?;
    }
    writeln!(out, "</g>\n<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("flamegraph.js"))?;
    Ok(out.flush()?)
}

fn fitted(name: &str, width: f64) -> String {
    match ((width - 6.0) / CHARACTER) as usize {
        room if name.chars().nth(room).is_none() => name.to_owned(),
        0..3 => String::new(),
        room => name.chars().take(room - 1).chain(['…']).collect(),
    }
}

fn write_head(out: &mut impl Write, tree: &CallTree, differential: bool, title: &str, height: usize) -> Result<()> {
    let (title, quality) = (Xml(title), tree.quality.to_string());
    writeln!(
        out,
        r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="12">
<style>#frames g,.button{{cursor:pointer}}#frames g:hover rect{{stroke:#000}}#frames text{{pointer-events:none}}.button{{fill:#05c}}.inlined text{{font-style:italic}}.kernel text{{font-weight:bold}}.match rect{{fill:#f3e}}.above{{opacity:.55}}.hidden{{display:none}}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="20" font-size="16" font-weight="bold">{title}</text>
<text x="{MARGIN}" y="37" fill="#555">{quality}</text>
<g text-anchor="end" transform="translate(-{MARGIN})"><text id="search" class="button" x="100%" y="20">Search</text><text id="matched" x="100%" y="37"/><text id="unzoom" class="button hidden" x="100%" y="54">Reset Zoom</text></g>
<text id="details" x="{MARGIN}" y="{}"/>"##,
        height - 10
    )?;
    let kinds = [NodeKind::User, NodeKind::Inline, NodeKind::Kernel, NodeKind::Jit].into_iter();
    let present = kinds.filter(|&kind| tree.nodes().iter().any(|node| node.kind == kind));
    let legend = match differential {
        true => vec![("grew", change_colour(1.0)), ("shrank", change_colour(-1.0))],
        false => present.map(|kind| (style(kind).0, colour(kind, "."))).collect(),
    };
    for ((word, fill), x) in legend.into_iter().zip((MARGIN as usize..).step_by(90)) {
        writeln!(out, r#"<path d="M{x} 45h10v10h-10z" fill="{fill}"/><text x="{}" y="54">{word}</text>"#, x + 14)?;
    }
    Ok(writeln!(out, r#"<g id="frames">"#)?)
}
