"""The running agent: the loop that joins sources, planners and the kernel."""
