"""Training of the text encoder's LoRA adapters and the conversation graph."""
