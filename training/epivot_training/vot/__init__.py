"""The Visual Odometry Transformer: its data, networks and losses."""
