"""From images to measurements of motion. Start at `front_end.py`."""
