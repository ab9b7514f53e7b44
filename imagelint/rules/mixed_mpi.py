"""`mpirun`, `OPAL_PREFIX` and libmpi come from different installs.

A launcher passes ranks to its own MPI only. Under another one, every process believes that it is rank 0
of 1, and nothing reports an error. `OPAL_PREFIX` makes whichever Open MPI is loaded take its components
from that prefix.

To fix it, make `PATH`, the library search path and `OPAL_PREFIX` agree, or keep one MPI.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from imagelint.analysis.analyze import Analysis, is_in_use
from imagelint.analysis.inventory import install_prefix
from imagelint.analysis.loads import Load, Role
from imagelint.findings import Setting
from imagelint.globs import globs
from imagelint.loader.model import Loaded
from imagelint.policy.model import Family
from imagelint.rootfs.tree import Node, is_under, join, split
from imagelint.rules.problem import Problem
from imagelint.rules.remedies import SetVariable
from imagelint.rules.wording import subject_name
from imagelint.startup.follow import which
from imagelint.startup.programs import DEFAULT_PATH


def check(analysis: Analysis) -> Iterator[Problem]:
    scenario = analysis.main.scenario
    for family in analysis.policy.families:
        users = _users(analysis, family)
        commands = filter(
            None, (which(scenario.tree, name, scenario.env, scenario.cwd) for name in family.launchers)
        )
        command = next(commands, None) if users else None
        launcher = analysis.tree.file(command) if command else None
        if command and launcher:
            yield from _check_launcher(analysis, family, command, launcher, users)
        for variable in family.prefix_variables:
            value = scenario.env.get(variable)
            prefix = value and analysis.tree.directory(value)
            for library, load in users if value else ():
                if not (prefix and is_under(library.path, prefix)) and _is_relocatable(library):
                    yield Problem(
                        (("prefix", variable),),
                        f"{variable} is {value}, but {subject_name(load.subject)} loads {library.path}",
                        {library.path: "loaded"},
                        effect="it takes its components from the wrong install, and MPI_Init may fail",
                        advice=f"set {variable} to {install_prefix(library.path)}, or unset it",
                        remedies=(SetVariable(variable, install_prefix(library.path)),),
                        settings=(Setting(variable, value or ""),),
                    )


def _users(analysis: Analysis, family: Family) -> list[tuple[Loaded, Load]]:
    paths = {node.path for node in analysis.inventory.find_objects(family.launched)}
    return [
        (loaded, load)
        for load in (analysis.main.loads() if paths else ())
        if not load.failure and is_in_use(load) and not load.subject.system
        for loaded in load.state.process.objects
        if loaded.path in paths
    ]


def _is_relocatable(library: Loaded) -> bool:
    """Tell the implementation that reads the variable from one that only shares the file name."""
    elf = library.elf
    return elf is not None and not elf.defines(b"MPIR_Err_create_code")


def _check_launcher(
    analysis: Analysis, family: Family, command: str, launcher: Node, users: list[tuple[Loaded, Load]]
) -> Iterator[Problem]:
    def members(objects: Iterable[Loaded]) -> set[str]:
        return {item.path for item in objects if globs(family.members).matches(item.path)}

    host = analysis.main.programs.hosts.get(launcher.entry)
    own = members(host.start.step.mapped) if host else set()

    def belongs(library: Loaded) -> bool:
        shared = members((library, *library.dependencies.values()))
        if own and len(shared) > 1:
            return bool(own & shared)
        return _prefix(launcher.path) == _prefix(library.path)

    served = {
        load.subject.variant_of for library, load in users if load.subject.variant_of and belongs(library)
    }
    for library, load in users:
        # Another MPI's own tools are not started by this launcher.
        is_own_tool = load.subject.role is Role.PROGRAM and _prefix(load.subject.path) == _prefix(
            library.path
        )
        if not (belongs(library) or is_own_tool or load.subject.variant_of in served):
            yield Problem(
                (("launcher", split(launcher.path)[0], split(library.path)[0]),),
                f"{command} is not from the install of {library.path}, "
                f"which {subject_name(load.subject)} loads",
                {launcher.path: "launcher", library.path: "loaded"},
                effect="every process may believe that it is rank 0 of 1, and no error is reported",
                advice="put the matching launcher first on PATH, or keep one MPI",
                remedies=_own_launcher_first(analysis, command, library),
                settings=(Setting("PATH", split(command)[0]),),
            )


def _own_launcher_first(analysis: Analysis, command: str, library: Loaded) -> tuple[SetVariable, ...]:
    directory = join(install_prefix(library.path), "bin")
    if analysis.tree.file(join(directory, split(command)[1])) is None:
        return ()
    rest = [entry for entry in analysis.launch.env.get("PATH", DEFAULT_PATH).split(":") if entry != directory]
    return (SetVariable("PATH", ":".join((directory, *rest)), "changes which commands are found"),)


def _prefix(path: str) -> str:
    return install_prefix(path).removeprefix("/usr") or "/"
