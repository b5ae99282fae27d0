//! Output files that appear only when they are complete.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use tempfile::{Builder, TempPath};

use crate::{Error, Result};

/// Who may read a new file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Whoever the umask allows.
    Shared,
    /// Its owner alone.
    Private,
}

impl Access {
    /// The access of an existing file, for output that is made from it.
    pub fn of(metadata: &fs::Metadata) -> Self {
        #[cfg(unix)]
        if metadata.is_file() && std::os::unix::fs::MetadataExt::mode(metadata) & 0o044 == 0 {
            return Self::Private;
        }
        let _ = metadata;
        Self::Shared
    }

    #[cfg(unix)]
    fn mode(self) -> u32 {
        if self == Self::Private { 0o600 } else { 0o666 }
    }
}

/// A file that is written beside its place and takes that place on [`commit`](Self::commit).
///
/// Dropped earlier, it leaves nothing behind. A device or FIFO is written through, a link is followed, and `-` is
/// standard output.
pub struct Output {
    path: PathBuf,
    keep_old: bool,
    target: Target,
}

enum Target {
    Staged { file: File, name: Option<TempPath>, place: PathBuf },
    Stream { stream: Box<dyn Write + Send>, spool: Option<File> },
}

impl Output {
    /// Starts the output, and fails now if it cannot be written.
    pub fn create(path: impl AsRef<Path>, access: Access) -> Result<Self> {
        let path = path.as_ref();
        let target = Target::open(path, access).map_err(|error| cannot_write(path, error))?;
        Ok(Self { path: path.to_owned(), keep_old: false, target })
    }

    /// Makes [`commit`](Self::commit) keep an earlier file of this name as `NAME.old`.
    #[must_use]
    pub fn keeping_old(mut self) -> Self {
        self.keep_old = true;
        self
    }

    /// The name that was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the output is a device, FIFO or standard output rather than a file.
    pub fn is_stream(&self) -> bool {
        matches!(self.target, Target::Stream { .. })
    }

    /// Where scratch files for this output belong.
    pub(crate) fn scratch_folder(&self) -> PathBuf {
        match &self.target {
            Target::Staged { place, .. } => folder_of(place).to_owned(),
            Target::Stream { .. } => std::env::temp_dir(),
        }
    }

    /// A file that can seek. For a stream it is a scratch file, which is sent on commit.
    pub(crate) fn seekable(&mut self) -> io::Result<&mut File> {
        match &mut self.target {
            Target::Staged { file, .. } | Target::Stream { spool: Some(file), .. } => Ok(file),
            Target::Stream { spool, .. } => Ok(spool.insert(tempfile::tempfile()?)),
        }
    }

    /// Names this output in an error from the system.
    pub(crate) fn failure(&self, error: Error) -> Error {
        match error.kind() {
            crate::ErrorKind::Io => error.context(format_args!("cannot write {}", self.path.display())),
            _ => error,
        }
    }

    /// Puts the finished file in its place.
    pub fn commit(self) -> Result<()> {
        self.target.commit(self.keep_old).map_err(|error| cannot_write(&self.path, error))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match &mut self.target {
            Target::Staged { file, .. } | Target::Stream { spool: Some(file), .. } => file.write(bytes),
            Target::Stream { stream, .. } => stream.write(bytes),
        };
        written.map_err(|error| io::Error::new(error.kind(), cannot_write(&self.path, error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.target {
            Target::Staged { .. } => Ok(()),
            Target::Stream { stream, .. } => stream.flush(),
        }
    }
}

impl Target {
    fn open(path: &Path, access: Access) -> io::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::Stream { stream: Box::new(io::stdout()), spool: None });
        }
        let existing = fs::metadata(path).ok();
        let place = follow_links(path).filter(|_| existing.as_ref().is_none_or(fs::Metadata::is_file));
        let Some(place) = place else {
            return Ok(Self::Stream { stream: Box::new(OpenOptions::new().append(true).open(path)?), spool: None });
        };
        // Replacing a private file does not open it to others.
        let access = existing.map(|old| Access::of(&old)).filter(|&old| old == Access::Private).unwrap_or(access);
        #[cfg(target_os = "linux")]
        if let Some(file) = unnamed::create(folder_of(&place), access) {
            return Ok(Self::Staged { file, name: None, place });
        }
        let named = staging_name().make_in(folder_of(&place), |name| create_new(name, access))?;
        let (file, name) = named.into_parts();
        Ok(Self::Staged { file, name: Some(name), place })
    }

