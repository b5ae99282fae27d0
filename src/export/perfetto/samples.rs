//! Samples as `PerfSample` packets, with their stacks interned.

use foldhash::HashMap;

use super::{NEEDS_STATE, STATE_CLEARED, field, packet, sequence};
use crate::export::protobuf::Message;
use crate::profile::{EventId, Frame, FrameId, ModuleKind, Profile, Sample};

/// The numbers of the fields of `InternedData`.
mod interned {
    pub const FUNCTION_NAMES: u32 = 5;
    pub const FRAMES: u32 = 6;
    pub const CALLSTACKS: u32 = 7;
    pub const BUILD_IDS: u32 = 16;
    pub const MAPPING_PATHS: u32 = 17;
    pub const MAPPINGS: u32 = 19;
}

/// Each kind of sample is a perf session of its own, so that the viewer does not add waits to cycles.
#[derive(Default)]
pub(super) struct Samples(HashMap<EventId, Session>);

#[derive(Default)]
struct Session {
    /// For each CPU, the sum of the periods so far.
    counts: HashMap<u32, u64>,
    known_stacks: Vec<bool>,
    known_modules: Vec<bool>,
    /// For each of our frames, the ids of it and of what is inlined there, outermost first.
    frames: Vec<std::ops::Range<u64>>,
    frame_count: u64,
    names: HashMap<String, u64>,
    /// What the next packet has to intern.
    news: Message,
}

impl Samples {
    pub fn add(&mut self, sample: &Sample, profile: &Profile, out: &mut Message) {
        let sequence = sequence::SAMPLES + sample.event.0;
        let session = self.0.entry(sample.event).or_insert_with(|| {
            let name = &profile.events()[sample.event.index()].name;
            packet(out, sequence, |out| {
                out.number(field::TIMESTAMP, sample.time).number(field::SEQUENCE_FLAGS, STATE_CLEARED);
                out.nested(field::DEFAULTS, |out| {
                    out.nested(12, |out| out.nested(1, |timebase| timebase.number(1, 1u8).bytes(10, name)))
                })
            });
            Session::default()
        });
        session.intern_stack(sample, profile);
        let count = session.counts.entry(sample.cpu).or_default();
        *count = count.wrapping_add(sample.period);
        let in_kernel =
            profile.split(sample.stack).is_some_and(|(_, leaf)| profile.frame(leaf).module.kind == ModuleKind::Kernel);
        packet(out, sequence, |out| {
            out.number(field::TIMESTAMP, sample.time).number(field::SEQUENCE_FLAGS, NEEDS_STATE);
            if !session.news.0.is_empty() {
                out.bytes(field::INTERNED_DATA, &session.news.0);
            }
            out.nested(field::PERF_SAMPLE, |out| {
                out.number(1, sample.cpu).number(2, sample.pid).number(3, sample.tid).number(4, sample.stack.0 + 1);
                out.number(5, if in_kernel { 1u8 } else { 2 }).number(6, *count)
            })
        });
        session.news.0.clear();
    }
}

/// Whether `index` is met for the first time.
fn is_new(known: &mut Vec<bool>, index: usize) -> bool {
    known.resize(known.len().max(index + 1), false);
    !std::mem::replace(&mut known[index], true)
}

impl Session {
    fn intern_stack(&mut self, sample: &Sample, profile: &Profile) {
        if is_new(&mut self.known_stacks, sample.stack.index()) {
            let frames: Vec<_> =
                profile.frame_ids(sample.stack).map(|frame| self.intern_frame(frame, profile)).collect();
            let from_root = frames.into_iter().rev().flatten();
            self.news.nested(interned::CALLSTACKS, |out| {
                from_root.fold(out.number(1, sample.stack.0 + 1), |out, id| out.number(2, id))
            });
        }
    }

    fn intern_frame(&mut self, id: FrameId, profile: &Profile) -> std::ops::Range<u64> {
        self.frames.resize(profile.frame_count(), 0..0);
        if self.frames[id.index()].is_empty() {
            let first = self.frame_count + 1;
            for frame in profile.expand(id).rev() {
                let (name, mapping) = (self.intern_name(&frame), self.intern_module(&frame));
                self.frame_count += 1;
                self.news.nested(interned::FRAMES, |out| {
                    out.number(1, self.frame_count).number(2, name).number(3, mapping).number(4, frame.offset)
                });
            }
            self.frames[id.index()] = first..self.frame_count + 1;
        }
        self.frames[id.index()].clone()
    }

    fn intern_name(&mut self, frame: &Frame<'_>) -> u64 {
        let next = self.names.len() as u64 + 1;
        *self.names.entry(frame.label().into_owned()).or_insert_with_key(|name| {
            self.news.nested(interned::FUNCTION_NAMES, |out| out.number(1, next).bytes(2, name));
            next
        })
    }

    fn intern_module(&mut self, frame: &Frame<'_>) -> u32 {
        let id = frame.module_id.0 + 1;
        if is_new(&mut self.known_modules, frame.module_id.index()) {
            // Perfetto puts a slash before each part of a path.
            self.news.nested(interned::MAPPING_PATHS, |out| {
                out.number(1, id).bytes(2, frame.module.path.trim_start_matches('/'))
            });
            self.news.nested(interned::BUILD_IDS, |out| out.number(1, id).bytes(2, &frame.module.build_id));
            self.news.nested(interned::MAPPINGS, |out| {
                out.number(1, id).number(2, id).number(5, i64::MAX as u64).number(7, id)
            });
        }
        id
    }
}
