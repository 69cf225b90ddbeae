"""Direct alignment of a view with a keyframe, by their edges and surfaces."""
