"""Spectra and lifetimes: channels solved together against alone, on simulated readings."""

from functools import partial

import numpy as np

import codedlight
from benchmarks import spi_dyes as dyes
from benchmarks.specimens import tiles_of
from benchmarks.timing import table, timed

PHOTONS, PATTERNS = 10_000, dyes.coarse_patterns(164)
SPECTRUM = {"names": ["c"], "wavelengths_nm": dyes.WAVELENGTHS_NM.tolist()}
BINS = {"names": ["h"], "bin_ns": dyes.PERIOD_NS / dyes.BINS, "period_ns": dyes.PERIOD_NS}
MIXTURES = {
    "Three fields of nuclei, peaks 70 nm apart": ((500, 570, 640), False, 1.0),
    "The same, 30 nm apart": ((520, 550, 580), False, 1.0),
    "The third dye at 3% of the others": ((500, 570, 640), False, 0.03),
    "Actin as the second dye": ((500, 570, 640), True, 1.0),
}
"""The dyes' peaks, whether one is actin, and the last one's brightness."""
PULSE = (1.2, 0.15)
"""The time and standard deviation of a measured response, in nanoseconds."""
TIMINGS = {
    "Pulse at the first bin": (None, 0.0, 0.0),
    "Measured response": (PULSE, 0.0, 0.0),
    "And 10% dark counts, not stated": (PULSE, 0.1, 0.0),
    "And 3% background in the specimen": (PULSE, 0.0, 0.03),
}
FIELDS, TOLERANCE = 12, 0.07
"""So many spectral images are scored. A lifetime is right within this fraction."""


def instrument(axes=None, **readings):
    return codedlight.SinglePixelSetup(
        image={"shape": (128, 128)},
        patterns={"array": PATTERNS},
        readings={"mode": "pairs", "unit": "photons"} | readings,
        axes=axes or {},
    )


def psnr_db(cube, truth):
    return 10 * np.log10(truth.max() ** 2 / np.square(cube - truth).mean())


def correlation(maps, truth):
    """That of the dye whose map is worst."""
    if len(maps) != len(truth):
        return 0
    return min(np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(maps, truth, strict=True))


def spectra_row(nuclei, actin, mixture, model):
    peaks_nm, has_actin, faintest = mixture
    alone = codedlight.prepare(instrument(), model=model)
    together = codedlight.prepare(instrument(SPECTRUM), model=model)
    spectra, scores, doubted = dyes.emission(peaks_nm), [], 0
    for seed in range(FIELDS):
        rng = np.random.default_rng(seed)
        maps = nuclei[rng.choice(len(nuclei), 3, replace=False)]
        maps[1] = actin[seed % len(actin)] if has_actin else maps[1]
        maps = maps / maps.sum((1, 2), keepdims=True) * np.array([1, 1, faintest])[:, None, None]
        counts, truth = dyes.counted(PATTERNS, np.tensordot(spectra.T, maps, 1), PHOTONS, rng)
        result, seconds = timed(partial(together, counts))
        six = counts[np.sort(np.argsort(-counts.sum(1))[:18])[::3]]
        gains = [psnr_db(each.image, truth) for each in (alone(counts), result)]
        maps = [correlation(result.unmix(given).image, maps) for given in (spectra, None)]
        scores.append([*gains, seconds, timed(partial(alone, six))[1], *maps])
        doubted += bool(result.doubts)
    before, after, seconds, of_six, given, found = np.mean(scores, 0)
    figures = f"{before:.1f}", f"{after:.1f}", f"{after - before:+.1f}"
    return (
        *figures,
        f"{1000 * seconds:.0f} / {1000 * of_six:.0f}",
        f"{given:.2f} / {found:.2f}",
        doubted,
    )


def lifetimes_row(nuclei, timing, model):
    pulse, dark, background = timing
    response = {}
    if pulse is not None:
        counts = np.random.default_rng(0).poisson(1e5 * dyes.decays([1e-3], pulse)[0] + 20)
        response = {"response": counts}
    run, errors, bounds = codedlight.prepare(instrument(BINS, **response), model=model), [], []
    for seed, tile in enumerate(nuclei):
        rng, (labels, regions) = np.random.default_rng(seed), dyes.nuclei_in(tile)
        true_ns = rng.uniform(1, 3.5, labels.max())
        shares = dyes.decays(true_ns, pulse) + background / dyes.BINS
        cube = np.moveaxis(shares[regions - 1], -1, 0) * tile
        counts, truth = dyes.counted(
            PATTERNS, cube, PHOTONS, rng, dark=dark * PHOTONS / 2 / dyes.BINS
        )
        found = run(counts).lifetime_ns
        bound = dyes.lifetime_bounds(PATTERNS, truth.sum(0), regions, true_ns, pulse)
        for at in np.flatnonzero(np.bincount(labels.ravel())[1:] >= dyes.SMALLEST_NUCLEUS_PX):
            known = found[(labels == at + 1) & np.isfinite(found)]
            errors.append(np.median(known) / true_ns[at] - 1 if len(known) else np.nan)
            bounds.append(bound[at])
    misses = np.where(np.isnan(errors), np.inf, np.abs(errors))
    at_best = abs(np.outer(bounds, np.random.default_rng(0).normal(size=1000)))
    return (
        len(errors),
        *(f"{np.mean(each < TOLERANCE):.1%}" for each in (misses, at_best)),
        *(f"{np.median(each):.1%}" for each in (misses, at_best)),
        f"{np.nanmean(errors):+.1%}",
    )


def main(nuclei, actin):
    print(f"""## Spectra and lifetimes

Simulated readings of the test tiles, by a simulator that shares no code with codedlight: the
{len(PATTERNS)} coarsest Walsh patterns at zoom 4, and {PHOTONS:,} photons a pair in all.

Three dyes in 32 channels, in {FIELDS} fields. PSNR in dB is of all the channels at the brightest's
peak. Times are with `prepare`, against six bright channels solved alone. The last but one column is
the worst dye map's correlation with its truth, with given spectra and with found ones.
""")
    header = "Dyes", "Model", "Alone", "Together", "Gain", "ms / ms for six", "Maps", "Doubted"
    table(header, [
        (name, model or "none", *spectra_row(nuclei, actin, mixture, model))
        for name, mixture in MIXTURES.items()
        for model in (None, "nuclei")
    ])  # fmt: skip
    print(f"""Each nucleus has a lifetime from 1 to 3.5 ns, in {dyes.BINS} bins at 80 MHz.
Its score is the median of `lifetime_ns` within it. Nuclei that touch count too, and so do pieces
from {dyes.SMALLEST_NUCLEUS_PX} pixels at the field's edge. The Cramér-Rao bound is for one who
knows every outline and texture, with no dark counts or background.
""")
    header = "Case", "Model", "Nuclei", "Within 7%", "At the bound", "Median error", "At the bound"
    table((*header, "Bias"), [
        (name, model or "none", *lifetimes_row(nuclei, timing, model))
        for at, (name, timing) in enumerate(TIMINGS.items())
        for model in (None, "nuclei")[: 2 if at < 2 else 1]
    ])  # fmt: skip


if __name__ == "__main__":
    main(tiles_of("nuclei"), tiles_of("actin"))
