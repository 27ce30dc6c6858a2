"""The package's exceptions. Each message names the cause and the remedy."""


class CaptureError(RuntimeError):
    """The steps could not be recorded."""


class ExecutionError(RuntimeError):
    """A recorded graph could not be run again."""
