"""Frames whose files' names say how they were lit, such as ``x03_y-2.tif`` or ``dpc_left.png``.

``labels`` reads the names, and ``scans`` finds the folders that have them. ``implied`` gives the
keys that a setup may then leave out. ``arranging`` puts the files in the setup's order, by the
matches that ``positions`` and ``directions`` make.
"""
