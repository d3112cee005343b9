"""A spectrum's channels and the arrival-time bins, solved together.

Both divide one exposure's photons, so both are called channels here, and a *frame* is all the
channels of one time point, plane or position. A pixel's *profile* is its spectrum, its decay, or
with both axes the two at once. A specimen has few kinds of profile, so a few images make them all:

1. ``pooling`` adds the channels up. The sum is calibrated, repaired and judged as any frame is.
2. ``subspace`` finds the profiles that stand above the ``noise``.
3. ``parts`` chooses, among their images, ones that cannot be negative: in effect one for each dye.
   The ordinary engine solves those, with or without a model.
4. ``ratios`` solves what is left, such as a change of lifetime, as smooth fractions of the light.
5. ``mixer`` makes the channels, and ``verdict`` tests each against its own readings.

``engine`` takes these steps.
"""
