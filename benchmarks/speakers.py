"""Diarization, inferred roles and the second-voice guard, through the shipped defaults.

python -m benchmarks.speakers --data DATA_DIRECTORY [roles] [count] [guard]
"""

import argparse
import random
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.speaker_sets import (
    FRAME_SECONDS,
    Call,
    concatenate_turns,
    cut_turns,
    insert_second_voice,
    mix_sides,
    mix_stereo_call,
    read_crema_d_actors,
    read_harper_valley_sides,
    read_librispeech_speakers,
)
from benchmarks.speech_sets import TELEPHONE_RATE_HZ
from erc_stream import AudioChunk, EndChunk, Engine, TurnEvent
from erc_stream.config import SHIPPED_SPEAKER_BUNDLE
from erc_stream.media.chunker import AudioChunker
from erc_stream.models.speaker.embedder import SpeakerEmbedder
from erc_stream.pipeline.analyse.batch import EpochBatch, SegmentItem
from erc_stream.pipeline.analyse.diarization.diarizer import Diarizer
from erc_stream.pipeline.analyse.state import STATE_VERSION, AnalyseState
from erc_stream.pipeline.segment.inputs import Arrival
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.records.fields import Role, SharedRoles
from erc_stream.records.segments import StatusSegment, UtteranceSegment
from erc_stream.text.role_classifier import load_role_classifier

ROLES: SharedRoles = ("customer", "agent")
CREMA_D_TEST_REMAINDER = 0
SECOND_VOICE_GAINS_DB = (0, 9)
SECTIONS = ("roles", "count", "guard")


def create_chunks(call: Call, role: Role | None, roles: SharedRoles | None) -> list[AudioChunk | EndChunk]:
    chunker = AudioChunker(call.name, [("channel-1", role)], TELEPHONE_RATE_HZ, roles)
    return [*chunker.add_audio(call.samples.tobytes()), *chunker.flush(), EndChunk(conversation=call.name)]


def count_role_frames(call: Call, turns: Iterable[TurnEvent]) -> np.ndarray:
    """Count the reference speech that a turn gives the right role, `unknown`, the wrong role, and no turn."""
    roles = np.full(int(len(call.samples) / TELEPHONE_RATE_HZ / FRAME_SECONDS) + 1, "", object)
    for turn in turns:
        roles[round(turn.start / FRAME_SECONDS) : round(turn.end / FRAME_SECONDS)] = turn.role
    counts = np.zeros(4)
    for reference in call.turns:
        frames = roles[round(reference.start / FRAME_SECONDS) : round(reference.end / FRAME_SECONDS)]
        right, unknown, missed = ((frames == role).sum() for role in (reference.speaker, "unknown", ""))
        counts += right, unknown, len(frames) - right - unknown - missed, missed
    return counts


