"""`dsbo export` writes a run's model in a format that needs no dsbo."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dsbo_node.common.errors import InputError
from dsbo_node.files.durable_storage import explain_write_errors, write_atomically
from launcher.prediction.input_settings import find_site_dialect
from launcher.prediction.trained_model import TrainedModel


def export_model(
    folder: Path, out: Path, trust_code: bool = False, at: Sequence[float] | None = None
) -> None:
    """Write the model as an ONNX file if `out` ends in .onnx, or else as a folder of adapters."""
    if out.exists():
        raise InputError(f"--out: {out} exists; choose a new name")
    model = TrainedModel(folder, trust_code)
    if out.suffix.lower() == ".onnx":
        from launcher.prediction.onnx_export import export_to_onnx

        model.warn_of_unused_site()
        write_atomically(out, export_to_onnx(model, find_site_dialect(model.run, folder), at))
    elif hasattr(model.y, "peft_config"):
        peft_model: Any = model.y
        with explain_write_errors(out):
            peft_model.save_pretrained(out, save_embedding_layers=False)
    else:
        raise InputError(
            "--out: name a file that ends in .onnx; only peft's adapters go to a folder"
        )
    print(f"Wrote {out}")
