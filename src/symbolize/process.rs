//! The binaries of a live process, through `/proc`.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::elf::Elf;
use super::search::{Place, under};
use super::source::Source;
use super::{Binary, Function, Search};
use crate::{Error, Result};

/// An executable range of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MapsLine {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub inode: u64,
    /// Empty for anonymous memory.
    pub path: Vec<u8>,
}

/// The executable mappings of a process, or of the process that a thread belongs to.
pub(crate) fn executable_maps(tid: u32) -> io::Result<Vec<MapsLine>> {
    let parse = |line: &[u8]| {
        let mut words = line.splitn(6, |&byte| byte == b' ');
        let mut word = || str::from_utf8(words.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), access, offset, _device) = (word()?.split_once('-')?, word()?, word()?, word()?);
        let inode = word()?.parse().ok()?;
        let path = words.next().unwrap_or_default().trim_ascii_start().to_vec();
        access.contains('x').then_some(MapsLine {
            start: hex(start)?,
            end: hex(end)?,
            offset: hex(offset)?,
            inode,
            path,
        })
    };
    Ok(std::fs::read(format!("/proc/{tid}/maps"))?.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

/// A mapped file's path, without the mark that the kernel adds once it is deleted.
pub(crate) fn mapped_path(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(name.trim_suffix(b" (deleted)")))
}

/// The ways to a file that a thread has mapped, the surest first. Any of them may lead to another file by now.
pub(crate) fn routes(tid: u32, start: u64, end: u64, path: &Path) -> [PathBuf; 4] {
    let process = PathBuf::from(format!("/proc/{tid}"));
    // The first needs privileges; the third finds a deleted program without them.
    [
        process.join(format!("map_files/{start:x}-{end:x}")),
        under(&process.join("root"), path),
        process.join("exe"),
        path.into(),
    ]
}

/// The vDSO of a process, from its memory.
pub(crate) fn vdso(tid: u32) -> Option<Elf> {
    let line = executable_maps(tid).ok()?.into_iter().find(|line| line.path == b"[vdso]")?;
    let mut bytes = vec![0; (line.end - line.start).min(1 << 20) as usize];
    std::fs::File::open(format!("/proc/{tid}/mem")).ok()?.read_exact_at(&mut bytes, line.start).ok()?;
    Elf::parse(Source::Memory(bytes))
}

/// The functions called `name` in a live process and its libraries, with their addresses in that process.
/// Names are matched as by [`Binary::functions_named`].
pub fn functions_in_process(pid: u32, name: &str, search: &Search) -> Result<Vec<Function>> {
    let maps =
        executable_maps(pid).map_err(|error| Error::io(format!("cannot read the maps of process {pid}"), error))?;
    let mut found = Vec::new();
    for lines in maps.chunk_by(|a, b| (a.inode, &a.path) == (b.inode, &b.path)).filter(|lines| lines[0].inode != 0) {
        let (first, path) = (&lines[0], mapped_path(&lines[0].path));
        let is_mapped = |route: &&PathBuf| route.metadata().is_ok_and(|meta| meta.ino() == first.inode);
        let routes = routes(pid, first.start, first.end, path);
        let Some(elf) = Elf::open(&routes[0]).or_else(|| Elf::open(routes.iter().find(is_mapped)?)) else { continue };
        let place = Place { root: Some(format!("/proc/{pid}/root").into()), path: path.into() };
        for function in Binary::new(Arc::new(elf), place, search).functions_named(name) {
            let address = |line: &MapsLine| {
                let into = function.file_offset.checked_sub(line.offset)?;
                (into < line.end - line.start).then_some(line.start + into)
            };
            found.extend(lines.iter().find_map(address).map(|address| Function { address, ..function }));
        }
    }
    Ok(found)
}
