"""This package draws the PNG and PDF files in a report's figures/ folder, with matplotlib.

Start with `run_figures` for a run, and with `paper_figures` for a comparison. Both draw metrics
against costs with `metric_curves`, in the look that `style` defines.
"""
