"""From ONNX to a TensorRT plan, with no torch, so that it runs on the target."""
