"""A gallery as one model sees it: described, indexed, and kept in step with the file."""

import collections
import functools
import logging

import numpy as np

from epivot.errors import InputError
from epivot.readahead import ReadAhead, cores
from epivot.retrieval.describe import Describer, Description
from epivot.retrieval.gallery import Gallery
from epivot.retrieval.index import Index

_log = logging.getLogger(__name__)
_VIEWS_AN_OBJECT = 5  # on a shortlist, so that a much-photographed object leaves room for its look-alikes
_RECENT_VIEWS = 200  # stay in memory, at 100 kB each
_MANY, _MOST_THREADS = 20, 8  # so many new views are described on several cores


class Catalogue:
    def __init__(self, gallery: Gallery, describer: Describer) -> None:
        self._gallery, self._describer = gallery, describer
        self._revision: object = None
        self._views: list[tuple[int, str]] = []  # id and object of each row of the index
        self._index = Index(np.empty((0, 0), np.float32))
        self._unsaved: dict[int, Description] = {}
        self._recent = functools.lru_cache(_RECENT_VIEWS)(self._description)  # ids are never used again

    def __len__(self) -> int:
        return len(self._views)

    def refresh(self) -> None:
        """Takes in what any process has added or removed, and describes views that are new to the model."""
        if (revision := self._gallery.revision) == self._revision:
            return
        objects = self._gallery.views()
        known = {view: row for (view, _), row in zip(self._views, self._index.descriptors, strict=True)}
        stored = self._gallery.descriptors(self._describer.model_id, after_view=max(known, default=0))
        known |= {view: np.frombuffer(content, "<f4") for view, content in stored.items()}
        if len(missing := sorted(objects.keys() - known.keys())) > _MANY:
            _log.info(
                "describing %d views of %s; this happens once a model", len(missing), self._gallery.path
            )
        in_turn = ReadAhead(cores(_MOST_THREADS)).map if len(missing) > _MANY else map
        for view, description in zip(missing, in_turn(self._description, missing), strict=True):
            if description is not None:
                known[view] = description.descriptor
        self._views = sorted(item for item in objects.items() if item[0] in known)
        self._index = Index(np.array([known[view] for view, _ in self._views], np.float32))
        self._revision = revision

    def shortlist(self, query: Description, length: int) -> list[tuple[int, str, Description]]:
        """The views whose descriptors are nearest, each with its id and its object."""
        listed: list[tuple[int, str, Description]] = []
        counts: collections.Counter[str] = collections.Counter()
        for row in self._index.nearest(query.descriptor, 50 * length) if self._views else ():
            view, name = self._views[row]
            counts[name] += 1
            if counts[name] <= _VIEWS_AN_OBJECT and (description := self._recent(view)) is not None:
                listed.append((view, name, description))
                if len(listed) == length:
                    break
        return listed

    def _description(self, view: int) -> Description | None:
        """None if another process has just removed the view."""
        if (stored := self._gallery.details(self._describer.model_id, view)) is not None:
            return Description.from_bytes(stored)
        if view in self._unsaved or (crop := self._gallery.crop(view)) is None:
            return self._unsaved.get(view)
        description = self._describer.describe(crop)
        try:
            self._gallery.store_description(self._describer.model_id, view, *description.stored())
        except InputError as error:  # a gallery on a read-only or full disk still answers
            if not self._unsaved:
                _log.warning("%s; new descriptions are kept in memory", error)
            self._unsaved[view] = description
        return description
