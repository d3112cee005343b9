"""What cycling patterns and their neighbours gain in movies and stacks, and what events keep."""

import time
from functools import cache, partial

import numpy as np

import codedlight
from benchmarks import movies
from benchmarks.specimens import SIDE_PX, tiles_of
from benchmarks.timing import table
from codedlight.core.metrics import psnr_db
from codedlight.core.settings import Settings

PHOTONS, CYCLE, TILES, EVENT_FRAME = 3000, 9, 10, 17
INSTRUMENT = codedlight.SinglePixelSetup(image={"shape": (SIDE_PX, SIDE_PX)})


@cache
def designed(model, count, cycle):
    return codedlight.design(INSTRUMENT, count=count, cycle=cycle, model=model)


def read(setup, series, seed):
    """Poisson counts of each pair, from the stored patterns alone, and the truth in their units."""
    truth = series * PHOTONS / series.sum((1, 2), keepdims=True)
    sets = setup.patterns.array.reshape(setup.cycle, setup.pattern_count, -1) > 0
    rows, zoom = setup.pattern_shape[0], setup.zoom
    cells = truth.reshape(len(truth), rows, zoom, -1, zoom).sum((2, 4)).reshape(len(truth), -1)
    on = np.array([sets[t % setup.cycle] @ frame for t, frame in enumerate(cells)])
    light = np.stack([on, PHOTONS - on], -1).reshape(len(truth), -1).clip(0)
    setup = setup.replace(readings={"mode": "pairs", "unit": "photons"})
    return codedlight.Capture(setup, np.random.default_rng(seed).poisson(light), truth)


