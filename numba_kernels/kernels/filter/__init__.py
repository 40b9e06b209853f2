"""Filters: a pipeline of steps on a few slabs at a time, in a worker's scratch."""
