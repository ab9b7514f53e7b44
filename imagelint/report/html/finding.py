"""One finding on the page."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

from imagelint.findings import Finding, FixSummary, Witness
from imagelint.report.html.drawing import draw
from imagelint.report.html.markup import tag
from imagelint.report.page import counted
from imagelint.report.text import layer_text

_MOST_OPEN = 5  # longer lists are folded


def finding_element(finding: Finding, source: str, *, is_open: bool) -> Element:
    return tag(
        f"details.finding.{finding.severity}",
        tag(
            "summary",
            tag("span.severity", finding.severity),
            " ",
            tag("span.rule", finding.rule),
            " ",
            tag("span.message", finding.message),
        ),
        tag("div.body", *_parts(finding, source)),
        open=is_open,
        data_severity=finding.severity,
        data_rule=finding.rule,
    )


def table(headings: Sequence[str], rows: Iterable[Sequence[Element | str | None]]) -> Element:
    head = tag("tr", *(tag("th", heading) for heading in headings))
    return tag("table", head, *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))


def folded(title: str, content: Element, length: int) -> Element:
    return tag("details.part", tag("summary", title), content, open=length <= _MOST_OPEN)


def _parts(finding: Finding, source: str) -> Iterator[Element | None]:
    if finding.witness:
        yield tag("pre.loader", finding.witness.error)
    yield draw(finding)
    place = finding.location
    facts = {
        "Why": finding.why,
        "Effect": finding.effect,
        "Needed by": finding.demanded_by and f"the policy {finding.demanded_by}",
        "Settings": ", ".join(f"{item.variable}: {item.entry}" for item in finding.settings),
        "Completed in": layer_text(finding.layer) if finding.layer else None,
        "Dockerfile": f"{place.file}:{place.line}: {place.instruction}" if place else None,
        "Counts because": finding.counts_because,
        "Newly failing": ", ".join(finding.newly_affected),
        "Fix": None if finding.fix else finding.advice,
    }
    yield tag(
        "dl", *(part for key, text in facts.items() if text for part in (tag("dt", key), tag("dd", text)))
    )
    if finding.fix:
        yield _fix(finding.fix)
    if finding.files:
        rows = (
            (
                file.part,
                tag("code", file.path),
                "; ".join(filter(None, (file.version, *file.packages))),
                layer_text(file.layer) if file.layer else None,
            )
            for file in finding.files
        )
        yield folded(
            "Files", table(("Part", "Path", "Version and package", "Brought by"), rows), len(finding.files)
        )
    if finding.search:
        stages = (
            (
                f"{number}. {stage.stage}",
                tag("code", ", ".join(stage.directories) or "none"),
                tag("code", stage.found),
                stage.outcome,
            )
            for number, stage in enumerate(finding.search, 1)
        )
        yield folded("Search order", table(("Stage", "Directories", "Offers", "Outcome"), stages), 0)
    if len(finding.affected) > 1:
        paths = tag("ul", *(tag("li", tag("code", path)) for path in finding.affected))
        yield folded(f"{counted(len(finding.affected), 'file')} fail", paths, len(finding.affected))
    if finding.witness:
        yield folded("Replay", tag("pre", _replay(source, finding.witness)), _MOST_OPEN + 1)
    yield tag(
        "p.quiet",
        tag("code", f"imagelint explain {finding.rule}"),
        f" \u00b7 fingerprint {finding.fingerprint}",
    )


def _fix(fix: FixSummary) -> Element:
    styles = {"+": "added", "-": "removed"}
    edits = tag("pre", *(tag(f"span.{styles.get(line[:1], 'changed')}", line) for line in fix.edits))
    return tag(
        f"div.fix.{'safe' if fix.safe else 'unsafe'}",
        tag("strong", "Safe fix: " if fix.safe else "Unsafe fix: "),
        fix.summary,
        *(tag("p", f"Unsafe: {reason}") for reason in fix.unsafe_because),
        folded(counted(len(fix.edits), "edit"), edits, len(fix.edits)),
    )


def _replay(source: str, witness: Witness) -> str:
    words = ["imagelint", "trace", source, witness.program, "--runtime", witness.scenario]
    words += (word for key, value in witness.env.items() for word in ("--env", f"{key}={value}"))
    words += (word for request in witness.dlopen for word in ("--dlopen", request))
    return shlex.join(words)
