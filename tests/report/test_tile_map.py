"""The report's map of tiles, and the unwrapped phase in its pictures."""

import base64
import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import codedlight
from codedlight.core.layout import Layout
from codedlight.core.remarks import Remarks
from codedlight.fpm.diagnostics import tile_report
from codedlight.fpm.physics.sampling import Window, upsampling
from codedlight.fpm.specimens import cells
from codedlight.io.preview import panels
from codedlight.io.result import Result
from codedlight.report.page import write_report
from codedlight.report.parts import scale_bar

FIELD = Window(0, 0, 100, 280)
WINDOWS = [[left, top, 100, 60] for top in (0, 40) for left in (0, 90, 180)]
PASSED, UNTESTED = (0.1, 0.01, None), (None, None, None)
UNPREDICTED, UNFITTED, SPLIT = (0.95, 0.01, "prediction"), (0.5, 0.01, "fit"), (0.1, 0.4, "halves")


def tile_map(*tiles, windows=WINDOWS):
    keys = "prediction_error", "disagreement_rad", "fault"
    return {"windows": windows, **dict(zip(keys, zip(*tiles, strict=True), strict=True))}


def result_with(*maps, doubts=()):
    """A blank image, in as many colours as there are maps."""
    layout = Layout(FIELD.shape, (), is_complex=True)
    if len(maps) > 1:
        colours = ("630 nm", "470 nm")
        layout = replace(layout, shape=(2, *FIELD.shape), axes=("c",), colours=colours)
    remarks = Remarks(details={"fit": [{"tile_map": own} for own in maps]}, doubts=doubts)
    return Result(np.ones(layout.shape, np.complex64), layout, remarks.record())


def sections(result):
    return tile_report.sections(result, FIELD, scale_bar(FIELD.width, 1.0))


def test_tiles_meet_in_the_middle_of_their_overlaps():
    tiles = tile_report.mapped_tiles([tile_map(*[PASSED] * 6)], FIELD)
    assert [(tile.window.left, tile.window.width) for tile in tiles[:3]] == [
        (0, 95),
        (95, 90),
        (185, 95),
    ]
    assert {(tile.window.top, tile.window.height) for tile in tiles} == {(0, 50), (50, 50)}


def test_a_region_shows_only_its_own_parts_of_the_tiles():
    whole = tile_map(*[PASSED] * 5, UNPREDICTED)
    tiles = tile_report.mapped_tiles([whole], Window(top=55, left=150, height=20, width=60))
    assert [(tile.name, tile.window, tile.doubted) for tile in tiles] == [
        ("row 1, column 1", Window(55, 150, 20, 35), False),
        ("row 1, column 2", Window(55, 185, 20, 25), True),
    ]


def test_each_outcome_is_drawn_in_its_own_colour_at_its_tiles_place():
    (section,) = sections(
        result_with(tile_map(PASSED, SPLIT, UNPREDICTED, UNFITTED, UNTESTED, PASSED))
    )
    for panel in section.rows[0][1]:
        png = base64.b64decode(panel.source.partition(",")[2])
        picture = (
            Image.open(io.BytesIO(png)).convert("RGB").resize((280, 100), Image.Resampling.BOX)
        )
        middles = [
            np.asarray(picture)[y : y + 15, x : x + 40] for y in (30, 80) for x in (30, 120, 210)
        ]
        red, green, blue = np.mean(middles, axis=(1, 2)).T
        assert (blue[[0, 5]] == 0).all()  # The black image shows through.
        assert (red[[2, 3]] > 4 * green[[2, 3]]).all()
        assert red[1] > 1.5 * green[1] > 15 * blue[1]
        assert blue[4] > red[4] > 10


