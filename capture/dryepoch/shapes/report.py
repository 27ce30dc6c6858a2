"""What the mode tells the user: errors, remarks for the trace, and the place in the script that they concern."""

import linecache
import re
import sys
import sysconfig
import traceback
from types import FrameType

REMEDY = "capture it with --mode cpu or --mode gpu"
_MOST_READS = 3
# Guards against overflow find none among invented values, as in a healthy run.
_HARMLESS_READ = re.compile(r"is(nan|inf|finite)|found_inf")

_remarks: list[str] = []
_reads: set[str] = set()


class ShapesError(RuntimeError):
    """The script needs something that shapes alone cannot give."""


def remarks() -> list[str]:
    """Sentences for the trace, on where the run may differ from one on a GPU."""
    return list(_remarks)


def remark(sentence: str) -> None:
    if sentence not in _remarks:
        _remarks.append(sentence)


def is_from_torch(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "torch"


def _callers() -> list[tuple[str, int]]:
    """Files and lines from the innermost outwards, without PyTorch's and ours."""
    return [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_stack(sys._getframe())
        if not is_from_torch(frame) and not str(frame.f_globals.get("__name__")).startswith("dryepoch.")
    ] or [("PyTorch", 0)]


def place() -> str:
    """The script's current line, and with it the library's line if the script is inside a library."""
    callers = _callers()
    standard = sysconfig.get_path("stdlib")
    own = next((c for c in callers if "-packages/" not in c[0] and not c[0].startswith(standard)), callers[0])
    file, line = callers[0]
    inside = "" if own == callers[0] else f" (in {file.rpartition('-packages/')[2]}:{line})"
    return f"{own[0]}:{own[1]}{inside}"


def remark_on_read() -> None:
    """Note that Python was given an invented integer or truth value."""
    if len(_reads) == _MOST_READS or _HARMLESS_READ.search(linecache.getline(*_callers()[0])):
        return
    where = place()
    _reads.add(where)
    remark(f"{where} reads an integer or truth value that was invented; if it decides what runs, {REMEDY}.")
