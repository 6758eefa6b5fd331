"""Products of one small matrix with many wide ones, which are nearly all of an FNO's work.

On one CPU thread a register-blocked kernel does them, about twice as fast as BLAS does at these shapes.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from shoal.physics.kernels.simd import WIDTH, aligned, broadcast, load, store

_ROWS, _COLUMNS = 4, 4 * WIDTH
_PACKED = (0, WIDTH, 2 * WIDTH, 3 * WIDTH)
_NOTHING = np.empty(0, np.float32)

Shape = tuple[int, ...]


def product(
    left: Tensor, rights: Tensor, shape: Shape, bias: Tensor | None = None, base: Tensor | None = None
) -> Tensor:
    """base + bias + left @ rights, for an (m, k) `left`, (batch, k, w) `rights` and an (m,) `bias`.

    The result has `shape`, as `base` has. It is given here because a later view would rule out working in place.
    """
    if rights.is_cpu and rights.dtype == torch.float32 and rights.shape[2] >= WIDTH and torch.get_num_threads() == 1:
        return (_Product.apply if torch.is_grad_enabled() else _run)(left, rights, shape, bias, base)
    result = torch.bmm(left.expand(len(rights), -1, -1), rights)
    result = (result if bias is None else result + bias.unsqueeze(1)).view(shape)
    return result if base is None else result + base


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, left: Tensor, rights: Tensor, *rest: Any) -> Tensor:
        context.save_for_backward(left, rights)
        return _run(left, rights, *rest)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (left, rights), needed = context.saved_tensors, context.needs_input_grad
        planes = gradient.reshape(len(rights), len(left), -1)
        return (
            torch.bmm(planes, rights.mT).sum(dim=0) if needed[0] else None,
            _run(left.T, planes, rights.shape, None, None) if needed[1] else None,
            None,
            planes.sum(dim=(0, 2)) if needed[3] else None,
            gradient if needed[4] else None,
        )


def _run(left: Tensor, rights: Tensor, shape: Shape, bias: Tensor | None, base: Tensor | None) -> Tensor:
    result = torch.empty(shape)
    addends = (_NOTHING if part is None else _array(part).ravel() for part in (bias, base))
    _multiply(_array(left), _array(rights), *addends, result.numpy().ravel(), aligned(rights.shape[1] * _COLUMNS))
    return result


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


@njit(inline="always")
def _get(array: np.ndarray, at: int, columns: Any) -> Any:
    a, b, c, d = columns
    return load(array, at + a), load(array, at + b), load(array, at + c), load(array, at + d)


@njit(inline="always")
def _put(array: np.ndarray, at: int, columns: Any, values: Any) -> None:
    store(array, at + columns[0], values[0])
    store(array, at + columns[1], values[1])
    store(array, at + columns[2], values[2])
    store(array, at + columns[3], values[3])


@njit(inline="always")
def _add(total: Any, weight: float, row: Any) -> Any:
    w = broadcast(weight)
    return total[0] + w * row[0], total[1] + w * row[1], total[2] + w * row[2], total[3] + w * row[3]


# Without _nrt=False, numba counts references to the arrays at each block, which costs as much as the arithmetic.
@njit(cache=True, nogil=True, _nrt=False)
def _multiply(
    left: np.ndarray, rights: np.ndarray, bias: np.ndarray, base: np.ndarray, result: np.ndarray, panel: np.ndarray
) -> None:
    """Sixteen vectors of the result at a time stay in registers. An empty `bias` or `base` is absent.

    At the edges, a vector or a row that would stick out repeats the last whole one instead.
    """
    (batch, depth, width), last_row = rights.shape, len(left) - 1
    for index in range(batch):
        for j in range(0, width, _COLUMNS):
            last = width - WIDTH
            columns = (min(j, last), min(j + WIDTH, last), min(j + 2 * WIDTH, last), min(j + 3 * WIDTH, last))
            # Rows a power of two apart would evict each other from the cache, so they are gathered first.
            for k in range(depth):
                _put(panel, k * _COLUMNS, _PACKED, _get(rights, (index * depth + k) * width, columns))
            for i in range(0, len(left), _ROWS):
                rows = (i, min(i + 1, last_row), min(i + 2, last_row), min(i + 3, last_row))
                a, b = _start(bias, rows[0]), _start(bias, rows[1])
                c, d = _start(bias, rows[2]), _start(bias, rows[3])
                wa, wb, wc, wd = left[rows[0]], left[rows[1]], left[rows[2]], left[rows[3]]
                for k in range(depth):
                    row, at = _get(panel, k * _COLUMNS, _PACKED), np.uintp(k)
                    a, b = _add(a, wa[at], row), _add(b, wb[at], row)
                    c, d = _add(c, wc[at], row), _add(d, wd[at], row)
                first = index * len(left)
                _finish(a, base, result, (first + rows[0]) * width, columns)
                _finish(b, base, result, (first + rows[1]) * width, columns)
                _finish(c, base, result, (first + rows[2]) * width, columns)
                _finish(d, base, result, (first + rows[3]) * width, columns)


@njit(inline="always")
def _start(bias: np.ndarray, row: int) -> Any:
    value = broadcast(bias[row] if len(bias) else 0)
    return value, value, value, value


@njit(inline="always")
def _finish(total: Any, base: np.ndarray, result: np.ndarray, at: int, columns: Any) -> None:
    _put(result, at, columns, _add(total, 1, _get(base, at, columns)) if len(base) else total)
