"""Sound instruments in front of test targets, which look more like faults than micrographs do."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage import data
from skimage.draw import line
from skimage.transform import resize

import codedlight
from benchmarks.spi_simulator import Faults, light_of, pictures_of, readings_of
from codedlight.singlepixel.physics.forward import ForwardModel

PHOTOGRAPHS = (data.camera, data.text, data.coins, data.page, data.brick)


def _letters(side, rng):
    picture, text = Image.new("L", (side, side)), rng.choice(list("ABEFHLTKMS5247"), 3)
    font = ImageFont.load_default(int(rng.integers(side // 3, side * 3 // 4)))
    corner = tuple(rng.integers(0, side // 4, 2))
    ImageDraw.Draw(picture).text(corner, "".join(text[: rng.integers(1, 4)]), 255, font)
    return np.array(picture) / 255


def _bars(side, rng):
    ink = np.zeros((side, side))
    for width in rng.integers(1, 4, rng.integers(1, 5)):
        size = 5 * width
        top, left = rng.integers(0, side - size, 2)
        group = np.tile(np.repeat([1, 0, 1, 0, 1], width), (size, 1))
        ink[top : top + size, left : left + size] = np.rot90(group, rng.integers(2))
    return ink


def _lines(side, rng):
    ink = np.zeros((side, side))
    for ends in rng.integers(side, size=(rng.integers(2, 6), 4)):
        ink[line(ends[0], ends[1], ends[0] if rng.random() < 0.3 else ends[2], ends[3])] = 1
    return ink


def _disc(side, rng):
    y, x = np.indices((side, side)) - (side - 1) / 2
    return 1.0 * (np.hypot(y + 3 * rng.integers(-1, 2), x) < rng.uniform(3, side / 2.2))


def _grating(side, rng):
    """Often in line with the mirrors, and then often the very image of one pattern."""
    y, x = np.indices((side, side))
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
    period = rng.choice([4, 8, 16, rng.uniform(4, 14)])
    return 1.0 * (np.sin((x * np.cos(angle) + y * np.sin(angle) + 0.3) * 2 * np.pi / period) > 0)


def _photograph(side, rng):
    whole = rng.choice(PHOTOGRAPHS)() / 255
    size = rng.integers(100, min(whole.shape))
    top, left = rng.integers(0, np.array(whole.shape) - size + 1)
    return resize(whole[top : top + size, left : left + size], (side, side))


TARGETS = {
    "Letters": _letters,
    "Bars": _bars,
    "Lines": _lines,
    "Disc": _disc,
    "Grating": _grating,
    "Photograph": _photograph,
}


def draw_target(name, seed):
    """A faultless capture: all the Hadamard patterns, or a third of those or of the fringes."""
    rng = np.random.default_rng(seed)
    side, mode = int(rng.choice([16, 32, 32])), rng.choice(["pairs", "differences", "single"])
    some, sequency = {"count": side**2 // 3}, {"family": "hadamard", "order": "sequency"}
    choices = [{"family": "hadamard"}, sequency, sequency | some, {"family": "fourier"} | some]
    setup = codedlight.SinglePixelSetup(
        image={"shape": (side, side)},
        patterns=rng.choice(choices),
        readings={"mode": mode, "unit": rng.choice([None, "photons"])},
    )
    ink = TARGETS[name](side, rng)
    specimen = ink + rng.choice([0, 0.1]) if rng.random() < 0.55 else 1 - rng.uniform(0.5, 1) * ink
    pictures = pictures_of(ForwardModel.from_setup(setup).patterns().numpy(), mode, 1)
    light, truth = light_of(pictures, specimen[None], 10 ** rng.uniform(4.5, 7), mode, Faults())
    return codedlight.Capture(setup, readings_of(light, mode, Faults(), rng)[0], truth[0])
