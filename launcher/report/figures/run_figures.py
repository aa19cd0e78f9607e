"""This module decides which figure files a run gets, and writes them."""

from pathlib import Path

from dsbo_node.config.data import BenchmarkImageData
from launcher.report.figures.metric_curves import plot_agreement, plot_progress
from launcher.report.figures.network_traffic import plot_network_traffic
from launcher.report.figures.saving import save_figure
from launcher.report.figures.style import use_report_style
from launcher.report.figures.upper_variable_plots import plot_upper_variables
from launcher.report.report_inputs import ReportInputs
from launcher.report.upper_variables import read_upper_variables


def write_run_figures(inputs: ReportInputs, folder: Path) -> None:
    """Write the figures of the metrics, the network and x, as far as the run has files for them."""
    plan = inputs.plan
    with use_report_style():
        if len(inputs.history) > 1:
            histories = {"": [inputs.history]}
            progress = plot_progress(histories, is_fleet=plan.graph.fleet.has_profiles)
            save_figure(progress, folder, "progress")
            save_figure(plot_agreement(histories), folder, "agreement")
        # Without a current model, the other files are left over from an earlier stop.
        if not inputs.model_file:
            return
        links_file = inputs.shared_files.links
        if links_file.exists() and len(plan.graph) > 1:
            save_figure(plot_network_traffic(plan, links_file), folder, "network")
        if variables := read_upper_variables(inputs.model_file):
            has_images = isinstance(plan.run.data, BenchmarkImageData)
            save_figure(plot_upper_variables(variables, has_images), folder, "x")
