"""Enrols many photographs, on every core."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from epivot.errors import InputError
from epivot.readahead import ReadAhead, cores
from epivot.retrieval.catalogue import Catalogue
from epivot.retrieval.gallery import Gallery, NewView
from epivot.retrieval.identifier import RetrievalSettings
from epivot.retrieval.photos import read_photo
from epivot.retrieval.rerank import Reranker

_PHOTOS_A_TRANSACTION = 32  # each waits for the disk, and makes a running node rebuild its index
_MOST_THREADS = 8  # more would only queue for the GIL


def enrol_photos(
    gallery: Gallery, photos: Iterable[tuple[str, Path]], settings: RetrievalSettings
) -> Iterator[bool | InputError]:
    """For each object's name and photograph: whether the view was new, or why it cannot be enrolled.

    A view is stored together with its description, so a running node never has to describe it.
    """
    describer = Reranker(settings.model, settings.engine).describer

    def prepare(photo: tuple[str, Path]) -> NewView | InputError | None:
        try:
            view = NewView.of(photo[0], read_photo(photo[1]))
        except InputError as error:  # one bad file must not cost the others
            return error
        if gallery.has(view):
            return None
        return view._replace(description=(describer.model_id, *describer.describe(view.crop()).stored()))

    prepared = ReadAhead(cores(_MOST_THREADS)).map(prepare, photos)
    while batch := list(islice(prepared, _PHOTOS_A_TRANSACTION)):
        yield from gallery.add_all([one for one in batch if isinstance(one, NewView)])
        yield from (one or False for one in batch if not isinstance(one, NewView))
    Catalogue(gallery, describer).refresh()  # views from before, if this model is new to them
