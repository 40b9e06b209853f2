"""One table of cases behind the regression suite, the plan snapshot and the comparison with peers."""