class Benchmark:
    def __init__(self, data_directory: Path) -> None:
        self._data_directory, self._rng = data_directory, random.Random(0)
        self._sides = read_harper_valley_sides(data_directory)
        self._diarizer = Diarizer(SpeakerEmbedder(SHIPPED_SPEAKER_BUNDLE), load_role_classifier())

    @cached_property
    def _engine(self) -> Engine:
        engine = Engine(device="cpu")
        engine.warm_up()
        return engine

    def print_roles(self) -> None:
        sets = {
            "Harper Valley dev": [
                mix_sides(n, [side for _, side in sides]) for n, sides in self._sides.items()
            ],
            "car-repair": [
                mix_stereo_call(self._data_directory / "calls/car-repair.flac", ("customer", "agent"))
            ],
        }
        print("% of the reference speech in turns: right role, unknown, wrong. % in no turn. % of CPU time")
        for name, calls in sets.items():
            diarization_seconds = sum(self._prepare_items(call, None, ROLES)[1] for call in calls)
            for mode, analyse in ("file", self._engine.process), ("live", self._engine.stream):
                start_time, counts = time.process_time(), np.zeros(4)
                for call in calls:
                    events = analyse(create_chunks(call, None, ROLES))
                    counts += count_role_frames(call, (e for e in events if isinstance(e, TurnEvent)))
                cpu_share = diarization_seconds / (time.process_time() - start_time - diarization_seconds)
                shares = [*counts[:3] / counts[:3].sum(), counts[3] / counts.sum(), cpu_share]
                print(f"{name:20}{mode:6}{''.join(f'{100 * share:7.1f}' for share in shares)}", flush=True)

    def print_count(self) -> None:
        actors = read_crema_d_actors(self._data_directory, CREMA_D_TEST_REMAINDER)
        sets = {
            "Harper Valley dev, one side": [side for sides in self._sides.values() for _, side in sides],
            "CREMA-D test, calm then angry": [
                self._join_own_turns(a["NEU"][:4] + a["ANG"][:4]) for a in actors
            ],
            "LibriSpeech, one reader": list(
                map(self._join_own_turns, read_librispeech_speakers(self._data_directory))
            ),
            "Harper Valley dev, mixed": [
                mix_sides(n, [s for _, s in sides]) for n, sides in self._sides.items()
            ],
        }
        print("Mono files with no roles that are split into two speakers")
        for name, calls in sets.items():
            split_count = sum(map(self._is_split, calls))
            print(f"{name:32}{split_count:3} of {len(calls)}", flush=True)

    def print_guard(self) -> None:
        rng, readers = self._rng, read_librispeech_speakers(self._data_directory)
        actors = read_crema_d_actors(self._data_directory, CREMA_D_TEST_REMAINDER)
        sides = [
            [cut_turns(side) for _, side in pair] for pair in self._sides.values() if pair[0][0] != pair[1][0]
        ]
        sets = {
            "Harper Valley dev": [
                (customer, rng.sample(agent, min(3, len(agent)))) for customer, agent in sides
            ],
            "LibriSpeech": [(own, readers[index - 1][:3]) for index, own in enumerate(readers)],
            "CREMA-D test, then angry": [
                (actor["NEU"][:3] + actor["ANG"][:5], actors[index - 1]["NEU"][:3])
                for index, actor in enumerate(actors)
            ],
        }
        print("% of the second voice's turns read, of own turns withheld, and of calls with a status")
        for name, pairs in sets.items():
            for gain_db in SECOND_VOICE_GAINS_DB:
                calls = [insert_second_voice(name, own, other, gain_db, rng) for own, other in pairs]
                self._print_guard_row(f"{name}, {gain_db:+} dB", calls)
            self._print_guard_row(f"{name}, alone", [self._join_own_turns(own) for own, _ in pairs])

    def _print_guard_row(self, name: str, calls: list[Call]) -> None:
        results = list(map(self._run_guard, calls))
        turns = [turn for call_turns, _ in results for turn in call_turns]
        columns = [
            [not is_withheld for speaker, is_withheld in turns if speaker == "other"],
            [is_withheld for speaker, is_withheld in turns if speaker == "own"],
            [has_status for _, has_status in results],
        ]
        cells = (f"{100 * np.mean(column):7.1f}" if column else " " * 7 for column in columns)
        print(f"{name:34}{len(calls):3} calls{''.join(cells)}", flush=True)

    def _join_own_turns(self, clips: Sequence[np.ndarray]) -> Call:
        return concatenate_turns("call", [("own", clip) for clip in clips], (1.0, 1.5), self._rng)

    def _is_split(self, call: Call) -> bool:
        if not any(item.part for item in self._prepare_items(call, None, ())[0]):  # the words cannot matter
            return False
        events = self._engine.process(create_chunks(call, None, ()))
        return len({event.speaker for event in events if isinstance(event, TurnEvent)}) > 1

    def _prepare_items(
        self, call: Call, role: Role | None, roles: SharedRoles | None
    ) -> tuple[list[SegmentItem], float]:
        """Segment `call` and run the diarizer's audio step. Return the items, and the step's CPU seconds."""
        stage, arrivals = SegmentStage(), [Arrival(chunk) for chunk in create_chunks(call, role, roles)]
        [(_, segments)] = stage([(stage.create_state(call.name, 0), arrivals)])
        items = [SegmentItem(i, s, False) for i, s in enumerate(segments) if isinstance(s, UtteranceSegment)]
        epoch, start_time = EpochBatch(AnalyseState(STATE_VERSION, call.name, 0), items), time.process_time()
        self._diarizer.prepare_items(epoch, is_whole_call=True)
        return epoch.items, time.process_time() - start_time

    def _run_guard(self, call: Call) -> tuple[list[tuple[str, bool]], bool]:
        """Return each turn's true speaker and whether its voice was withheld, and whether a status came."""
        items, turns = self._prepare_items(call, "customer", None)[0], []
        for item in items:
            if isinstance(segment := item.segment, UtteranceSegment):
                reference = max(
                    call.turns, key=lambda t: min(t.end, segment.end) - max(t.start, segment.start)
                )
                turns.append((reference.speaker, item.is_voice_withheld))
        return turns, any(isinstance(item.segment, StatusSegment) for item in items)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="holds harper-valley/, crema-d/, librispeech/, calls/"
    )
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.data)
    for section in arguments.sections or SECTIONS:
        getattr(benchmark, f"print_{section}")()


if __name__ == "__main__":
    main()
