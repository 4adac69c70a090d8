"""The files that a model has in its folder: one safetensors file, or an index and its shards."""

import contextlib
import errno
import fcntl
import hashlib
import itertools
import os
import re
from collections.abc import Iterator

from . import _catalog
from ._catalog import Reference
from ._native import check, library

SUFFIX = b".safetensors"
# model.safetensors.index.json, or with a variant as transformers and diffusers have written it.
INDEX = re.compile(
    rb"(?P<name>.*?)(?:\.safetensors(?P<early>\.[^.]+)?\.index|"
    rb"\.safetensors\.index(?P<late>\.[^.]+)|\.index)\.json",
    re.IGNORECASE | re.DOTALL,
)


def is_index(path: bytes) -> bool:
    return bool(INDEX.fullmatch(os.path.basename(path)))


def _listed_shards(index: bytes) -> set[bytes]:
    try:
        with _catalog.listing(index) as catalog:
            entries = map(catalog.find, catalog.names())
            return {os.path.abspath(e.store) for e in entries if isinstance(e, Reference)}
    except (FileNotFoundError, PermissionError, ValueError, TypeError):
        return set()


class Layout:
    """The model that `path`, a file or an index, is a form of."""

    def __init__(self, path: bytes) -> None:
        self.path = path
        self._folder, file = os.path.split(path)
        self._is_usual = SUFFIX in file
        if found := INDEX.fullmatch(file):
            if not self._is_usual:
                check(library.native_check_file_name(found["name"], SUFFIX))
            self._stem = found["name"] + (found["early"] or found["late"] or b"")
        else:
            check(library.native_check_file_name(path, SUFFIX))
            self._stem = file.removesuffix(SUFFIX)

    def _beside(self, file: bytes) -> bytes:
        return os.path.join(self._folder, file)

    def _forms(self) -> list[bytes]:
        """Every file and index that a loader would take for this model."""
        if not self._is_usual:
            return [self.path]
        files = [self._stem + SUFFIX, self._stem + SUFFIX + b".index.json"]
        name, dot, variant = self._stem.rpartition(b".")
        if dot:
            files += [b"%s.safetensors.index.%s.json" % (name, variant)]
            files += [b"%s.safetensors.%s.index.json" % (name, variant)]
        return list(map(self._beside, files))

    def _shards(self) -> list[bytes]:
        """Those that are named after the model, and that no other model's index lists."""
        name, _, variant = map(re.escape, self._stem.rpartition(b"."))
        pattern = rb"%s-\d+-of-\d+(\.\d+)?\.safetensors" % re.escape(self._stem)
        if name and not variant.isdigit():
            pattern += rb"|%s-\d+-of-\d+\.%s\.safetensors" % (name, variant)
        files = sorted(os.listdir(self._folder or b"."))
        shards = [self._beside(file) for file in files if re.fullmatch(pattern, file)]
        others = set(map(self._beside, filter(is_index, files))) - {*self._forms(), self.path}
        used = set().union(*map(_listed_shards, others if shards else ()))
        return [shard for shard in shards if os.path.abspath(shard) not in used]

    def old_files(self) -> list[bytes]:
        """What must go once `path` is in place, in that order."""
        others = (form for form in self._forms() if not self._is_path(form))
        forms = [form for form in others if os.path.lexists(form) and not os.path.isdir(form)]
        return forms + self._shards() if forms or is_index(self.path) else []

    def _is_path(self, form: bytes) -> bool:
        return os.path.basename(form) == os.path.basename(self.path)

    def new_shards(self, count: int) -> list[bytes]:
        """Names that nothing has yet, so that an older model stays whole until its index goes."""
        for version in itertools.count(1):
            mark = b"" if version == 1 else b".%d" % version
            names = [
                self._beside(b"%s-%05d-of-%05d%s.safetensors" % (self._stem, i + 1, count, mark))
                for i in range(count)
            ]
            if not any(map(os.path.lexists, names)):
                break
        return names

    def remove(self, paths: list[bytes]) -> None:
        """Durably, since a file that came back would be loaded in place of the new index."""
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
        if paths:
            folder = os.open(self._folder or b".", os.O_RDONLY | os.O_DIRECTORY)
            try:
                os.fsync(folder)
            except OSError as error:
                if error.errno != errno.EINVAL:  # Some file systems have no fsync() for folders.
                    raise
            finally:
                os.close(folder)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Waits for other saves of the model. The lock is a file, so that it works over NFS."""
        digest = hashlib.sha256(self._stem).hexdigest()[:16].encode()
        path = self._beside(b".headrace-%s.lock" % digest)
        while True:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                if _lock(descriptor, path):
                    try:
                        yield
                    finally:
                        with contextlib.suppress(FileNotFoundError):
                            os.unlink(path)
                    return
            finally:
                with contextlib.suppress(OSError):  # A forked child's copy would keep it.
                    fcntl.flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)


def _lock(descriptor: int, path: bytes) -> bool:
    """Returns False if the last holder has removed the file meanwhile."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):
            return False
        if error.errno in (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP):
            return True
        raise
