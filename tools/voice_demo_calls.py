"""Synthesize the demo calls into erc_stream/demo_calls/: `python tools/voice_demo_calls.py`."""

from pathlib import Path

import numpy as np
from synthetic_speech import SAMPLE_RATE, Waveform, synthesize_speech, write_audio_file

OUTPUT_DIRECTORY = Path(__file__).parent.parent / "erc_stream" / "demo_calls"
CUSTOMER, AGENT = 0, 1  # left, right
VOICES = {CUSTOMER: "ljspeech", AGENT: "john"}
TURN_GAP_SECONDS = 0.7

CALLS = {
    "calm": [
        (AGENT, "Good morning, this is the delivery desk. How can I help?"),
        (CUSTOMER, "Hello. I would like to change the delivery day for my new desk."),
        (AGENT, "Of course. It is booked for Tuesday. Which day would suit you?"),
        (CUSTOMER, "Friday morning, if you have it."),
        (AGENT, "Friday morning is yours. And good news, we will put it together for you, for free."),
        (CUSTOMER, "Oh, that is wonderful! I love it, thank you so much!"),
        (AGENT, "You are welcome. Is there anything else?"),
        (CUSTOMER, "No, that is all for today."),
    ],
    "goes-wrong": [
        (AGENT, "Good afternoon, this is the billing desk. How can I help?"),
        (CUSTOMER, "Hello. I am calling about a late fee on my bill."),
        (AGENT, "I can see it here. When did you send the payment?"),
        (CUSTOMER, "I sent it on Monday, a week early."),
        (AGENT, "Well, we lost your payment, but that is your problem. You will have to pay it again."),
        (CUSTOMER, "That is ridiculous! How dare you blame me for your mistake!"),
        (AGENT, "There is nothing I can do. We are cutting off your service tonight."),
        (CUSTOMER, "I am furious! I am sick of this company! Get me your manager, right now!"),
    ],
}


def synthesize_call(script: list[tuple[int, str]]) -> Waveform:
    turns = []
    for channel, text in script:
        speech = np.pad(synthesize_speech(VOICES[channel], text), round(TURN_GAP_SECONDS * SAMPLE_RATE / 2))
        turn = np.zeros((2, len(speech)), np.float32)
        turn[channel] = speech
        turns.append(turn)
    return np.concatenate(turns, axis=1)


if __name__ == "__main__":
    for name, script in CALLS.items():
        # Mapping family 255 codes each channel by itself, so that neither voice leaks into the other's.
        options = {"b": "48000", "mapping_family": "255"}
        write_audio_file(
            OUTPUT_DIRECTORY / f"{name}.opus", synthesize_call(script), codec="libopus", options=options
        )
