"""What one model derives from a gallery's views, kept in the file and in step with it."""

import functools
import logging
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from epivot.errors import InputError
from epivot.readahead import ReadAhead, cores
from epivot.retrieval.gallery import Gallery

_log = logging.getLogger(__name__)
_RECENT_VIEWS = 300  # stay in memory, at up to 100 kB each
_MANY, _MOST_THREADS = 20, 8  # so many new views are described on several cores


class Storable(Protocol):
    def stored(self) -> tuple[bytes, bytes]:
        """A short descriptor for an index, and the whole."""


Details = TypeVar("Details", bound=Storable)


class ViewCache(Generic[Details]):
    """Each view has a row, with its id, its object's name and its descriptor."""

    def __init__(
        self,
        gallery: Gallery,
        model_id: str,
        describe: Callable[[int, NDArray[np.uint8]], Details | None],
        load: Callable[[bytes], Details],
    ) -> None:
        """`describe` takes a view's id and its crop."""
        self._gallery, self._model_id, self._describe, self._load = gallery, model_id, describe, load
        self._revision: object = None
        self._descriptors: dict[int, bytes] = {}
        self._unsaved: dict[int, Details] = {}
        self.ids: list[int] = []
        self.names: list[str] = []
        self.details = functools.lru_cache(_RECENT_VIEWS)(self._details)  # ids are never used again

    def descriptors(self, dtype: str) -> NDArray:
        """(rows, numbers)"""
        content = bytearray().join(self._descriptors[view] for view in self.ids)
        return np.frombuffer(content, dtype).reshape(len(self.ids), -1 if self.ids else 0)

    def refresh(self) -> bool:
        """Takes in what any process has added or removed, and says whether the rows may have changed."""
        if (revision := self._gallery.revision) == self._revision:
            return False
        objects, known = self._gallery.views(), self._descriptors
        known |= self._gallery.descriptors(self._model_id, after_view=max(known, default=0))
        if len(missing := sorted(objects.keys() - known.keys())) > _MANY:
            _log.info(
                "describing %d views of %s; this happens once a model", len(missing), self._gallery.path
            )
        in_turn = ReadAhead(cores(_MOST_THREADS)).map if len(missing) > _MANY else map
        for view, details in zip(missing, in_turn(self.details, missing), strict=True):
            if details is not None:
                known[view] = details.stored()[0]
        self.ids = sorted(objects.keys() & known.keys())
        self.names = [objects[view] for view in self.ids]
        self._descriptors, self._revision = {view: known[view] for view in self.ids}, revision
        return True

    def _details(self, view: int) -> Details | None:
        """None if another process has just removed the view."""
        if (stored := self._gallery.details(self._model_id, view)) is not None:
            return self._load(stored)
        if view in self._unsaved or (crop := self._gallery.crop(view)) is None:
            return self._unsaved.get(view)
        if (details := self._describe(view, crop)) is None:
            return None
        try:
            self._gallery.store_description(self._model_id, view, *details.stored())
        except InputError as error:  # a gallery on a read-only or full disk still answers
            if not self._unsaved:
                _log.warning("%s; new descriptions are kept in memory", error)
            self._unsaved[view] = details
        return details
