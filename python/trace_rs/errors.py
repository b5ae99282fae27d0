"""The exceptions of trace_rs. Each is also the built-in one that fits, so either can be caught."""


class Error(Exception):
    """Anything that trace_rs raises."""


class NotFoundError(Error, FileNotFoundError):
    """A file, process, command or event does not exist."""


class PermissionDeniedError(Error, PermissionError):
    """The system refused access."""


class SystemCallError(Error, OSError):
    """Another failure of the operating system."""


class NotATraceError(Error, ValueError):
    """The input is some other kind of file."""


class DamagedError(Error, ValueError):
    """Part of the input is cut off or corrupt. An iterator raises it after all that could be read."""


class UnsupportedError(Error):
    """The input or the machine needs something that this version lacks."""


class LimitError(Error):
    """The input is past one of the documented limits."""


class UsageError(Error, ValueError):
    """The arguments or the order of calls make no sense."""
