"""What the one pass over the layers keeps of Python's files."""

from imagelint.index.model import Probe

PYTHON_FILES = ("pyvenv.cfg", "site-packages/*.pth", "dist-packages/*.pth")

REQUIRES = Probe(
    "python-requires",
    ("*.dist-info/METADATA", "*.egg-info/PKG-INFO"),
    r"^Requires-Dist: *([\w.-]+)(?![^\n]*\bextra *==)(?![\w.-])",
    ("Requires-Dist:",),
    one_line=True,
)
# Kept with their indentation: one at the margin always runs.
IMPORTS = Probe(
    "python-imports",
    ("__init__.py",),
    r"^[ \t]*(?:import +[\w., ]+"
    r"|from +\.+ +import +(?:\([^)]{0,400}|[\w, ]+)|from +[\w.]+(?: +import +_\w+)?)",
    ("import",),
)
LOADER_CALLS = Probe(
    "python-loader-calls",
    ("*.py",),
    r"CDLL|LoadLibrary\(|load_library\(|setdlopenflags|RTLD_GLOBAL|RTLD_LAZY",
    ("CDLL", "ibrary(", "RTLD_"),  # few, since each costs a pass over every Python file
)
LIBRARY_NAMES = Probe(
    "python-library-names",
    ("*.py",),
    r"""["']([\w./+-]{0,200}\.so[.\d]*)""",
    (".so",),
    one_line=True,
)
EDITABLE_PATHS = Probe(
    "python-editable-paths",
    ("__editable__*_finder.py",),
    r"^MAPPING\b[^=\n]*= *(\{.*\})",
)
PYTHON_PROBES = (REQUIRES, IMPORTS, LOADER_CALLS, LIBRARY_NAMES, EDITABLE_PATHS)
