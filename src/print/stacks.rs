//! Call stacks, a frame a line.

use super::cache::{Cache, Topic};
use super::function;
use super::kernel::Kernel;
use super::out::Out;
use super::program::Input;
use crate::schema::EventFormat;

/// The printer of `kernel_stack`.
pub(super) fn kernel_stack(
    event: &EventFormat,
    kernel: &Kernel,
    offsets: bool,
) -> Option<impl Fn(&mut Out, Input<'_>, &mut Cache) + use<>> {
    let (start, count, topic) = (event.field("caller")?.offset, kernel.load(event, "size"), Topic::new());
    Some(move |out: &mut Out, Input { data, kernel }: Input<'_>, cache: &mut Cache| {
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
