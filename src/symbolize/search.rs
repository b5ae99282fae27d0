//! Finding binaries and their separate debug files. Whatever is found is checked before it is used.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use object::Endian;

use super::elf::{Elf, c_string};
use super::source::Source;
use crate::limits;

/// Where to look for binaries and debug files, beyond the usual places.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// A copy of the recorded machine's file system. Recorded paths are looked up under it.
    pub sysroot: Option<PathBuf>,
    /// More folders, each holding debug files or binaries by name, by full path, or under `.build-id/`.
    pub debug_dirs: Vec<PathBuf>,
    /// Whether to ask `debuginfod-find`, which uses the network, for what is not found locally.
    pub debuginfod: bool,
}

/// Where a binary was found, as its process saw it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Place {
    /// The process's root directory, if it may differ from ours.
    pub root: Option<PathBuf>,
    pub path: PathBuf,
}

impl Place {
    /// `path` under the process's root, then under ours.
    pub(crate) fn views(&self, path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        self.root.as_ref().map(|root| under(root, path)).into_iter().chain([path.to_owned()])
    }

    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }
}

/// `path` as if `root` were the root directory, so that `..` does not lead out of it.
pub(crate) fn under(root: &Path, path: &Path) -> PathBuf {
    let mut inside = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => inside.push(name),
            Component::ParentDir => _ = inside.pop(),
            _ => {}
        }
    }
    root.join(inside)
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `.build-id/ab/cdef` and a suffix.
fn build_id_path(id: &[u8], suffix: &str) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    Some(format!(".build-id/{first:02x}/{}{suffix}", hex(rest)).into())
}

impl Search {
    fn debug_folders(&self, place: &Place) -> Vec<PathBuf> {
        self.debug_dirs.iter().cloned().chain(place.views(Path::new("/usr/lib/debug"))).collect()
    }

    /// The entry for a build id in perf's cache of the binaries that it has recorded.
    pub(crate) fn perf_cache_entry(id: &[u8]) -> Option<PathBuf> {
        let cache = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
        Some(cache.or_else(|| Some(std::env::home_dir()?.join(".debug")))?.join(build_id_path(id, "")?))
    }

    /// The binary with a build id, wherever it is now.
    pub(crate) fn binary(&self, place: &Place, id: &[u8]) -> Option<Elf> {
        // The cache comes first: a rebuild that only renames a function can keep the build id.
        let mut paths = Vec::new();
        if let Some(entry) = Self::perf_cache_entry(id) {
            paths.extend([entry.join("elf"), entry.join("vdso"), entry]);
        }
        paths.extend(place.views(&place.path));
        for folder in self.debug_folders(place) {
            paths.extend(build_id_path(id, "").map(|path| folder.join(path)));
            paths.push(under(&folder, &place.path));
            paths.extend(place.path.file_name().map(|name| folder.join(name)));
        }
        self.first_with_id(&paths, id, "executable")
    }

    /// The uncompressed image of the kernel with a build id.
    pub(crate) fn kernel_image(&self, id: &[u8], release: &str) -> Option<Elf> {
        let place = Place { root: self.sysroot.clone(), path: PathBuf::new() };
        let names = ["vmlinux".to_owned(), format!("boot/vmlinux-{release}"), format!("lib/modules/{release}/vmlinux")];
        let mut paths = Vec::from_iter(Self::perf_cache_entry(id).map(|entry| entry.join("elf")));
        for folder in self.debug_folders(&place).into_iter().chain(place.views(Path::new("/"))) {
            paths.extend(names.iter().map(|name| under(&folder, Path::new(name))));
            paths.extend(build_id_path(id, ".debug").map(|path| folder.join(path)));
        }
        self.first_with_id(&paths, id, "debuginfo")
    }

    /// The first of `paths` that has a build id, or else the server's file of the kind `what`.
    fn first_with_id(&self, paths: &[PathBuf], id: &[u8], what: &str) -> Option<Elf> {
        let matches = |elf: &Elf| elf.has_build_id(id);
        let local = paths.iter().filter(|_| !id.is_empty()).filter_map(|path| Elf::open(path)).find(matches);
        local.or_else(|| self.fetch(what, id).filter(matches))
    }

