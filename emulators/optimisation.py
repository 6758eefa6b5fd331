"""What all training on torch shares: its arithmetic, its optimisers and its checkpoints."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from shoal.core.files import write_atomically
from shoal.core.model import Device
from shoal.emulators.curves import Curves, write_curves
from shoal.emulators.folder import CHECKPOINT


@contextmanager
def arithmetic(device: Device, threads: int = 1, tf32: bool = False) -> Iterator[None]:
    """Fix what would otherwise follow the machine: the number of CPU threads, and a GPU's use of TF32."""
    backends: tuple[Any, ...] = (torch.backends.cuda.matmul, torch.backends.cudnn) if device == "cuda" else ()
    threads_before, tf32_before = torch.get_num_threads(), [backend.allow_tf32 for backend in backends]
    torch.set_num_threads(threads)
    for backend in backends:
        backend.allow_tf32 = tf32
    try:
        yield
    finally:
        torch.set_num_threads(threads_before)
        for backend, allowed in zip(backends, tf32_before, strict=True):
            backend.allow_tf32 = allowed


def write_checkpoint(folder: Path, saved: dict[str, Any], curves: Curves) -> None:
    content = io.BytesIO()
    torch.save(saved, content)
    write_atomically(folder / CHECKPOINT, content.getvalue())
    write_curves(folder, curves)


def make_optimizer(network: torch.nn.Module, kind: str, weight_decay: float) -> torch.optim.Optimizer:
    if kind == "soap":
        from pytorch_optimizer import SOAP

        return SOAP(network.parameters(), weight_decay=weight_decay, betas=(0.9, 0.98))
    return torch.optim.AdamW(network.parameters(), weight_decay=weight_decay)
