"""Finds each Python installation and virtual environment, and its module search path."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from imagelint.analysis.inventory import Inventory, is_dynamic_program
from imagelint.analysis.python.clues import EDITABLE_PATHS
from imagelint.analysis.scenario import Scenario
from imagelint.rootfs.tree import Node, join, split

_PROGRAM = re.compile(r"(?:platform-)?python(?:[23](?:\.\d+)?[dmt]*)?")
_VERSION = re.compile(r"python([23]\.\d+)([dmt]*)")


@dataclass(frozen=True)
class Interpreter:
    path: str  # as it is run
    program: Node
    version: str  # such as "3.12"
    abi: str  # such as "t" for a free-threaded build
    search_path: tuple[str, ...]  # real directories, in order
    editable: Mapping[str, str]  # packages that an editable install maps to their source directories
    live: bool


def find_interpreters(
    scenario: Scenario, inventory: Inventory, commands: Mapping[str, Node]
) -> Iterator[Interpreter]:
    tree = scenario.tree
    in_use = [*scenario.startup.programs, *commands]
    in_use += (word for node in commands.values() for word in (node.entry.shebang or "").split()[:1])
    environments = (directory for directory, names in tree.directories.items() if "pyvenv.cfg" in names)
    others = [
        *inventory.find(("python*",)),
        *(join(directory, "bin/python") for directory in sorted(environments)),
    ]
    # A version manager puts only shims on PATH, and keeps the interpreters beside them.
    managers = [path.removesuffix("shims/python") for path in commands if path.endswith("/shims/python")]
    in_use += (path for path in others if path.startswith(tuple(managers)))
    seen = set()
    for live, paths in ((True, in_use), (False, others)):
        for path in paths:
            if not (path.startswith("/") and _PROGRAM.fullmatch(split(path)[1])):
                continue
            program = tree.file(path)
            if program is None or not is_dynamic_program(program):
                continue
            venv = _venv_of(scenario, path)
            if (venv, program.path) not in seen:
                seen.add((venv, program.path))
                if interpreter := _describe(scenario, inventory, path, program, venv, live):
                    yield interpreter


def _venv_of(scenario: Scenario, path: str) -> str | None:
    directory = split(path)[0]
    for place in (directory, split(directory)[0]):
        if "pyvenv.cfg" in scenario.tree.children(place):
            return scenario.tree.directory(place)
    return None


def _describe(
    scenario: Scenario, inventory: Inventory, path: str, program: Node, venv: str | None, live: bool
) -> Interpreter | None:
    tree, env = scenario.tree, scenario.env
    settings = _venv_settings(tree.text(join(venv, "pyvenv.cfg")) or "") if venv else {}
    # A venv made with --copies finds its installation through `home`.
    home = settings.get("home", "") if venv and program.path.startswith(venv + "/") else ""
    binaries = (home.startswith("/") and tree.directory(home)) or split(program.path)[0]
    prefix = env.get("PYTHONHOME", "").partition(":")[0] or split(binaries)[0]
    needed = program.entry.elf.needed if program.entry.elf else ()
    places = ("lib*/python[23].*/os.py", "lib*/python[23].*", "local/lib*/python[23].*")
    libraries = (
        path.removeprefix(prefix) for place in places for path in inventory.expand(f"{prefix}/{place}")
    )
    hints = chain((split(program.path)[1], *needed), libraries)
    release = next(filter(None, map(_VERSION.search, hints)), None)
    if release is None:
        return None
    version, abi = release.groups()
    library = f"python{version}{'t' if 't' in abi else ''}"

    def under(root: str, *parts: str) -> list[str]:
        return [f"{root}/{lib}/{library}/{part}" for part in parts for lib in ("lib64", "lib")]

    sites = under(venv, "site-packages") if venv else []
    if not venv or settings.get("include-system-site-packages", "").lower() == "true":
        if not env.get("PYTHONNOUSERSITE"):
            sites += under(env.get("PYTHONUSERBASE") or f"{env.get('HOME', '')}/.local", "site-packages")
        if prefix == "/usr":  # distributions keep pip's packages apart from their own
            sites += under("/usr/local", "dist-packages")
            if not tree.file(f"/usr/local/bin/python{version}"):
                sites += under("/usr/local", "site-packages")
        sites += [f"{prefix}/lib/python{version[0]}/dist-packages"]
        sites += under(prefix, "dist-packages", "site-packages")

    search = [*_script_directory(scenario, path), *filter(None, env.get("PYTHONPATH", "").split(":"))]
    search = [*map(scenario.absolute, search), *under(prefix, "", "lib-dynload")]
    editable: dict[str, str] = {}
    for site in sites:
        search += [site, *_pth_entries(scenario, site)]
        editable |= _editable_packages(scenario, site)
    real = dict.fromkeys(filter(None, map(tree.directory, search)))

    # An environment off PATH is there to be activated. An interpreter inside some tool is not.
    root = venv or prefix
    activatable = venv is not None or "conda-meta" in tree.children(root)
    live = live or (activatable and not inventory.in_cache(join(root, "bin")))
    return Interpreter(path, program, version, abi, tuple(real), editable, live)


def _venv_settings(text: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in text.splitlines())
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def _script_directory(scenario: Scenario, interpreter: str) -> list[str]:
    """Return what the image's own command puts first on the search path."""
    startup = scenario.startup
    if not startup.programs or startup.programs[-1] != interpreter:
        return []
    words = iter(startup.argv[1:])
    for word in words:
        if word in ("-W", "-X"):
            next(words, None)
        elif re.match(r"-[a-zA-VYZ]*?[mc]", word):
            break
        elif not word.startswith("-"):
            script = scenario.tree.file(scenario.absolute(word))
            return [split(script.path)[0] if script else word]  # a directory can be run too
    return [scenario.cwd]


def _pth_entries(scenario: Scenario, site: str) -> Iterator[str]:
    for name in sorted(scenario.tree.children(site)):
        if name.endswith(".pth") and not name.startswith("."):
            for line in map(str.rstrip, (scenario.tree.text(join(site, name)) or "").splitlines()):
                if line and not line.startswith(("#", "import ", "import\t")):
                    yield line if line.startswith("/") else join(site, line)


def _editable_packages(scenario: Scenario, site: str) -> dict[str, str]:
    mappings = (
        mapping
        for entry in scenario.tree.children(site).values()
        for mapping in (entry.marks or {}).get(EDITABLE_PATHS.name, ())
    )
    return dict(re.findall(r"'(\w+)': *'(/[^']*)'", " ".join(mappings)))
