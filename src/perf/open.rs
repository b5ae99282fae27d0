//! Opening a recording that may be a trace.dat or a perf.data.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{Imported, Input, import};
use crate::read::FileKind;
use crate::symbolize::Search;
use crate::{Error, Result, Trace};

/// Where a recording comes from.
pub enum Source<'a> {
    /// A file or FIFO.
    Path(&'a Path),
    /// A stream, and what messages call it.
    Stream(&'a mut dyn Read, &'a str),
}

/// Opens a trace.dat, or [`import`]s a perf.data into a scratch file and opens that. Its damage becomes the trace's.
pub fn open(source: Source, search: &Search, progress: &dyn Fn(f64)) -> Result<(Trace, Option<Imported>)> {
    let imported = |input: Input, name: &str| {
        let write = |output| import(input, output, search, progress).map_err(|error| error.context(name));
        let (trace, imported) = super::scratch(name, write)?;
        imported.damage.iter().cloned().for_each(|error| trace.note_damage(error));
        Ok((trace, Some(imported)))
    };
    let unreadable = |name: &str, error| Error::io(format_args!("cannot read {name}"), error);
    match source {
        Source::Stream(stream, name) => {
            let mut magic = Vec::new();
            stream.take(FileKind::PREFIX as u64).read_to_end(&mut magic).map_err(|error| unreadable(name, error))?;
            let mut whole = magic.chain(stream);
            match FileKind::of(&magic) {
                FileKind::PerfData => imported(Input::Stream(&mut whole), name),
                _ => Ok((Trace::from_reader(whole, name)?, None)),
            }
        }
        Source::Path(path) => {
            // `perf record --kcore` and `--threads` write a folder.
            let inner = path.join("data");
            let path = if FileKind::of_file(&inner) == Some(FileKind::PerfData) { &inner } else { path };
            let name = &path.display().to_string();
            let file = || File::open(path).map_err(|error| unreadable(name, error));
            if FileKind::of_file(path) == Some(FileKind::PerfData) {
                imported(Input::File(file()?), name)
            } else if path.metadata().is_ok_and(|meta| !meta.is_file() && !meta.is_dir()) {
                open(Source::Stream(&mut file()?, name), search, progress)
            } else {
                Ok((Trace::open(path)?, None))
            }
        }
    }
}
