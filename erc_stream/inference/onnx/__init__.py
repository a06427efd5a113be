"""Models on the CPU: exported as ONNX graphs on first use, and run by ONNX Runtime."""

EXPORTER_VERSION = 3
"""Part of every cached int8 graph's key. Increment it when a graph's inputs, outputs or values change."""
