"""An FPM in NumPy that shares no code with codedlight, so that their mistakes do not cancel.

``specimens`` draws a slide, ``optics`` images it under one LED, ``shading`` and ``camera`` spoil
that as real parts do, and ``rig`` puts them together. Specimens are thin, light has one wavelength,
and the pupil is the same all over the field.
"""
