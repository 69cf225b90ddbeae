"""Every tuned number of the odometry, with its reason. Facts about the hardware are in the rig instead.

`benchmarks/ensemble.py` moves them all by up to 10 %, to show that no result rests on their exact values.
A score is the mean over samples of how well each fits, from 0 to 1.
"""

# Motion prior
SPEED_SIGMA_M_S = 0.5  # a hand or an indoor base
TURN_SIGMA_RAD_S = 0.7  # the same, turning
VELOCITY_MEMORY_S = 2.0  # in this time the velocity changes altogether
RARE_MOTION_SHARE = 0.1  # of the main direction's variance: a direction with less is expected to stay so
LONG_MEMORY_S = 20.0  # long enough for turns and straights, and for whatever stands about to move on
FASTEST_M_S = 3.0  # and in rad/s: even a jolt stays within about this
CLOCK_FRAMES = 8  # over which jitter and shake are averaged: enough to span a burst

# Tests between factors
IMAGE_FAULT_PROBABILITY = 1e-4  # an alignment that fits well is seldom wrong
AID_FAULT_PROBABILITY = 1e-2  # wheels slip, floors have sills, and robots bump into things
FAULT_TAIL = 4.0  # Student's t: of two factors that conflict, the vaguer one gives way
SUSPENSION_S = 1.0  # wheels or a gyroscope that lost must agree for this long to count again
DEGENERATE_SIGMA = 0.1  # metres or radians: a direction that is known no better is open

# Flat floor
BUMP_M = 0.001  # by which a step shifts the base
BUMP_RAD = 2e-4  # and tilts it
MOUNT_SIGMA_RAD = 0.005  # of a mount that was measured with care
FLOOR_SIGMA = 0.017  # relative error of the depth at which a ray meets the floor
ON_FLOOR_ODDS = 0.25  # of a landmark below the horizon, against being on something above the floor

# Images
MAX_PIXELS = 130_000  # of the finest level: more costs time and gains nothing on real cameras
FAINTEST_GREY = 3.0  # fainter contrast is not amplified, since it is mostly compression
CLEAR_CONTRAST = 0.7  # which noise alone does not reach
BLANK_SHARE = 0.002  # an image with fewer clear pixels shows nothing: one edge across it is enough
DOT_SHARE = 0.01  # by which bright spots outnumber dark ones under a projector
DOT_REMAINDER = 0.2  # of their brightness, that is left once they are removed
EXACT_DEPTH_M = 6e-4  # a noise-free plane is flat to its rounding, and real sensors to thrice this at best
EXACT_COLOUR_SHARE = 0.25  # of pixels that keep their hue: under 0.15 with noise, and over 0.3 without

# Direct alignment
SAMPLES = 2000  # at the finest level: more are too correlated to help
FEW_SAMPLES = 20  # fewer than about this many prove nothing
ITERATIONS = 4  # at the finest level, which the coarser ones have prepared
CONVERGED_PX = 0.03  # a smaller step is within the noise
BASIN_PX = 2.0  # of the coarsest level: alignment converges from this far
STARTS = 32  # cover a command's uncertainty to within the basin
WEAKEST_EDGE = 0.15  # local contrast a pixel: noise seldom makes more
CONTRAST_SIGMA = 0.08  # the noise of local contrast
PIXEL_SIGMA = 0.18  # of an edge, a depth reading or a patch, from interpolation and calibration
INVERSE_DEPTH_SIGMA = 0.0012  # 1/m, as a Kinect's; the residuals' own scale corrects it
NORMAL_SIGMA_RAD = 0.03  # errors that are fixed to the sensor tilt normals by this much
PLANE_SHARE = 0.8  # of the samples, on one or two planes: their errors then outweigh what the rest show
SAME_SURFACE = 0.025  # relative depth within which two readings are of one surface
CAUCHY_SIGMAS = 2.3  # keeps 95 % of the efficiency on Gaussian noise
LEAST_RESIDUAL_SCALE = 0.4  # a noise-free image must not make outliers of rounding
PHOTOMETRIC_CORRELATION = 22.0  # samples that are worth one independent measurement
GEOMETRIC_CORRELATION = 7.0  # the same for depth
LEAST_SIGNAL = 0.12  # noise alone reaches this share of signal, and twice it among the strongest edges
LEAST_SCORE = 0.25  # unrelated images of rooms reach about this
GOOD_SCORE = 0.4  # above it, no other start is tried and the keyframe serves
CONVINCING_SCORE = 0.6  # a wrong minimum does not reach this

# Rolling shutter
READOUT_SIGMA_S = 0.02  # it takes up to a frame's period, and a global shutter no time

