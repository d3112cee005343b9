"""From the frames of a tile to its complex image, and from tiles to the whole field.

``tile_solver`` takes one tile through ``screening``, then ``ptychography`` or ``direct``, then
``rendering``. Ptychography runs the plans of ``sequential`` or ``multiplexed``, which are lists of
``refinement`` stages, and is tested by ``prediction`` and ``halves``. ``jobs`` runs all tiles,
``stitching`` joins them, and ``postprocessing`` refocuses and unwraps.
"""
