"""Walks a script's statements. Nothing is run."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

from imagelint.startup import commands
from imagelint.startup.conditions import EQUALITY, evaluate
from imagelint.startup.programs import absolute
from imagelint.startup.state import (
    ARGUMENTS,
    DOUBTFUL,
    OPAQUE,
    OUTPUT,
    STALE,
    UNKNOWN,
    UNSET,
    State,
    Status,
    TooLong,
    Variable,
    Variables,
    Word,
    negate,
)
from imagelint.startup.syntax import Script, statements
from imagelint.startup.words import Expander, matches

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_SCRIPT = 1024 * 1024
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^]]*\])?(\+?)=(.*)", re.DOTALL | re.ASCII)
_WRITES_FILE = re.compile(rb"(<<[^>\n]*)?>>?(?![>&]| */dev/)")
_SIMPLE = ("command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments")


class Shell:
    """One shell process. Where `last` is true, a statement is the last thing that the process does."""

    def __init__(self, state: State, dialect: str, name: str, arguments: Sequence[Word]) -> None:
        self.state = state
        self.dialect = dialect
        self.expand = Expander(state, self._substitute)
        self.script = Script(name, b"")
        self.functions: dict[str, tuple[Script, Node]] = {}
        self.shadowed: list[Variables] = []  # what each running function's local variables hide
        self.arguments = list(arguments)
        self.status: Status = True
        self.export_all = False
        self.conda_root: str | None = None
        own = {"0": name, "IFS": " \t\n", "-": "h"}
        if dialect == "bash":
            own |= {"BASH": "/bin/bash", "OSTYPE": "linux-gnu", "BASH_VERSION": "5"}
            state.variables.pop("PS1", None)
        state.variables |= {key: Variable((Word(value),)) for key, value in own.items()}
        state.variables[ARGUMENTS] = Variable(tuple(arguments))
        for key in ("UID", "EUID", "PPID", "RANDOM", "HOSTNAME", "HOSTTYPE", "BASH_VERSINFO", "BASH_REMATCH"):
            state.variables.setdefault(key, Variable(doubt=UNKNOWN))
        # The engine sets HOME from the user, who is root unless someone says otherwise.
        state.variables.setdefault("HOME", Variable((Word("/root"),), DOUBTFUL))

    def source(
        self, path: str, arguments: Sequence[Word] = (), last: bool = False, how: str = "source"
    ) -> Status:
        state = self.state
        real = absolute(path, state.cwd)
        node = state.tree.file(real)
        if node and real.endswith(commands.CONDA_HOOKS):
            self.conda_root = real.rpartition("/etc/")[0]
            return True
        text = state.tree.text(real) if node and node.entry.size <= MAX_SCRIPT else None
        if text is None:
            if real not in state.tested:
                state.lose_track("reads a script that is not in the image, or cannot be read")
            return None
        run = partial(self.run_text, Script(real, text.encode()), last)
        return self._frame(how, path, arguments or None, run)

    def call(self, name: str, arguments: Sequence[Word], last: bool) -> Status:
        script, body = self.functions[name]
        self.shadowed.append({})
        try:
            status = self._frame(name, script.path, arguments, partial(self._within, script, [body], last))
        finally:
            hidden = self.shadowed.pop()
        self.state.variables |= hidden
        return status

    def _frame(
        self, name: str, path: str, arguments: Sequence[Word] | None, run: Callable[[], Status]
    ) -> Status:
        state = self.state
        own = {} if arguments is None else {ARGUMENTS: tuple(arguments)}
        if self.dialect == "bash":
            own["FUNCNAME"] = (Word(name), *state.get("FUNCNAME").items)
            own["BASH_SOURCE"] = (Word(path), *state.get("BASH_SOURCE").items)
        saved, place = {key: state.variables.get(key, UNSET) for key in own}, state.place
        state.variables |= {key: Variable(items) for key, items in own.items()}
        status = state.catch("return", run)
        state.variables |= saved
        state.place = place
        return status

    def run_text(self, script: Script, last: bool = False) -> Status:
        self.state.spend(1 + len(script.source) // 128)
        root = script.parse()
        return self._within(script, [root] if root.is_error else root.children, last)

    def inline(self, text: str) -> Script:
        return Script(self.state.place[0], text.encode(), self.state.place[1])

    def _within(self, script: Script, nodes: Sequence[Node], last: bool) -> Status:
        outer, self.script = self.script, script
        try:
            return self._block(nodes, last)
        finally:
            self.script = outer

    def _block(self, nodes: Sequence[Node], last: bool = False) -> Status:
        status: Status = True
        found = statements(nodes)
        for node in found:
            following = node.next_sibling
            if following and following.type == "&":
                self._subshell(partial(self._run, node))
                status = True
            else:
                status = self._run(node, last and node is found[-1])
        return status

    def _run(self, node: Node, last: bool = False) -> Status:
        self.state.spend()
        self.state.place = self.script.path, self.script.line(node)
        self.status = self._statement(node, last)
        return self.status

    def _statement(self, node: Node, last: bool) -> Status:
        state, kind, parts = self.state, node.type, statements(node.children)
        broken = any(child.is_error or child.is_missing for child in node.children)
        if node.is_error or broken:
            if line := self.script.first_command(node):
                self.run_text(line)
            if b"\r\n" in self.script.source:
                state.lose_track("has Windows line ends, which break a shell's syntax")
            else:
                state.lose_track("has syntax that was not understood")
            raise state.jump("return", None)
        if kind in _SIMPLE:
            return self._simple(
                self.script.words([node] if kind == "variable_assignment" else node.children), last
            )
        if kind in ("compound_statement", "do_group", "else_clause") and node.children[0].type != "((":
            return self._block(parts, last)
        if kind == "list":
            return self._list(parts[0], any(child.type == "&&" for child in node.children), parts[-1], last)
        if kind == "negated_command":
            return negate(self._run(parts[0]))
        if kind == "if_statement":
            return self._if(node.children, last)
        if kind == "case_statement":
            return self._case(self.expand.one(self.script.words(parts[:1])[0]), parts[1:], last)
        if kind == "for_statement":
            name, *words = self.script.words(parts[:-1])
            listed = any(child.type == "in" for child in node.children)
            values = self.expand.fields(words if listed else ['"$@"'])
            return state.catch("break", partial(self._for, name, values, parts[-1]))
        if kind in ("while_statement", "c_style_for_statement"):
            return state.catch("break", partial(self._while, node.children[0].type, parts[:-1], parts[-1]))
        if kind == "function_definition":
            self.functions[self.script.words(parts[:1])[0]] = self.script, parts[1]
            return True
        if kind == "test_command":
            return self._test(list(self.script.test_words(node)))
        if kind == "redirected_statement":
            return self._redirected(parts, last)
        if kind == "subshell":
            return self._subshell(partial(self._block, parts))[0]
        if kind == "pipeline":
            for part in parts:
                self._subshell(partial(self._run, part))
        self.write(OPAQUE)
        return None

    def _list(self, left: Node, both: bool, right: Node, last: bool) -> Status:
        status = self._run(left)
        if status is None and both and last:
            status = self.state.excused = True  # otherwise the script ends in failure, and nothing starts

        def go_on() -> Status:
            self.status = both
            return self._run(right, last)

        return self.state.choose(status if both else negate(status), go_on, lambda: not both)

    def _if(self, nodes: Sequence[Node], last: bool) -> Status:
        if not nodes or nodes[0].type == "else":
            return self._block(nodes, last)
        then = [node.type for node in nodes].index("then")
        clauses = [node for node in nodes if node.type in ("elif_clause", "else_clause")]
        body = [node for node in nodes[then:] if node.type not in ("elif_clause", "else_clause")]
        rest = [*clauses[0].children, *clauses[1:]] if clauses else []
        condition = self._block(nodes[:then])
        return self.state.choose(condition, partial(self._block, body, last), partial(self._if, rest, last))

    def _case(self, value: Word, items: Sequence[Node], last: bool) -> Status:
        for position, item in enumerate(items):
            words = self.script.words(item.children_by_field_name("value"))
            patterns = [self.expand.pattern(word) for word in words]
            hit: Status = any(matches(value.text, pattern.text) for pattern in patterns)
            if "*" not in words and any(word.doubt for word in (value, *patterns)):
                hit = None
            if hit is not False:
                kinds = [child.type for child in item.children]
                if ";&" in kinds or ";;&" in kinds:
                    self.state.lose_track("has syntax that was not understood")
                body = partial(self._block, item.children[kinds.index(")") if ")" in kinds else 0 :], last)
                return self.state.choose(hit, body, partial(self._case, value, items[position + 1 :], last))
        return True

    def _for(self, name: str, values: Sequence[Word], body: Node) -> Status:
        state = self.state
        turn = partial(state.catch, "continue", partial(self._run, body))
        status: Status = True
        for value in values:
            state.set(name, value)
            unmatched = "*" in value.text  # the host may add files that match
            if unmatched:
                state.tested.add(absolute(value.text, state.cwd))
                state.set(name, Word(value.text, UNKNOWN if value.doubt == UNKNOWN else DOUBTFUL))
            status = state.choose(None if value.doubt or unmatched else True, turn, lambda: True)
        return status

    def _while(self, keyword: str, condition: Sequence[Node], body: Node) -> Status:
        state = self.state
        turn = partial(state.catch, "continue", partial(self._run, body))
        for _ in range(100):
            if keyword == "for":
                self.expand.arithmetic(" ".join(self.script.words(condition)))
                break
            status = self._block(condition)
            status = negate(status) if keyword == "until" else status
            if status is False:
                return True
            if status is None:
                break
            before, jumps = state.copy(), len(state.jumps)
            turn()
            if state.variables == before and len(state.jumps) == jumps:
                raise state.jump("exit", True)  # it runs for ever
            if len(state.jumps) > jumps:
                break
        else:
            raise TooLong
        return state.choose(None, turn, lambda: True)

    def _test(self, words: Sequence[str]) -> Status:
        if words[0] != "[[":
            return None
        if self.dialect == "dash":
            return False
        operands = [
            self.expand.pattern(word) if previous in EQUALITY else self.expand.one(word)
            for previous, word in pairwise(words[:-1])
        ]
        return evaluate(self.state, operands, extended=True)

    def _redirected(self, parts: Sequence[Node], last: bool) -> Status:
        body, output = parts[0], self.state.variables.get(OUTPUT)
        self.state.excused |= any(_WRITES_FILE.match(self.script.source, part.start_byte) for part in parts)
        if body.type.endswith("_redirect"):
            return None
        # The grammar files what follows a redirection under it: more arguments, or the rest of a list.
        more = [node for part in parts[1:] for node in part.children_by_field_name("destination")[1:]]
        chained = [node for part in parts[1:] for node in part.children_by_field_name("right")]
        if more and body.type == "command":
            status = self._simple(self.script.words([*body.children, *more]), last)
        else:
            status = self._run(body, last and not chained)
        if output and body.type != "list" and self.script.source[parts[1].start_byte :][:1] in b">&1":
            self.state.variables[OUTPUT] = output
        for node in chained:
            status = self.state.choose(None, partial(self._run, node), lambda: None)
        return status

    def _subshell(self, run: Callable[[], Status]) -> tuple[Status, Word]:
        state = self.state
        saved = state.copy(), dict(state.notes), state.blind, state.place
        own = dict(self.functions), self.export_all, self.shadowed
        first, self.shadowed = len(state.jumps), []
        state.variables[OUTPUT] = Variable((Word(""),))
        ends = state.collect("exit", run) + state.jumps[first:]
        del state.jumps[first:]
        status = state.join(ends) if ends else None
        output = state.get(OUTPUT)
        state.variables, state.notes, state.blind, state.place = saved
        self.functions, self.export_all, self.shadowed = own
        if any(end.argv for end in ends):
            state.excused = True
            status, output = None, Variable(doubt=UNKNOWN)
        return status, Word(output.text, output.doubt)

    def _substitute(self, text: str) -> Word:
        self.status, output = self._subshell(partial(self.run_text, self.inline(text)))
        return Word(output.text.rstrip("\n"), output.doubt)

    def write(self, word: Word) -> None:
        if output := self.state.variables.get(OUTPUT):
            self.state.set(OUTPUT, Word(output.text + word.text, max(output.doubt, word.doubt)))

    def assign(self, word: str, export: bool = False) -> str | None:
        """Carry out a word that is an assignment, and return the variable's name."""
        match = _ASSIGNMENT.fullmatch(word)
        if not match:
            return None
        state, (name, index, append, text) = self.state, match.groups()
        old = state.get(name)
        if text.startswith("("):
            command = self.inline(f": {' '.join(re.sub(r'(?m)(^|[ ])#.*', '', text[1:-1]).splitlines())}")
            words = command.words(command.parse().children[0].children)[1:]
            state.variables[name] = Variable(
                (*(state.items(name) if append else ()), *self.expand.fields(words))
            )
            return name
        if old.doubt == UNKNOWN:
            state.variables[name] = old._replace(doubt=STALE)
        value = self.expand.one(f"${{{name}}}{text}" if append else text)
        state.set(name, OPAQUE if index else value, export or self.export_all)
        return name

    def _simple(self, words: Sequence[str], last: bool) -> Status:
        state = self.state
        count = next((i for i, word in enumerate(words) if not _ASSIGNMENT.fullmatch(word)), len(words))
        prefix, words = words[:count], words[count:]
        if words and (words[0] == "let" or words[0].startswith("((")):
            self.expand.arithmetic(" ".join(words))
            return None
        if words and words[0] in commands.DECLARATIONS:
            return commands.declare(self, words[0], words[1:])
        argv = self.expand.fields(words)
        if not argv:
            self.status = True
            for word in prefix:
                self.assign(word)
            return self.status
        before = state.copy() if prefix else {}
        names = [name for word in prefix if (name := self.assign(word, export=True))]
        status = commands.run(self, argv, words, last)
        state.variables |= {name: before.get(name, UNSET) for name in names}
        return status
