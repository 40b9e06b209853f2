import os

# Test processes share the cores, and OpenMP's spinning threads would stall one another.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
