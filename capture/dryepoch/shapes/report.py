"""What the mode tells the user: errors, remarks for the trace, and the place in the script that they concern."""

import linecache
import re
import sys
import sysconfig
import traceback
from types import FrameType

REMEDY = "capture it with --mode cpu or --mode gpu"
_STANDARD = (sysconfig.get_path("stdlib"), "<frozen")
_MOST_READS = 5
# Guards against overflow find none among invented values, as in a healthy run.
_HARMLESS_READ = re.compile(r"is(nan|inf|finite)|found_inf|scaler")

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


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_from_torch(frame: FrameType) -> bool:
    return _package(frame) == "torch"


def is_from_script(frame: FrameType) -> bool:
    """Whether this is the user's own code, and no installed library's."""
    file = frame.f_code.co_filename
    return "-packages/" not in file and not file.startswith(_STANDARD) and _package(frame) not in ("torch", "dryepoch")


def _callers() -> list[FrameType]:
    """From the innermost outwards, without PyTorch's, ours and those of other dispatch modes."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    return [
        frame
        for frame in frames
        if _package(frame) not in ("torch", "dryepoch") and frame.f_code.co_name != "__torch_dispatch__"
    ] or frames


def _line(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename.rpartition('-packages/')[2]}:{frame.f_lineno}"


def place() -> str:
    """The script's current line, and with it the library's line if the script is inside a library."""
    callers = _callers()
    own = next(filter(is_from_script, callers), callers[0])
    return _line(own) if own is callers[0] else f"{_line(own)} (in {_line(callers[0])})"


def _statement(frame: FrameType) -> str:
    text = ""
    for part in linecache.getlines(frame.f_code.co_filename)[frame.f_lineno - 1 :]:
        text += part
        if text.count("(") <= text.count(")"):
            break
    return text


def remark_on_read() -> None:
    """Note that Python was given an invented integer or truth value."""
    if len(_reads) == _MOST_READS or _HARMLESS_READ.search(_statement(_callers()[0])):
        return
    if any(frame.f_globals.get("__name__") == "torch.nn.init" for frame, _ in traceback.walk_stack(sys._getframe())):
        return  # drawing weights by rejection
    where = place()
    _reads.add(where)
    remark(f"{where} reads an integer or truth value that was invented; if it decides what runs, {REMEDY}.")
