"""The smoother behind sharing, against the same Gaussian model written out as one matrix."""

from dataclasses import replace

import pytest
import torch

from codedlight import SinglePixelSetup
from codedlight.singlepixel.sharing.neighbours.kalman import smooth
from codedlight.singlepixel.sharing.neighbours.process import Process
from codedlight.singlepixel.sharing.neighbours.transport import Transport
from codedlight.singlepixel.sharing.neighbours.window import Sets

FRAMES, SHAPE, COUNT = 5, (6, 9), 7


@pytest.fixture(scope="module")
def model():
    patterns = {"family": "random", "count": 3 * COUNT, "per_frame": COUNT}
    sets, random = (
        Sets(SinglePixelSetup(image={"shape": SHAPE}, patterns=patterns)),
        torch.Generator(),
    )
    values = 0.1 * torch.randn(FRAMES, COUNT, generator=random)
    series = sets.series(values, torch.full_like(values, 1e-3), torch.arange(FRAMES) % 3, True)
    images, steps, flashes = torch.rand(3, FRAMES, *SHAPE, generator=random)
    steps[0] = 0
    flow = torch.rand(FRAMES, 2, *SHAPE, generator=random) - 0.3
    dynamics = sets.start.usual(FRAMES, share=0.1)
    dynamics = replace(dynamics, images=2 * images, steps=steps / 9, flashes=flashes / 9, flow=flow)
    unresolved = sets.unresolved(dynamics, SHAPE)
    return Process(*sets.coarse, unresolved, series, dynamics, 1, True), series.values


def test_the_smoother_gives_the_posterior_mean_and_the_evidence(model, monkeypatch):
    process, values = model
    # With one-hot vectors for its random numbers, ``drawn`` gives a root of the covariance.
    used, draws = [0], 1200

    def one_hot(frames, _, *size, generator):
        count = frames * torch.Size(size).numel()
        ones = torch.eye(draws)[:, used[0] : used[0] + count]
        used[0] += count
        return ones.reshape(draws, frames, *size).transpose(0, 1)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "randn", one_hot)
        images, readings = (
            root.transpose(0, 1).flatten(1).double() for root in process.drawn(draws, None)
        )
    expected = process.transport.accumulated(process.known_change[:, None])
    errors = (values - process.measure(expected)[:, 0]).flatten().double()
    covariance = readings.T @ readings
    weights = torch.linalg.solve(covariance, errors)
    found = smooth(process, values, 0)
    mean = expected.flatten() + images.T @ readings @ weights
    assert found.images.flatten().tolist() == pytest.approx(mean.tolist(), abs=0.005)
    evidence = -(errors @ weights + covariance.logdet()) / 2
    assert float(found.log_densities[:, 0].sum()) == pytest.approx(float(evidence), abs=0.1)


def test_transport_moves_a_wave_without_damping_it():
    places, flow = torch.arange(40.0), torch.zeros(9, 2, 4, 40)
    flow[:, 1] = 0.25
    changes = torch.zeros(9, 1, 160)
    changes[0, 0] = torch.sin(places).repeat(4)
    last = Transport(flow, torch.ones(9, 160)).accumulated(changes)[-1].view(4, 40)
    assert last[0, 10:30].tolist() == pytest.approx(torch.sin(places - 2)[10:30].tolist(), abs=0.05)
