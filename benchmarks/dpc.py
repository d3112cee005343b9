"""Phase contrast on random half-disc instruments, against an Abbe sum that shares no code with it.

    python -m benchmarks.dpc --seeds 200 260

Each trial has its own objective, camera, source, cells, defocus, uneven light and photon count, and
every second one has its frames shuffled. ``--speed`` times four frames of 2000 × 2000 instead.
"""

import argparse
from time import process_time

import numpy as np
from scipy import fft, ndimage

import codedlight
from benchmarks.fpm_trials import log

SIDE, MARGIN, SOURCE_POINTS = 160, 24, 900
WAVELENGTH_UM = 0.52
ANGLES = ((90, 270, 0, 180),) * 3 + ((0, 120, 240), (0, 180, 60, 240, 120, 300))
INSIDE = np.s_[..., MARGIN:-MARGIN, MARGIN:-MARGIN]
WRONG_SHARE = 0.3
"""An image is wrong if its phase's error is more than this share of the phase, in RMS."""


def cells(random, side):
    """A phase (y, x) of textured domes 1 to 4 rad thick, and each one's y, x and width."""
    (y, x), phase, placed = np.indices((side, side)), np.zeros((side, side)), []
    for _ in range(side // 8):
        width, centre = random.uniform(20, 44), random.uniform(0, side, 2)
        if all(np.hypot(*(centre - other[:2])) > 0.6 * (width + other[2]) + 6 for other in placed):
            placed.append((*centre, width))
            square = ((y - centre[0]) ** 2 + (x - centre[1]) ** 2) * 4 / width**2
            phase += random.uniform(1, 4) * (1 - square).clip(0) ** 1.5
    texture = ndimage.gaussian_filter(random.normal(size=phase.shape), 1.5)
    return phase * (1 + 0.04 * texture / texture.std()), placed


def abbe(field, cycles, angles, inner, defocus_rad):
    """(frames, y, x) under half rings. ``defocus_rad`` is the pupil's phase at its edge."""
    steps = np.arange(SOURCE_POINTS) + 0.5
    spots = np.sqrt(inner**2 + (1 - inner**2) * steps / SOURCE_POINTS) * np.exp(2.399963j * steps)
    lit = np.array([(spots * np.exp(-1j * np.radians(angle))).real > 0 for angle in angles])
    spectrum = fft.fft2(field).astype(np.complex64)
    k = (fft.fftfreq(len(field)) / cycles).astype(np.float32)
    frames = np.zeros((len(angles), *field.shape))
    for spot, own in zip(spots.astype(np.complex64), lit.T, strict=True):
        y, x = (k[:, None] - spot.imag) ** 2, (k - spot.real) ** 2
        pupil = (y + x < 1) * np.exp(-1j * defocus_rad * y) * np.exp(-1j * defocus_rad * x)
        frames[own] += abs(fft.ifft2(spectrum * pupil)) ** 2
    return frames / lit.sum(axis=1)[:, None, None]


def exposed(frames, random, photons):
    """With each frame's own brightness and shading, and shot noise."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in frames.shape[1:]), indexing="ij")
    shapes = np.stack([x, y, x * y / 2, (x * x + y * y) / 2])
    light = np.exp(np.tensordot(random.normal(0, 0.03, (len(frames), 4)), shapes, 1))
    gains = random.uniform(0.8, 1.2, (len(frames), 1, 1))
    return random.poisson(frames * light * gains * photons).astype(np.uint16)


def setup_of(aperture, cycles, angles, inner):
    optics = {
        "wavelength_nm": 1000 * WAVELENGTH_UM,
        "numerical_aperture": aperture,
        "magnification": 50 * aperture,
        "camera_pixel_um": 50 * cycles * WAVELENGTH_UM,
    }
    patterns = {"family": "half-discs", "angles_deg": angles, "inner_na": inner * aperture}
    return codedlight.FpmSetup(optics=optics, patterns=patterns)


def masses(found, truth, placed):
    """Each whole cell's integrated phase over the truth's."""
    (y, x), ratios = np.indices(truth.shape) + MARGIN, []
    for row, column, width in placed:
        distance, radius = np.hypot(y - row, x - column), 0.54 * width + 2
        if min(row, column, SIDE + 2 * MARGIN - max(row, column)) > MARGIN + radius:
            cell, around = distance < radius, (distance >= radius) & (distance < radius + 4)
            ratios.append((found[cell] - np.median(found[around])).sum() / truth[cell].sum())
    return ratios


def trial(seed, quality):
    random = np.random.default_rng(seed)
    aperture, cycles = random.choice([0.1, 0.25, 0.4, 0.65]), random.uniform(0.12, 0.24)
    angles, inner = ANGLES[random.integers(len(ANGLES))], random.choice([0, 0, 0.6, 0.85])
    defocus_rad, photons = float(random.normal(0, 1.2)), 10 ** random.uniform(3, 4.4)
    phase, placed = cells(random, SIDE + 2 * MARGIN)
    field = np.exp((1j - random.choice([0, 0, 0.1])) * phase)
    frames = exposed(abbe(field, cycles, angles, inner, defocus_rad)[INSIDE], random, photons)
    order = random.permutation(len(angles)) if seed % 2 else np.arange(len(angles))
    capture = codedlight.Capture(setup_of(aperture, cycles, angles, inner), frames[order])
    result, truth = codedlight.reconstruct(capture, quality=quality), phase[INSIDE]
    half_turn = ((np.take(angles, order) - angles) % 360 == 180).all()  # No data can show it.
    found = -result.phase if half_turn else result.phase
    error, ratios = (found - truth).std(), masses(found, truth, placed)
    log(f"{seed}: {result.verdict}, {error:.3f} of {truth.std():.2f} rad, {np.round(ratios, 2)}")
    return error, error > WRONG_SHARE * truth.std(), result.verdict == "doubtful", ratios


def speed():
    """The field is a periodic one, repeated. Its output has twice the camera's sampling."""
    random, angles = np.random.default_rng(0), ANGLES[0]
    field = np.exp(1j * np.pad(cells(random, 200)[0] * np.outer(*[np.hanning(200)] * 2), 25))
    frames = exposed(np.tile(abbe(field, 0.31, angles, 0, 0), (1, 8, 8)), random, 5000)
    capture = codedlight.Capture(setup_of(0.1, 0.31, angles, 0), frames)
    codedlight.reconstruct(capture, region=(0, 0, 64, 64))
    for quality in ("best", "fast"):
        began = process_time()
        codedlight.reconstruct(capture, quality=quality)
        print(f"{quality}: {process_time() - began:.1f} s of one core")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(200, 260), help="FIRST STOP")
    parser.add_argument("--quality", default="best")
    parser.add_argument("--speed", action="store_true")
    options = parser.parse_args()
    if options.speed:
        speed()
        return
    errors, wrong, doubted, ratios = zip(
        *(trial(s, options.quality) for s in range(*options.seeds)), strict=True
    )
    wrong, doubted, misses = np.array(wrong), np.array(doubted), abs(np.concatenate(ratios) - 1)
    print(f"Trials: {len(errors)}. Median phase error: {np.median(errors):.3f} rad.")
    print(f"Wrong and not doubted: {(wrong & ~doubted).sum()}.")
    print(f"Right but doubted: {(doubted & ~wrong).sum()}.")
    for share in (0.05, 0.1, 0.2):
        print(f"Of {len(misses)} cells, {np.mean(misses < share):.0%} are within {share:.0%}.")


if __name__ == "__main__":
    main()
