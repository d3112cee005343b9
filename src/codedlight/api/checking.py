"""What a capture holds, how well it is sampled and what looks wrong, without reconstructing it."""

from typing import Any

from codedlight.api.files import load
from codedlight.core.capture import Capture
from codedlight.core.errors import InputError, blaming
from codedlight.core.findings import AS_NAMED, AS_RECORDED, Findings
from codedlight.core.progress import Progress, silent
from codedlight.core.schema import Setup
from codedlight.io import PathLike

AXIS_WORDS = {"t": "time points", "z": "focal planes", "c": "channels", "p": "positions"}
AXIS_WORDS["h"] = "arrival-time bins"


def check(source: Capture[Any] | Setup | PathLike, *, progress: Progress = silent) -> Findings:
    """Say what a capture holds, how well it is sampled, and what looks wrong.

    Parameters
    ----------
    source : Capture or Setup or path-like
        A capture, all of whose data are read once, or an instrument's setup alone.
    progress : callable
        Called with ``(stage, done, total)``. An exception raised from it cancels the job.

    Returns
    -------
    Findings
    """
    if not isinstance(source, Capture | Setup):
        source = load(source)
    capture = source if isinstance(source, Capture) and source.has_data else None
    setup = source.setup if isinstance(source, Capture) else source
    if capture is not None and 0 in capture.data.shape:
        raise InputError("the data are empty. Check their file.", capture.source)
    findings = Findings(setup)
    findings.facts["Kind"] = setup.kind + (f" ({setup.origin})" if setup.origin else "")
    if capture is None:
        findings.facts["Data"] = "none: this describes an instrument alone"
    else:
        findings.facts["Data"] = f"{capture.data.dtype}, shaped {tuple(capture.data.shape)}"
        told = {"Names": AS_NAMED, "Recording": AS_RECORDED}
        for label, opening in told.items():
            if found := [note for note in capture.notes if note.startswith(opening)]:
                findings.facts[label] = " ".join(found)
        findings.warnings += [n for n in capture.notes if not n.startswith(tuple(told.values()))]
        axes = zip(capture.leading_shape, capture.axis_names, strict=True)
        if series := [f"{length} {AXIS_WORDS[name]}" for length, name in axes]:
            findings.facts["Series"] = " × ".join(series)
        if capture.truth is not None:
            findings.facts["Truth"] = f"shaped {tuple(capture.truth.shape)}"
    with blaming(source.source if isinstance(source, Capture) else None):
        if capture is not None:
            findings.warnings += setup.microscope.screen(setup, capture.data).doubts
        setup.microscope.examine(setup, capture.data if capture else None, findings, progress)
    return findings
