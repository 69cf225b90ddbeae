"""Landmarks tracked as patches, for colour without depth."""
