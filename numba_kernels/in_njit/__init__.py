"""Plain calls of our functions in a user's `@njit` code."""
