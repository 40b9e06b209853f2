"""Copies that change the layout."""
