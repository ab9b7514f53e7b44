"""Breaks healthy images by seeded mutation, and lets the real loader judge each finding and each fix.

python -m tests.mutation.mutate [--count N] [--seed S] [IMAGE...]
"""

import argparse
import collections
import dataclasses
import functools
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

import imagelint
from imagelint.inspection import inspect_source
from imagelint.repair.archive import edits_tar
from imagelint.repair.planner import Planner
from sample_images.build import default_directory, ensure
from tests.mutation.specimen import Specimen, soname
from tests.support import images
from tests.support.real_loader import real_path
from tests.support.scene import is_confirmed, real_error

IMAGES = ("hpc", "venv", "conda-mpi", "postgres", "toolchain", "jdk-node", "wheels", "vendor", "musl", "ml")


@functools.cache
def older_copies():
    root = ensure("debian-11") / "root"
    links = (*root.glob("lib/*-gnu/lib*.so.*"), *root.glob("usr/lib/*-gnu/lib*.so.*"))
    return {link.name: Path(f"{root}{real_path(root, f'/{link.relative_to(root)}')}") for link in links}


# Each takes a library and its soname. It returns a layer's entries and variables, or None if it does not fit.
def delete_library(specimen, library, name, chance):
    return {library: images.WHITEOUT}, {}


def empty_file(specimen, library, name, chance):
    return {library: b""}, {}


def drop_link(specimen, library, name, chance):
    link = f"{os.path.dirname(library)}/{name}"
    return ({link: images.WHITEOUT}, {}) if name and specimen.at(link).is_symlink() else None


def skip_ldconfig(specimen, library, name, chance):
    link = f"{os.path.dirname(library)}/{name}"
    if not (name and os.path.dirname(library).endswith("-linux-gnu")):
        return None
    moved = {f"/usr/local/lib/{name}": specimen.at(library).read_bytes()}
    return dict.fromkeys({library, link}, images.WHITEOUT) | moved, {}


def older_copy_ahead(specimen, library, name, chance):
    if name not in older_copies() or specimen.is_musl:
        return None
    entries = {f"/opt/older/lib/{name}": older_copies()[name].read_bytes()}
    if chance.random() < 0.5:
        return entries, {
            "LD_LIBRARY_PATH": ":".join(filter(None, ("/opt/older/lib", specimen.env.get("LD_LIBRARY_PATH"))))
        }
    entries["/etc/ld.so.conf.d/00-older.conf"] = "/opt/older/lib\n"
    specimen.apply(_tar(entries))
    return entries | {"/etc/ld.so.cache": specimen.ldconfig()}, {}


# Most older copies still serve, so that kind is tried more often.
KINDS = {delete_library: 1, empty_file: 1, drop_link: 1, skip_ldconfig: 1, older_copy_ahead: 4}


def _tar(entries):
    return images.layer_tar({path[1:]: entry for path, entry in entries.items()})


@dataclasses.dataclass
class Result:
    image: str
    kind: str
    library: str
    victim: str
    breaks: bool = False
    expected: str = ""
    findings: list = dataclasses.field(default_factory=list)
    fix: str = "none"  # or "safe" or "unsafe"
    complaints: list = dataclasses.field(default_factory=list)


