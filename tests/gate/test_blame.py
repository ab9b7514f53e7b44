"""Blame, on histories written as each builder writes them. test_gate.py has the real builders."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagelint.blame.dockerfile import read_dockerfile
from imagelint.blame.history import Mismatch, align
from imagelint.errors import ConfigError
from tests.support import images, small


def blamed(text, *history):
    """Return the line of each step that the Dockerfile made."""
    Path("Dockerfile").write_bytes(text.encode())
    steps = [
        {"created_by": "base"},
        *({"created_by": item, "empty_layer": "ENV " in item} for item in history),
    ]
    own = align(read_dockerfile("Dockerfile"), steps, sum(not step.get("empty_layer") for step in steps)).own
    return [own[step].start_line for step in sorted(own, key=lambda step: step.position)]


@pytest.mark.parametrize(
    ("text", "history", "expected"),
    [
        (
            "FROM a\nRUN <<EOF\nFROM b\nmake\nEOF\nRUN ls\n",
            ["RUN /bin/sh -c FROM b\nmake\n # buildkit", "RUN /bin/sh -c ls # buildkit"],
            [2, 6],
        ),
        ("FROM a\nRUN <<-'X'\n\t#!/bin/bash\n\tmake\n\tX\n", ["RUN /bin/sh -c /dev/pipes/X # buildkit"], [2]),
        (
            "FROM a\nRUN python3 <<EOF\nprint()\nEOF\n",
            ["RUN /bin/sh -c python3 <<EOF\nprint()\nEOF # buildkit"],
            [2],
        ),
        ("FROM a\nCOPY <<EOF /etc/x\nRUN no\nEOF\n", ["COPY <<EOF /etc/x # buildkit"], [2]),
        (
            "FROM a\nRUN --mount=type=cache,target=/c \\\n # why\n\n make\n",
            ["RUN |1 A=b c /bin/sh -c make # buildkit"],
            [2],
        ),
        ("\ufeff# escape=`\r\nfrom a\r\n\r\nrun make `\r\n  all\r\n", ["/bin/sh -c make   all"], [4]),
        (
            "FROM a\nARG V\nENV P=/a:${V:-x} Q='b c'\nCOPY a$V /opt/$V/\n",
            ["ENV P=/a:1 Q=b c", "COPY a1 /opt/1/ # buildkit"],
            [3, 4],
        ),
        (
            "ARG S=x\nFROM a AS x\nRUN one\nFROM a AS y\nRUN two\nFROM $S\nRUN end\n",
            ["/bin/sh -c two", "/bin/sh -c end"],
            [5, 7],
        ),
        ("FROM a\nRUN make\nFROM b\n", ["/bin/sh -c make"], [2]),
        (
            "FROM a\nWORKDIR /a/b/\nWORKDIR ../c\nWORKDIR .\n",
            ["WORKDIR /a/b/", "WORKDIR /a/c", "WORKDIR /a/c"],
            [2, 3, 4],
        ),
    ],
)
def test_instructions_meet_their_steps(text, history, expected):
    assert blamed(text, *history) == expected


@pytest.mark.parametrize(
    ("text", "history"),
    [
        ("FROM a\nRUN make\n", ["/bin/sh -c cmake"]),
        ("FROM a\nRUN make\n", ["/bin/sh -c ./configure && make"]),
        ("FROM a\nRUN make\n", ["/bin/sh -c make", "/bin/sh -c added later"]),
        ("FROM a\nENV A=1\n", ["ENV A=2"]),
        ("FROM a\nCOPY a /b\n", ["COPY c /b # buildkit"]),
        ("FROM a\nCOPY a /b\n", ["/bin/sh -c #(nop) COPY file:0123 in /c "]),
        ("FROM scratch\nRUN make\n", ["/bin/sh -c make"]),
    ],
)
def test_another_history_is_not_forced_to_fit(text, history):
    with pytest.raises(Mismatch):
        blamed(text, *history)


WORDS = [
    "FROM a",
    "FROM $A AS a",
    "RUN",
    "ENV",
    "ARG",
    "COPY",
    "WORKDIR",
    "<<E",
    "E",
    "A=",
    "${",
    "}",
    '"',
    "[",
    "\\",
    " ",
    "\n",
    "\n",
    "x",
]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from(WORDS), max_size=14))
def test_any_text_is_matched_or_refused(words):
    try:
        found = blamed("FROM a\n" + " ".join(words), "/bin/sh -c x")
    except (ConfigError, Mismatch):
        return
    assert all(1 < line <= 2 + words.count("\n") for line in found)


def scanned(report, steps, env=None, status=1):
    """Scan an image whose steps are each an instruction with its layer, or None."""
    layers = [small.libc(), *(layer for _, layer in steps if layer is not None)]
    layout = small.image(Path("image"), *layers[1:], env=env)
    entry, manifest, config = images.read_layout(layout)
    config["history"][1:] = [{"created_by": text, "empty_layer": layer is None} for text, layer in steps]
    manifest["config"] = images.put_blob(layout, json.dumps(config).encode(), manifest["config"]["mediaType"])
    images.write_index(layout, [images.put_blob(layout, json.dumps(manifest).encode(), entry["mediaType"])])
    return report(status, "scan", layout, "--dockerfile", "Dockerfile")


def culprits(report, steps, in_base=0, **env):
    Path("Dockerfile").write_text("\n".join(["FROM base", *(text for text, _ in steps[in_base:])]))
    findings = scanned(report, steps, env)["findings"]
    return [finding["location"]["instruction"] for finding in findings if finding["severity"] == "error"]


def test_dropping_an_entry_is_blamed(report):
    steps = [
        ("RUN install", small.library("/opt/x/lib") | small.program()),
        ("ENV LD_LIBRARY_PATH=/opt/x/lib", None),
        ("ENV LD_LIBRARY_PATH=/mine", None),
        ("ENV LD_LIBRARY_PATH=/mine:/more", None),
    ]
    assert culprits(report, steps, 2, LD_LIBRARY_PATH="/mine:/more") == ["ENV LD_LIBRARY_PATH=/mine"]


def test_reordering_entries_is_blamed(report):
    steps = [
        ("RUN install", small.library("/new") | small.library("/old", old=True) | small.program()),
        ("ENV LD_LIBRARY_PATH=/new:/old", None),
        ("ENV LD_LIBRARY_PATH=/old:/new:/old", None),
        ("RUN other", {"/other": b""}),
    ]
    assert culprits(report, steps, 2, LD_LIBRARY_PATH="/old:/new:/old") == [steps[2][0]]


def test_the_first_victim_is_blamed_when_the_cause_came_with_the_base(report):
    steps = [
        ("RUN base", small.library(old=True)),
        ("RUN first", small.program("/usr/bin/z")),
        ("RUN other", {"/other": b""}),
    ]
    assert culprits(report, steps, 1) == ["RUN first"]


def test_putting_a_broken_program_on_path_is_blamed(report):
    steps = [("RUN base", small.program("/opt/tool/bin/app")), ("ENV PATH=/opt/tool/bin:/usr/bin", None)]
    assert culprits(report, steps, 1, PATH="/opt/tool/bin:/usr/bin") == [steps[1][0]]


def test_a_deletion_is_blamed(report):
    steps = [
        ("RUN base", small.library() | small.program()),
        ("RUN rm", {f"{small.SYSTEM}/.wh.libx.so.1": b""}),
        ("RUN other", {"/other": b""}),
    ]
    assert culprits(report, steps, 1) == ["RUN rm"]


def test_what_came_with_the_base_points_at_from(report):
    assert culprits(report, [("RUN base", small.program()), ("RUN other", {"/other": b""})], 1) == [
        "FROM base"
    ]


@pytest.mark.parametrize(("first", "why"), [("RUN other", "line 2"), ("COPY a /", "merged")])
def test_a_mismatch_is_said_and_nothing_is_blamed(report, first, why):
    Path("Dockerfile").write_text("FROM base\nCOPY a /\nRUN make\n")
    image = scanned(report, [(first, None), ("RUN make", small.program())])
    assert image["findings"][0]["location"] is None
    assert "does not match Dockerfile" in image["remarks"][0] and why in image["remarks"][0]