    fn commit(self, keep_old: bool) -> io::Result<()> {
        match self {
            Self::Stream { mut stream, spool } => {
                if let Some(mut spool) = spool {
                    spool.rewind()?;
                    io::copy(&mut spool, &mut stream)?;
                }
                stream.flush()
            }
            Self::Staged { file, name, place } => {
                // A recorded command may have cleaned it away.
                fs::create_dir_all(folder_of(&place))?;
                #[cfg(target_os = "linux")]
                let name = name.map_or_else(|| unnamed::link(&file, folder_of(&place)), Ok).map(Some)?;
                drop(file);
                if keep_old && place.exists() {
                    fs::rename(&place, with_suffix(&place, ".old"))?;
                }
                name.map_or(Ok(()), |name| Ok(name.persist(&place)?))
            }
        }
    }
}

/// A folder that is filled beside its place and takes that place on commit. Dropped earlier, it leaves nothing behind.
#[cfg(feature = "parquet")]
pub(crate) struct OutputFolder {
    staged: tempfile::TempDir,
    place: PathBuf,
}

#[cfg(feature = "parquet")]
impl OutputFolder {
    /// Fails if something is at `path` other than a folder whose files are all `replaceable`.
    pub fn create(path: &Path, access: Access, replaceable: impl Fn(&Path) -> bool) -> Result<Self> {
        let create = || {
            let place = path.canonicalize().unwrap_or_else(|_| path.components().collect());
            if place.exists() && !fs::read_dir(&place)?.all(|entry| entry.is_ok_and(|entry| replaceable(&entry.path())))
            {
                return Err(io::Error::other("the folder holds other files; choose a new or empty one with -o"));
            }
            let mut name = staging_name();
            #[cfg(unix)]
            name.permissions(std::os::unix::fs::PermissionsExt::from_mode(if access == Access::Private {
                0o700
            } else {
                0o777
            }));
            let _ = (access, &mut name);
            Ok(Self { staged: name.tempdir_in(folder_of(&place))?, place })
        };
        create().map_err(|error| cannot_write(path, error))
    }

    /// Where to put the files.
    pub fn path(&self) -> &Path {
        self.staged.path()
    }

    pub fn commit(mut self) -> Result<()> {
        let mut commit = || {
            let old = staging_name().tempdir_in(folder_of(&self.place))?;
            if self.place.exists() {
                fs::rename(&self.place, old.path().join("old"))?;
            }
            fs::rename(self.staged.path(), &self.place).map(|()| self.staged.disable_cleanup(true))
        };
        commit().map_err(|error| cannot_write(&self.place, error))
    }
}

/// Files with no name until they are complete, so that not even SIGKILL leaves one behind.
#[cfg(target_os = "linux")]
mod unnamed {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::{Access, File, Path, TempPath, io, staging_name};

    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    /// Gives nothing on file systems without `O_TMPFILE`, and without `/proc`.
    pub fn create(folder: &Path, access: Access) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from(access.mode())).ok()?);
        Path::new(&handle(&file)).exists().then_some(file)
    }

    pub fn link(file: &File, folder: &Path) -> io::Result<TempPath> {
        let link = |name: &Path| Ok(rustix::fs::linkat(CWD, handle(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        Ok(staging_name().make_in(folder, link)?.into_temp_path())
    }
}

fn staging_name() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(".trace-rs-").suffix(".part");
    builder
}

/// Creates a file that must not exist yet, for reading and writing.
pub(crate) fn create_new(path: &Path, access: Access) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, access.mode());
    let _ = access;
    options.read(true).write(true).create_new(true).open(path)
}

/// Where a chain of links ends, which need not exist. Nothing for a descriptor's link, such as `/dev/stdout`.
fn follow_links(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..40 {
        let Ok(next) = fs::read_link(&path) else { return Some(path) };
        let folder = folder_of(&path).canonicalize().ok().filter(|folder| !folder.starts_with("/proc"))?;
        path = folder.join(next);
    }
    None
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// `path` with `suffix` added to its last part.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(crate) fn cannot_write(path: &Path, error: io::Error) -> Error {
    let remedy = match error.kind() {
        io::ErrorKind::NotFound => "; create its folder, or choose another place with -o",
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::IsADirectory => {
            "; choose another place with -o"
        }
        io::ErrorKind::StorageFull => "; free some space, or choose another disk with -o",
        _ => "",
    };
    let error = Error::from(error);
    Error::new(error.kind(), format!("cannot write {}: {error}{remedy}", path.display()))
}
