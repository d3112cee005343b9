"""The report on a spectrum or arrival times: their sections, and the usual ones for their sum."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from matplotlib import colormaps

from codedlight.core.arrays import Array
from codedlight.core.capture import Capture
from codedlight.core.errors import InputError
from codedlight.core.layout import Layout
from codedlight.core.progress import Progress
from codedlight.core.remarks import place
from codedlight.core.settings import Settings
from codedlight.io import colouring
from codedlight.io.arrays.lazy import box_at
from codedlight.io.result import Result
from codedlight.report import parts
from codedlight.report.parts import Panel, ScaleBar, Section, new_axes, picture, plot
from codedlight.singlepixel.diagnostics import report
from codedlight.singlepixel.diagnostics.evidence import frame_to_examine
from codedlight.singlepixel.diagnostics.history import setup_as_solved
from codedlight.singlepixel.lifetimes.maps import Decays, decays_at
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.sharing.channels.pooling import Channels, is_joint

MOST_DYES = 8
"""So many dye maps are shown."""
MARKED_NS = (0.5, 1, 2, 4, 8)
"""The lifetimes that are marked on the semicircle, at 80 MHz. They grow with the period."""


def sections(
    capture: Capture[SinglePixelSetup], result: Result, settings: Settings, progress: Progress
) -> list[Section]:
    """The lead that goes with the verdict, and everything up to the provenance."""
    if not is_joint(capture.setup, capture.leading_shape):
        return report.sections(capture, result, settings, progress)
    channels = Channels(setup_as_solved(capture.setup, result), capture.data)
    summed = _summed(result, channels)
    whole = replace(capture, setup=channels.summed_setup, data=channels.summed, truth=None)
    lead, image, *rest = report.sections(whole, summed, settings, progress)
    what = " and ".join({"c": "channels", "h": "bins"}[axis] for axis in channels.joint)
    finding = f"From here on, the page examines the sum of all the {what}. {image.finding}"
    index = frame_to_examine(summed)
    frame = np.asarray(result.image[channels.key(box_at(index))])
    frame = frame.transpose(*channels.order, -2, -1).reshape(-1, channels.bins, *frame.shape[-2:])
    where = f" This is the frame at {place(summed.axes[:-2], index)}." * bool(index)
    bar, own = parts.scale_bar(frame.shape[-1], result.pixel_um), []
    if "c" in channels.joint:
        own.append(_spectrum(result, frame.sum(1), bar, where))
    if colouring.lifetimes_of(result):
        at = dict(zip(summed.axes, index, strict=False))
        if "c" in channels.joint:
            at["c"] = int(frame.sum((1, 2, 3)).argmax())
            where += f" It is the brightest channel, {result.layout.channel_names[at['c']]}."
        decays = decays_at(result, tuple(at[axis] for axis in result.axes if axis in at))
        own.append(_lifetimes(decays, bar, where))
    return [lead, *own, replace(image, finding=finding.strip()), *rest]


def _summed(result: Result, channels: Channels) -> Result:
    """The result as if its sum had been solved with the calibrated setup."""
    setup, image = channels.summed_setup, channels.summed_image(result.image)
    verdicts = result.frame_verdicts.transpose(channels.order).reshape(*channels.series, -1)[..., 0]
    remarks = result.remarks.for_frames(verdicts)
    remarks.details.pop("calibration", None)
    provenance = result.provenance | remarks.record() | {"setup": setup.record()}
    return Result(image, Layout.of(setup.axes, image.shape, result.pixel_um), provenance)


def _spectrum(result: Result, frame: Array, bar: ScaleBar, where: str) -> Section:
    nm, order = np.array(result.layout.emission_nm), np.argsort(result.layout.emission_nm)
    row = [parts.levels("False colour", colouring.by_wavelength(frame, tuple(nm)), bar)]
    axes = new_axes("Wavelength (nm)", "Share of the light")
    axes.plot(
        nm[order], frame.sum((1, 2))[order] / (frame.sum() or 1), "o", c="0.3", ms=3, label="all"
    )
    finding = "These channels show no dyes that can be told apart."
    layout = Layout(frame.shape, ("c",), emission_nm=tuple(nm))
    details = {
        key: result.details[key] for key in ("dyes", "part_spectra") if key in result.details
    }
    alone = replace(
        result, image=frame, layout=layout, provenance=result.provenance | {"details": details}
    )
    with suppress(InputError):
        dyes = alone.unmix()
        finding = f"The readings tell these dyes apart: {'; '.join(dyes.layout.labels)}."
        shown = list(dyes.details["spectra"].items())[:MOST_DYES]
        colours = colormaps["turbo"](np.linspace(0.1, 0.9, len(shown)))
        for number, (name, spectrum) in enumerate(shown):
            light = dyes.image[number]
            row.append(picture(name.capitalize(), light, bar, (0, light.max())))
            shares = light.sum() / (frame.sum() or 1) * np.array(spectrum)[order]
            axes.plot(nm[order], shares, color=colours[number], label=str(number + 1))
    return Section(
        "Spectrum",
        finding + where,
        "Each dye's spectrum was found from these data alone. A dye that is nowhere alone keeps "
        "some of the others in its spectrum: unmix with measured spectra to be sure. The colours "
        "run from blue to red over the wavelengths that hold light.",
        [
            ("pictures", row),
            ("plots", [plot("The spectrum of the image, and each dye's part", axes)]),
        ],
    )


def _lifetimes(decays: Decays, bar: ScaleBar, where: str) -> Section:
    lifetimes = decays.lifetime_ns
    is_known, limits = np.isfinite(lifetimes), colouring.lifetime_span(lifetimes)
    if not is_known.any():
        return Section("Lifetimes", "No pixel has light enough for a lifetime." + where)
    shaded = colouring.by_lifetime(decays.counts.sum(0), lifetimes, limits)
    row = [
        picture("Mean lifetime", lifetimes, bar, limits, "turbo", "ns"),
        parts.levels("From blue to red, as bright as the light", shaded, bar),
    ]
    low, middle, high = np.percentile(lifetimes[is_known], [5, 50, 95])
    return Section(
        "Lifetimes",
        f"The median lifetime is {middle:.3g} ns, and nine pixels in ten lie from {low:.3g} to "
        f"{high:.3g} ns.{where}",
        "Grey pixels have too little light. Lifetimes are smoother than the image, so those of "
        "objects that touch run into each other. In the phasor plot a single exponential lies on "
        "the semicircle, and a mixture on the line between its parts.",
        [("pictures", row), ("plots", [_phasor_plot(decays), _decay_plot(decays, is_known)])],
    )


def _phasor_plot(decays: Decays) -> Panel:
    from phasorpy.lifetime import phasor_from_lifetime, phasor_semicircle

    phasors, axes = decays.phasors, new_axes("G", "S")
    density, margin = colouring.phasor_density(phasors), colouring.PLOT_MARGIN
    top = (1 + 2 * margin) * density.shape[0] / density.shape[1] - margin
    extent = -margin, 1 + margin, -margin, top
    axes.imshow(np.where(density > 0, density, np.nan), "magma_r", vmin=0, extent=extent)
    axes.plot(*phasor_semicircle(), color="0.4", linewidth=0.7)
    marked = np.array(MARKED_NS) * 2.0 ** round(np.log2(80 / phasors.frequency_mhz))
    for ns, g, s in zip(marked, *phasor_from_lifetime(phasors.frequency_mhz, marked), strict=True):
        axes.plot(g, s, ".", color="0.4", markersize=4)
        axes.text(0.5 + 0.76 * (g - 0.5), 0.76 * s, f"{ns:g} ns", size=8, ha="center", va="center")
    return plot(f"Phasor plot at {phasors.frequency_mhz:.4g} MHz", axes)


def _decay_plot(decays: Decays, is_known: Array) -> Panel:
    model, axes = decays.model, new_axes("Time (ns)", "Share of the light")
    times, light = (np.arange(model.bins) + 0.5) * model.bin_ns, decays.counts[:, is_known].sum(1)
    shares, edges = np.histogram(decays.lifetime_ns[is_known], 50, weights=decays.light[is_known])
    expected = shares @ model.decays(np.maximum(edges[1:] + edges[:-1], 1e-6) / 2) / shares.sum()
    axes.plot(times, light / light.sum(), "o", markersize=3, label="image")
    axes.plot(times, expected, color="0.3", linewidth=0.8, label="one exponential a pixel")
    axes.set(
        yscale="log", ylim=(max(expected.min() / 2, 1e-4 * expected.max()), 2 * expected.max())
    )
    return plot("The decay of all those pixels", axes)
