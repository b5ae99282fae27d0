//! The one error type.

use std::{fmt, io};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file, process or command does not exist.
    NotFound,
    /// The system refused access.
    PermissionDenied,
    /// The reader of the output went away.
    BrokenPipe,
    /// Another failure of the operating system.
    Io,
    /// The input is some other kind of file.
    NotATrace,
    /// Part of the input is cut off or corrupt.
    Damaged,
    /// The input or the machine needs something that this version lacks.
    Unsupported,
    /// The input passes one of the [`limits`](crate::limits).
    Limit,
    /// The caller asked for something that makes no sense.
    InvalidInput,
}

/// What went wrong and, for damage in a file, where.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    message: String,
    section: Option<String>,
    cpu: Option<u32>,
    offset: Option<u64>,
}

impl Error {
    /// An error with a message for the user.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), section: None, cpu: None, offset: None }))
    }

    /// A failure of the operating system while doing `context`.
    #[cold]
    pub fn io(context: impl fmt::Display, error: io::Error) -> Self {
        Self::from(error).context(context)
    }

    /// An error of kind [`ErrorKind::Damaged`].
    pub fn damaged(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Damaged, message)
    }

    /// An error of kind [`ErrorKind::InvalidInput`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// Puts `context` in front of the message.
    #[must_use]
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// Names the section at fault, unless one is named already.
    #[must_use]
    pub fn in_section(mut self, section: impl Into<String>) -> Self {
        self.0.section.get_or_insert_with(|| section.into());
        self
    }

    /// Names the CPU whose data is at fault.
    #[must_use]
    pub fn on_cpu(mut self, cpu: u32) -> Self {
        self.0.cpu = Some(cpu);
        self
    }

    /// Gives the file offset of the fault, unless one is given already.
    #[must_use]
    pub fn at(mut self, offset: u64) -> Self {
        self.0.offset.get_or_insert(offset);
        self
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The section at fault.
    pub fn section(&self) -> Option<&str> {
        self.0.section.as_deref()
    }

    /// The CPU whose data is at fault.
    pub fn cpu(&self) -> Option<u32> {
        self.0.cpu
    }

    /// The file offset of the fault.
    pub fn offset(&self) -> Option<u64> {
        self.0.offset
    }
}

impl From<io::Error> for Error {
    #[cold]
    fn from(error: io::Error) -> Self {
        if let Some(ours) = error.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            return ours.clone();
        }
        let kind = match error.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            io::ErrorKind::BrokenPipe => ErrorKind::BrokenPipe,
            _ => ErrorKind::Io,
        };
        Self::new(kind, error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { message, section, cpu, offset, .. } = &*self.0;
        let place = [section.clone(), cpu.map(|cpu| format!("CPU {cpu}")), offset.map(|at| format!("offset {at}"))];
        let place: Vec<String> = place.into_iter().flatten().collect();
        if place.is_empty() { f.write_str(message) } else { write!(f, "{message} ({})", place.join(", ")) }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}
