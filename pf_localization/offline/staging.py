"""Write outputs atomically, and never over an input or over another program's file."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from pf_localization.errors import InputError
from pf_localization.formats.map_points import is_point_cloud_file
from pf_localization.formats.yaml_file import expand_home_directory, read_yaml
from pf_localization.offline.interrupts import defer_interrupts

STAGING_PREFIX = ".unfinished_"
_LOCK_FILE = ".pf_localization.lock"


class InputFiles:
    """A command's input files, identified by resolved path and by inode."""

    def __init__(self) -> None:
        self._paths: dict[object, Path] = {}

    def add_paths(self, *paths: Path | None) -> None:
        for path in filter(None, paths):
            self._paths |= dict.fromkeys(_get_identities(path), path)

    def add_settings(self, values: Mapping[str, object]) -> None:
        """Add the image of `map_file`, and every string in `values`: any may name a file."""
        for value in values.values():
            items = value if isinstance(value, list | tuple) else [value]
            self.add_paths(*(Path(item) for item in items if isinstance(item, str) and item))
        map_path = expand_home_directory(str(values.get("map_file", "")))
        with suppress(InputError, KeyError, TypeError, OSError):  # `read_map` reports these.
            # A pipe can be read only once.
            if map_path.is_file() and not is_point_cloud_file(map_path):
                self.add_paths(map_path.parent / read_yaml(map_path, "map file")["image"])

    def find_path(self, path: Path) -> Path | None:
        """Return the input that is the same file as `path`, or None."""
        return next(filter(None, map(self._paths.get, _get_identities(path))), None)

    def check_output(self, path: Path, option: str, is_own_output: Callable[[Path], bool]) -> None:
        """Raise InputError unless `path`, chosen by `option`, can be replaced without data loss.

        `is_own_output` recognizes a previous run's file.
        """
        if input_path := self.find_path(path):
            raise InputError(
                f"the output {path} would replace the input {input_path}; move the input or "
                f"choose another {option}"
            )
        if os.path.lexists(path) and not matches_file(
            path, lambda path: not path.stat().st_size or is_own_output(path)
        ):
            raise InputError(
                f"{path} exists already and is not an unmodified output of this command; move it "
                f"or choose another {option}"
            )


def matches_file(path: Path, predicate: Callable[[Path], bool]) -> bool:
    """Return True if `path` is a regular file, not a symlink, that satisfies `predicate`."""
    try:
        return path.is_file() and not path.is_symlink() and predicate(path)
    except Exception:  # Parsers raise many exception types on arbitrary content.
        return False


def resolve_symlink(path: Path) -> Path:
    """Return the target if `path` is a symlink, or else `path`."""
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def _get_identities(path: Path) -> Iterator[object]:
    """Yield the resolved path and the (device, inode) of `path`, with and without `~` expansion."""
    with suppress(ValueError, OSError):  # A setting's value need not be a valid path.
        for candidate in {path, expand_home_directory(path)}:
            yield os.path.realpath(candidate)
            with suppress(OSError):
                if (status := candidate.stat()).st_ino:  # 0 on some Windows network drives
                    yield status.st_dev, status.st_ino


@contextmanager
def stage_outputs(
    output_directory: Path, option: str, check_output: Callable[[Path], None]
) -> Iterator[Path]:
    """Yield a staging directory, and move its entries to `output_directory` on success.

    `check_output` receives each destination before the first is replaced. An exception leaves
    `output_directory` unchanged. `option` is the command-line option that errors name.
    """
    with ExitStack() as stack:
        try:
            for directory in reversed([output_directory, *output_directory.parents]):
                if not directory.exists():
                    stack.callback(_remove_if_empty, directory)
            output_directory.mkdir(parents=True, exist_ok=True)
            staging_directory = stack.enter_context(open_temporary_directory(output_directory))
        except OSError as error:
            raise InputError(
                f"cannot write to {output_directory}: {error.strerror}; choose another {option}"
            ) from None
        yield staging_directory
        names = [path.name for path in staging_directory.iterdir() if path.name != _LOCK_FILE]
        for name in names:
            check_output(output_directory / name)
        with defer_interrupts():
            for name in names:
                (staging_directory / name).replace(output_directory / name)


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


@contextmanager
def open_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a temporary directory in `parent` (default: TMPDIR).

    After a SIGKILL, a later call removes it, if the platform and the file system support flock.
    """
    parent = parent or Path(tempfile.gettempdir())
    remove_abandoned_directories(parent)
    with ExitStack() as stack:
        with defer_interrupts():
            directory = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=parent))
            stack.callback(_remove_directory, directory)
            # The file is locked before it gets its name, so it never appears to be abandoned.
            lock_file = stack.enter_context((directory / _LOCK_FILE).with_suffix(".new").open("w"))
            if _acquire_lock(lock_file):
                Path(lock_file.name).rename(directory / _LOCK_FILE)
            else:
                lock_file.close()
                Path(lock_file.name).unlink()
        yield directory


def remove_abandoned_directories(parent: Path) -> None:
    """Remove the temporary directories in `parent` whose lock no process holds."""
    for directory in parent.glob(STAGING_PREFIX + "*"):
        with suppress(OSError):
            with (directory / _LOCK_FILE).open("r+") as lock_file:
                is_abandoned = _acquire_lock(lock_file)
            if is_abandoned:
                _remove_directory(directory)


def _acquire_lock(file: IO[str]) -> bool:
    """Lock `file` until it is closed. Return False if it is locked or flock is unsupported."""
    try:
        import fcntl  # Windows has no fcntl.

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (ImportError, OSError):
        return False
    return True


def _remove_directory(directory: Path) -> None:
    with defer_interrupts():
        shutil.rmtree(directory, ignore_errors=True)
