"""Broadcast arithmetic and other expressions. Start in `map`, which has the parallel loop."""
