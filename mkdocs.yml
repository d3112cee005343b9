site_name: codedlight
site_dir: build/site
use_directory_urls: false
strict: true
validation:
  nav: {omitted_files: warn}
  links: {anchors: warn, unrecognized_links: warn}

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      toc_depth: 3
      # The anchors that GitHub gives, so that the pages' links work there too.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - Single-pixel: [single-pixel.md, setup-single-pixel.md, single-pixel-calibration.md, movies.md, design.md, models.md, spectra.md, lifetimes.md]
  - Fourier ptychography: [fpm.md, setup-fpm.md, calibration.md, phase.md, depth.md, colour.md, slides.md, ten-frames.md, fpm-time-lapse.md, dpc.md]
  - Both microscopes:
      [files.md, outputs.md, report.md, troubleshooting.md, training.md, hardware.md, napari.md, clusters.md]
  - Python: [api.md, own-solver.md, reference.md, architecture.md]
  - Evidence: [benchmarks.md, papers.md, confocal-paper.md, hybrid-paper.md]
