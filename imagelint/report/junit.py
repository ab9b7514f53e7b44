"""JUnit XML: a suite for each image, and a case for each finding."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from imagelint.findings import Finding, ImageReport, Report
from imagelint.report.ci import details, named_images
from imagelint.report.text import tally
from imagelint.text import printable


def render(report: Report) -> str:
    root = Element("testsuites", name="imagelint")
    for name, image in named_images(report):
        root.append(_suite(name, image, report))
    _count(root)
    indent(root)
    # As references, other letters survive a console or a redirection with any encoding.
    text = tostring(root, "unicode").encode("ascii", "xmlcharrefreplace").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


def _suite(name: str, image: ImageReport, report: Report) -> Element:
    suite = Element("testsuite", name=printable(name))

    def case(title: str) -> Element:
        return SubElement(suite, "testcase", classname=printable(name), name=printable(title))

    def case_of(finding: Finding) -> Element:
        element = case(f"{finding.rule} {finding.fingerprint}")
        if finding.location:
            element.attrib |= {"file": printable(finding.location.file), "line": str(finding.location.line)}
        return element

    scan = case("scan")
    if image.error:
        SubElement(scan, "error", message=printable(image.error))
    SubElement(scan, "system-out").text = "\n".join(
        map(printable, (tally(image), *image.remarks, *report.remarks))
    )
    for finding in image.findings:
        if report.fails(finding):
            outcome = SubElement(
                case_of(finding), "failure", type=finding.rule, message=printable(finding.message)
            )
        else:
            outcome = SubElement(case_of(finding), "system-out")
        outcome.text = details(finding)
    skipped = [
        *((case_of(item), f"inherited from {image.baseline}: {item.message}") for item in image.inherited),
        *((case_of(item.finding), f"ignored: {item.reason}") for item in image.ignored),
        *((case(f"unchecked {item.path}"), item.reason) for item in image.unchecked),
    ]
    for element, reason in skipped:
        SubElement(element, "skipped", message=printable(reason))
    _count(suite)
    return suite


def _count(element: Element) -> None:
    for attribute, tag in (
        ("tests", "testcase"),
        ("failures", "failure"),
        ("errors", "error"),
        ("skipped", "skipped"),
    ):
        element.set(attribute, str(len(list(element.iter(tag)))))
