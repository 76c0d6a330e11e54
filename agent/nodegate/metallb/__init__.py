"""Turns MetalLB's configuration into AddressPools. Only `gather` does I/O, and `convert` calls the rest in order.

Where an AddressPool cannot say what MetalLB's objects say, the result is the narrower one, and a finding says so.
"""
