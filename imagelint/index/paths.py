"""Absolute paths inside an image. They look the same on every host."""

MAX_LINKS = 40  # Linux's limit for one look-up
MAX_PATH = 4096  # Linux's PATH_MAX


def join(directory: str, name: str) -> str:
    return f"/{name}" if directory == "/" else f"{directory}/{name}"


def split(path: str) -> tuple[str, str]:
    directory, _, name = path.rpartition("/")
    return directory or "/", name


def is_under(path: str, directory: str) -> bool:
    return path == directory or path.startswith(join(directory, ""))
