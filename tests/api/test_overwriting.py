"""For every verb: ``--overwrite`` replaces what codedlight wrote as that output, and no more."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import codedlight
from codedlight import InputError
from codedlight.io.outputs import manifest

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format1"
SETUP = """kind = "single-pixel"
[image]
shape = [16, 16]
[patterns]
family = "hadamard"
order = "sequency"
count = 32
[readings]
mode = "pairs"
[hardware.virtual]
real_time = false
"""
TRAIN = "train spi --images images --steps 1 --start none --width 8"
COMMANDS = {
    "tiff": "reconstruct scan -o out/a.ome.tif --report out/a.html",
    "zarr": "reconstruct scan -o out/a.ome.zarr",
    "batch": "reconstruct scan fpm -o out --quality fast",
    "png": "check scan -o out/a.png",
    "svg": "check scan -o out/a.svg",
    "pdf": "check scan -o out/a.pdf",
    "calibrate": "calibrate fpm -o out",
    "design": "design spi --count 2 -o out --bitmaps 32x32",
    "simulate": "simulate spi images -o out",
    "evaluate": "evaluate scan -o out --method linear",
    "acquire": "acquire spi -o out --frames 2 --z-planes 2 --z-step 1",
    "train": f"{TRAIN} -o out/m",
}


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    """Runs a command line among an instrument ``spi``, its ``scan``, ``images`` and ``fpm``."""
    monkeypatch.chdir(tmp_path)
    for name in ("spi", "images"):
        Path(name).mkdir()
    Path("spi/setup.toml").write_text(SETUP)
    y, x = np.mgrid[:32, :32]
    for number in range(3):
        tifffile.imwrite(f"images/{number}.tif", np.float32(2 + np.sin(x / 3 + number) + y / 30))
    assert cli("simulate", "spi", "images", "-o", "scan", "--photons", 3000).code == 0
    shutil.copytree(FORMAT_1 / "fpm", "fpm")
    return lambda line: cli(*line.split())


def refused(run, line):
    """The message of a command that must be refused, and leave every file as it was."""
    before, done = snapshot("."), run(f"{line} --overwrite")
    assert done.code == 2
    assert snapshot(".") == before
    return done.err


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_verb_replaces_its_own_output_but_no_file_put_in_its_place(run, command):
    assert run(command).code == 0
    assert "Pass --" in run(command).err
    Path("out").rename("moved")
    shutil.copytree("moved", "out", copy_function=shutil.copyfile)
    Path("out/notes.txt").write_text("mine")
    outputs = [path for path in Path("moved").iterdir() if path.name != manifest.NAME]
    assert run(f"{command} --overwrite").code == 0
    assert Path("out/notes.txt").read_text() == "mine"
    for output in (Path("out") / path.name for path in outputs):
        output.rename("aside")
        output.write_text("mine")
        assert output.name in refused(run, command)
        output.unlink()
        Path("aside").rename(output)


def test_no_folder_of_outputs_replaces_one_of_another_kind(run):
    verbs = ["design", "simulate", "acquire"]
    for first in verbs:
        assert run(COMMANDS[first]).code == 0
        for second in set(verbs) - {first}:
            assert "belongs to" in refused(run, COMMANDS[second])
        shutil.rmtree("out")


def test_a_simulation_never_replaces_measured_readings(run):
    scan = codedlight.load("scan")
    measured = codedlight.Capture(scan.setup.replace(origin=None), np.asarray(scan.data))
    codedlight.save_capture(measured, "out")
    assert "measured capture" in refused(run, COMMANDS["simulate"])
    with pytest.raises(InputError, match="measured capture"):
        codedlight.save_capture(scan, "out", overwrite=True)
    np.save("scan/readings.npy", np.asarray(scan.data) + 1)  # A simulation used as a template.
    assert "changed after" in refused(run, "simulate spi images -o scan")


def test_a_prepared_solver_never_writes_over_frames(run):
    capture, before = codedlight.load("fpm"), snapshot(".")
    solve = codedlight.prepare(capture.setup, quality="fast")
    for data in (capture, capture.data, np.asarray(capture.data)):
        with pytest.raises(InputError, match=r"frames\.tif"):
            solve(data, out="fpm/frames.tif", overwrite=True)
        with pytest.raises(InputError, match=r"frames\.tif"):
            solve(data).save("fpm/frames.tif", overwrite=True)
    assert snapshot(".") == before


def test_a_result_that_serves_as_the_truth_is_an_input(run):
    assert run("reconstruct scan -o best.ome.tif").code == 0
    setup = Path("scan/setup.toml")
    setup.write_text(setup.read_text().replace("truth.tif", "../best.ome.tif"))
    assert "an input" in refused(run, "reconstruct scan -o best.ome.tif")
    capture = codedlight.load("scan")
    with pytest.raises(InputError, match="an input"):
        codedlight.prepare(capture.setup)(capture, out="best.ome.tif", overwrite=True)


def test_an_acquisition_keeps_what_the_user_put_beside_it(run):
    assert run(COMMANDS["acquire"]).code == 0
    own = [Path("out", name) for name in ("dark.tif", "flat.tif", "truth.tif", "readings.csv")]
    for path in own:
        path.write_text("mine")
    assert run("acquire spi -o out --overwrite").code == 0
    assert all(path.read_text() == "mine" for path in own)
    assert codedlight.load("out").data.shape == (64,)
    assert not Path("out/readings").exists()


def test_an_acquisition_does_not_write_its_dark_frame_over_the_users(run):
    setup = codedlight.load_setup("fpm")
    for name, dark_frames in (("without", 0), ("with", 1)):
        camera, virtual = (
            {"dark_frames": dark_frames},
            {"frame_shape": (16, 16), "real_time": False},
        )
        codedlight.save_setup(setup.replace(hardware={"camera": camera, "virtual": virtual}), name)
    assert run("acquire without -o out").code == 0
    Path("out/dark.tif").write_text("mine")
    assert "dark.tif" in refused(run, "acquire with -o out")
    assert run("acquire without -o out --overwrite").code == 0
    assert Path("out/dark.tif").read_text() == "mine"
    Path("out/frames/f0099.tif").write_text("mine")
    assert "f0099.tif" in refused(run, "acquire without -o out")


def test_camera_images_are_not_replaced_by_a_result(run):
    assert run("acquire spi -o out --mode wide-field").code == 0
    assert "an acquisition" in refused(run, "reconstruct scan -o out/wide-field.ome.tif")
    assert run("acquire spi -o out --mode wide-field --overwrite").code == 0


def test_a_result_that_was_added_to_is_kept(run):
    for command in (COMMANDS["zarr"], COMMANDS["tiff"]):
        assert run(command).code == 0
    Path("out/a.ome.zarr/.DS_Store").write_text("litter")
    assert run(COMMANDS["zarr"] + " --overwrite").code == 0
    zarr.create_array("out/a.ome.zarr/labels/cells/0", data=np.ones((4, 4), np.uint8))
    assert "labels/" in refused(run, COMMANDS["zarr"])
    tifffile.imwrite("out/a.ome.tif", np.ones((4, 4), np.uint8), append="force")
    assert "added to" in refused(run, COMMANDS["tiff"])


def test_training_never_replaces_the_model_that_it_starts_from(run):
    assert run(COMMANDS["train"]).code == 0
    again = COMMANDS["train"].replace("--start none --width 8", "--start out/m")
    assert "an input" in refused(run, again)
    assert "an input" in refused(run, f"{again} --resume")
    Path("out/m.fusion.checkpoint").write_text("mine")
    assert "fusion" in refused(run, COMMANDS["train"])


def test_resuming_replaces_only_the_model_of_that_training(run):
    assert run(COMMANDS["train"]).code == 0
    longer = COMMANDS["train"].replace("--steps 1", "--steps 2") + " --resume"
    assert run(longer).code == 0
    assert run(f"{TRAIN} --seed 5 -o better").code == 0
    Path("better").replace("out/m")
    before = snapshot(".")
    assert "not from the training" in run(longer).err
    assert snapshot(".") == before


@pytest.mark.parametrize("ending", ["tif", "zarr"])
def test_old_intervals_go_with_their_result_and_others_stay(run, ending):
    command, spread = f"reconstruct scan -o a.ome.{ending}", Path(f"a.interval.ome.{ending}")
    assert run(f"{command} --model cells --intervals").code in (0, 3)
    assert spread.exists()
    assert run(f"{command} --overwrite").code == 0
    assert not spread.exists()
    assert run(f"reconstruct scan -o {spread} --method linear").code == 0
    assert run(f"{command} --overwrite").code == 0
    assert spread.exists()


def test_a_run_stopped_during_its_report_can_be_repeated(run):
    def stop(stage, *_):
        if stage == "report":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        codedlight.reconstruct("scan", out="out/a.ome.tif", report="out/a.html", progress=stop)
    assert not Path("out").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such names")
def test_init_asks_for_a_name_that_a_setup_can_hold(run):
    Path("old").mkdir()
    shutil.copy("scan/readings.npy", b"old/5\xb5m.npy")
    assert "Rename it" in refused(run, "init old")


def test_init_replaces_its_draft_only_until_it_is_filled_in(run):
    assert "no record" in refused(run, "init fpm")
    Path("fpm/setup.toml").unlink()
    assert run("init fpm").code == 0
    assert run("init fpm --overwrite").code == 0
    with Path("fpm/setup.toml").open("a") as file:
        file.write("# Measured on Tuesday.\n")
    assert "changed after" in refused(run, "init fpm")


@pytest.mark.parametrize("name", ["fpm.ome.tif", "fpm.ome.zarr"])
def test_a_result_of_the_first_release_can_be_replaced_with_its_preview(run, name):
    (shutil.copytree if name.endswith("zarr") else shutil.copyfile)(FORMAT_1 / name, name)
    preview = Path(name.replace(".ome", "").replace(".tif", "") + ".preview.png")
    Image.new("RGB", (8, 8)).save(preview)
    assert "no record" in refused(run, f"reconstruct scan -o {name}")
    from codedlight.io.preview import panels, sheet

    wrapped = replace(codedlight.open_result(name), stored_phase=None)
    sheet([panels(wrapped)]).save(preview)
    assert run(f"reconstruct scan -o {name} --overwrite").code == 0
    assert not codedlight.open_result(name).layout.is_complex


def test_a_second_run_stops_while_the_first_calibrates(run):
    messages = []

    def second(*_):
        if not messages:
            messages.append(run("reconstruct scan -o a.ome.tif --overwrite"))

    first = codedlight.reconstruct("fpm", out="a.ome.tif", quality="fast", progress=second)
    assert (messages[0].code, first.layout.is_complex) == (2, True)
    assert "a.ome.tif: another run" in messages[0].err
