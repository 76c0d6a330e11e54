"""A stand-in for the klipper-lb image."""
