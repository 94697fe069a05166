"""The Sphinx configuration of the manual."""

import sys
from pathlib import Path

from leaksim.version import __version__

sys.path.insert(0, str(Path(__file__).parent))

project = "leaksim"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_argparse_cli", "site_extension"]

default_role = "literal"  # docstrings mark code with single backticks
smartquotes = False  # it would convert the two hyphens of a flag to a dash
myst_heading_anchors = 3
autodoc_typehints = "none"  # the annotations name internal types
autodoc_member_order = "bysource"
napoleon_use_ivar = True
napoleon_attr_annotations = False

html_theme = "furo"
html_show_copyright = False
html_copy_source = False
