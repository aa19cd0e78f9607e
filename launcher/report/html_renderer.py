"""This module turns a `ReportPage` into one HTML file, which needs no other file and no network."""

import base64
import hashlib
from dataclasses import asdict
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from dsbo_node.files.durable_storage import write_atomically
from dsbo_node.run_directory.layout import REPORT
from launcher.report.blocks import ReportPage
from launcher.terminal.formatting import format_number

_WEB_FOLDER = Path(__file__).with_name("web")


def render_page(page: ReportPage, is_live: bool = False) -> bytes:
    """Return the page's HTML. A live page keeps fetching itself, to follow a run that is going."""
    return _load_template().render(page=page, is_live=is_live).encode(errors="backslashreplace")


def write_page(page: ReportPage, folder: Path) -> Path:
    """Write the page as the folder's report.html, and return that path."""
    write_atomically(folder / REPORT, render_page(page))
    return folder / REPORT


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(_WEB_FOLDER),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "class_name": lambda block: type(block).__name__,
        "base64": _encode_base64,
        "asdict": asdict,
        "number": format_number,
    }
    script = _concatenate_files("uplot/uPlot.iife.min.js", "page.js")
    assets = {
        "style": _concatenate_files("uplot/uPlot.min.css", "page.css"),
        "script": script,
        # The page's content security policy lets only the script with this hash run.
        "script_hash": _encode_base64(hashlib.sha256(script.encode()).digest()),
    }
    return environment.get_template("page.html", globals=assets)


def _concatenate_files(*names: str) -> str:
    return "\n".join((_WEB_FOLDER / name).read_text(encoding="utf-8") for name in names)


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
