"""Whole slides: the fields of the p axis, joined into one mosaic.

A *field* is what the camera sees at one position of the stage, and a *seam* is where two overlap.

1. ``stage`` finds from the raw frames how the stage lies against the camera, and roughly where each
   field is. That settles the mosaic's shape, in ``fields``.
2. ``engine`` has each field solved at its own ``focus`` by the ordinary engine, into the ``store``.
3. ``placing`` puts the solved fields where they agree, ``levels`` evens out their gain and phase,
   ``blending`` writes the mosaic block by block, and ``verdict`` says what the seams showed.

The first and third steps compare ``sketches`` of the fields, by ``matching``.
"""
