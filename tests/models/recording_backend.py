class RecordingWhisperBackend:
    """Delegates to `backend`, and records the number of waveforms and the lengths of the decoder's inputs."""

    def __init__(self, backend):
        self.backend, self.cache_key = backend, backend.cache_key
        self.encoded_count, self.decoded_lengths = 0, []

    def encode(self, waveforms, layers):
        self.encoded_count += len(waveforms)
        return self.backend.encode(waveforms, layers)

    def start_decoding(self, encoder_states, max_length):
        self.decoded_lengths += [len(states) for states in encoder_states]
        return self.backend.start_decoding(encoder_states, max_length)
