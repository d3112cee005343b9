"""PicoQuant's and Becker & Hickl's files give back the photons that were put in each picture."""

import pickle

import numpy as np
import ptufile
import pytest

import codedlight
from benchmarks.counter_files import PERIOD_S, photons, records, write_ptu, write_sdt
from codedlight import InputError
from codedlight.io.formats import ptu

COUNT, BINS, TICKS = 20, 8, 800
BIN_S = PERIOD_S / BINS
DECAY = 30 * np.exp(-np.arange(BINS) / 4)
BEATS = 500 + TICKS * np.arange(3 * COUNT + 1)
"""When each picture of three frames begins, and the last ends."""
PAUSED = BEATS[:-1] + np.arange(3 * COUNT) // COUNT * TICKS
"""The same, with a pause of just one picture between frames."""
RESTED = BEATS[:-1] + np.arange(3 * COUNT) // COUNT * 300


def drawn(pictures=3 * COUNT, detectors=1):
    random = np.random.default_rng(0)
    return random.poisson(random.uniform(0.5, 1, (pictures, detectors, 1)) * DECAY)


def as_loaded(counts):
    """(pictures, 1, bins) as (frames, bins, readings)."""
    return counts[:, 0].reshape(-1, COUNT, counts.shape[-1]).swapaxes(1, 2)


@pytest.fixture
def load(spi):
    def loaded(file, names="th", axes=(), patterns=(), **readings):
        folder = spi(
            patterns={"family": "random", "count": COUNT // 2} | dict(patterns),
            readings={"file": file.name, "mode": "pairs"} | readings,
            axes={"names": [*names]} | dict(axes),
        )
        return codedlight.load(folder)

    return loaded


@pytest.fixture
def record(tmp_path):
    """Writes a .ptu. ``stray`` has the ticks of photons that belong to no picture."""

    def recorded(counts, markers, starts=BEATS, lengths=TICKS, stray=(), kind="T3", **tags):
        events = photons(counts, starts, lengths, np.random.default_rng(1))
        extra = (np.array(stray, int), *np.zeros((2, len(stray)), int))
        words = records([*map(np.append, events, extra)], markers, kind)
        return write_ptu(tmp_path / "scan.ptu", words, tags.pop("bin_s", BIN_S), kind, **tags)

    return recorded


AROUND = [*range(0, 500, 9), *range(BEATS[-1], BEATS[-1] + 3000, 9)]
SHORT = {"lengths": 600, "stray": BEATS + 700}
RECORDINGS = {
    "plain": ({3: BEATS[:-1]}, {}, None),
    "PicoHarp": ({1: BEATS[:-1]}, {"kind": "PicoHarp"}, None),
    "lit before and after": ({1: BEATS[:-1]}, {"stray": AROUND}, None),
    "closing marker": ({1: BEATS}, {"stray": AROUND}, None),
    "start and stop lines": ({2: BEATS[:-1], 1: BEATS[:-1] + 600}, SHORT, None),
    "a stop comes first": ({2: BEATS[:-1], 1: BEATS - 200}, SHORT, None),
    "stops at the next start": ({2: BEATS[:-1], 1: BEATS[1:]}, {}, None),
    "both edges on one line": ({1: [*BEATS[:-1], *BEATS[:-1] + 600]}, SHORT, None),
    "a line for complements": ({1: BEATS[:-1:2], 2: BEATS[1::2]}, {}, None),
    "another line for pairs": ({1: BEATS[:-1], 2: BEATS[:-1:2]}, {}, None),
    "frame markers": ({1: BEATS[:-1], 4: BEATS[:-1:COUNT] - 3}, {}, None),
    "frame ends": ({1: BEATS[:-1], 4: BEATS[COUNT::COUNT]}, {}, None),
    "last pictures marked": ({1: BEATS[:-1], 4: BEATS[COUNT - 1 :: COUNT]}, {}, None),
    "pauses": ({1: PAUSED}, {"starts": PAUSED, "stray": PAUSED[COUNT::COUNT] - 5}, None),
    "each frame closed": ({1: [*RESTED, *RESTED[19::COUNT] + TICKS]}, {"starts": RESTED}, None),
    "markers end pictures": ({1: BEATS[1:] + TICKS}, {"starts": BEATS + TICKS}, "end its picture"),
    "missed": ({1: np.delete(BEATS, [7, 31, 32])}, {}, "put back after marker 7, 30"),
    "missed between frames": ({1: np.delete(BEATS, 20)}, {}, "put back after marker 20"),
    "missed among pauses": ({1: np.delete(PAUSED, 7)}, {"starts": PAUSED}, "put back"),
    "doubled": ({1: [*BEATS, BEATS[4] + 2, BEATS[9] + 400, BEATS[30] - 30]}, {}, "over: 6, 12, 33"),
    "missed and doubled": ({1: [*np.delete(BEATS[:-1], 7), BEATS[12] + 5]}, {}, "put back"),
    "a trigger first": ({1: [0, *BEATS + 2000]}, {"starts": BEATS + 2000}, "1 picture before"),
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_markers_give_each_photon_to_its_picture(name, record, load):
    markers, options, note = RECORDINGS[name]
    capture = load(record(counts := drawn(), markers, **options))
    np.testing.assert_array_equal(capture.data, as_loaded(counts))
    assert note in " ".join(capture.notes) if note else len(capture.notes) == 1


def test_the_file_gives_its_bins_period_and_timing_and_a_saved_copy_keeps_them(
    record, load, tmp_path
):
    path = record(counts := drawn(COUNT), {1: BEATS[:COUNT]})
    capture = load(path, "h", picture_marker=1, dark_counts_per_s=50)
    axes, table = capture.setup.axes, capture.setup.readings
    assert (axes.bin_ns, axes.period_ns, table.pattern_us) == (12.5 / BINS, 12.5, 10)
    assert (table.unit, table.dark_counts_per_s) == ("photons", 50)
    codedlight.save_capture(capture, tmp_path / "copy")
    copy = codedlight.load(tmp_path / "copy")
    assert copy.setup.axes == axes
    np.testing.assert_array_equal(copy.data, as_loaded(counts)[0])
    found = codedlight.check(capture)
    assert "1 × 20 pictures of 10 µs, begun by markers on line 1" in found.facts["Recording"]
    assert not found.warnings


def test_chunks_and_blocks_of_a_long_file_join_up(record, load, monkeypatch):
    monkeypatch.setattr(ptu, "CHUNK_RECORDS", 700)
    monkeypatch.setattr("codedlight.singlepixel.files.photons.counting.BUFFER_BYTES", 1)
    data = load(record(counts := drawn(), {1: BEATS})).data
    np.testing.assert_array_equal(data[2, 3], as_loaded(counts)[2, 3])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(data)), as_loaded(counts))


