"""With these trials, `dsbo check` and `dsbo compare` find mistakes before a run.

Each check returns a line for the user, or raises an error that says what to mend.
`hypergradient_accuracy` tests a problem's gradients. `resume_equivalence` and `agent_isolation`
test a user's own algorithm. `neighbour_connection` tests one edge of a site.
"""
