"""Graphs: tracing, passes and the executor, over the same plans that eager calls use."""
