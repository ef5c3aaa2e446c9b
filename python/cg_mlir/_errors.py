"""What cg raises and warns."""


class Error(RuntimeError):
    """A failure, with a message for the user."""


class CompileError(Error):
    """Holds the compiler's diagnostics."""


class UnsupportedError(Error):
    """Under `strict`, something would have to run in PyTorch."""


class UnavailableError(Error):
    """A driver, library or GPU is missing or too old."""


class CheckFailedError(Error, IndexError):
    """An assertion or bounds check in a kernel failed."""


class EarlierError(Error):
    """The GPU had faulted before the call."""


class FallbackWarning(UserWarning):
    """Something runs in PyTorch."""
