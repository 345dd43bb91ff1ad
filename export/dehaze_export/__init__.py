"""From a checkpoint to verified ONNX, TensorRT and AOTInductor files. Importing loads no torch."""

from dehaze_export.options import ExportOptions, ExportResult
from dehaze_export.pipeline import export, export_plan

__all__ = ["ExportOptions", "ExportResult", "export", "export_plan"]
