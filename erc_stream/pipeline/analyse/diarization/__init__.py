"""Who spoke: diarization and roles on a shared channel, and the second-voice guard on any other."""
