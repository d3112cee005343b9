"""What ``check`` says of a setup for phase contrast."""

from codedlight.core.findings import Findings
from codedlight.fpm.dpc.sources import directions_deg, likely_sources, slowest_period_um
from codedlight.fpm.setup import FpmSetup


def describe(setup: FpmSetup, findings: Findings) -> None:
    """Add the source's facts and warnings to ``findings``."""
    source = likely_sources(setup.channel(0))[0]
    angles = ", ".join(f"{angle:.0f}°" for angle in directions_deg(setup))
    ring = ""
    if setup.patterns is not None and setup.patterns.family:
        inner, outer = setup.patterns.ring_na(setup.optics.numerical_aperture)
        ring = f", from NA {inner:g} to {outer:g}"
    findings.facts["Source"] = f"{setup.frame_count} frames lit from {angles}{ring}"
    if (period_um := slowest_period_um(source)) is not None:
        findings.facts["Slow phase"] = (
            f"not measured at periods over {period_um:.3g} µm, since the source stops short of the "
            "aperture's edge"
        )
    if setup.frame_count < 3:
        findings.warnings.append(
            "Two frames leave the phase unmeasured along one direction, and cannot be checked "
            "against each other. Record four half discs."
        )