    /// The separate debug file of `binary`, by its build id or its `.gnu_debuglink`.
    pub(crate) fn debug_file(&self, binary: &Elf, place: &Place) -> Option<(Arc<Elf>, PathBuf)> {
        let id = &binary.build_id;
        let folders = self.debug_folders(place);
        let mut paths: Vec<_> = folders.iter().filter_map(|dir| Some(dir.join(build_id_path(id, ".debug")?))).collect();
        paths.extend(Self::perf_cache_entry(id).map(|entry| entry.join("debug")));
        let link = binary.contents(".gnu_debuglink").unwrap_or_default();
        let linked = Path::new(OsStr::from_bytes(c_string(&link, 0))).file_name();
        let mut names: Vec<PathBuf> = linked.map(PathBuf::from).into_iter().collect();
        if let Some(name) = linked {
            paths.extend(place.views(&place.folder().join(name)));
            paths.extend(place.views(&place.folder().join(".debug").join(name)));
        }
        if let Some(name) = place.path.file_name().filter(|_| !id.is_empty()) {
            names.extend([Path::new(name).with_added_extension("debug"), name.into()]);
        }
        for (folder, name) in folders.iter().flat_map(|folder| names.iter().map(move |name| (folder, name))) {
            paths.extend([folder.join(name), under(folder, place.folder()).join(name)]);
        }
        let checksum = link.last_chunk().map(|bytes| binary.endian.read_u32(*bytes));
        let matches = |elf: &Elf| {
            let useful = elf.section(".debug_info").or(elf.section(".symtab")).is_some();
            useful
                && if id.is_empty() { checksum.is_some() && crc(&elf.source) == checksum } else { elf.has_build_id(id) }
        };
        let local = paths.into_iter().find_map(|path| Some((Elf::open(&path).filter(matches)?, path)));
        let (elf, path) = local.or_else(|| Some((self.fetch("debuginfo", id).filter(matches)?, PathBuf::new())))?;
        Some((Arc::new(elf), path))
    }

    /// The file that `dwz` moved the shared parts of `debug` to. `debug` itself was found at `found`.
    pub(super) fn supplement(&self, debug: &Elf, found: &Path, place: &Place) -> Option<Elf> {
        let link = debug.contents(".gnu_debugaltlink")?;
        let name = c_string(&link, 0);
        let (name, id) = (Path::new(OsStr::from_bytes(name)), link.get(name.len() + 1..)?);
        let mut paths: Vec<_> = place.views(&place.folder().join(name)).collect();
        paths.extend(found.canonicalize().ok().map(|found| found.with_file_name("").join(name)));
        for folder in self.debug_folders(place) {
            paths.extend(build_id_path(id, ".debug").map(|path| folder.join(path)));
            paths.push(under(&folder, name.trim_prefix("/usr/lib/debug")));
        }
        self.first_with_id(&paths, id, "debuginfo")
    }

    fn fetch(&self, what: &str, id: &[u8]) -> Option<Elf> {
        if !self.debuginfod || id.is_empty() {
            return None;
        }
        let mut command = Command::new("debuginfod-find");
        let output = command.args([what, &hex(id)]).stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
        Elf::open(Path::new(OsStr::from_bytes(output.stdout.trim_ascii_end())))
    }

    /// Checks that the folders exist and that `debuginfod-find` does, so that a slip is not taken for missing symbols.
    pub fn check(&self) -> crate::Result<()> {
        for folder in self.sysroot.iter().chain(&self.debug_dirs) {
            let context = || format!("cannot search {}", folder.display());
            folder.join(".").metadata().map_err(|error| crate::Error::io(context(), error))?;
        }
        if self.debuginfod {
            let context = "cannot run debuginfod-find (install your system's debuginfod package)";
            Command::new("debuginfod-find").output().map_err(|error| crate::Error::io(context, error))?;
        }
        Ok(())
    }
}

fn crc(source: &Source) -> Option<u32> {
    let mut reader = flate2::CrcReader::new(source.stream(0));
    (source.len() <= limits::ELF_SECTION_BYTES).then_some(())?;
    io::copy(&mut io::BufReader::with_capacity(256 << 10, &mut reader), &mut io::sink()).ok()?;
    Some(reader.crc().sum())
}

/// The small ELF file of symbols that some distributions compress into `.gnu_debugdata`.
pub(super) fn mini_debug_info(binary: &Elf) -> Option<Elf> {
    const MAX_SIZE: u32 = 256 << 20;
    let packed = binary.contents(".gnu_debugdata")?;
    let mut bytes = Vec::new();
    let reader = lzma_rust2::XzReader::new_mem_limit(&packed[..], false, MAX_SIZE >> 10);
    reader.take(MAX_SIZE.into()).read_to_end(&mut bytes).ok()?;
    Elf::parse(Source::Memory(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recorded_path_cannot_leave_the_sysroot() {
        assert_eq!(under(Path::new("/r"), Path::new("/usr/../../../etc/./x")), Path::new("/r/etc/x"));
    }
}
