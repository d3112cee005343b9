import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

import codedlight
from codedlight.api.simulation import demo_capture
from codedlight.fpm.physics.sampling import upsampling
from codedlight.fpm.specimens import cells
from codedlight.learning.model import model_file
from codedlight.report.page import write_report
from codedlight.report.parts import scale_bar
from codedlight.report.provenance import without_folders

MARKUP = "<script>alert(1)</script> & {{ 7 * 7 }}"


class Page(HTMLParser):
    """A report's tags, and the text of each of its sections."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.sections, self._at = [], {"": ""}, ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "section":
            self._at = dict(attributes)["id"]
            self.sections[self._at] = ""

    def handle_data(self, text):
        self.sections[self._at] += text

    def meta(self, name):
        return next(own["content"] for _, own in self.tags if own.get("name") == name)


def read(path):
    return Page(path.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def nuclei():
    return demo_capture("single-pixel")


@pytest.fixture(scope="module")
def report(nuclei, tmp_path_factory):
    """Of a capture whose names hold markup and whose setup and model lie in a private folder."""
    private = tmp_path_factory.mktemp("private person")
    folder = private / "R&amp;D's µ"
    setup = codedlight.save_capture(
        replace(nuclei, setup=nuclei.setup.replace(origin=MARKUP)), folder
    )
    text = setup.read_text(encoding="utf-8")
    setup.write_text(text.replace("readings.npy", (folder / "readings.npy").as_posix()), "utf-8")
    model = shutil.copy(model_file("nuclei"), private / "mine.safetensors")
    codedlight.reconstruct(folder, model=model, report=private / "report.html")
    return private / "report.html"


def test_the_verdict_comes_first_and_every_check_follows(report):
    page = read(report)
    assert list(page.sections)[1:] == [
        *("verdict", "image", "line-profile", "intervals", "residuals", "held-out-readings"),
        *("measured-and-assumed", "resolution", "instrument", "patterns", "notes", "provenance"),
    ]
    assert page.meta("codedlight-verdict") == "fits"
    assert "mine.safetensors" in page.sections["provenance"]
    # Shot noise is all that is wrong with these readings.
    size = re.search(r"([\d.]+) times the noise", page.sections["residuals"])[1]
    assert 0.4 < float(size) < 1.4


def test_the_page_stands_alone_keeps_text_as_text_and_names_no_folder(report):
    page = read(report)
    assert not {tag for tag, _ in page.tags} & {"script", "link", "iframe"}
    links = [own[key] for _, own in page.tags for key in ("src", "href") if key in own]
    assert all(link.startswith(("data:image/png", "#")) for link in links)
    assert MARKUP in page.sections["notes"]
    assert "R&amp;D's µ" in page.sections[""]
    assert "readings.npy" in page.sections["provenance"]
    assert "private person" not in report.read_text(encoding="utf-8")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_a_browser_shows_every_picture_on_a_phone_with_true_scale_bars(report, tmp_path):
    probe = """<iframe src="report.html" width="360" onload="
        const page = this.contentDocument, bar = page.querySelector('.bar');
        document.title = JSON.stringify([
            [...page.images].filter(image => !image.naturalWidth).length,
            page.documentElement.scrollWidth - page.documentElement.clientWidth,
            bar.getBoundingClientRect().width / bar.parentNode.querySelector('img').width,
            parseFloat(bar.textContent)])"></iframe>"""
    report.with_name("probe.html").write_text(probe, encoding="utf-8")
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom
        --disable-background-networking --disable-component-update --allow-file-access-from-files"""
    root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags.split(), *root, f"--user-data-dir={tmp_path}"]
    shown = subprocess.run(
        [*command, report.with_name("probe.html").as_uri()],
        capture_output=True,
        check=True,
        timeout=300,
    )
    broken, overflow, share, length_um = json.loads(
        re.search(rb"<title>(.*)</title>", shown.stdout)[1]
    )
    assert (broken, overflow) == (0, 0)
    assert share * 128 * 0.65 == pytest.approx(length_um, rel=0.01)


def test_a_doubtful_series_says_why_and_examines_its_bad_frame(nuclei, tmp_path):
    others = nuclei.setup.replace(
        patterns={"family": "random", "count": 2 * 164}, readings={"mode": "single"}
    )
    unpaired = codedlight.simulate(others, nuclei.truth, photons=1e5).data
    readings = np.stack([nuclei.data, unpaired, nuclei.data])
    series = codedlight.Capture(nuclei.setup, readings)
    result = codedlight.reconstruct(series, region=(8, 16, 64, 32), report=tmp_path / "bad.html")
    page = read(tmp_path / "bad.html")
    assert page.meta("codedlight-verdict") == "doubtful"
    assert result.doubts[0] in page.sections["verdict"]
    assert re.search(
        r"These readings resolve .* the frame at t = 1", page.sections["verdict"], re.S
    )
    assert "t = 2" in page.sections["image"]
    codedlight.reconstruct(replace(series, data=unpaired), report=tmp_path / "lone.html")
    assert "No resolution can be given" in read(tmp_path / "lone.html").sections["verdict"]


def test_a_black_capture_of_few_patterns_still_gets_a_report(nuclei, tmp_path):
    black = codedlight.Capture(nuclei.setup.first(4), np.zeros(8))
    codedlight.reconstruct(black, report=tmp_path / "black.html")
    page = read(tmp_path / "black.html")
    assert "None could be held out" in page.sections["held-out-readings"]
    assert not re.search(r"\b(nan|inf)\b", "".join(page.sections.values()))


def test_an_fpm_report_shows_the_defocus_and_the_led_offset_that_were_simulated(tmp_path):
    optics = {
        "wavelength_nm": 520,
        "numerical_aperture": 0.1,
        "magnification": 4,
        "camera_pixel_um": 6.5,
    }
    leds = {"layout": "grid", "shape": (5, 5), "pitch_mm": 5, "distance_mm": 90}
    stated = codedlight.FpmSetup(optics=optics, leds=leds)
    true = codedlight.FpmSetup(
        optics=optics | {"defocus_um": 20}, leds=leds | {"offset_mm": (0.9, 0)}
    )
    zoom = upsampling(stated)
    frames = codedlight.simulate(true, cells((64 * zoom,) * 2, 1.625 / zoom), photons=20_000).data
    capture = codedlight.Capture(stated, frames)
    codedlight.reconstruct(capture, quality="fast", report=tmp_path / "fpm.html")
    text = read(tmp_path / "fpm.html").sections

    def figure(section, pattern):
        return float(re.search(pattern, text[section])[1])

    assert figure("pupil", r"Defocus is (\S+) µm") == pytest.approx(20, abs=3)
    assert figure("led-corrections", r"moved by (\S+) NA") == pytest.approx(0.9 / 90, abs=0.002)
    assert figure("held-out-frames", r"has (\d+)%") > 80
    assert 0.15 < figure("resolution", r"confirmed .*?NA ([\d.]+)\)") < 0.27


def test_an_fpm_model_adds_intervals_and_patterns_for_a_region_of_a_series(tmp_path):
    setup = codedlight.design(demo_capture("fpm").setup, count=10)
    zoom = upsampling(setup)
    frames = codedlight.simulate(setup, cells((40 * zoom,) * 2, 1.625 / zoom), photons=5000).data
    series = codedlight.Capture(setup, np.stack([frames] * 2))
    options = {"model": "tissue", "quality": "fast", "region": (6, 4, 30, 20)}
    result = codedlight.prepare(setup, intervals=True, **options)(series.data)
    write_report(series, result, tmp_path / "model.html")
    text = read(tmp_path / "model.html").sections
    assert "the image at t = 1" in text["image"]
    assert f"{result.interval.phase[0].mean():.2f} rad each way" in text["intervals"]
    assert "Amplitude less no model" in text["measured-and-assumed"]
    assert "Each of the 10 frames" in text["patterns"]


def test_a_report_is_refused_before_it_could_mislead_or_replace_a_file(nuclei, report, tmp_path):
    result = codedlight.reconstruct(nuclei, method="back-projection")
    series = codedlight.Capture(nuclei.setup, np.stack([nuclei.data] * 2))
    for capture, path, cause in (
        (nuclei, report, "exists already"),
        (nuclei, tmp_path / "report.pdf", r"ends in \.html"),
        (series, tmp_path / "report.html", "not made from this capture"),
    ):
        with pytest.raises(codedlight.InputError, match=cause):
            write_report(capture, result, path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("width_px", "pixel_um", "label", "percent"),
    [(100, 1.0, "20 µm", 20), (4000, 2.5, "2 mm", 20), (32, None, "5 px", 15.625)],
)
def test_a_scale_bar_is_a_round_length(width_px, pixel_um, label, percent):
    bar = scale_bar(width_px, pixel_um)
    assert (bar.label, bar.percent) == (label, pytest.approx(percent))


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("Read /home/a b/scan/frames.tif as RGB.", "Read frames.tif as RGB."),
        (r"Model 'C:\Users\me\m.safetensors' is old.", "Model 'm.safetensors' is old."),
        (r"In \\server\share\x.csv", "In x.csv"),
        ("Patterns are +1/-1 or 0/1, at 5 µm/s.", "Patterns are +1/-1 or 0/1, at 5 µm/s."),
    ],
)
def test_folders_are_cut_from_sentences(text, kept):
    assert without_folders(text) == kept
