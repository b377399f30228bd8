"""Sweeps in a Slurm queue. Slurm only lends machines: Ray Tune still schedules every trial.

`submission` starts and ends a sweep's jobs from the login node, and `jobs` is what they run. In
the driver, `roster` decides which workers to ask for or give back, and `pool` acts on that.
"""
