"""Model execution: devices, the thread pool, the model cache and ONNX Runtime."""
