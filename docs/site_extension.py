"""A Sphinx extension that derives the navigation from index.md, and option descriptions from the config classes."""

import argparse
import re
from dataclasses import fields
from typing import Any

from sphinx.application import Sphinx

from leaksim.cli import COMMANDS
from leaksim.cli.parser import build_parser
from leaksim.log_options import LogOptions


def create_parser() -> argparse.ArgumentParser:
    """Return the parser that cli.md documents."""
    parser, _ = build_parser(COMMANDS)
    return parser


def _append_toctrees(app: Sphinx, page_name: str, source: list[str]) -> None:
    """Append a hidden toctree to index.md for each of its tables, so that the file stays plain Markdown."""
    if page_name == app.config.root_doc:
        for caption, section in re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", source[0], re.M):
            rows = re.findall(r"^\| \[(.+?)\]\((.+?)\.md\)", section, re.M)
            entries = "".join(f"{title} <{target}>\n" for title, target in rows)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def _append_log_options(app: Sphinx, kind: str, name: str, target: Any, options: Any, lines: list[str]) -> None:
    """Append the help text of each field of `LogOptions` to the docstring in `lines`."""
    if target is LogOptions:
        lines += ["", *(f":param {option.name}: {option.metadata['help']}" for option in fields(LogOptions)), ""]


def setup(app: Sphinx) -> None:
    """Register the event handlers with `app`."""
    app.connect("source-read", _append_toctrees)
    app.connect("autodoc-process-docstring", _append_log_options)
