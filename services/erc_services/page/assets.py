"""The page's static files, which ship in the package."""

from importlib.resources import files

_DIRECTORY = files("erc_services.page") / "static"


def list_assets() -> list[str]:
    """Return the file names that `read_asset` accepts."""
    return [entry.name for entry in _DIRECTORY.iterdir()]


def read_asset(name: str) -> str:
    """Return the text of the static file `name`."""
    return (_DIRECTORY / name).read_text(encoding="utf-8")
