"""Training and evaluation of the text, voice and face bundles."""
