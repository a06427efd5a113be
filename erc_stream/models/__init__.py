"""The neural models (ASR, text, voice, face and graph), their bundles, and the predictor."""
