"""Generated, furnished buildings."""
