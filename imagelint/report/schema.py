"""The schema of the JSON report: `python -m imagelint.report.schema > docs/report.schema.json`."""

from __future__ import annotations

import inspect
from typing import Any

import msgspec

from imagelint.findings import Report
from imagelint.report.formats import to_json


def report_schema() -> dict[str, Any]:
    schema = msgspec.json.schema(Report)
    for record in schema["$defs"].values():
        if "description" in record:  # Python 3.13 strips a docstring's indentation, and 3.11 does not
            record["description"] = inspect.cleandoc(record["description"])
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "imagelint scan report",
        **schema,
    }


if __name__ == "__main__":
    print(to_json(report_schema()), end="")
