"""Writes a plan as a script for an enroot image, or as a definition file for an Apptainer one.

Both change the unpacked image from outside, so they need no root and run nothing of the image's.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from shlex import quote

from imagelint.errors import DestinationError
from imagelint.image.cluster.squashfs import SquashFiles
from imagelint.image.model import Image
from imagelint.index.model import OTHER
from imagelint.inspection import Inspection
from imagelint.repair.archive import edits_tar
from imagelint.repair.diff import edit_lines
from imagelint.repair.dockerfile import ARCHIVE
from imagelint.repair.draft import Draft
from imagelint.repair.edits import FileEdit, Remove, Write
from imagelint.repair.planner import Plan
from imagelint.rootfs.edit import real_place
from imagelint.rootfs.tree import Tree
from imagelint.startup import stored
from imagelint.text import printable

# The first comes after the image's own settings, but before those of SCIF apps and of --env.
_APPTAINER_NAMES = ("94-imagelint.sh", "98-imagelint.sh", "99-zz-imagelint.sh")


def cluster_context(inspection: Inspection, plan: Plan, context: Path) -> tuple[dict[str, bytes], str]:
    """Return the files of the context, the recipe first, and the command that builds it."""
    image, tree = inspection.image, inspection.shipped
    draft = Draft(plan.draft.original, dict(plan.draft.files))
    if env := {name: value or "" for name, value in plan.draft.env.items()}:
        write = _apptainer_settings if image.cluster == "apptainer" else _enroot_settings
        draft.files |= write(draft, tree, env)
    edits = list(_edits(draft, tree))
    source = Path(_files(image).extent.path)
    if image.cluster == "apptainer":
        name, lines = "repair.def", _definition(source, context, edits)
        command = f"apptainer build {quote(f'{source.stem}-fixed.sif')} {quote(str(context / name))}"
    else:
        name, lines = "repair.sh", _script(_files(image), tree, edits)
        command = f"sh {quote(str(context / name))} {quote(f'{source.stem}-fixed.sqsh')}"
    heading = [f"Repairs {source.name}. Made by imagelint fix. It needs no root:", f"  {command}"]
    comments = [f"# {printable(line)}".rstrip() for line in (*heading, *_reasons(plan))]
    if not all(map(str.isprintable, lines)):
        raise DestinationError(f"a path has a character that {name} cannot hold")
    # In a definition file "{{" starts a build argument. Here it is only ever in quotes or comments.
    text = re.sub(r"\{(?=\{)", "{''", "\n".join((*comments, "", *lines, "")))
    shebang = "#!/bin/sh\n" * (image.cluster == "enroot")
    written: dict[str, FileEdit] = {
        path: edit for path, edit in draft.files.items() if not isinstance(edit, Remove)
    }
    archive = edits_tar(Draft(draft.original, written), tree, whiteouts=False)
    return {name: (shebang + text).encode(), ARCHIVE: archive}, command


def _files(image: Image) -> SquashFiles:
    files = image.layers[0].content
    assert isinstance(files, SquashFiles)
    return files


def _reasons(plan: Plan) -> Iterator[str]:
    for step in (step for solution in plan.taken for step in solution.steps):
        yield from ("", f"{step.problem.rule}: {step.problem.message}", f"Fix: {step.change.summary}")
        yield from (f"  {line}" for line in edit_lines(step.change, step.before))


def _edits(draft: Draft, tree: Tree) -> Iterator[str]:
    """Yield commands that change the image in $root, with the archive in $files."""
    parents = [
        node for path in draft.layer(tree).directories if tree.directory(path) and (node := tree.lstat(path))
    ]
    # In another image than the one planned for, a link could lead the edits out to the host.
    yield "enter() {"
    yield '    if [ -L "$root$1" ] || [ ! -d "$root$1" ]; then'
    yield '        echo "This is not the image that the repair was planned for." >&2; exit 1'
    yield "    fi"
    yield '    chmod u+w "$root$1"'
    yield "}"
    yield from (f"enter {quote(node.path)}" for node in parents)
    for path in sorted(draft.files):
        if tree.directory(path) == path:
            yield f'enter {quote(path)}; chmod -R u+w "$root"{quote(path)}'
        yield f'rm -rf "$root"{quote(path)}'
    yield f'tar -xp --no-same-owner -C "$root" -f - < "$files/{ARCHIVE}"'
    yield from (f'chmod u-w "$root"{quote(node.path)}' for node in parents if not node.entry.mode & 0o200)


def _definition(source: Path, context: Path, edits: list[str]) -> list[str]:
    if re.search(r"#|\{\{|\\|\s$", str(source)):
        raise DestinationError(f"a definition file cannot name {printable(str(source))}; rename that file")
    setup = ['root="${APPTAINER_ROOTFS:-${SINGULARITY_ROOTFS:?}}"', f"files={quote(str(context))}", *edits]
    return ["Bootstrap: localimage", f"From: {source}", "", "%setup", *(f"    {line}" for line in setup)]


def _script(files: SquashFiles, tree: Tree, edits: list[str]) -> list[str]:
    source = Path(files.extent.path)
    entries = [node.entry for node in tree.walk()]
    has_xattrs = any(name.startswith("user.") for entry in entries for name in entry.xattrs or ())
    unpack = f'unsquashfs -no-progress {"-user" if has_xattrs else "-no"}-xattrs -d "$root" "$source"'
    unpack = f"(umask 0; {unpack})"
    if any(entry.kind == OTHER for entry in entries):
        unpack += " || [ $? -eq 2 ]  # only root can make devices, and enroot mounts its own /dev"
    return [
        "set -eu",
        f"source={quote(str(source))}",
        f"output={quote(f'{source.stem}-fixed.sqsh')}",
        'output="${1:-$output}"',
        'files=$(dirname -- "$0")',
        'if [ -e "$output" ] || [ -L "$output" ]; then echo "$output exists." >&2; exit 1; fi',
        "",
        "# The whole image is unpacked in $TMPDIR. The result gets its name only when it is complete.",
        'work=$(mktemp -d "${TMPDIR:-/tmp}/imagelint.XXXXXX")',
        'root="$work/root"',
        'partial="$(dirname -- "$output")/${work##*/}.partial"',
        """trap 'chmod -R u+rwX "$work"; rm -rf "$work" "$partial"' EXIT""",
        "trap 'exit 1' HUP INT TERM",
        unpack,
        "# mksquashfs would store what its user cannot read as empty.",
        r'find "$root" -type d ! -perm -500 -exec chmod u+rx {} \;',
        'find "$root" -type f ! -perm -400 -exec chmod u+r {} +',
        "",
        *edits,
        "",
        f'options="${{ENROOT_SQUASH_OPTIONS:-{" ".join(files.mksquashfs_options())}}}"',
        'mksquashfs "$root" "$partial" -noappend -all-root -no-progress -exit-on-error $options',
        'mv -- "$partial" "$output"',
        'echo "Wrote $output"',
    ]


def _refuse_doubtful(environment: stored.Environment, env: Mapping[str, str]) -> None:
    if names := sorted(environment.doubtful & env.keys()):
        raise DestinationError(
            f"the repair sets {names[0]}, but the image works out part of its value only at run time, "
            "and that part would be lost; change it where the image sets it"
        )


def _content(tree: Tree, path: str) -> tuple[str, bytes]:
    """Return the real path of a file that may not exist yet, and what it holds."""
    node = tree.file(path)
    return (node.path, tree.read([path])[path]) if node else (real_place(tree, path), b"")


def _enroot_settings(draft: Draft, tree: Tree, env: Mapping[str, str]) -> dict[str, FileEdit]:
    """A removed variable is left empty, since pyxis would otherwise pass in the host's."""
    _refuse_doubtful(stored.enroot_environment(tree, {}, bool), env)
    path, content = _content(tree, stored.ENROOT_ENVIRONMENT)
    lines = content.decode(errors="surrogateescape").removesuffix("\n").split("\n") if content else []
    lines = [line for line in lines if not ((match := stored.ASSIGNMENT.match(line)) and match[1] in env)]
    lines += [f"{name}={value}" for name, value in sorted(env.items())]
    edits: dict[str, FileEdit] = {path: Write("\n".join((*lines, "")).encode(errors="surrogateescape"))}
    if not _holds(stored.enroot_environment(_edited(draft, tree, edits), {}, bool), env):
        raise DestinationError(f"{stored.ENROOT_ENVIRONMENT} cannot hold the value of {', '.join(env)}")
    return edits


def _apptainer_settings(draft: Draft, tree: Tree, env: Mapping[str, str]) -> dict[str, FileEdit]:
    """%environment would not do: the image's later scripts could set the variables again."""
    _refuse_doubtful(stored.apptainer_environment(tree, bool), env)
    exports = "".join(f"export {name}={quote(value)}\n" for name, value in sorted(env.items()))
    for name in _APPTAINER_NAMES:
        path, content = _content(tree, f"{stored.APPTAINER_SCRIPTS}/{name}")
        edits: dict[str, FileEdit] = {path: Write(content + exports.encode())}
        if _holds(stored.apptainer_environment(_edited(draft, tree, edits), bool), env):
            return edits
    raise DestinationError(f"a script in {stored.APPTAINER_SCRIPTS} would set {', '.join(env)} again")


def _edited(draft: Draft, tree: Tree, edits: dict[str, FileEdit]) -> Tree:
    return tree.with_layer(Draft(draft.original, draft.files | edits).layer(tree))


def _holds(environment: stored.Environment, env: Mapping[str, str]) -> bool:
    return all(environment.values.get(name, "") == value for name, value in env.items())