def test_the_words_count_the_tiles_and_give_each_doubt_its_place_and_reason():
    (section,) = sections(
        result_with(tile_map(PASSED, SPLIT, UNPREDICTED, UNFITTED, UNTESTED, PASSED))
    )
    assert section.finding == "The image was solved in 6 tiles: 3 in doubt, 2 passed, 1 untested."
    assert len(section.table) == 3
    assert "only 5%" in section.table["Row 1, column 3, region 185,0,95,50"]
    assert "by 0.8 rad" in section.table["Row 1, column 2, region 95,0,90,50"]
    assert "does not reproduce" in section.table["Row 2, column 1, region 0,50,95,50"]
    assert [line.split()[0] for line in section.lines] == ["Red,", "Orange,", "Green:", "Grey:"]


def test_a_tile_is_doubted_if_one_colour_is_and_that_colour_is_named():
    red, blue = tile_map(*[PASSED] * 6), tile_map(UNPREDICTED, *[UNTESTED] * 5)
    (section,) = sections(result_with(red, blue))
    assert "1 in doubt, 5 passed" in section.finding
    (reason,) = section.table.values()
    assert reason.startswith("At 470 nm.")


@pytest.mark.parametrize(("tile", "fate"), [(PASSED, "passed"), (SPLIT, "is in doubt")])
def test_a_single_tile_is_called_the_image(tile, fate):
    (section,) = sections(result_with(tile_map(tile, windows=[[0, 0, 280, 100]])))
    assert section.finding == f"The image is a single tile, which {fate}."
    assert list(section.table) == ["The whole image"] * (tile is SPLIT)


def test_tiles_that_pass_do_not_lift_the_verdicts_doubt():
    (section,) = sections(result_with(tile_map(*[PASSED] * 6), doubts=("The scale is wrong.",)))
    assert "may affect a tile that passed" in section.finding


def test_a_large_field_lists_its_worst_tiles_and_counts_the_rest():
    windows = [[14 * column, 10 * row, 14, 10] for row in range(10) for column in range(20)]
    tiles = [(0.8 + number / 1000, None, "prediction") for number in range(200)]
    (section,) = sections(result_with(tile_map(*tiles, windows=windows)))
    first, *_, last = section.table
    assert (first.split(", region")[0], last) == ("Row 10, column 20", "188 more")


@pytest.mark.parametrize("stored", [None, tile_map(*[UNTESTED] * 6)], ids=["old", "untested"])
def test_there_is_no_map_without_a_tested_tile(stored):
    assert sections(result_with(stored)) == []


def test_a_picture_of_the_whole_field_shows_a_ramp_of_two_turns_without_a_jump():
    ramp = np.broadcast_to(np.linspace(0, 4 * np.pi, 280, dtype=np.float32), FIELD.shape)
    result = replace(result_with(None), image=np.exp(1j * ramp), stored_phase=ramp)
    caption, levels = list(panels(result).items())[1]
    assert caption == "phase, 0.00 to 12.57 rad"
    np.testing.assert_allclose(levels[0], np.linspace(0, 255, 280), atol=1)


def test_a_saved_results_report_doubts_the_part_whose_frames_are_shuffled(tmp_path):
    setup = codedlight.FpmSetup(
        optics={
            "wavelength_nm": 520,
            "numerical_aperture": 0.1,
            "magnification": 4,
            "camera_pixel_um": 6.5,
        },
        leds={"layout": "grid", "shape": (5, 5), "pitch_mm": 5, "distance_mm": 90},
    )
    zoom = upsampling(setup)
    frames = codedlight.simulate(setup, cells((48 * zoom, 260 * zoom), 1.625 / zoom)).data.copy()
    frames[..., 150:] = np.random.default_rng(0).permutation(frames[..., 150:])
    capture, saved = codedlight.Capture(setup, frames), tmp_path / "half.ome.tif"
    codedlight.reconstruct(capture, quality="fast", calibrate=False, out=saved)
    write_report(capture, codedlight.open_result(saved), tmp_path / "half.html")
    page = (tmp_path / "half.html").read_text("utf-8")
    assert "2 tiles: 1 in doubt, 1 passed" in page
    assert "Row 1, column 2, region 130,0,130,48" in page
    assert page.index('id="where-to-trust-it"') < page.index('id="image"')
