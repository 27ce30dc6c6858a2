"""Stands in for safetensors.safe_open, which maps the whole file and gives views of that one storage."""

import contextlib
import json
from pathlib import Path
from typing import Any

import torch

from . import values

_DTYPES = {
    **{"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16},
    **{"F8_E4M3": torch.float8_e4m3fn, "F8_E5M2": torch.float8_e5m2, "C64": torch.complex64, "BOOL": torch.bool},
    **{f"I{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
}


class _Entry:
    def __init__(self, path: Path, data_start: int, description: dict[str, Any]) -> None:
        self._path, self._data_start, self._description = path, data_start, description

    def get_shape(self) -> list[int]:
        return list(self._description["shape"])

    def get_dtype(self) -> str:
        return str(self._description["dtype"])

    def __getitem__(self, index: Any) -> Any:
        """Read token ids and small tensors, and invent weights."""
        dtype = _DTYPES[self.get_dtype()]
        start, end = self._description["data_offsets"]
        if dtype.is_floating_point and end - start > values.SMALL_BYTES:
            tensor = torch.empty(self.get_shape(), dtype=dtype, device="cpu")
            values.mark(tensor)
        elif start == end:
            tensor = torch.empty(self.get_shape(), dtype=dtype, device="cpu")
        else:
            with self._path.open("rb") as file:
                file.seek(self._data_start + start)
                tensor = torch.frombuffer(bytearray(file.read(end - start)), dtype=dtype).view(self.get_shape())
        part = tensor[index]
        return part if part.numel() == tensor.numel() else part.clone()


class SafetensorsFile(contextlib.AbstractContextManager[Any]):
    def __init__(self, filename: Any, framework: str = "pt", *args: Any, **kwargs: Any) -> None:
        path = Path(filename)
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            if not 0 < length < path.stat().st_size:
                raise ValueError(f"{path}: not a safetensors file; if it came from Git LFS, run `git lfs pull`")
            header = json.loads(file.read(length))
        self._metadata = header.pop("__metadata__", None)
        self._entries = {name: _Entry(path, 8 + length, description) for name, description in header.items()}
        self._as_numpy = framework in ("np", "numpy")

    def __exit__(self, *exception: object) -> None:
        pass

    def metadata(self) -> Any:
        return self._metadata

    def keys(self) -> list[str]:
        return sorted(self._entries)

    offset_keys = keys

    def get_slice(self, name: str) -> _Entry:
        return self._entries[name]

    def get_tensor(self, name: str) -> Any:
        tensor = self._entries[name][...]
        return tensor.numpy() if self._as_numpy else tensor

    def get_tensors(self) -> dict[str, Any]:
        return {name: self.get_tensor(name) for name in self._entries}
