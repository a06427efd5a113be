import os
import re
import subprocess
import sys

from tests.services.workers.deployment import wait_until
from tests.support.audio import load_speech, write_audio_file
from tests.support.output_filters import normalize_words
from tests.support.paths import REPOSITORY_ROOT

GUIDE = REPOSITORY_ROOT / "docs" / "kafka.md"


def test_the_producer_and_the_subscriber_in_the_guide_work(deployment, tmp_path):
    producer, subscriber = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    write_audio_file(tmp_path / "call.wav", load_speech("sentence"), 8_000, "pcm_s16le")
    deployment.start_worker()
    deployment.run_command("-c", producer, tmp_path / "call.wav", "c-481", program=sys.executable)
    wait_until(lambda: deployment.get_events("c-481", "summary"))
    for event in list(deployment.raw_events):
        deployment.produce("c-481", event, topic="events")
    deployment.flush()
    deployment.send("last", "Goodbye.")
    deployment.flush()

    printed = tmp_path / "printed"
    with printed.open("w") as file:
        child = subprocess.Popen(
            [sys.executable, "-c", subscriber], env=os.environ | deployment.environment, stdout=file
        )
    try:
        wait_until(lambda: all(name in printed.read_text() for name in ("c-481", "last")))
    finally:
        child.kill()
        child.wait()

    (line,) = (line for line in printed.read_text().splitlines() if line.startswith("c-481"))
    assert normalize_words(line.split(maxsplit=2)[2]) == normalize_words(
        "I was charged twice for the same order last week."
    )
