"""Follows one process from `exec` to `exec`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from imagelint.rootfs.tree import Tree
from imagelint.startup import commands
from imagelint.startup.programs import (
    CONDAS,
    DEFAULT_PATH,
    NOT_FOUND,
    Wrapped,
    absolute,
    basename,
    candidates,
    shebang,
    unwrap,
    which,
    why_not,
)
from imagelint.startup.shell import Shell
from imagelint.startup.state import DOUBTFUL, OPAQUE, UNKNOWN, Jump, State, Status, TooLong, Variable, Word
from imagelint.startup.syntax import Script

MAX_EXECS = 32
COMMAND_LINE = "the command line"  # stands for the script where a shell gets its text with -c
_SHELLS = ("sh", "bash", "dash", "ash")
_OTHER_SHELLS = ("zsh", "ksh", "csh", "tcsh", "fish")


@dataclass(frozen=True)
class Missing:
    """Something that certainly has to run and cannot."""

    name: str  # as written, with the carriage return of a CRLF file
    wanted_by: str | None  # the script that names it; None for the image's own entrypoint or command
    reason: str


class Launch:
    def __init__(self, tree: Tree, env: Mapping[str, str], cwd: str, every_branch: bool = False) -> None:
        variables = {name: Variable((Word(value),), exported=True) for name, value in env.items()}
        variables["PWD"] = Variable((Word(absolute(cwd, "/")),), exported="PWD" in env)
        self.state = State(tree, variables, every_branch, (COMMAND_LINE, 1))
        self.programs: list[str] = []
        self.missing: list[Missing] = []
        self.argv: Sequence[Word] = ()
        self._wanted_by: str | None = None
        self._script: str | None = None  # the last file whose "#!" line was read

    def command(self, argv: Sequence[Word]) -> None:
        for _ in range(MAX_EXECS):
            if not argv:
                return
            self.argv = argv
            argv = self._execute(argv)
        raise TooLong

    def scripts(self, paths: Sequence[str]) -> None:
        shell = self._shell("bash", "bash", ())
        ends = self.state.collect("exit", partial(self._read, shell, paths))
        if ends:
            self.state.join([end for end in ends if end.status is not False] or ends)

    def interpreter(self, path: str) -> str | Missing | None:
        state = self.state
        path = absolute(path, state.cwd)
        node = state.tree.file(path)
        if node is None or not shebang(node.entry):
            return None
        argv = self._interpret(path, [Word(path)])
        for _ in range(MAX_EXECS):
            found = self._find(argv[0]) if argv else None
            if found is None:
                return self.missing[0] if self.missing else None
            if inner := self._interpret(found, argv):
                argv = inner
            elif basename(found) == "env" and (wrapped := unwrap(argv)):
                argv = self._wrapper("env", wrapped)
            else:
                return found
        return Missing(path, path, "Too many levels of symbolic links")

    def _find(self, name: Word) -> str | None:
        state = self.state
        if name.doubt:
            state.note("which program runs is only known at run time")
            return None
        env = {"PATH": state.get("PATH").text} if state.get("PATH").items else {}
        path = which(state.tree, name.text, env, state.cwd)
        if path is None:
            self._fail(name.text, why_not(state.tree, name.text, env, state.cwd))
        return path

    def _fail(self, name: str, reason: str) -> None:
        state = self.state
        depends_on = state.get("PWD" if "/" in name else "PATH")
        expected = absolute(name, state.cwd) in state.tested
        if state.excused or expected or (depends_on.doubt and not name.startswith("/")):
            state.note(f"runs {name}, which cannot run unless an earlier step provides it")
        else:
            self.missing.append(Missing(name, self._wanted_by, reason))

    def _interpret(self, path: str, argv: Sequence[Word]) -> list[Word]:
        """Return the command line that the kernel makes for a script."""
        node = self.state.tree.file(path)
        line = shebang(node.entry) if node else []
        if not line:
            return []
        self._wanted_by = self._script = path
        self.state.place = path, 1
        # The kernel does not search PATH for an interpreter.
        line[0] = line[0] if "/" in line[0] else f"./{line[0]}"
        return [*map(Word, line), argv[0] if "/" in argv[0].text else Word(path), *argv[1:]]

    def _execute(self, argv: Sequence[Word]) -> Sequence[Word]:
        """Start one program, and return what it starts in turn."""
        state = self.state
        path = self._find(argv[0])
        node = state.tree.file(path) if path else None
        if path is None or node is None:
            return ()
        name, wrapped = basename(path), unwrap(argv)
        if inner := self._interpret(path, argv):
            if not (name in CONDAS and wrapped):
                return inner
        elif node.entry.elf or node.entry.unreadable:
            self.programs.append(path)
        elif self.programs:  # shells and execvp hand such a file to a shell; an engine does not
            return [Word("/bin/sh"), Word(path), *argv[1:]]
        else:
            self._fail(argv[0].text, "Exec format error")
            return ()
        if wrapped:
            return self._wrapper(name, wrapped)
        if name in _OTHER_SHELLS and argv[1:]:
            state.note(f"is written for {name}")
        return self._run_shell(name, basename(node.path), list(argv)) if name in _SHELLS else ()

    def _wrapper(self, name: str, wrapped: Wrapped) -> list[Word]:
        state, options = self.state, dict(wrapped.options)
        if name == "env":
            if options.keys() & {"-", "-i", "--ignore-environment"}:
                state.variables = {"PWD": state.get("PWD")._replace(exported=False)}
            for option, value in wrapped.options:
                if option in ("-u", "--unset") and value.text != "PWD":
                    state.variables.pop(value.text, None)
            for text, doubt in wrapped.assignments:
                variable, _, content = text.partition("=")
                state.set(variable, Word(content, doubt), export=True)
        elif name in CONDAS:
            shell = self._shell("bash", name, ())
            chosen = next(
                (options[key] for key in ("-n", "--name", "-p", "--prefix") if key in options), None
            )
            state.collect("exit", partial(commands.activate, shell, name, chosen))
            self._leave_shell()
        for key in options.keys() & {"-C", "--chdir", "--cwd"}:
            commands.change_directory(state, options[key])
        return wrapped.argv

    def _shell(self, dialect: str, name: str, arguments: Sequence[Word]) -> Shell:
        self.state.variables.setdefault("PATH", Variable((Word(DEFAULT_PATH),)))
        return Shell(self.state, dialect, name, arguments)

    def _leave_shell(self) -> None:
        self.state.jumps.clear()
        self.state.variables = {
            name: value if value.exported or name == "PWD" else Variable(doubt=DOUBTFUL)
            for name, value in self.state.variables.items()
            if value.exported or name == "PWD" or (value.doubt and name.isidentifier() and name != "HOME")
        }

    def _read(self, shell: Shell, paths: Sequence[str]) -> Status:
        for path in paths:
            if self.state.tree.file(absolute(path, self.state.cwd)):
                shell.source(path)
        return True

    def _run_shell(self, name: str, real_name: str, argv: list[Word]) -> Sequence[Word]:
        state, rest, flags = self.state, argv[1:], set[str]()
        while rest and rest[0].text[:1] in ("-", "+"):
            option = rest.pop(0).text
            if option in ("-", "--"):
                break
            flags |= {option} if option[:2] == "--" else set(option[1:]) if option[0] == "-" else set()
            if option in ("--rcfile", "--init-file") or (option[1:2] != "-" and option[-1] in "oO"):
                del rest[:1]
        operand = rest.pop(0) if rest and "s" not in flags else None
        zero = (rest.pop(0) if rest else argv[0]) if "c" in flags else operand or argv[0]
        shell = self._shell("bash" if name == "bash" else real_name, zero.text, rest)
        shell.export_all = "a" in flags
        if "i" in flags:
            state.variables |= {"PS1": Variable((Word("$ "),)), "-": Variable((Word("hi"),))}

        def body() -> Status:
            self._start_files(shell, name == "bash", flags)
            if operand is None:
                return True
            if operand.doubt:
                state.note("which program runs is only known at run time")
                return True
            if "c" in flags:
                place = state.place if self._wanted_by else (COMMAND_LINE, 1)
                return shell.run_text(Script(place[0], operand.text.encode(errors="replace"), place[1]), True)
            paths = [absolute(operand.text, state.cwd)]
            paths += candidates(operand.text, state.environment(), state.cwd) if name == "bash" else []
            path = next(filter(state.tree.file, paths), None)
            if path is None:
                self._fail(operand.text, NOT_FOUND)
                return False
            self._script = path
            return shell.source(operand.text if path == paths[0] else path, last=True, how="main")

        ends = state.collect("exit", partial(state.catch, "return", body))
        following = self._next_command([end for end in ends if end.status is not False] or ends)
        self._leave_shell()
        return following

    def _start_files(self, shell: Shell, is_bash: bool, flags: set[str]) -> None:
        state = self.state
        home: list[str] = []
        if flags & {"l", "--login"} and "--noprofile" not in flags:
            self._read(shell, ["/etc/profile"])
            home = [".bash_profile", ".bash_login", ".profile"] if is_bash else [".profile"]
        elif is_bash and "i" in flags and "--norc" not in flags:
            self._read(shell, ["/etc/bash.bashrc"])
            home = [".bashrc"]
        directory = state.get("HOME")
        if own := [path for file in home if state.tree.file(path := absolute(file, directory.text))]:
            state.choose(None if directory.doubt else True, partial(shell.source, own[0]), lambda: True)
        if is_bash != ("i" in flags):
            hook = shell.expand.one(f'"{state.get("BASH_ENV" if is_bash else "ENV").text}"')
            self._read(shell, [hook.text] if hook.doubt < UNKNOWN else [])

    def _next_command(self, ends: Sequence[Jump]) -> Sequence[Word]:
        """Return the command that every way through a script leads to."""
        state = self.state
        starting = [end for end in ends if end.argv]
        if ends:
            state.join(starting or ends)
        if not starting:
            return ()
        state.excused |= len(starting) < len(ends)
        chosen = min(reversed(starting), key=lambda end: len(end.argv))
        state.place = chosen.place
        self._wanted_by = None if chosen.place[0] == COMMAND_LINE else chosen.place[0]
        if len({tuple(end.argv) for end in starting}) == 1:
            return chosen.argv
        cores = {self._core(end.argv) for end in starting}
        if len({core[:1] for core in cores}) > 1:
            state.note("which program runs is only known at run time")
            return ()
        return cores.pop() if len(cores) == 1 else [cores.pop()[0], OPAQUE]

    def _core(self, argv: Sequence[Word]) -> tuple[Word, ...]:
        """Strip the wrappers from a command, and the script itself where it starts again as another user."""
        state = self.state
        while argv[1:]:
            state.spend()
            wrapped = unwrap(argv)
            if wrapped and wrapped.argv and not wrapped.assignments and basename(argv[0].text) not in CONDAS:
                argv = wrapped.argv
            elif absolute(argv[0].text, state.cwd) == self._script:
                argv = argv[1:]
            else:
                break
        return tuple(argv)
