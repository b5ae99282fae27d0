//! Samples, their frames, and look-ups by process and address.

use std::mem::MaybeUninit;

use library::profile::{ModuleKind, StackId};

use crate::cursor::trace_rs_cursor;
use crate::trace::trace_rs_trace;
use crate::{given, guard, trace_rs_text};

/// What a sample has besides its event's time, CPU and thread.
#[repr(C)]
pub struct trace_rs_sample {
    /// perf's name for what was sampled.
    pub event: trace_rs_text,
    pub id: u64,
    pub ip: u64,
    pub period: u64,
    /// The process.
    pub pid: u32,
    /// The id of its stack, for `trace_rs_frames()`.
    pub stack: u32,
}

/// One frame of a stack. What is not known is empty or 0.
#[repr(C)]
pub struct trace_rs_frame {
    pub function: trace_rs_text,
    /// The program or library.
    pub module: trace_rs_text,
    /// The source file.
    pub file: trace_rs_text,
    pub address: u64,
    /// The offset in the module's file.
    pub offset: u64,
    pub line: u32,
    /// Whether the function was inlined into that of the next frame.
    pub is_inline: bool,
    pub is_kernel: bool,
}

/// A line of PID_SYMBOLS.
#[repr(C)]
pub struct trace_rs_symbol {
    pub file: trace_rs_text,
    pub name: trace_rs_text,
    pub vma_start: u64,
    pub vma_near: u64,
}

/// A line of PROCMAPS.
#[repr(C)]
pub struct trace_rs_mapping {
    pub path: trace_rs_text,
    pub start: u64,
    pub end: u64,
}

/// Whether the event that the cursor last gave is a sample. If so, it is filled in.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_get_sample(
    cursor: Option<&trace_rs_cursor>,
    out: Option<&mut MaybeUninit<trace_rs_sample>>,
) -> bool {
    guard(false, || {
        let cursor = given(cursor)?;
        let Some(sample) = cursor.shared.profile().sample(cursor.current()?) else { return Ok(false) };
        let event = trace_rs_text::of(&cursor.shared.profile().events()[sample.event.index()].name);
        given(out)?.write(trace_rs_sample {
            event,
            id: sample.id,
            ip: sample.ip,
            period: sample.period,
            pid: sample.pid,
            stack: sample.stack.0,
        });
        Ok(true)
    })
}

/// Fills in up to `room` frames of a stack, from the leaf to the root. Gives how many the stack has, which may be more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn trace_rs_frames(
    trace: Option<&trace_rs_trace>,
    stack: u32,
    frames: *mut trace_rs_frame,
    room: usize,
) -> usize {
    guard(0, || {
        let mut all = given(trace)?.0.profile().frames(StackId(stack));
        let mut count = 0;
        for frame in all.by_ref().take(if frames.is_null() { 0 } else { room }) {
            let [function, module, file] = [frame.function, Some(&frame.module.path), frame.file]
                .map(|text| trace_rs_text::of(text.unwrap_or("")));
            let (address, offset, line, is_kernel) =
                (frame.address, frame.offset, frame.line, frame.module.kind == ModuleKind::Kernel);
            // SAFETY: the caller has room for that many.
            unsafe {
                frames.add(count).write(trace_rs_frame {
                    function,
                    module,
                    file,
                    address,
                    offset,
                    line,
                    is_inline: frame.inline,
                    is_kernel,
                })
            };
            count += 1;
        }
        Ok(count + all.count())
    })
}

/// Finds the symbol of an address in a process's stacks: the one it had at `time`, or its last for `UINT64_MAX`.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_lookup(
    trace: Option<&trace_rs_trace>,
    pid: u32,
    address: u64,
    time: u64,
    out: Option<&mut MaybeUninit<trace_rs_symbol>>,
) -> bool {
    guard(false, || {
        let Some(found) = given(trace)?.0.symbols().lookup_at(pid, address, time) else { return Ok(false) };
        let (file, name) = (trace_rs_text::of(found.file()), trace_rs_text::of(found.name()));
        given(out)?.write(trace_rs_symbol { file, name, vma_start: found.vma_start, vma_near: found.vma_near });
        Ok(true)
    })
}

/// Finds the mapping that holds an address of a process.
#[unsafe(no_mangle)]
pub extern "C" fn trace_rs_find_mapping(
    trace: Option<&trace_rs_trace>,
    pid: u32,
    address: u64,
    out: Option<&mut MaybeUninit<trace_rs_mapping>>,
) -> bool {
    guard(false, || {
        let Some(found) = given(trace)?.0.symbols().mapping(pid, address) else { return Ok(false) };
        given(out)?.write(trace_rs_mapping {
            path: trace_rs_text::of(&found.path),
            start: found.start,
            end: found.end,
        });
        Ok(true)
    })
}
