"""Whisper: its checkpoint, log-mel features, decoding policy, and ONNX and torch backends."""
