"""PointNav: reach a point given relative to the start, knowing where you are only from odometry."""
