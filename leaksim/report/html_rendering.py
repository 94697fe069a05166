"""Rendering of blocks as HTML."""

import base64
from collections.abc import Sequence
from typing import Literal

lazy import jinja2

from leaksim.report.blocks import Block
from leaksim.version import __version__


def render_html(layout: Literal["report", "notebook"], blocks: Sequence[Block], title: str, subtitle: str) -> str:
    """Render `blocks` under `title` and `subtitle`, with all text escaped. Each plot must already be a `PngImage`.

    The `layout` "report" is a whole document, and "notebook" is a fragment whose styles apply only to itself.
    """
    loader = jinja2.PackageLoader("leaksim.report", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["type_name"] = lambda block: type(block).__name__
    template = environment.get_template(f"{layout}.html.jinja")
    return template.render(blocks=blocks, title=title, subtitle=subtitle, version=__version__)
