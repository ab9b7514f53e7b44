"""The whole page. Its content security policy admits its own style and script, and nothing else."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from imagelint.findings import ImageReport, Report, Severity
from imagelint.report.html.finding import finding_element, folded, table
from imagelint.report.html.markup import tag
from imagelint.report.page import counted
from imagelint.report.text import tally
from imagelint.version import __version__

_MOST_OPEN = 3


def render_html(report: Report) -> str:
    (style, style_hash), (script, script_hash) = _asset("style", "page.css"), _asset("script", "page.js")
    allowed = f"style-src {style_hash}; script-src {script_hash}"
    policy = f"default-src 'none'; {allowed}; base-uri 'none'; form-action 'none'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", "imagelint: ", ", ".join(image.source for image in report.images)),
        style,
    )
    header = tag("header", tag("h1", "imagelint ", tag("span.quiet", __version__)), _filters(report))
    sections = (tag("section", *_image(image)) for image in report.images)
    main = tag("main", *sections, *(tag("p", remark) for remark in report.remarks))
    page = tag("html", head, tag("body", header, main, script), lang="en")
    # ASCII reads the same whatever encoding a shell's redirection or a mail program applies.
    return f"<!DOCTYPE html>\n{tostring(page, 'us-ascii', 'html').decode()}\n"


def _asset(kind: str, name: str) -> tuple[Element, str]:
    element = Element(kind)
    element.text = Path(__file__).with_name(name).read_text("ascii")
    digest = base64.b64encode(hashlib.sha256(element.text.encode()).digest()).decode()
    return element, f"'sha256-{digest}'"


def _filters(report: Report) -> Element | None:
    findings = [finding for image in report.images for finding in image.findings]
    if not findings:
        return None
    severities, rules = Counter(item.severity for item in findings), Counter(item.rule for item in findings)
    boxes = (
        tag("label", tag("input", type="checkbox", value=severity, checked=True), counted(number, severity))
        for severity in Severity
        if (number := severities[severity])
    )
    options = (tag("option", f"{rule} ({number})", value=rule) for rule, number in sorted(rules.items()))
    return tag(
        "div",
        *boxes,
        tag("select", tag("option", "All rules", value=""), *options, id="rule", aria_label="Rule"),
        tag(
            "input",
            type="search",
            id="search",
            placeholder="Path, symbol, package\u2026",
            aria_label="Search",
        ),
        tag("button", "Expand all", id="expand", type="button"),
        tag("output.quiet", id="shown"),
        id="filters",
        hidden=True,  # until the script runs
    )


def _image(image: ImageReport) -> Iterator[Element]:
    yield tag("h2", image.source)
    yield tag("p.tally", tally(image))
    yield from (tag("p", remark) for remark in image.remarks)
    for number, finding in enumerate(image.findings):
        is_open = number == 0 or (number < _MOST_OPEN and finding.severity is Severity.ERROR)
        yield finding_element(finding, image.source, is_open=is_open)
    if image.unchecked:
        rows = ((tag("code", item.path), item.reason) for item in image.unchecked)
        title = f"{counted(len(image.unchecked), 'file')} could not be checked"
        yield folded(title, table(("Path", "Reason"), rows), len(image.unchecked))
    aside = [(item, f"also in {image.baseline}") for item in image.inherited]
    aside += [(item.finding, f"ignored: {item.reason}") for item in image.ignored]
    if aside:
        lines = ((f"{item.severity} {item.rule}", item.message, reason) for item, reason in aside)
        title = f"{counted(len(aside), 'finding')} not counted"
        yield folded(title, table(("Rule", "Finding", "Why not"), lines), len(aside))
    if image.fabrics:
        routes = (
            (
                fabric.fabric,
                tag(
                    "ul", *(tag("li", tag("code", path)) for path in dict.fromkeys(fabric.libraries.values()))
                ),
                f"not reachable: {fabric.problem}" if fabric.problem else "reachable",
            )
            for fabric in image.fabrics
        )
        content = table(("Fabric", "Libraries", "If nothing else loads first"), routes)
        yield folded(f"Fabrics from {image.fabrics[0].origin}", content, 0)
    yield folded("Assumed", tag("ul", *(tag("li", text) for text in image.assumptions)), 0)
