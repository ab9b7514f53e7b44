"""Shows a C++ symbol as it was written."""

from imagelint.text import decode

_LONGEST = 1024  # demangling recurses, and a name from an image can nest without end


def demangle(symbol: bytes) -> str:
    import lief

    text = decode(symbol)
    if len(symbol) > _LONGEST:
        return text
    probe = lief.ELF.Symbol()
    probe.name = text
    return probe.demangled_name or text