def test_partial_frames_are_left_out(record, load):
    counts = drawn()
    late = load(record(counts, {1: BEATS[5:55], 2: BEATS[[20, 40]]}))
    np.testing.assert_array_equal(late.data, as_loaded(counts)[1:2])
    assert "15 pictures before" in late.notes[1]
    stopped = load(record(counts, {1: BEATS[:-1]}, lengths=[TICKS] * 59 + [TICKS // 3]))
    np.testing.assert_array_equal(stopped.data, as_loaded(counts)[:2])
    skipped = load(record(counts, {1: BEATS[5:47]}), skip_markers=15)
    np.testing.assert_array_equal(skipped.data, as_loaded(counts)[1:2])


def test_unequal_pictures_are_counted_for_the_same_time(tmp_path, load):
    starts = np.cumsum([0, *np.random.default_rng(2).integers(700, 900, COUNT)])
    steady = np.arange(starts[-1])
    words = records((steady, 0 * steady, 0 * steady), {1: starts})
    path = write_ptu(tmp_path / "a.ptu", words, BIN_S)
    np.testing.assert_array_equal(load(path, "").data, np.diff(starts).min())
    np.testing.assert_array_equal(load(path, "", pattern_us=5).data, 400)


@pytest.mark.parametrize(
    ("markers", "keys", "words"),
    [
        ({}, {}, "no markers"),
        ({1: BEATS[1:-1]}, {}, "skip_markers = 0"),
        ({1: BEATS[:50]}, {"names": "h"}, 'add "t"'),
        ({1: BEATS[:20:2]}, {}, "pictures_per_marker = 2"),
        ({1: BEATS[:-1], 2: BEATS[[0, 20, 37]]}, {}, "17 pictures before frame marker 3"),
        ({1: BEATS[:-1], 2: BEATS[::20]}, {"patterns": {"count": 40}}, "per_frame = 10"),
        ({1: [*BEATS[:9], *BEATS[10:50] + 300]}, {}, "marker 10 comes late"),
        ({1: BEATS}, {"picture_marker": 2}, "no marker on line 2, but 61 on line 1"),
        ({1: BEATS}, {"axes": {"bin_ns": 1}}, "bins are 1.5625 ns wide"),
        ({1: BEATS}, {"detectors": 3}, "only detectors 0"),
        ({1: BEATS[5:], 2: BEATS[20::20]}, {"patterns": {"count": 30, "per_frame": 10}}, "set 0"),
    ],
)
def test_what_could_mean_two_things_is_refused_with_its_remedy(markers, keys, words, record, load):
    with pytest.raises(InputError, match=words) as error:
        load(record(drawn(), markers), **keys)
    assert error.value.file.name == "scan.ptu"


def test_a_marker_may_begin_a_pair_or_a_whole_frame(record, load):
    counts = drawn()
    for each in (2, COUNT):
        capture = load(record(counts, {1: BEATS[:-1:each]}), pictures_per_marker=each)
        np.testing.assert_array_equal(capture.data, as_loaded(counts))


def test_detectors_are_channels_or_are_summed(record, load):
    counts = drawn(COUNT, 3) * [[1], [0], [1]]
    path, apart = record(counts, {1: BEATS[:COUNT]}), counts.transpose(1, 2, 0)
    np.testing.assert_array_equal(load(path, "hc").data, apart[::2].swapaxes(0, 1))
    np.testing.assert_array_equal(load(path, "h", detectors=2).data, apart[2])
    summed = load(path, "")
    np.testing.assert_array_equal(summed.data, apart.sum((0, 1)))
    assert "detectors 0, 2 were added" in summed.notes[1]


def test_t2_records_give_intensity_without_the_lasers_own_pulses(tmp_path, load):
    events = photons(counts := drawn(COUNT), BEATS, TICKS, np.random.default_rng(1))
    words = np.insert(records(events, {1: BEATS[:COUNT]}, "T2"), 1, 1 << 31 | 500)
    path = write_ptu(tmp_path / "a.ptu", words, 0.0, "T2")
    np.testing.assert_array_equal(load(path, "").data, counts.sum((1, 2)))
    with pytest.raises(InputError, match="T2 mode"):
        load(path, "h")


@pytest.mark.parametrize("shape", [(3, 4, 5), (1, 3, 20), (1, 1, 60), (60, 1, 1), (12, 1, 5)])
def test_the_pixels_of_an_image_are_pictures(shape, tmp_path, load):
    image = (counts := drawn()).astype(np.uint16).reshape(*shape, 1, BINS)
    ptufile.imwrite(tmp_path / "a.ptu", image, PERIOD_S, BIN_S)
    capture = load(tmp_path / "a.ptu")
    np.testing.assert_array_equal(capture.data, as_loaded(counts))
    assert len(capture.notes) == 1


def test_the_lines_of_an_image_are_pictures_if_only_they_fit(tmp_path, load):
    image = drawn().astype(np.uint16).reshape(1, COUNT, 3, 1, BINS)
    ptufile.imwrite(tmp_path / "a.ptu", image, PERIOD_S, BIN_S)
    np.testing.assert_array_equal(load(tmp_path / "a.ptu", "h").data, image.sum((0, 2, 3)).T)


@pytest.mark.parametrize("suffix", [".ptu", ".sdt"])
def test_fine_bins_are_joined_evenly_and_the_response_with_them(suffix, record, load, tmp_path):
    def write(counts, name):
        if suffix == ".sdt":
            return write_sdt(tmp_path / name, [counts[:, 0]], 25e-12, sync_hz=80e6)
        return record(counts, {1: BEATS[:COUNT]}, bin_s=25e-12).rename(tmp_path / name)

    flash = np.zeros((1, 1, 500), int)
    flash[..., 45:55] = 7
    write(flash, f"irf{suffix}")
    path = write(np.ones((COUNT, 1, 500), int), f"flat{suffix}")
    capture = load(path, "h", response=f"irf{suffix}")
    assert (capture.setup.axes.bin_ns, capture.setup.axes.period_ns) == (0.25, 12.5)
    np.testing.assert_array_equal(capture.data, np.full((50, COUNT), 10))
    np.testing.assert_array_equal(
        capture.setup.readings.response_array, np.bincount([4, 5] * 35, minlength=50)
    )
    np.save(tmp_path / "irf.npy", flash)
    uneven = load(path, "h", {"bin_ns": 12.5 / 32}, response="irf.npy")
    assert uneven.setup.readings.response_array.shape == (32,)
    # Whole raw bins would give 15 or 16.
    np.testing.assert_allclose(uneven.data[:].mean(1), 500 / 32, atol=0.35)
    assert uneven.data[:].sum() == 500 * COUNT


def test_a_divided_sync_is_folded_into_the_stated_period(record, load):
    capture = load(record(counts := drawn(), {1: BEATS}), axes={"period_ns": 6.25})
    np.testing.assert_array_equal(capture.data, as_loaded(counts[..., :4] + counts[..., 4:]))


@pytest.mark.parametrize(
    ("shape", "options"),
    [((60,), {}), ((1, 60), {"increment": 5}), ((3, 20), {}), ((3, 4, 5), {"compressed": True})],
)
def test_decay_curves_are_pictures_in_the_order_saved(shape, options, tmp_path, load):
    blocks = (counts := drawn()).reshape(*shape, BINS)
    capture = load(write_sdt(tmp_path / "a.sdt", blocks, BIN_S, **options))
    np.testing.assert_array_equal(capture.data, as_loaded(counts))
    assert capture.setup.axes.bin_ns == 12.5 / BINS


def test_decay_curves_of_several_detectors_and_unused_ones(tmp_path, load):
    counts, path = drawn(COUNT, 2), tmp_path / "a.sdt"
    by_detector = counts.swapaxes(0, 1)
    padded = np.pad(by_detector, [(0, 0), (0, 12), (0, 0)])
    for blocks, modules in [
        (counts, None),
        (counts[None], None),
        (padded, None),
        ([counts, counts.sum((0, 1))], None),
        (by_detector, [0, 1]),
    ]:
        capture = load(write_sdt(path, blocks, BIN_S, modules), "ch")
        np.testing.assert_array_equal(capture.data, counts.transpose(1, 2, 0))
    with pytest.raises(InputError, match="1 × 19 decay curves"):
        load(write_sdt(path, [counts[1:, 0]], BIN_S))


def test_a_folder_may_have_a_file_for_each_picture(tmp_path, load):
    (folder := tmp_path / "scan").mkdir()
    for number, curve in enumerate(counts := drawn(COUNT)):
        write_sdt(folder / f"cycle{number}.sdt", curve, BIN_S)
    np.testing.assert_array_equal(load(folder, "h").data, as_loaded(counts)[0])
    (folder / "cycle7.sdt").unlink()
    with pytest.raises(InputError, match="lack number 7"):
        load(folder, "h")


@pytest.mark.parametrize(("last", "bins"), [(1, BINS), (500, 5)])
def test_empty_bins_are_kept_only_if_the_decay_fades_into_them(last, bins, record, load):
    counts = drawn(COUNT) * (np.arange(BINS) < 4)
    counts[0, 0, 4] = last
    assert load(record(counts, {1: BEATS[:COUNT]}), "h").data.shape == (bins, COUNT)


def test_truncated_files_are_refused(record, load, tmp_path):
    for path in (record(drawn(), {1: BEATS}), write_sdt(tmp_path / "a.sdt", drawn(), BIN_S)):
        whole = path.read_bytes()
        for size in (0, 30, len(whole) - 8):
            path.write_bytes(whole[:size])
            with pytest.raises(InputError, match="truncated"):
                load(path)


def test_init_drafts_a_recording_with_its_response_and_cycling_patterns(record, tmp_path):
    record(drawn(1), {}).rename(tmp_path / "IRF.ptu")
    record(counts := drawn(), {1: BEATS, 2: BEATS[::COUNT]})
    np.save(tmp_path / "patterns.npy", np.random.default_rng(0).choice([-1, 1], (40, 8, 8)))
    assert not codedlight.init(tmp_path).missing
    capture = codedlight.load(tmp_path)
    assert (capture.axis_names, capture.setup.cycle) == (("t", "h"), 4)
    assert capture.setup.readings.response == "IRF.ptu"
    np.testing.assert_array_equal(capture.data, as_loaded(counts))
