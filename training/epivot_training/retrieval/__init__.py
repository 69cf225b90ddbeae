"""Exporting the backbone, and training the reranker."""
