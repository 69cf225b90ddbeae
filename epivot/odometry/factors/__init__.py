"""What each sensor and each prior says about the states. One file for each."""