def moving(name, motion):
    tiles, rng = tiles_of(name), np.random.default_rng(1)
    return [motion(tile, rng=rng) for tile in tiles[:: len(tiles) // TILES][:TILES]]


def gains(series, model, count=60, fixed_count=60):
    """The figures of one row, as means over the ``series``."""
    figures = []
    for seed, frames in enumerate(series):
        fixed = read(designed(model, fixed_count, 1), frames, seed)
        capture = read(designed(model, count, CYCLE), frames, seed)
        truth, setup = capture.truth, capture.setup
        result = codedlight.reconstruct(capture, model=model, intervals=True)
        live = setup.microscope.live_solver(setup, Settings(model=model, quality="fast"))
        images = (
            codedlight.reconstruct(fixed, model=model).image,
            result.image,
            codedlight.reconstruct(capture, model=model, quality="fast").image,
            live(capture.data, np.arange(len(truth))),
            codedlight.reconstruct(capture, model=model, neighbours=0).image,
            codedlight.reconstruct(capture).image,
            codedlight.reconstruct(fixed).image,
        )
        base, *others, plain, plain_base = (psnr_db(image, truth).mean() for image in images)
        is_lit = truth > 0.1 * truth.max((1, 2), keepdims=True)
        covered = (abs(result.image - truth) <= result.interval.image)[is_lit].mean()
        doubted = (result.frame_verdicts != "fits").mean()
        figures.append([base, *np.subtract(others, base), plain - plain_base, covered, doubted])
    base, *decibels, covered, doubted = np.mean(figures, 0)
    return f"{base:.2f}", *(f"{gain:+.2f}" for gain in decibels), f"{covered:.0%}", f"{doubted:.1%}"


def event(radius_px, motion):
    """The contrast that a bead has in its own frame, there when alone, and in the next at worst."""
    rng, figures = np.random.default_rng(2), []
    for seed, frames in enumerate(moving("nuclei", motion)):
        bead, with_bead = movies.bead(frames[EVENT_FRAME], radius_px, rng), frames.copy()
        with_bead[EVENT_FRAME] += bead
        capture, inside = (
            read(designed("nuclei", 60, CYCLE), with_bead, seed),
            bead > bead.max() / 2,
        )
        shared, alone = (
            codedlight.reconstruct(capture, model="nuclei", neighbours=n).image for n in (None, 0)
        )
        scale = with_bead.sum((1, 2), keepdims=True) / PHOTONS
        shares = [
            (one * scale - frames)[:, inside].mean(1) / bead[inside].mean()
            for one in (shared, alone)
        ]
        figures.append([shares[0][EVENT_FRAME], shares[1][EVENT_FRAME], shares[0][EVENT_FRAME + 1]])
    own, alone, following = np.transpose(figures)
    return (
        f"{own.mean():.0%}",
        f"{alone.mean():.0%}",
        f"{following.mean():.0%}",
        f"{following.max():.0%}",
    )


def seconds(frames, **options):
    series = movies.crawling(tiles_of("nuclei")[0], 0.5, np.random.default_rng(0), frames)
    capture = read(designed("nuclei", 60, CYCLE), series, 0)
    start = time.perf_counter()
    codedlight.reconstruct(capture, model="nuclei", **options)
    return f"{time.perf_counter() - start:.2f}"


def main():
    print("## Single-pixel movies and stacks\n")
    print(
        f"Simulated readings at {PHOTONS:,} photons a pair, of {TILES} test tiles set in motion "
        f"for {movies.FRAMES} frames, and of two real series. 60 patterns a frame in {CYCLE} sets, "
        "from `design`, are compared with the model's own best 60, fixed and with each frame "
        "alone. All frames count, the first and last too. The stack has 82 patterns a plane "
        "against 164. In a crawl, places 40 px apart move independently. Coverage is that of the "
        "90% intervals, over the pixels above a tenth of the peak. The stack's doubts and its "
        "low coverage are the model's, which meets another laboratory's nuclei there, and fixed "
        "patterns get them too.\n"
    )
    drift, crawl = (
        lambda px, f=f: partial(f, speed_px=px) for f in (movies.drifting, movies.crawling)
    )
    cases = [
        ("Nuclei, still", "+4.0", moving("nuclei", drift(0)), "nuclei"),
        ("Drift, 0.25 px a frame", "+3.5", moving("nuclei", drift(0.25)), "nuclei"),
        ("Drift, 1 px", "+2.0", moving("nuclei", drift(1)), "nuclei"),
        ("Crawl, 0.25 px", "+3.5", moving("nuclei", crawl(0.25)), "nuclei"),
        ("Crawl, 1 px", "+2.0", moving("nuclei", crawl(1)), "nuclei"),
        ("Crawl, 4 px", "", moving("nuclei", crawl(4)), "nuclei"),
        (
            "Unrelated tiles",
            "",
            tiles_of("nuclei")[:144].reshape(4, 36, SIDE_PX, SIDE_PX),
            "nuclei",
        ),
        ("Actin, still", "+3.0", moving("actin", drift(0)), "actin"),
        ("`nuclei_timelapse`", "", movies.real("test/nuclei_timelapse").repeat(3, 0), "nuclei"),
        ("`nuclei_zstack`", "0.0", movies.real("test/nuclei_zstack"), "nuclei", 82, 164),
    ]
    header = [
        "Specimen",
        "Target",
        "Fixed, dB",
        "`best`",
        "`fast`",
        "Live view",
        "`--neighbours 0`",
    ]
    header += ["No model in either", "Coverage", "Frames not `fits`"]
    table(header, ([name, target, *gains(*case)] for name, target, *case in cases))
    print(
        "A bead as bright as the tile's peak is there for one frame. These are shares of its true "
        "contrast, and the target for the next frame is at most 15%.\n"
    )
    table(
        [
            "Bead's width",
            "Specimen",
            "Its frame",
            "That frame alone",
            "Next frame",
            "Next, at worst",
        ],
        (
            [f"{2 * radius} px", name, *event(radius, motion)]
            for radius in (4, 6, 12)
            for name, motion in (("Still", drift(0)), ("Crawl, 1 px", crawl(1)))
        ),
    )
    print("Seconds for `reconstruct` with the model, from the readings in memory.\n")
    options = {}, {"quality": "fast"}, {"neighbours": 4}, {"neighbours": 0}
    table(
        ["Frames", "`best`", "`fast`", "`--neighbours 4`", "`--neighbours 0`"],
        ([frames, *(seconds(frames, **each) for each in options)] for frames in (36, 768)),
    )


if __name__ == "__main__":
    main()
