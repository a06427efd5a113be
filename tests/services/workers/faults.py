"""Fault injection for a worker process: the real command, with public methods wrapped."""

import asyncio
import os
import signal
import sys
import time
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path

_ARMED = ContextVar("armed", default=False)


@dataclass(frozen=True)
class SignalAfter:
    """Signal this process after `step` of the first batch of `stage` in which a record holds `phrase`."""

    stage: str
    step: str
    phrase: str
    signal_number: int = signal.SIGKILL

    def install_fault(self):
        from aiokafka import AIOKafkaProducer

        from erc_services.kafka.publisher import KafkaPublisher
        from erc_services.state.store import RedisStateStore
        from erc_services.workers.commit import BatchCommitter

        owner, name = {
            "1 load": (RedisStateStore, "load_conversations"),
            "2 run": (RedisStateStore, "save_conversations"),  # signalled on entry
            "3 save": (RedisStateStore, "save_conversations"),
            "4 first batch": (AIOKafkaProducer, "send_batch"),
            "4 publish": (KafkaPublisher, "publish"),
            "5 clear": (RedisStateStore, "clear_published"),
        }[self.step]
        commit, step, pending_signals = BatchCommitter.commit, getattr(owner, name), [self.signal_number]

        topic_suffix = {"segment": ".chunks", "analyse": ".segments"}[self.stage]

        def send_signal():
            if _ARMED.get() and pending_signals:
                os.kill(os.getpid(), pending_signals.pop())

        async def commit_and_arm(committer, batch):
            is_target_stage = any(record.topic.endswith(topic_suffix) for record in batch.records)
            _ARMED.set(
                is_target_stage and any(self.phrase.encode() in record.value for record in batch.records)
            )
            return await commit(committer, batch)

        async def run_step_and_signal(*arguments, **keywords):
            if self.step == "2 run":
                send_signal()
            result = await step(*arguments, **keywords)
            if isinstance(result, asyncio.Future):  # of a batch's delivery
                await asyncio.wait([result])
            send_signal()
            return result

        BatchCommitter.commit = commit_and_arm
        setattr(owner, name, run_step_and_signal)


@dataclass(frozen=True)
class StallOn:
    """The model hangs on a turn that holds `phrase`: it creates `marker`, and waits for its removal."""

    phrase: str
    marker: Path

    def install_fault(self):
        from erc_stream.models.predictor import Predictor

        predict = Predictor.predict

        def predict_with_stall(predictor, batch):
            if any(self.phrase in turn.text for _, turns in batch for turn in turns):
                self.marker.touch()
                while self.marker.exists():
                    time.sleep(0.05)
            return predict(predictor, batch)

        Predictor.predict = predict_with_stall


@dataclass(frozen=True)
class SmallBacklog:
    """The worker keeps only `value_bytes` of queued values, and so reads the rest again from Kafka."""

    value_bytes: int

    def install_fault(self):
        from erc_services.workers import process

        process.BacklogLimits = partial(process.BacklogLimits, value_bytes=self.value_bytes)


class BrokenModel:
    """Every prediction fails, as after a CUDA fault."""

    def install_fault(self):
        from erc_stream.models.predictor import Predictor

        def fail_prediction(predictor, batch):
            raise RuntimeError("device-side assert triggered")

        Predictor.predict = fail_prediction


def run_cli(arguments, log_path, fault):
    with log_path.open("wb") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    if fault:
        fault.install_fault()
    from erc_services.cli.main import main

    sys.argv = ["erc-stream", *arguments]
    main()
