"""Reading leastwise's own files into typed records, and writing files atomically."""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from leastwise.base.errors import InputError
from leastwise.base.text import sanitize_text

T = TypeVar("T")


def read_record(
    path: str | os.PathLike[str], parse: Callable[[str], Any], struct: type[T], *, version: int, megabytes: int
) -> T:
    """Read a file as the `msgspec.Struct` type `struct`. `parse` converts its text to dicts and lists."""
    try:
        with open(path, "rb") as file:
            content = file.read((megabytes << 20) + 1)
        if len(content) > megabytes << 20:
            raise ValueError(f"it is larger than {megabytes} MB")
        document = parse(content.decode("utf-8-sig"))
        # Check the version first, since a later format will have keys that this schema rejects.
        file_version = document.get("format") if isinstance(document, dict) else None
        if isinstance(file_version, int) and file_version != version:
            advice = "; upgrade leastwise" * (file_version > version)
            raise ValueError(f"its format is {file_version!r:.40}, and this version reads format {version}{advice}")
        return convert_record(document, struct)
    except UnicodeError as error:
        cause = f"it is not UTF-8 text ({error})"
    except RecursionError:
        cause = "it is nested too deeply"
    except OSError as error:
        cause = str(error.strerror)
    except (ValueError, OverflowError) as error:
        cause = str(error)
    noun = struct.__name__.removesuffix("File").lower()
    raise InputError(f"cannot read the {noun} file {os.fspath(path)}: {sanitize_text(cause)}")


def convert_record(document: Any, struct: type[T]) -> T:
    """Convert dicts and lists to the `msgspec.Struct` type `struct`, or raise an `InputError` that names the key."""
    import msgspec

    try:
        return msgspec.convert(document, struct)
    except msgspec.ValidationError as error:
        raise InputError(str(error).replace("`$.", "`")) from None


def write_atomically(contents: Mapping[Path, bytes]) -> None:
    """Write each path's bytes to a temporary file in its directory, and then rename them all.

    Renaming needs no disk space, so a full disk or a kill while writing leaves every existing file intact. An existing
    file keeps its permissions; a symbolic link is replaced, not followed. Raises `OSError` on failure.
    """
    with ExitStack() as stack:
        temporary_directories = {
            parent: Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent, prefix=".")))
            for parent in {path.parent for path in contents}
        }
        for path, content in contents.items():
            temporary_path = temporary_directories[path.parent] / path.name
            temporary_path.write_bytes(content)
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            if path.is_file():
                shutil.copymode(path, temporary_path)
        for path in contents:
            (temporary_directories[path.parent] / path.name).replace(path)


def write_output_file(path: Path, content: bytes) -> None:
    """Atomically write a file that the user named, following symbolic links. Raises `InputError` on failure."""
    try:
        target = path.resolve()
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it is not an ordinary file")
        write_atomically({target: content})
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
