"""Which enrolled object is this, and where was it last seen?"""

from epivot.retrieval.boxes import Box
from epivot.retrieval.finder import Found, find
from epivot.retrieval.gallery import Gallery
from epivot.retrieval.identifier import Candidate, Identification, Identifier, RetrievalSettings

__all__ = [
    "Box",
    "Candidate",
    "Found",
    "Gallery",
    "Identification",
    "Identifier",
    "RetrievalSettings",
    "find",
]
