"""The smoother, the tests between factors, and the published pose. Nothing here sees an image."""
