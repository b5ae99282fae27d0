//! A small viewer: `viewer FILE [FROM-NANOSECONDS]` prints events, with the frames of samples and their symbols.

use trace_rs::print::{Printer, Style};
use trace_rs::profile::{Profile, Symbols};
use trace_rs::{Result, Trace};

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let trace = Trace::open(arguments.next().unwrap_or("trace.dat".into()))?;
    let profile = Profile::read(&trace);
    let symbols = Symbols::read(&trace, &profile);
    let mut printer = Printer::new(&trace, Style::default());

    let mut events = trace.events();
    events.seek(arguments.next().and_then(|time| time.parse().ok()).unwrap_or(0));
    while let Some(event) = events.next_readable() {
        let name = event.format().map_or("unknown", |format| &format.name);
        print!("{} [{}] {} {name}:", event.time(), event.cpu(), event.pid());
        let Some(sample) = profile.sample(&event) else {
            println!(" {}", printer.text(&event).escape_ascii());
            continue;
        };
        for frame in profile.frames(sample.stack) {
            let file = symbols.lookup(sample.pid, frame.address).map_or("", |symbol| symbol.file());
            print!("\n\t{} {file}", frame.label());
        }
        println!();
    }
    trace.check()
}
