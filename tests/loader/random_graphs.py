"""Seeded random roots, in which a few libraries in several copies need each other."""

import os
import random
from pathlib import Path

from tests.support.compile import TARGETS, library, program

LETTERS = "abdefg"  # libc is taken
PLACES = ("/a", "/b/lib", "/opt/x/lib", "/app/lib", "/app/bin", "/work", "/usr/lib")
SUBDIRECTORIES = (
    *("glibc-hwcaps/x86-64-v2", "glibc-hwcaps/x86-64-v3", "glibc-hwcaps/other"),
    *("tls", "x86_64", "tls/x86_64", "aarch64", "atomics", "sse2"),
)
DEFECTS = ("empty", "text", "directory", "pie", "executable", "class", "machine", "loop", "dangling", "cut")
PROGRAM = "/app/bin/main"


def soname(letter):
    return f"lib{letter}.so.1"


class Graph:
    """Writes its files into `root`. Then `program`, `env`, `cwd` and `dlopen` say what to run."""

    def __init__(self, system, root, seed):
        self.system, self.root = system, root
        self.random = random.Random(seed)
        self.hostility = self.random.choice((0.2, 0.5, 1, 2))  # so that calm graphs get far
        self.places = [*self.random.sample(PLACES, 3), system.library_directory]
        self.letters = LETTERS[: self.random.randint(3, len(LETTERS))]
        self.versioned = {letter for letter in self.letters if self.chance(0.6)}
        self.files = []

        system.install(root)
        for place in PLACES:
            self.path(place).mkdir(parents=True, exist_ok=True)
        self.link("/alias", self.places[0])
        for letter in self.letters:
            places = self.random.sample(self.places, self.random.choice((1, 1, 2)))
            if not self.mishap(0.15) and system.library_directory not in places:
                places.append(system.library_directory)
            for place in places:
                self.add_copy(letter, place)
        self.add_program()
        self.add_configuration()

        self.cwd = self.random.choice(("/", "/work", self.places[0]))
        self.env = {}
        if self.chance(0.4):
            self.env["LD_LIBRARY_PATH"] = self.search_path("/app/bin", self.random.choice(":::;"))
        if self.chance(0.12):
            self.env["LD_PRELOAD"] = self.random.choice(" :").join(self.request() for _ in self.some(1, 2))
        if self.chance(0.08):
            self.env["LD_BIND_NOW"] = self.random.choice(("1", "0", ""))
        self.dlopen = [
            self.request() + ":global" * self.chance(0.3) + ":lazy" * self.chance(0.3)
            for _ in self.some(2, 6)
        ]

    def chance(self, probability):
        return self.random.random() < probability

    def mishap(self, probability):
        return self.chance(probability * self.hostility)

    def some(self, least, most):
        return range(self.random.randint(least, most))

    def path(self, path):
        return Path(f"{self.root}{path}")

    def link(self, path, target):
        if not os.path.lexists(self.path(path)):
            self.path(path).parent.mkdir(parents=True, exist_ok=True)
            self.path(path).symlink_to(target)

    def search_path(self, origin, separator=":"):
        elements = []
        for place in self.random.sample(self.places, self.random.randint(1, 3)):
            relative = os.path.relpath(place, origin)
            usual = (place, place, f"$ORIGIN/{relative}", f"${{ORIGIN}}/{relative}", f"{place}/", "$ORIGIN")
            odd = ("", ".", place[1:], "/alias", "/absent", "/$LIB", f"{place}/$PLATFORM", "$ORIGINAL", "$X")
            odd += (PROGRAM, PROGRAM[1:], "/alias/..")
            elements.append(self.random.choice(odd if self.chance(0.2) else usual))
        return separator.join(elements)

    def request(self):
        if self.chance(0.55) or not self.files:
            return soname(self.random.choice(self.letters))
        path = self.random.choice(self.files)
        spellings = (path, path, path, Path(path).name, f"$ORIGIN/../..{path}", f".{path}")
        return self.random.choice(spellings)

    def description(self, letter, directory):
        """Choose what an object needs and imports, and how it is linked."""
        # Mostly down the alphabet, with some cycles.
        others = [other for other in self.letters if other > letter or (other < letter and self.chance(0.12))]
        others = self.random.sample(others, min(len(others), self.random.choice((0, 1, 1, 2, 2, 3))))
        description = {"needed": [], "calls": [], "reads": [], "weak": [], "options": []}
        for other in others:
            name = self.request() if self.chance(0.06) else soname(other)
            if name in description["needed"] or Path(name).name.startswith(f"lib{letter}"):
                continue
            description["needed"].append(name)
            symbol = f"{self.random.choice(('old', 'old', 'new'))}_{other}"
            if other in self.versioned and name == soname(other) and self.chance(0.85):
                symbol = f"{name}:{symbol}@{other.upper()}_{1 if symbol[0] == 'o' else 2}"
            if name == soname(other):
                description[self.random.choice(("calls", "calls", "calls", "reads", "weak"))].append(symbol)
        if letter and self.mishap(0.35):  # left for the program or a global object to define
            description[self.random.choice(("calls", "reads"))].append(self.random.choice(("hook", "shared")))
        if self.chance(0.6):
            description[self.random.choice(("rpath", "runpath"))] = self.search_path(directory)
        for flag, probability in (("now", 0.2), ("nodefaultlib", 0.02), ("execstack", 0.04)):
            description["options"] += ["-z", flag] if self.chance(probability) else []
        return description | {"target": self.system.target}

    def add_copy(self, letter, place):
        directory = f"{place}/{self.random.choice(SUBDIRECTORIES)}" if self.chance(0.15) else place
        name = soname(letter)
        path = f"{directory}/{name}"
        self.path(directory).mkdir(parents=True, exist_ok=True)
        if self.mishap(0.07):
            self.add_defect(path)
        elif self.chance(0.45):
            # The usual layout, sometimes with a second release or with the file in another directory.
            home = self.random.choice(self.places) if self.chance(0.25) else directory
            for minor in self.random.sample(("0", "2", "10", "9.1"), self.random.choice((1, 1, 1, 2))):
                real = f"{home}/{name}.{minor}"
                self.add_library(letter, real)
            if not self.mishap(0.1):
                self.link(path, os.path.relpath(real, directory))
            if self.chance(0.3):
                self.link(f"{directory}/lib{letter}{self.random.choice(('', '', '-alias'))}.so", name)
        else:
            self.add_library(letter, path)
        self.files.append(path)

    def add_library(self, letter, path):
        description = self.description(letter, os.path.dirname(path))
        symbols = ["old"] if self.mishap(0.2) else ["old", "new"]
        if letter in self.versioned and not self.mishap(0.08):
            description["versions"] = [f"{letter.upper()}_{1 + n}" for n in range(len(symbols))]
            marks = [
                self.random.choice(("@@", "@@", "@@", "@@", "@@", "@", "")) if self.mishap(0.5) else "@@"
                for _ in symbols
            ]
            defines = [
                f"{symbol}_{letter}{mark and mark + version}"
                for symbol, mark, version in zip(symbols, marks, description["versions"], strict=True)
            ]
        else:
            defines = [f"{symbol}_{letter}" for symbol in symbols]
        defines = [symbol for symbol in defines if not self.mishap(0.05)]
        if self.chance(0.25) and "shared" not in description["calls"] + description["reads"]:
            defines.append("shared")
        if self.chance(0.3):
            description["needed"].append(TARGETS[self.system.target].libc)
        if self.mishap(0.04):
            description["static_tls"] = self.random.choice((16, 4096))
        if self.mishap(0.02):
            description["options"] += ["-z", "nodlopen"]
        if self.chance(0.05):
            # Only down the alphabet: two filters of each other crash glibc.
            other = soname(self.random.choice((*self.letters.partition(letter)[2], "z")))
            description["options"] += [self.random.choice(("--filter", "--auxiliary")), other]
        name = self.random.choice((None, "libother.so.1")) if self.chance(0.08) else soname(letter)
        library(self.path(path), name, defines=defines, **description)
        self.files.append(path)

    def add_defect(self, path):
        file, target = self.path(path), self.system.target
        defect = self.random.choice(DEFECTS)
        if defect in ("machine", "executable", "pie") and self.system.is_musl:
            defect = "text"  # musl maps these, and what follows depends on their code
        if defect == "cut" and self.system.is_arm:
            defect = "empty"  # qemu can map zeros where the kernel would fault
        if defect in ("empty", "text"):
            file.write_text("" if defect == "empty" else "/* a linker script */\n" * 5)
        elif defect == "directory":
            file.mkdir()
        elif defect in ("pie", "executable"):
            program(file, pie=defect == "pie", target=target)
        elif defect in ("class", "machine"):
            foreign = "x86_64" if self.system.is_arm else "aarch64"
            library(file, f"lib{defect}.so.1", target="i386" if defect == "class" else foreign)
        elif defect == "cut":
            library(file, target=target, options=["-z", "separate-code"])
            os.truncate(file, 700)
        else:
            self.link(path, file.name if defect == "loop" else "absent")

    def add_program(self):
        defines = ["hook"] * self.chance(0.6)
        description = self.description("", "/app/bin")
        description["needed"] += self.system.extra
        program(self.path(PROGRAM), pie=self.chance(0.8), defines=defines, **description)
        self.link("/usr/bin/main", "../../app/bin/main")
        self.program = self.random.choice((PROGRAM, "/usr/bin/main"))

    def add_configuration(self):
        listed = self.random.sample([*self.places, "/alias", "/absent"], self.random.randint(1, 5))
        self.has_cache = not self.system.is_musl and self.chance(0.7)
        self.first = self.random.sample(self.places, 1) if self.chance(0.2) else []
        if self.system.is_musl:
            lines = [*listed, self.system.library_directory]
            self.path("/etc/ld-musl-x86_64.path").write_text(self.random.choice(":\n").join(lines))
            return
        self.path("/etc/ld.so.conf.d").mkdir()
        main = ["include /etc/ld.so.conf.d/*.conf"]
        for place in listed:
            line = self.random.choice(("{}", "{}", "{}/", "  {}  # why", "{}\r", "#{}")).format(place)
            name = self.random.choice(("00-a.conf", "Z.conf", "a.conf", "off.txt", None))
            if name:
                with self.path(f"/etc/ld.so.conf.d/{name}").open("a") as file:
                    file.write(line + "\n")
            else:
                main.insert(self.random.randint(0, len(main)), line)
        self.path("/etc/ld.so.conf").write_text("\n".join(main))
        if self.chance(0.06):
            self.path("/etc/ld.so.preload").write_text(f"# preloads\n{self.request()}\t\n")

    def age(self):
        """Change the files after ldconfig has run, now and then."""
        file = self.path(self.random.choice(self.files))
        if self.mishap(0.15) and not file.is_dir():
            file.unlink(missing_ok=True)
