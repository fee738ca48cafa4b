"""Fitting a Ray node to the machine, container or batch job in which it starts."""
