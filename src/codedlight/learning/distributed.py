"""Data-parallel training in the processes that torchrun starts. Without it, these do nothing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed
from numpy.random import Generator
from torch import Tensor, nn


def world_size() -> int:
    """How many processes torchrun started, or 1 without it."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def rank() -> int:
    """This process's number. Only rank 0 writes files and reports progress."""
    return int(os.environ["RANK"]) if world_size() > 1 else 0


def local_device(name: str) -> str:
    """The device for this process: plain ``cuda`` means a GPU each."""
    return f"cuda:{os.environ['LOCAL_RANK']}" if name == "cuda" and world_size() > 1 else name


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Connects the processes. Nest it around several trainings to connect only once."""
    if world_size() == 1 or torch.distributed.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
        # A thread that still holds the last message's tensors would abort Python as it exits.
        torch.distributed.barrier()
    finally:
        torch.distributed.destroy_process_group()


def broadcast(value: float) -> float:
    """Rank 0's ``value``, so that all processes take the same decisions from their clocks."""
    values = [value]
    if world_size() > 1:
        torch.distributed.broadcast_object_list(values)
    return values[0]


def data_parallel(
    network: nn.Module, loss: Callable[[Generator], Tensor]
) -> Callable[[Generator], Tensor]:
    """``loss``, with its gradients averaged over the processes. All get rank 0's weights."""
    if world_size() == 1:
        return loss
    # DistributedDataParallel follows one call of one module, and a loss may call several.
    whole = nn.ModuleList([network])
    whole.forward = loss
    return nn.parallel.DistributedDataParallel(whole, find_unused_parameters=True)
