"""Loading weights without reading them, and keeping invented ones out of the user's files."""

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
from .report import ShapesError, place, remark
from .safetensors_file import SafetensorsFile

_CHECKPOINT_NAME = re.compile(r"(\.(pt|pth|pth\.tar|ckpt|safetensors|distcp)|(model|optimizer)[-\w]*\.bin)$")
_START = time.time() - 0.02  # files are stamped by a clock that lags by some milliseconds
_WANTS_HUB_KERNELS = os.environ.get("USE_HUB_KERNELS", "YES").upper() in ("1", "ON", "YES", "TRUE")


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


def _is_older_checkpoint(name: Any) -> bool:
    if not isinstance(name, str | bytes | os.PathLike):
        return False
    path = Path(os.fsdecode(name))
    return bool(_CHECKPOINT_NAME.search(path.name)) and path.is_file() and path.stat().st_mtime < _START


def _may_save(item: Any, destination: Any) -> bool:
    if not (_is_older_checkpoint(destination) or _holds_invented(item)):
        return True
    name = destination if isinstance(destination, str | os.PathLike) else "a checkpoint"
    print(f"dryepoch: {place()}: {name} was not saved, because --mode shapes does not really train", file=sys.stderr)
    return False


def _save(original: Function, obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
    if _may_save(obj, f):
        original(obj, f, *args, **kwargs)
    elif hasattr(f, "write"):
        original("no weights: this was saved under dryepoch capture --mode shapes", f)


def _save_file(original: Function, tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
    if _may_save(tensors, filename):
        original(tensors, filename, *args, **kwargs)


def _load(original: Function, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    if isinstance(f, str | os.PathLike) and zipfile.is_zipfile(f):
        kwargs["mmap"] = True
    loaded = original(f, "meta" if str(map_location) == "meta" else "cpu", *args, **kwargs)
    for tensor in torch.utils._pytree.tree_leaves(loaded):
        if isinstance(tensor, torch.Tensor) and tensor.is_floating_point() and tensor.nbytes > values.SMALL_BYTES:
            values.mark(tensor)
    return loaded


def _open_safetensors(original: Function, *args: Any, **kwargs: Any) -> SafetensorsFile:
    if _WANTS_HUB_KERNELS and {"transformers", "kernels"} <= sys.modules.keys():
        remark(
            "On a GPU, from_pretrained may replace layers by kernels from the Hugging Face Hub; here PyTorch's own "
            "operators ran, as with USE_HUB_KERNELS=NO."
        )
    return SafetensorsFile(*args, **kwargs)


def _protect(event: str, args: tuple[Any, ...]) -> None:
    """An audit hook. A script may empty, replace or prune older checkpoints around a save that was skipped."""
    if event == "os.remove" or (event == "open" and args[2] & os.O_TRUNC):
        paths = [args[0]]
    elif event == "os.rename":
        paths = [args[1]]
    elif event == "shutil.rmtree":
        paths = list(Path(os.fsdecode(args[0])).rglob("*"))
    else:
        return
    for path in paths:
        if _is_older_checkpoint(path):
            raise ShapesError(
                f"{place()}: the script would replace or delete {path}, and --mode shapes computes no weights to "
                "put in its place; give the script another output folder"
            )


def install() -> None:
    around(torch, "save")(_save)
    around(torch, "load")(_load)
    if importlib.util.find_spec("safetensors"):
        import safetensors.torch

        for module in (safetensors, safetensors.torch):
            around(module, "safe_open")(_open_safetensors)
        os.environ["USE_HUB_KERNELS"] = "NO"  # from_pretrained would fetch kernels that only a GPU can run
        around(safetensors.torch, "save_file")(_save_file)
    sys.addaudithook(_protect)