class Trials:
    def __init__(self, name, directory, seed):
        self.specimen = Specimen(name, directory)
        self.layout = Path(directory, "oci")
        self.chance = random.Random(f"{seed} {name}")
        self.options = {"cache_dir": Path(directory, "cache")}
        self.known = {
            (item.fingerprint, item.severity) for item in self._scan(self.specimen.original / "oci")
        }
        self.healthy = self.specimen.working(self.specimen.env)
        self.tried = set()
        self.loaded = functools.cache(lambda victim: self._load(victim, self.specimen.env))

    def _scan(self, layout):
        return imagelint.scan(layout, **self.options).findings

    def _load(self, victim, env):
        return (self.specimen.start if victim.startswith("/") else self.specimen.import_module)(victim, env)

    def run(self, count):
        """Mutate until `count` mutations have broken their victim, or no new ones turn up."""
        specimen, broken = self.specimen, 0
        for _ in range(count * 60):
            use_module = specimen.modules and self.chance.random() < 0.5
            victim = self.chance.choice(list(specimen.modules) if use_module else specimen.programs)
            (kind,) = self.chance.choices(list(KINDS), list(KINDS.values()))
            libraries = [path for path in self.loaded(victim) or () if (kind, path) not in self.tried]
            if libraries and (result := self._try(kind, self.chance.choice(libraries), victim)):
                yield result
                broken += result.breaks
            specimen.restore()
            if broken == count:
                return

    def _try(self, kind, library, victim):
        specimen = self.specimen
        self.tried.add((kind, library))
        # Without its module, an import fails in Python and never comes to the loader.
        if kind is not empty_file and library in map(
            functools.partial(real_path, specimen.root), specimen.modules.values()
        ):
            return None
        mutation = kind(specimen, library, soname(specimen.at(library)), self.chance)
        if mutation is None:
            return None
        layer, env = _tar(mutation[0]), specimen.env | mutation[1]
        specimen.apply(layer)
        shutil.rmtree(self.layout, ignore_errors=True)
        images.add_layer(specimen.original / "oci", self.layout, layer, env=mutation[1], compression=None)

        result = Result(specimen.name, kind.__name__, library, victim, self._load(victim, env) is None)
        findings = [
            item for item in self._scan(self.layout) if (item.fingerprint, item.severity) not in self.known
        ]
        result.findings = [f"{item.severity} {item.rule}" for item in findings]
        errors = [item for item in findings if item.severity == "error"]
        if result.breaks:
            result.expected = (
                "warning" if kind is delete_library and self._is_optional(victim, env) else "error"
            )
            if not (errors or (findings and result.expected == "warning")):
                result.complaints.append("missed")
        if len(findings) > 1:
            result.complaints.append("flood")
        if not all(item.witness and is_confirmed(specimen.root, item.witness, env) for item in errors):
            result.complaints.append("unconfirmed")
        if any(item.fix for item in findings):
            self._fix(result, errors, env)
        return result

    def _is_optional(self, victim, env):
        """Tell whether other extension modules of the victim's package can still be imported."""
        modules = self.specimen.modules
        if victim not in modules:
            return False
        group = (
            (lambda name: name.partition(".")[0])
            if "." in victim
            else (lambda name: os.path.dirname(modules[name]))
        )
        siblings = [name for name in modules if name != victim and group(name) == group(victim)]
        return any(self._load(name, env) for name in siblings[:: len(siblings) // 4 + 1])

    def _fix(self, result, errors, env):
        specimen = self.specimen
        with inspect_source(self.layout, self.options) as inspection:
            plan = Planner(inspection).plan(unsafe=True)
            layer = edits_tar(plan.draft, inspection.shipped, whiteouts=True)
        before = self.healthy if not plan.has_errors else specimen.working(env)
        specimen.apply(layer)
        env = {key: value for key, value in (env | plan.draft.env).items() if value is not None}
        if not plan.has_errors:
            result.fix = "unsafe" if any(solution.unsafe_because for solution in plan.taken) else "safe"
            eager = [
                (item.witness, {key: "1" for key in item.witness.env if key == "LD_BIND_NOW"})
                for item in errors
            ]
            if any(
                real_error(specimen.root, witness, env | more) for witness, more in eager
            ) or not self._load(result.victim, env):
                result.complaints.append("not repaired")
        if before - specimen.working(env):
            result.complaints.append("made worse")


def trials(names, count, seed):
    for name in names:
        # Beside the images, since hard links do not cross file systems.
        ensure(name)
        with tempfile.TemporaryDirectory(dir=default_directory(), prefix=".mutation-") as directory:
            yield from Trials(name, directory, seed).run(count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="*", default=IMAGES)
    parser.add_argument("--count", type=int, default=24, help="breaking mutations for each image")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    table = collections.defaultdict(collections.Counter)
    for result in trials(arguments.images, arguments.count, arguments.seed):
        print(result, file=sys.stderr, flush=True)
        facts = ["mutations", *result.complaints]
        facts += ["break", f"break, fix {result.fix}"] if result.breaks else []
        facts += ["errors"] * sum(item.startswith("error") for item in result.findings)
        for row in (result.kind, "all"):
            table[row].update(facts)
    for row, counts in sorted(table.items()):
        print(f"{row:17} {dict(sorted(counts.items()))}")


if __name__ == "__main__":
    main()
