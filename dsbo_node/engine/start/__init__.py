"""This package turns a plan and its files into a `setup.Setup`, on which rounds can run.

`setup_builder` gives the order, and is called at every start and recovery:

1. `data_pipeline` reads the rows once from one of the `row_sources`, splits and encodes them, and
   counts them. Sites agree on whatever must be the same for all, and `shared_metadata` keeps that.
2. `local_setup` calls the problem's `init`, and lays the rows and the variables out.
3. The sites check that they have built the same model, and add up their splits' sizes.
4. `init_from` loads an earlier run's variables, if the run file names one.

All that these steps tell other sites about rows goes through the release policy's `SetupRelease`.
"""
