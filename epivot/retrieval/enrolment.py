"""Enrols many photographs, on every core."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from epivot.errors import InputError
from epivot.readahead import ReadAhead, cores
from epivot.retrieval.gallery import NewView
from epivot.retrieval.identifier import Identifier
from epivot.retrieval.photos import read_photo

_PHOTOS_A_TRANSACTION = 32  # each waits for the disk, and makes a running node rebuild its index
_MOST_THREADS = 8  # more would only queue for the GIL


def enrol_photos(identifier: Identifier, photos: Iterable[tuple[str, Path]]) -> Iterator[bool | InputError]:
    """For each object's name and photograph: whether the view was new, or why it cannot be enrolled.

    A view is stored together with its descriptions, so a running node never has to describe it.
    """
    gallery = identifier.gallery

    def prepare(photo: tuple[str, Path]) -> tuple[Path, NewView | InputError]:
        name, path = photo
        try:
            view = NewView.of(name, read_photo(path))
        except InputError as error:  # one bad file must not cost the others
            return path, error
        return path, view if gallery.names_of(view) else identifier.models.described(view)

    prepared = ReadAhead(cores(_MOST_THREADS)).map(prepare, photos)
    while batch := list(islice(prepared, _PHOTOS_A_TRANSACTION)):
        new: dict[bytes, NewView] = {}
        for path, view in batch:
            if isinstance(view, InputError):
                yield view
            elif not (names := [new[view.sha256].name] if view.sha256 in new else gallery.names_of(view)):
                new[view.sha256] = view
            elif view.name in names:
                yield False
            else:  # the two would share every score, and neither would ever be named
                yield InputError(
                    f"cannot enrol {path} as {view.name!r}: the same picture is enrolled as {names[0]!r}"
                )
        yield from gallery.add_all([*new.values()])
