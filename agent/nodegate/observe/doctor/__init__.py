"""The checks of `nodegate doctor`."""
