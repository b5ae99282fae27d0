//! The header of a perf.data file, with the sections that it points to.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::facts::{Facts, feature};
use crate::perf::attr::Attr;
use crate::perf::bytes::Bytes;
use crate::{Error, ErrorKind, Result, limits};

/// The length of a pipe's header, which is also the start of a file's.
pub(super) const PIPE_HEADER: usize = 16;
const FILE_HEADER: u64 = 104;

/// Whether the numbers are big-endian, and whether this is the form that perf writes to a pipe.
pub(super) fn sniff(start: &[u8]) -> Result<(bool, bool)> {
    let not_perf = || Error::new(ErrorKind::NotATrace, "this is not a perf.data file: it lacks the magic number");
    let big_endian = match start.get(..8).ok_or_else(not_perf)? {
        b"PERFILE2" => false,
        b"2ELIFREP" => true,
        // This magic was written as text, so only the size that follows shows the order.
        b"PERFFILE" => start.get(8) == Some(&0),
        _ => return Err(not_perf()),
    };
    let size =
        Bytes::new(&start[8..], big_endian).u64().ok_or_else(|| Error::damaged("the file ends in its header"))?;
    Ok((big_endian, size == PIPE_HEADER as u64))
}

/// Where a file's records are.
pub(super) struct Data {
    pub offset: u64,
    pub len: u64,
}

struct Sections<'a> {
    file: &'a File,
    len: u64,
    /// How many more bytes may be read. Sections do not overlap, so together they fit in the file.
    budget: u64,
}

impl Sections<'_> {
    /// Reads the section whose offset and size come next in `place`.
    fn read(&mut self, place: &mut Bytes, what: &str) -> Result<Vec<u8>> {
        let (offset, len) = place.u64().zip(place.u64()).unwrap_or((u64::MAX, 1));
        self.read_at(offset, len, what)
    }

    fn read_at(&mut self, offset: u64, len: u64, what: &str) -> Result<Vec<u8>> {
        if len > 0 && offset.saturating_add(len) > self.len || len > self.budget {
            return Err(Error::damaged("it lies past the end of the file").in_section(what).at(offset));
        }
        limits::check("bytes in a section", len, limits::SECTION_BYTES)?;
        self.budget -= len;
        let mut bytes = vec![0; len as usize];
        self.file
            .read_exact_at(&mut bytes, offset)
            .map_err(|error| Error::io(format!("cannot read the {what}"), error))?;
        Ok(bytes)
    }
}

/// Reads all but the records. What is wrong without being fatal goes to `damage`.
pub(super) fn read(file: &File, big_endian: bool, facts: &mut Facts, damage: &mut Vec<Error>) -> Result<Data> {
    let len = file.metadata()?.len();
    let mut sections = Sections { file, len, budget: len.saturating_mul(2) };
    let header = sections.read_at(0, FILE_HEADER, "header")?;
    let bytes = |bytes| Bytes::new(bytes, big_endian);
    let word = |index: u64| bytes(&header).at(8 * index).and_then(|mut at| at.u64()).unwrap_or(0);
    let (entry_size, offset, stated) = (word(2), word(5), word(6));
    let attrs = sections.read_at(word(3), word(4), "table of events")?;
    for entry in attrs.chunks_exact(usize::try_from(entry_size).unwrap_or(usize::MAX).max(16)) {
        let (attr, ids) = entry.split_at(entry.len() - 16);
        let attr = Attr::parse(bytes(attr)).ok_or_else(|| Error::damaged("an event's description is too short"))?;
        let ids =
            sections.read(&mut bytes(ids), "ids of an event").map_err(|error| damage.push(error)).unwrap_or_default();
        facts.add_attr(attr, Bytes::new(&ids, big_endian))?;
    }
    if facts.attrs.is_empty() {
        return Err(Error::damaged("the file describes no events").in_section("table of events"));
    }
    let present = len.saturating_sub(offset);
    if stated == 0 || stated > present {
        let cause = if stated == 0 { "`perf record` did not finish it" } else { "it is cut short" };
        let message = format!("{cause}, so its list of binaries, its event names and its tracepoint formats are lost");
        damage.push(Error::damaged(message).in_section("data").at(len));
        return Ok(Data { offset, len: present });
    }
    // The oldest headers end before the set of features.
    let numbers: Vec<u64> =
        (0..256).filter(|bit| word(1) >= FILE_HEADER && word(9 + bit / 64) >> (bit % 64) & 1 != 0).collect();
    if numbers.contains(&feature::DIR_FORMAT) {
        return Err(Error::new(ErrorKind::Unsupported, THREADED));
    }
    let table = sections.read_at(offset + stated, 16 * numbers.len() as u64, "table of features");
    let table = table.map_err(|error| damage.push(error)).unwrap_or_default();
    for (number, place) in
        numbers.into_iter().zip(table.chunks(16)).filter(|(number, _)| feature::USED.contains(number))
    {
        let what = format!("feature {number}");
        match sections.read(&mut bytes(place), &what) {
            Ok(body) if body.is_empty() || facts.add_feature(number, Bytes::new(&body, big_endian)).is_some() => {}
            Ok(_) => damage.push(Error::damaged("it is malformed").in_section(what)),
            Err(error) => damage.push(error),
        }
    }
    Ok(Data { offset, len: stated })
}

const THREADED: &str = "the records of `perf record --threads` are in other files; \
                        join them with `perf inject -i FOLDER -o perf.data`";
