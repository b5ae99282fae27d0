//! Call stacks, a frame a line.

use super::cache::{Cache, Topic};
use super::compile::{self, Builder};
use super::function;
use super::kernel::Kernel;
use super::out::Out;
use super::program::Input;
use crate::expr::{Compiled, Value};
use crate::profile::{Frame, Profile, Symbol};
use crate::read::Event;
use crate::schema::EventFormat;

/// The printer of `kernel_stack`.
pub(super) fn kernel_stack(
    event: &EventFormat,
    kernel: &Kernel,
    offsets: bool,
) -> Option<impl Fn(&mut Out, Input<'_>, &mut Cache) + use<>> {
    let (start, count, topic) = (event.field("caller")?.offset, kernel.load(event, "size"), Topic::new());
    Some(move |out: &mut Out, Input { data, kernel, .. }: Input<'_>, cache: &mut Cache| {
        // Some kernels leave unused slots after the frames, and old ones count nothing but end with a mark.
        let count = count.map(|count| count.get(data) as usize).filter(|&count| count > 0).unwrap_or(usize::MAX);
        let callers = kernel.longs(data.get(start..).unwrap_or_default()).take(count);
        out.push(b"<stack trace >");
        for address in callers.take_while(|&address| address as u32 != u32::MAX) {
            cache.write(out, topic, address, |out, _| {
                out.push(b"\n=> ");
                let named = function::name(out, kernel, address, offsets);
                out.first(b" (", 2 * usize::from(named));
                out.hex(address, 1);
                out.first(b")", named.into());
            });
        }
    })
}

fn name_and_offset(out: &mut Out, name: &str, offset: u64) {
    out.push(name.as_bytes());
    out.byte(b'+');
    out.address(offset);
}

fn in_file(out: &mut Out, file: &str) {
    [" (", file, ")"].iter().for_each(|part| out.push(part.as_bytes()));
}

fn user_symbol(out: &mut Out, symbol: &Symbol<'_>) {
    name_and_offset(out, symbol.name(), symbol.vma_near.wrapping_sub(symbol.vma_start));
}

/// The printer of `user_stack` in a trace that has PID_SYMBOLS.
pub(super) fn user_stack(
    event: &EventFormat,
    kernel: &Kernel,
) -> Option<impl Fn(&mut Out, Input<'_>, &mut Cache) + use<>> {
    let callers = event.field("caller")?.clone();
    let (process, thread) = (kernel.load(event, "tgid"), kernel.load(event, "common_pid")?);
    Some(move |out: &mut Out, Input { data, time, kernel, .. }: Input<'_>, _: &mut Cache| {
        let process = process.map(|process| process.get(data)).filter(|&pid| pid != 0).unwrap_or(thread.get(data));
        for address in kernel.longs(callers.bytes(data)).take_while(|&address| address != 0) {
            out.push(b"\t=> ");
            match kernel.user_symbol(process as u32, address, time) {
                Some(symbol) => {
                    user_symbol(out, &symbol);
                    in_file(out, symbol.file());
                }
                None => out.address(address),
            }
            out.byte(b'\n');
        }
    })
}

impl Builder<'_> {
    /// Adds an event's own format. If the event is a uprobe, the addresses that PID_SYMBOLS knows are named.
    pub fn probe_format(&mut self, event: &EventFormat, values: &[Value]) -> Compiled<()> {
        for bound in compile::bind(values, self.kernel.long_size)? {
            self.literal(&bound.piece.text);
            let name = bound.arguments.last().and_then(Value::field).map_or("", |index| &event.fields[index].name);
            let is_address =
                matches!(name, "__probe_ip" | "__probe_func" | "__probe_ret_ip") && self.kernel.has_user_symbols();
            let loads = is_address.then(|| self.kernel.load(event, name).zip(self.kernel.load(event, "common_pid")));
            let Some((address, thread)) = loads.flatten() else {
                self.conversion(&bound)?;
                continue;
            };
            self.routine(move |out, Input { data, time, kernel, .. }, _| {
                match kernel.user_symbol(thread.get(data) as u32, address.get(data), time) {
                    Some(symbol) => user_symbol(out, &symbol),
                    None => out.hex(address.get(data), 1),
                }
            });
        }
        Ok(())
    }
}

/// Adds a sample's numbers, and its stack from the leaf to the root.
pub(super) fn sample(
    out: &mut Out,
    profile: &Profile,
    event: &Event<'_>,
    after_text: bool,
    frames: Topic,
    cache: &mut Cache,
) {
    let Some(sample) = profile.sample(event) else { return };
    out.first(b" ", after_text.into());
    out.push(b"tgid=");
    out.decimal(sample.pid.into());
    out.push(b" ip=");
    out.address(sample.ip);
    out.push(b" period=");
    out.decimal(sample.period);
    for id in profile.frame_ids(sample.stack) {
        if out.is_overfull() {
            return;
        }
        cache.write(out, frames, id.0.into(), |out, _| {
            for inlined in profile.expand(id) {
                if !out.is_overfull() {
                    frame(out, &inlined);
                }
            }
        });
    }
}

/// Adds a line such as `=> parse+0x1c (/usr/bin/app) at src/parse.c:42`.
fn frame(out: &mut Out, frame: &Frame<'_>) {
    let file = &frame.module.path;
    out.push(b"\n\t=> ");
    match frame.function {
        // A marker, or a name that was saved without its place.
        Some(name) if file.is_empty() => out.push(name.as_bytes()),
        Some(name) if frame.inline => {
            out.push(name.as_bytes());
            in_file(out, "inlined");
        }
        Some(name) => {
            name_and_offset(out, name, frame.address.wrapping_sub(frame.function_start));
            in_file(out, file);
        }
        None => {
            out.address(frame.address);
            if !file.is_empty() {
                out.push(b" (");
                name_and_offset(out, file, frame.offset);
                out.byte(b')');
            }
        }
    }
    if let Some(source) = frame.file {
        out.push(b" at ");
        out.push(source.as_bytes());
        if frame.line > 0 {
            out.byte(b':');
            out.decimal(frame.line.into());
        }
    }
}
