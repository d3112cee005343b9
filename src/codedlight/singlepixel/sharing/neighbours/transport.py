"""Moving a field along the specimen's flow, from each frame to the next.

    (W x)(p) = kept(p) · x(p − flow(p))

It is done along x and then along y, each by Lanczos interpolation from six cells. Fewer would blur
a little in every frame, and detail would not outlast a cycle.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

TAPS = (-2, -1, 0, 1, 2, 3)
"""The cells that are read, counted from the one before the place."""
WINDOW = 3.3
"""The half-width of the Lanczos window, in cells. This one damps the finest detail least."""


def _sources(flow: Tensor) -> Tensor:
    """Where each cell was in the frame before, (frames, 2, y, x)."""
    places = torch.meshgrid(*map(torch.arange, flow.shape[-2:]), indexing="ij")
    return torch.stack(places) - flow


def inflow(flow: Tensor) -> Tensor:
    """The share (frames, y, x) of each cell that has just come in from outside the field."""
    sources, last = _sources(flow), flow.new_tensor(flow.shape[-2:])[:, None, None] - 1
    return torch.maximum(-sources, sources - last).amax(1).clamp(0, 1)


def _interpolation(sources: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The cells to read and their weights, (frames, cells, taps), for places along one axis."""
    (height, width), taps = sources.shape[-2:], torch.tensor(TAPS)
    side, before = (height, width)[axis], sources.floor()
    distances = (sources - before)[..., None] - taps
    weights = torch.sinc(distances) * torch.sinc(distances / WINDOW)
    weights /= weights.sum(-1, keepdim=True)
    # Without this, slow motion would be followed a few percent too slowly.
    lag = (weights * distances).sum(-1)
    weights[..., TAPS.index(0)] -= lag
    weights[..., TAPS.index(1)] += lag
    read = (before.long()[..., None] + taps) % (2 * side)
    read = torch.minimum(read, 2 * side - 1 - read)  # Beyond the edge lies its mirror image.
    rows, columns = torch.arange(height)[:, None, None], torch.arange(width)[:, None]
    cells = rows * width + read if axis else read * width + columns
    return cells.flatten(1, 2), weights.flatten(1, 2)


class Transport:
    """W for each frame, from a ``flow`` (frames, 2, y, x) in cells and ``kept`` (frames, cells)."""

    def __init__(self, flow: Tensor, kept: Tensor) -> None:
        sources = _sources(flow)
        cells, weights = _interpolation(sources[:, 0], 0)
        self._passes = _interpolation(sources[:, 1], 1), (cells, weights * kept[..., None])

    def __call__(self, frame: int, fields: Tensor) -> Tensor:
        """Fields (cells, any) of the frame before, as they arrive in this ``frame``."""
        for cells, weights in self._passes:
            fields = embedding_bag(
                cells[frame], fields, mode="sum", per_sample_weights=weights[frame]
            )
        return fields

    def adjoint(self, frame: int, fields: Tensor) -> Tensor:
        """The transpose of a call."""
        for cells, weights in reversed(self._passes):
            parts = (weights[frame][..., None] * fields[:, None]).flatten(0, 1)
            fields = torch.zeros_like(fields).index_add_(0, cells[frame].flatten(), parts)
        return fields

    def accumulated(self, changes: Tensor) -> Tensor:
        """The frames (frames, any, cells) that these changes, each carried along, add up to."""
        fields = changes.mT.contiguous()
        for frame in range(1, len(fields)):
            fields[frame] += self(frame, fields[frame - 1])
        return fields.mT.contiguous()
