"""Planning for reductions, and for the normalisations that revisit what they reduce."""
