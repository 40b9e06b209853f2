"""Runs the phases of a step: its entry, its threads, and the records that they share."""
