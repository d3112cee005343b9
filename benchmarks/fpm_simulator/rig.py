"""A whole instrument as it truly is, and the frames that it records."""

import hashlib
import os
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np

from benchmarks.fpm_simulator.camera import Camera
from benchmarks.fpm_simulator.optics import Imager, Optics
from benchmarks.fpm_simulator.shading import Shading


def grid_mm(side, pitch_mm):
    """Places (leds, xy) of a square array about the axis. x runs fastest, from the smallest."""
    steps = (np.arange(side) - (side - 1) / 2) * pitch_mm
    return np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)


def rings_mm(counts, radii_mm):
    """Places (leds, xy) of rings that each run from +x towards +y."""
    rings = zip(counts, radii_mm, strict=True)
    places = np.concatenate([r * np.exp(2j * np.pi * np.arange(n) / n) for n, r in rings])
    return np.column_stack([places.real, places.imag])


def directions(places_mm, distance_mm):
    """The sines (leds, xy) under which the frame's centre sees the LEDs of a flat array."""
    return places_mm / np.sqrt((places_mm**2).sum(axis=1, keepdims=True) + distance_mm**2)


@dataclass(frozen=True)
class Rig:
    optics: Optics
    led_na: np.ndarray
    """(leds, xy)."""
    weights: np.ndarray
    """(frames, leds): pattern × LED brightness × exposure. A plain scan has the identity."""
    camera: Camera = field(default_factory=Camera)
    shading: Shading = field(default_factory=Shading)

    def light(self, slide, image=None):
        """Noiseless frames (frames, y, x), in units of one LED through bare glass.

        ``image`` is an imager from ``depth``, for a specimen of the slide's size.
        """
        image = image or Imager(self.optics, slide)
        frames = np.zeros((len(self.weights), *slide.frame_shape), np.float32)
        for led_na, weights in zip(self.led_na, self.weights.T, strict=True):
            if weights.any():
                lit = image(led_na) * self.shading(led_na / self.optics.na, slide.frame_shape)
                for frame in np.flatnonzero(weights):
                    frames[frame] += weights[frame] * lit
        return frames

    def record(self, slide, seed, cache=None):
        """Saved frames. With a ``cache`` folder, each capture is simulated only once."""
        path = cache and Path(cache) / f"{self._fingerprint(slide, seed)}.npy"
        if path and path.exists():
            return np.load(path)
        frames = self.camera(self.light(slide), np.random.default_rng(seed))
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(f".{os.getpid()}.npy")
            np.save(unfinished, frames)
            unfinished.replace(path)
        return frames

    def _fingerprint(self, slide, seed):
        """It covers the simulator's own code, so that a change there is never hidden."""
        digest = hashlib.sha256(str(seed).encode())
        for name in ("optics", "shading", "camera", "rig"):
            digest.update(Path(__file__).with_stem(name).read_bytes())
        for part in (getattr(whole, f.name) for whole in (self, slide) for f in fields(whole)):
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
        return digest.hexdigest()[:24]
