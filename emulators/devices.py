"""Choosing between CPU and GPU, without importing torch where there is no GPU."""

import math
import warnings
from functools import cache
from pathlib import Path
from typing import Literal, get_args

from shoal.core.errors import ShoalError, suggestion
from shoal.core.model import Device, Model

DeviceChoice = Literal["auto", "cpu", "cuda"]

# Starting CUDA and compiling for it take longer than this many seconds of work on a core.
_WORTH_A_GPU = 120.0
# The device files of NVIDIA's driver, on Linux and under WSL.
_GPU_NODES = ("/dev/nvidiactl", "/dev/dxg")


@cache
def cuda_obstacle() -> str | None:
    """Why CUDA cannot be used in this process, or None if it can."""
    if not any(Path(node).exists() for node in _GPU_NODES):
        return "this machine has no NVIDIA GPU"
    import torch

    if torch.cuda.is_available():
        return None
    cause = "it is a CPU-only build" if torch.version.cuda is None else "check the driver and CUDA_VISIBLE_DEVICES"
    obstacle = f"a GPU is present that torch cannot use ({cause}; `make setup CUDA=1` installs a CUDA build)"
    warnings.warn(obstacle, stacklevel=2)
    return obstacle


def resolve_device(choice: DeviceChoice) -> Device:
    """The device in this process: for `auto`, a GPU if torch can use one."""
    if choice == "cuda" and (obstacle := cuda_obstacle()):
        raise ShoalError(f"device is cuda, but {obstacle}: use --device cpu")
    return "cpu" if choice == "cpu" or cuda_obstacle() else "cuda"


def narrow_choice(choice: DeviceChoice, uses_gpu: bool, seconds: float = math.inf) -> DeviceChoice:
    """Turn `auto` into `cpu` for a model without a GPU path, or for `seconds` of work too few to pay."""
    if choice not in get_args(DeviceChoice):
        raise ShoalError(f"there is no device '{choice}': {suggestion(choice, get_args(DeviceChoice))}")
    if choice == "cuda" and not uses_gpu:
        raise ShoalError("device is cuda, but this model runs on CPUs only: use --device cpu")
    return "cpu" if choice == "auto" and (not uses_gpu or seconds < _WORTH_A_GPU) else choice


def choose_device(choice: DeviceChoice, model: Model, seconds: float) -> Device:
    return resolve_device(narrow_choice(choice, model.needs.gpu, seconds))
