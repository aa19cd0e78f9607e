"""python cleanlab_on.py IN.npz OUT.npz: cleanlab's usual recipe, in the peers' environment."""

import sys

import numpy as np
from noisy_labels import cleanlab_peer

with np.load(sys.argv[1]) as rows:
    guesses, suspicion = cleanlab_peer(rows["x"], rows["y"], None, rows["test"])
np.savez(sys.argv[2], guesses=guesses, suspicion=suspicion)
