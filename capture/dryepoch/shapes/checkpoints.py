"""Loading weights without reading them, and keeping invented ones out of the user's files."""

import functools
import importlib.util
import os
import pickle
import re
import sys
import time
import zipfile
from pathlib import Path
from typing import Any

import torch

from . import values
from .patching import Function, around
from .report import ShapesError, place
from .safetensors_file import SafetensorsFile

_CHECKPOINT_NAME = re.compile(r"(\.(pt|pth|pth\.tar|ckpt|safetensors|distcp)|model[-\w]*\.bin)$")


class _InventedFinder(pickle.Pickler):
    """Walks an object as torch.save would."""

    found = False

    def persistent_id(self, item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            self.found |= values.is_invented(getattr(item, "_local_tensor", item))
            return 0
        return None


def _holds_invented(item: Any) -> bool:
    with Path(os.devnull).open("wb") as nowhere:
        finder = _InventedFinder(nowhere)
        finder.dump(item)
    return finder.found


def _say_unsaved(destination: Any) -> None:
    name = destination if isinstance(destination, str | os.PathLike) else "a checkpoint"
    print(f"dryepoch: {place()}: {name} was not saved, because --mode shapes computes no weights", file=sys.stderr)


def _save(original: Function, obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
    if not _holds_invented(obj):
        original(obj, f, *args, **kwargs)
        return
    _say_unsaved(f)
    if hasattr(f, "write"):
        original("no weights: this was saved under dryepoch capture --mode shapes", f)


def _save_file(original: Function, tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
    if _holds_invented(tensors):
        _say_unsaved(filename)
    else:
        original(tensors, filename, *args, **kwargs)


def _load(original: Function, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    if isinstance(f, str | os.PathLike) and zipfile.is_zipfile(f):
        kwargs["mmap"] = True
    loaded = original(f, "meta" if str(map_location) == "meta" else "cpu", *args, **kwargs)
    for tensor in torch.utils._pytree.tree_leaves(loaded):
        if isinstance(tensor, torch.Tensor) and tensor.is_floating_point() and tensor.nbytes > values.SMALL_BYTES:
            values.mark(tensor)
    return loaded


def _protect(start: float, event: str, args: tuple[Any, ...]) -> None:
    """An audit hook. A script may empty, replace or prune older checkpoints around a save that was skipped."""
    if event == "os.remove" or (event == "open" and args[2] & os.O_TRUNC):
        paths = [args[0]]
    elif event == "os.rename":
        paths = [args[1]]
    elif event == "shutil.rmtree":
        paths = list(Path(os.fsdecode(args[0])).rglob("*"))
    else:
        return
    for path in (Path(os.fsdecode(path)) for path in paths if not isinstance(path, int)):
        if _CHECKPOINT_NAME.search(path.name) and path.is_file() and path.stat().st_mtime < start:
            raise ShapesError(
                f"{place()}: the script would replace or delete {path}, and --mode shapes computes no weights to "
                "put in its place; give the script another output folder"
            )


def install() -> None:
    around(torch, "save")(_save)
    around(torch, "load")(_load)
    if importlib.util.find_spec("safetensors"):
        import safetensors.torch

        safetensors.safe_open = safetensors.torch.safe_open = SafetensorsFile
        around(safetensors.torch, "save_file")(_save_file)
    # Files are stamped by a clock that lags by some milliseconds.
    sys.addaudithook(functools.partial(_protect, time.time() - 0.02))
