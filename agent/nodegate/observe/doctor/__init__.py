"""The checks of `nodegate doctor`, which the agent also runs now and then. `checks` lists them."""
