"""What a user sees of the Python objects: signatures, docstrings, reprs and notebooks."""

import inspect
import re
from dataclasses import fields

import numpy as np
import pytest

import codedlight
from codedlight.core.settings import Settings

VERBS = [name for name in codedlight.__all__ if name.islower()]


@pytest.mark.parametrize("name", VERBS)
def test_every_parameter_is_named_typed_and_documented(name):
    verb = getattr(codedlight, name)
    section = inspect.getdoc(verb).split("Parameters\n----------\n")[1].split("\n\n")[0]
    documented = ", ".join(re.findall(r"(?m)^(\w[\w, ]*?)(?: : |$)", section)).split(", ")
    parameters = inspect.signature(verb).parameters
    assert documented == list(parameters)
    assert all(p.annotation is not p.empty and p.kind != p.VAR_KEYWORD for p in parameters.values())


@pytest.mark.parametrize("verb", [codedlight.prepare, codedlight.reconstruct])
def test_each_keyword_reaches_the_setting_of_its_name(verb, monkeypatch, demo):
    marks, seen = {field.name: object() for field in fields(Settings)}, {}

    def stop(settings):
        seen.update(vars(settings))
        raise StopIteration

    fixed = {"calibrate": False} if verb is codedlight.prepare else {}
    marks = {name: mark for name, mark in marks.items() if name not in fixed}
    defaults = {name: inspect.signature(verb).parameters[name].default for name in marks}
    assert defaults | fixed == vars(Settings()) | fixed
    monkeypatch.setattr(Settings, "__post_init__", stop)
    with pytest.raises(StopIteration):
        verb(codedlight.load_setup(demo / "fpm"), **marks)
    assert seen == marks | fixed


@pytest.mark.parametrize("kind", ["single-pixel", "fpm"])
def test_reprs_are_short_and_notebooks_show_a_picture(demo, kind):
    capture, result = codedlight.load(demo / kind), codedlight.open_result(demo / f"{kind}.ome.tif")
    for shown in (capture.setup, capture, result):
        assert len(repr(shown)) == len(str(shown)) < 160
        assert "data:image/png" in shown._repr_html_()
    assert result.verdict in repr(result)
    assert "The image fits its data" in result._repr_html_()


def test_a_users_text_stays_text_in_a_notebook(demo):
    capture = codedlight.load(demo / "single-pixel")
    capture = codedlight.Capture(capture.setup.replace(origin="<script>"), capture.data)
    for shown in (capture, codedlight.reconstruct(capture, method="linear")):
        assert "&lt;script&gt;" in shown._repr_html_()
        assert "<script>" not in shown._repr_html_()


def test_an_instrument_without_data_or_patterns_shows_too(tmp_path):
    setup = codedlight.SinglePixelSetup(image={"shape": (8, 8)})
    capture = codedlight.load(codedlight.save_setup(setup, tmp_path))
    assert "no patterns yet" in repr(capture)
    assert "none yet" in setup._repr_html_()
    assert "no data" in capture._repr_html_()


def test_lists_and_arrays_stand_for_each_other(demo):
    setup = codedlight.load_setup(demo / "fpm")
    assert codedlight.simulate(setup, [np.ones((48, 48))] * 2).leading_shape == (2,)
    assert Settings(region=np.array([1, 2, 3, 4])).crop((9, 9)) == np.s_[2:6, 1:4]


@pytest.mark.parametrize("options", [{"count": 5.5}, {"count": 5, "seed": 1.5}])
def test_a_fraction_is_refused_where_a_whole_number_is_needed(demo, options):
    with pytest.raises(codedlight.InputError, match="whole number"):
        codedlight.design(demo / "fpm", **options)


def test_checking_a_capture_with_no_frames_says_so(demo):
    capture = codedlight.load(demo / "single-pixel")
    with pytest.raises(codedlight.InputError, match="empty"):
        codedlight.check(codedlight.Capture(capture.setup, capture.data[...][None][:0]))
