"""The user's own modules, copied to a computer that lacks their files."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

from steadygrad.user_code.loading import copies, file_of, is_users, make_importable, module_of


class Module(NamedTuple):
    origin: str
    place: str  # within the folder from which it is imported
    source: bytes


def modules_beside(*objects: Any) -> tuple[Module, ...]:
    """The modules that have been imported from the same folders as these objects' own."""
    homes = {_home(module) for x in objects if is_users(str(file_of(module := module_of(x))))}
    if not homes:
        return ()
    found = {
        file_of(module): _home(module)
        for name, module in list(sys.modules.items())
        if name != "__main__" and file_of(module).suffix == ".py" and is_users(str(file_of(module)))
    }
    return tuple(
        Module(str(file.resolve()), file.relative_to(home).as_posix(), file.read_bytes())
        for file, home in found.items()
        if home in homes and file.is_file()
    )


def install(modules: tuple[Module, ...], folder: Path) -> None:
    """Make copies that can be imported, and that stand in for the files that they came from."""
    for origin, place, source in modules:
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        (folder / place).write_bytes(source)
        copies[origin] = str(folder / place)
    make_importable(folder)


def _home(module: Any) -> Path:
    """The folder from which a module is imported. A notebook's is the working directory."""
    file = file_of(module)
    depth = getattr(module, "__name__", "").count(".") + (file.name == "__init__.py")
    return Path(*file.parts[: -1 - depth]) if file.name else Path.cwd()
