"""Sizes that stand for many values, so that one plan or one trace serves a whole class of shapes."""
