"""Reading a report without a browser."""

import json
from html.parser import HTMLParser
from pathlib import Path

from dsbo_node.run_directory.layout import RunFolder
from launcher.report.html_renderer import write_page
from launcher.report.report_inputs import ReportInputs
from launcher.report.run_page import build_run_page

HOSTILE = "<script>alert('x')</script><img src=x onerror=alert(1)>\"&$1$"


class Report(HTMLParser):
    """Opening one checks that it needs no network, and has no script but ours."""

    def __init__(self, folder):
        super().__init__()
        self.tags, self._texts, self._is_in_contents = [], [], False
        self.feed((Path(folder) / "report.html").read_text())
        self.text = " ".join(" ".join(self._texts).split())
        names = [tag for tag, _ in self.tags]
        assert names.count("script") == 1
        for tag, found in self.tags:
            address = found.get("src") or found.get("href") or "data:"
            assert address.startswith("data:") or (tag == "a" and ":" not in address)
            assert not any(name.startswith("on") for name in found)
        self.pictures = names.count("img")
        charts = (json.loads(found["data-chart"]) for tag, found in self.tags if tag == "figure")
        # A site's page may have its own chart and the pooled one under one title.
        self.charts, self.last_charts = {}, {}
        for chart in charts:
            self.charts.setdefault(chart["title"], chart)
            self.last_charts[chart["title"]] = chart

    def handle_starttag(self, tag, attributes):
        self._is_in_contents |= tag == "nav"
        if not self._is_in_contents:
            self.tags.append((tag, dict(attributes)))

    def handle_endtag(self, tag):
        self._is_in_contents &= tag != "nav"

    def handle_data(self, data):
        if self.lasttag not in ("script", "style") and not self._is_in_contents:
            self._texts.append(data)


def page_of(path, site=None):
    """Write and read a run's shared page, or a site's own, without drawing the figure files."""
    folder = RunFolder(Path(path))
    page = build_run_page(ReportInputs.read(folder), site)
    return Report(write_page(page, folder.node(site).private if site else folder.path).parent)