# Depth camera
STAMP_SIGMA_S = 0.005  # between the exposures of one frame's colour and depth
DEPTH_OFFSET_SIGMA_S = 0.02  # a constant offset between their stamps is mostly within a frame
REGISTRATION_SIGMA = 3e-4  # metres or radians between the two, that changes from view to view
DISTORTION_SIGMA = 0.012  # 1/m: structured light is some per cent off at a few metres
DISTORTION_WIDTH = 0.3  # of the image: that error is mostly a broad bend
DISTORTION_ONSET_M = 1.5  # and shows only at a distance
DISTORTION_TRANSIENT = 0.08  # the share of it that differs from one pair of frames to the next
DISTORTION_FORGETTING = 1e-4  # at each keyframe: sensors warm up and age
UNEVENNESS_M = 0.003  # of a wall, a floor or a table
RIPPLE_RAD_M = 0.015  # by which its fine part tilts a wall, for each metre of distance

# Keyframes
LOCAL_MAP_KEYFRAMES = 32  # a few rooms, for under 100 MB
LEAST_COVISIBILITY = 0.7  # below it the overlap shrinks faster than a new keyframe adds drift
WIDE_STEP = 0.1  # radians, or metres over two: two such steps wear out a keyframe
USUAL_DEPTH_M = 3.0  # the size of a room, where nothing says otherwise
KNOWN_DEPTH_SIGMA = 0.1  # relative: a depth that is this sure counts as known

# Network
NETWORK_INFLATION = 3.0  # its variance was learnt in simulation, and is too small on real cameras
SURE_OVERLAP = 0.9  # above it, it is right even where alignment fails
NETWORK_SCALE_SIGMA = 0.2  # by which the scale of its depth changes from one keyframe to the next
UPRIGHT_LEAD = 24.0  # in log determinants of its covariance: about six pairs' worth of evidence

# Landmarks, for colour alone
BUNDLE_KEYFRAMES = 8  # few landmarks stay in view for longer
LANDMARKS = 200  # new ones at a keyframe's finest level
PARALLAX_RAD = 0.06  # between keyframes: it triangulates to a few per cent, and patches still match
LONGEST_SEARCH_PX = 24  # each way along the epipolar line: farther, false matches outnumber true ones
LEAST_CORRELATION = 0.7  # of a patch with its match
PATCH_EDGE_SHARE = 0.05  # jagged edges seem to have this share of their gradient along them
PATCH_CORRELATION = 4.0  # observations of one patch share its noise, and neighbours their pixels
LANDMARK_SCALE_SIGMA = 0.06  # the bias of scale that the window does not know of
GUESSED_SCALE_SIGMA = 0.5  # relative, of a depth or a scale that nothing has measured
REVERSAL_PROBABILITY = 0.1  # that the first landmarks' relief is inside out
SCALE_DRIFT = 0.02  # at each keyframe: room for the floor, commands and wheels to correct the scale

# Manhattan-world heading, and plane landmarks
EDGE_IMAGE_PX = 170  # wide: so coarse that faint edges stand out from noise
EDGE_SIGMA_PX = 0.7  # across an edge one pixel long; it falls with the root of the length
VAGUEST_EDGE_RAD = 0.055  # a vaguer edge says nothing, and one that leans less may be upright
EDGE_CORRELATION = 1.4  # edges that are worth one: a skirting board has two
HEADING_SIGMA_RAD = 0.01  # no view gives the heading more exactly
LARGE_PLANE_M = 0.4  # each way: so much of a wall is in view even from close by
ASKEW_PROBABILITY = 0.2  # that all edges in view are of furniture that stands askew
CLEAR_AXES = 0.7  # the probability at one peak that it takes to adopt new axes

# Mask
MASK_CELLS = 300  # across the image: each then holds about a dozen samples
MASK_DEPTH_RATIO = 1.3  # between layers: a person fits in one, and the wall behind is in another
MASK_PERIOD_S = 0.06  # between tests while something moves: it then moves a few pixels
STRONG_EDGE = 0.25  # local contrast a pixel: weaker edges vanish in blur
OUTLIER_SHARE = 0.3  # more than in the best cells: a thing that slides along itself still fits in depth
RIVAL_SHARE = 0.03  # of the samples: fewer outliers cannot fix a second motion
MOVING_MEMORY_S = 0.5  # a person pauses about this long between steps
ATTACHED_WITHIN_M = 1.2  # a robot's body, its load, or a person that it follows
CUT_SCORE_RATIO = 0.55  # blur and occlusion lower the score by less from one frame to the next

# What the smoother leaves out
SMALLEST_SIGMA = 0.002  # metres or radians: real mounts and lenses are no steadier
CALIBRATION_SIGMA = 0.01  # relative error of lengths and turns from a good calibration
INTRINSICS_TOLERANCE = 0.015  # relative: factory calibrations seem off by no more than this
WHEEL_STRETCH_M = 0.2  # over which wheels and depth are compared: long against the noise of either
DRIFT_PERIOD_S = 0.1  # steps' errors add up at this period, and cancel at shorter ones
DRAG_PER_ROOT_S = 1.2  # metres or radians, by a moving thing that fills the view
