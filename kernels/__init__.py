"""`make kernels`: runs the demo and traffic tests on other kernels and on arm64, in emulated machines.

__main__    the command, and the table of results
suite       which tests make up each row of the table
machines    the machines, and the qemu command that boots one
debian      unpacks kernels, and a root for another architecture
initramfs   the boot archive, with `init.sh`, which mounts the root and starts the tests
boot        runs qemu, and beside it the API servers that the tests ask for
results     records each test's outcome inside the machine, and judges the rows outside it
"""
