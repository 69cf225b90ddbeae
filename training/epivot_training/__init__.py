"""Trains and exports epivot's models."""
