"""`make demo`: both nodes, as processes of their own, on a tour of a generated home."""
