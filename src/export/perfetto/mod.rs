//! Perfetto's own protobuf: a stream of `TracePacket`s.

mod ftrace;
mod samples;
mod states;
mod tracks;

use std::io::Write;

use super::Source;
use super::protobuf::Message;
use crate::format::{TraceOption, id};
use crate::profile::{Profile, Sampler};
use crate::{Result, Trace, limits};
use ftrace::{Bundles, Scratch};
use samples::Samples;
use tracks::Tracks;

/// The numbers of the fields of `TracePacket`.
mod field {
    pub const FTRACE_EVENTS: u32 = 1;
    pub const PROCESS_TREE: u32 = 2;
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE_ID: u32 = 10;
    pub const TRACK_EVENT: u32 = 11;
    pub const INTERNED_DATA: u32 = 12;
    pub const SEQUENCE_FLAGS: u32 = 13;
    pub const SYSTEM_INFO: u32 = 45;
    pub const DEFAULTS: u32 = 59;
    pub const TRACK_DESCRIPTOR: u32 = 60;
    pub const PERF_SAMPLE: u32 = 66;
}

/// Packets on one sequence share interned data. Each kind of sample has its own, from the last of these up.
mod sequence {
    pub const TRACKS: u32 = 1;
    pub const FTRACE: u32 = 2;
    pub const SAMPLES: u32 = 3;
}

/// Sequence flags: what was interned before is forgotten; this packet needs what is interned.
const STATE_CLEARED: u32 = 1;
const NEEDS_STATE: u32 = 2;

fn packet(out: &mut Message, sequence: u32, body: impl FnOnce(&mut Message) -> &mut Message) {
    out.nested(1, |out| body(out.number(field::SEQUENCE_ID, sequence)));
}

/// Writes every event: those that Perfetto knows as its own messages, and the others with their fields.
pub fn perfetto(source: Source<'_>, mut out: impl Write + Send) -> Result<()> {
    let (trace, mut events) = (source.trace, source.events()?);
    let (profile, streams) = (Profile::read(trace), events.streams().len());
    let bundles = Bundles::new(trace, &profile, source.events()?);
    let (mut sampler, mut waiting) = (Sampler::new(trace, streams).without_calls(), Vec::new());
    let (mut samples, mut tracks, mut packets) = (Samples::default(), Tracks::new(trace), Message::default());
    system_info(trace, &mut packets);
    tracks.start(&profile, &mut packets);
    out.write_all(&std::mem::take(&mut packets.0))?;

    events.pipeline(
        8192,
        <(Message, Scratch)>::default,
        |batch, (packets, _)| {
            packets.0.clear();
            for event in batch.iter() {
                sampler.add(&event, &mut waiting);
                tracks.add(&event, &profile, packets);
                waiting.drain(..).for_each(|sample| samples.add(&sample, sampler.profile(), packets));
                check_batch_bytes(packets.0.len())?;
            }
            Ok(())
        },
        |batch, (packets, scratch)| bundles.write(batch, scratch, packets),
        |batch, (packets, _)| {
            (source.progress)(batch.progress());
            Ok(out.write_all(&packets.0)?)
        },
    )?;
    sampler.finish(&mut waiting);
    waiting.iter().for_each(|sample| samples.add(sample, sampler.profile(), &mut packets));
    tracks.finish(&sampler, &mut packets);
    out.write_all(&packets.0)?;
    Ok(out.flush()?)
}

/// A batch is held whole, and its events' fields and frames may overlap or repeat.
fn check_batch_bytes(bytes: usize) -> Result<()> {
    limits::check("bytes in a batch of packets", bytes as u64, limits::BATCH_BYTES)
}

/// The system, release and machine that the trace states.
fn uname(trace: &Trace) -> Option<[&[u8]; 3]> {
    let TraceOption::Uname(text) = trace.options_with(&[id::UNAME]).next()? else { return None };
    let [system, _, release, machine] = text.splitn(4, |&byte| byte == b' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some([system, release, machine])
}

fn system_info(trace: &Trace, out: &mut Message) {
    let Some([system, release, machine]) = uname(trace) else { return };
    packet(out, sequence::TRACKS, |out| {
        out.nested(field::SYSTEM_INFO, |out| out.nested(1, |out| out.text(1, system).text(3, release).text(4, machine)))
    });
}

/// What follows the letter in a marker such as `B|pid|name`, of which Perfetto makes a slice or a counter by itself.
fn atrace_arguments(marker: &[u8]) -> Option<&[u8]> {
    match marker.trim_ascii_end() {
        b"E" => Some(b""),
        [b'B' | b'E' | b'C' | b'S' | b'F' | b'I' | b'G' | b'H' | b'N', b'|', rest @ ..] => Some(rest),
        _ => None,
    }
}
