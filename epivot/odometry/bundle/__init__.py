"""Colour alone: landmarks followed from view to view, and adjusted together with the last few poses."""
