"""Direct alignment of a keyframe with a new frame: photometric, and point to plane."""
