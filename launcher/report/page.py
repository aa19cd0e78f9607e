"""Turns a `Page` into one HTML file that needs no other, and no network."""

import base64
import hashlib
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from dsbo_node.folders import REPORT
from dsbo_node.storage import write_atomically
from launcher.report.blocks import Code, Page

_WEB = Path(__file__).with_name("web")


def yaml_block(settings: dict[str, Any]) -> Code:
    return Code(
        yaml.safe_dump(
            settings, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100
        )
    )


def render(page: Page, is_live: bool = False) -> bytes:
    """A live page fetches itself again and again."""
    return _template().render(page=page, is_live=is_live).encode(errors="backslashreplace")


def write_page(page: Page, folder: Path) -> Path:
    write_atomically(folder / REPORT, render(page))
    return folder / REPORT


@cache
def _template() -> Template:
    def joined(*names: str) -> str:
        return "\n".join((_WEB / name).read_text(encoding="utf-8") for name in names)

    environment = Environment(
        loader=FileSystemLoader(_WEB),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "base64": _base64,
        "asdict": asdict,
    }
    script = joined("uplot/uPlot.iife.min.js", "page.js")
    own = {
        "style": joined("uplot/uPlot.min.css", "page.css"),
        "script": script,
        "script_hash": _base64(hashlib.sha256(script.encode()).digest()),  # no other may run
    }
    return environment.get_template("page.html", globals=own)


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
