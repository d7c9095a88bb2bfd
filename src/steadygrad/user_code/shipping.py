"""The user's own modules, copied to a computer that lacks their files."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

from steadygrad.user_code.loading import (
    file_of,
    is_users,
    make_importable,
    module_of,
    shipped_paths,
)


class Module(NamedTuple):
    origin: str
    relative_path: str  # within the folder from which it is imported
    source: bytes


def modules_beside(*objects: Any) -> tuple[Module, ...]:
    """The modules that have been imported from the same folders as these objects' own."""
    roots = {_import_root(m) for m in map(module_of, objects) if is_users(str(file_of(m)))}
    if not roots:
        return ()
    found = {
        file_of(module): _import_root(module)
        for name, module in list(sys.modules.items())
        if name != "__main__" and file_of(module).suffix == ".py" and is_users(str(file_of(module)))
    }
    return tuple(
        Module(str(file.resolve()), file.relative_to(root).as_posix(), file.read_bytes())
        for file, root in found.items()
        if root in roots and file.is_file()
    )


def install(modules: tuple[Module, ...], folder: Path) -> None:
    """Write the modules into the folder, to be imported in relative_path of the original files."""
    for origin, relative_path, source in modules:
        (folder / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (folder / relative_path).write_bytes(source)
        shipped_paths[origin] = str(folder / relative_path)
    make_importable(folder)


def _import_root(module: Any) -> Path:
    """The folder from which a module is imported. A notebook's is the working directory."""
    file = file_of(module)
    depth = getattr(module, "__name__", "").count(".") + (file.name == "__init__.py")
    return Path(*file.parts[: -1 - depth]) if file.name else Path.cwd()
