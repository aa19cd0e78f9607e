"""This package turns a run file into a `Plan`, and checks that the plan can be run or resumed."""
