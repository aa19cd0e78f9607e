"""An update rule takes the local steps of `dsgda-local` for one block of y."""
