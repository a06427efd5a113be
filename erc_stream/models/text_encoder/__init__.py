"""The text encoder and its LoRA adapters."""
