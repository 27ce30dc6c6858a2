"""Which tensors hold real values, and memory without pages for those that do not.

A storage is real, or invented and small (it holds harmless values), or hollow: invented, large and never touched.
"""

import ctypes
import mmap
from typing import Any

import torch

# Above this size an invented storage is hollow, and a tensor that wants a gradient is taken for one.
SMALL_BYTES = 64 << 10
# Data up to these sizes is computed: a collator's random draw for 256k tokens, and a mask of 8192 x 8192.
_FLOAT_DATA_BYTES = 1 << 20
_INTEGER_DATA_BYTES = 64 << 20

_HUGE_PAGE_BYTES = 2 << 20
_PR_SET_THP_DISABLE = 41  # linux/prctl.h
_M_MMAP_THRESHOLD = -3  # malloc.h
_MAP_NORESERVE = 0x4000  # asm-generic/mman.h
_libc = ctypes.CDLL(None)


def install() -> None:
    # malloc writes a header before each block, which must not cost a huge page.
    _libc.prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    # Otherwise glibc raises its threshold, and hollow tensors come to sit on pages that were used before.
    _libc.mallopt(_M_MMAP_THRESHOLD, SMALL_BYTES)
    torch.utils.deterministic.fill_uninitialized_memory = False


def is_invented(tensor: Any) -> bool:
    """Whether the tensor's values are made up."""
    return bool(torch._C._has_storage(tensor)) and getattr(tensor.untyped_storage(), "invented", False)


def is_hollow(tensor: Any) -> bool:
    storage = tensor.untyped_storage()
    return bool(storage.nbytes() > SMALL_BYTES and (tensor.requires_grad or getattr(storage, "invented", False)))


def mark(tensor: Any, invented: bool = True) -> None:
    tensor.untyped_storage().invented = invented


def most_data_bytes(dtype: Any) -> int:
    return _FLOAT_DATA_BYTES if dtype.is_floating_point or dtype.is_complex else _INTEGER_DATA_BYTES


def harmless_value(dtype: Any) -> float:
    """Safe as a divisor or under a logarithm if it is a real number, and as an index if not."""
    return 1.0 if dtype.is_floating_point else False if dtype == torch.bool else 0


def invent(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, nbytes: int) -> Any:
    try:
        tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    except RuntimeError:
        # Linux refuses a block larger than the machine's memory. This storage, unlike malloc's, cannot be resized.
        block = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
        storage = torch.frombuffer(block, dtype=dtype).untyped_storage()
        tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape, strides)
    if nbytes <= SMALL_BYTES:
        tensor.fill_(harmless_value(dtype))
    elif nbytes >= _HUGE_PAGE_BYTES:
        _keep_apart(tensor.data_ptr(), nbytes)
    mark(tensor)
    return tensor


def make_readable(tensor: Any) -> None:
    """A hollow tensor may lie on used memory, whose leftovers would make a run unrepeatable."""
    if tensor.nbytes <= _INTEGER_DATA_BYTES:
        with torch._C._DisableTorchDispatch():
            tensor.data.fill_(harmless_value(tensor.dtype))


def _keep_apart(address: int, nbytes: int) -> None:
    """Linux merges like mappings, and refuses to fork (a data loader's workers) if one is larger than the memory."""
    start = address - address % mmap.PAGESIZE + mmap.PAGESIZE
    _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(nbytes - 2 * mmap.PAGESIZE), mmap.MADV_DONTDUMP)
