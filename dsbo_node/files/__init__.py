"""This package writes files durably and safely. It knows nothing of a run directory's layout."""
