"""The environment and entrypoint that enroot and Apptainer keep in files, in place of a configuration."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise

from imagelint.image.model import Image
from imagelint.rootfs.tree import Tree
from imagelint.startup.follow import follow_scripts
from imagelint.startup.programs import DEFAULT_PATH

ENROOT_ENVIRONMENT = "/etc/environment"
APPTAINER_SCRIPTS = "/.singularity.d/env"
_RC, _RC_LOCAL = "/etc/rc", "/etc/rc.local"
_RUNSCRIPT, _HOST_LIBRARIES = "/.singularity.d/runscript", "/.singularity.d/libs"
_STAGES = ("", "10-docker3", "99-base.sh", "\U0010ffff")  # 10-docker2singularity.sh ends the first

HOST_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)
ASSIGNMENT = re.compile(r"\s*([A-Za-z_]\w*)=(.*)", re.ASCII)
_QUOTED = re.compile(r"""["'](.*)["']\s*""")
# What `enroot import` writes, without comments, blank lines and indentation.
_IMPORTED_RC = re.compile(
    r"""(?:mkdir -p .*\n)?cd "(?P<workdir>[^"$`\\\n]*)" && unset OLDPWD \|\| exit 1
(?:if \[ -s /etc/rc\.local \]; then\n\. /etc/rc\.local\nfi\n)?if \[ \$# -gt 0 \]; then
exec +(?P<entrypoint>(?:'[^'\n]*'|\\'| )*)"\$@"
else
exec (?P<all>(?:'[^'\n]*'|\\'| )*)
fi"""
)
_OCI_LINES = re.compile(r"^OCI_ENTRYPOINT=(.*)\nOCI_CMD=(.*)$", re.MULTILINE)
_ARGUMENT = r'"((?:[^"\\$`]|\\.)*)"'


@dataclass
class Environment:
    values: dict[str, str] = field(default_factory=dict)
    doubtful: set[str] = field(default_factory=set)  # variables that the image alone does not decide
    assumptions: list[str] = field(default_factory=list)
    unchecked: list[tuple[str, str]] = field(default_factory=list)


def with_stored_settings(
    image: Image, tree: Tree, given: Mapping[str, str], watched: Callable[[str], bool]
) -> Image:
    """Return a cluster image with its configuration. `given` is what the user sets at run time."""
    workdir = image.workdir
    # Apptainer also runs a bare SquashFS.
    if image.cluster == "apptainer" or (tree.directory(APPTAINER_SCRIPTS) and not tree.file(_RC)):
        image = replace(image, cluster="apptainer")
        environment = apptainer_environment(tree, watched)
        entrypoint, command = _runscript(tree)
        if workdir != "/":
            environment.assumptions.append(f"the working directory is {workdir}, as with --pwd")
    else:
        environment = enroot_environment(tree, given, watched)
        entrypoint, command, workdir = _rc(tree)
    settings = {
        "Env": [f"{name}={value}" for name, value in environment.values.items()],
        "Entrypoint": entrypoint,
        "Cmd": command,
        "WorkingDir": workdir,
    }
    return replace(
        image,
        config={"config": settings},
        assumptions=(*image.assumptions, *environment.assumptions),
        doubtful_env=frozenset(environment.doubtful),
        unchecked=(*image.unchecked, *environment.unchecked),
    )


def default_runtime(image: Image) -> str:
    """Each tool's own way to run the entrypoint, so that findings do not depend on an image's form."""
    return "apptainer-run" if image.cluster == "apptainer" else "enroot"


def enroot_environment(tree: Tree, host: Mapping[str, str], watched: Callable[[str], bool]) -> Environment:
    text = tree.text(ENROOT_ENVIRONMENT)
    origin = "the image has no environment" if text is None else f"the environment is {ENROOT_ENVIRONMENT}"
    found = Environment(assumptions=[f"{origin}, and the host adds nothing to it"])
    unset: dict[str, list[str]] = {}
    for line in (text or "").split("\n"):
        if (match := ASSIGNMENT.fullmatch(line)) and not match[1].startswith("ENROOT_"):
            name, written = match.groups()
            value = HOST_VARIABLE.sub(lambda use: host.get(use[1], ""), written)
            found.values[name] = quoted[1] if (quoted := _QUOTED.fullmatch(value)) else value
            unset[name] = [used for used in HOST_VARIABLE.findall(written) if used not in host]
            (found.doubtful.add if HOST_VARIABLE.search(written) else found.doubtful.discard)(name)
    for name, used in unset.items():
        if used and watched(name) and name not in host:
            reason = f"{name} takes {', '.join(used)} from the host; taken as empty unless given with --env"
            found.unchecked.append((ENROOT_ENVIRONMENT, reason))
    return found


def apptainer_environment(tree: Tree, watched: Callable[[str], bool]) -> Environment:
    names = (name for name in tree.children(APPTAINER_SCRIPTS) if name.endswith(".sh") and name[0] != ".")
    scripts = sorted(f"{APPTAINER_SCRIPTS}/{name}" for name in names)
    found = Environment(
        assumptions=[f"the environment is {APPTAINER_SCRIPTS}, and the host adds nothing to it"]
    )
    # Docker's settings, the builder's, and Apptainer's own. Taken together, the last would be blamed for
    # whatever is unclear in the others.
    for first, end in pairwise(_STAGES):
        stage = [path for path in scripts if first <= posixpath.basename(path) < end]
        part = follow_scripts(tree, stage, found.values, "/", watched)
        found.values = dict(part.env)
        if not first:
            path = part.env["PATH"].split(":") if part.env.get("PATH") else []
            path += [entry for entry in DEFAULT_PATH.split(":") if entry not in path]
            found.values["PATH"] = ":".join(path)
        undecided = {name for name, value in part.possible_env.items() if part.env.get(name) != value}
        found.doubtful |= undecided | part.unknown
        found.unchecked += [
            (script, f"start-up script not followed: {why}") for script, why in part.unfollowed
        ]
        found.unchecked += [
            (part.origins[name][0], f"whether line {part.origins[name][1]} sets {name} depends on the host")
            for name in sorted(undecided - part.unknown)
            if watched(name) and name in part.origins
        ]
    # This directory is there for the host's driver, which the analysis supplies in its own way.
    if not tree.children(_HOST_LIBRARIES):
        entries = found.values.pop("LD_LIBRARY_PATH", _HOST_LIBRARIES).split(":")
        if entries := [entry for entry in entries if entry != _HOST_LIBRARIES]:
            found.values["LD_LIBRARY_PATH"] = ":".join(entries)
    return found


def _code(text: str | None) -> str:
    lines = (line.strip(" \t") for line in (text or "").split("\n"))
    return "\n".join(line for line in lines if line and not line.startswith("#"))


def _rc(tree: Tree) -> tuple[list[str], list[str], str]:
    """Return the entrypoint, command and working directory. A script of the user's own is the entrypoint."""
    code = _code(tree.text(_RC))
    if not code:
        return [], [], "/"
    match = _IMPORTED_RC.fullmatch(code)
    if not match or _code(tree.text(_RC_LOCAL)):
        return ["/bin/sh", _RC], [], "/"
    entrypoint = shlex.split(match["entrypoint"])
    return entrypoint, shlex.split(match["all"])[len(entrypoint) :], match["workdir"]


def _runscript(tree: Tree) -> tuple[list[str], list[str]]:
    text = tree.text(_RUNSCRIPT)
    if text is None:
        return [], []
    if match := _OCI_LINES.search(text):
        entrypoint, command = map(_arguments, match.groups())
        if entrypoint is not None and command is not None:
            return entrypoint, command
    return [_RUNSCRIPT], []


def _arguments(written: str) -> list[str] | None:
    """Read a list that Apptainer quoted twice: once for the assignment, and once for `eval`."""
    if not (written[:1] == written[-1:] == "'"):
        return None
    text = written[1:-1].replace("'\"'\"'", "'")
    if not re.fullmatch(f"(?:{_ARGUMENT} ?)*", text):
        return None
    return [re.sub(r'\\([\\"$`])', r"\1", argument) for argument in re.findall(_ARGUMENT, text)]
