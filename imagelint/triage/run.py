"""Triage from start to end."""

from __future__ import annotations

from imagelint.options import Options
from imagelint.triage.causes import Triage, conclude, rank
from imagelint.triage.search import survey
from imagelint.triage.signatures import load_signatures
from imagelint.triage.source import read_log


def triage_log(log: str, image: str | None, options: Options) -> Triage:
    found = survey(read_log(log), load_signatures(options.get("policies", ())))
    ranked, seen = rank(found)
    triage = conclude(found, ranked, seen)
    if image is not None:
        from imagelint.inspection import inspect_source
        from imagelint.triage.evidence import check_image

        with inspect_source(image, options) as inspection:
            check_image(triage, ranked, inspection)
    return triage
