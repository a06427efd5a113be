"""Small corpora in their publishers' layouts."""

import csv

# Small enough to train in a test, and a BERT where the shipped bundle has a RoBERTa.
SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TOPICS_BY_SPLIT = {"train": ["car", "bill", "order", "room"] * 4, "dev": ["phone"], "test": ["seat"]}


def build_dialogue(topic):
    """The third turn is caused by the second."""
    return [
        ("Ann", "neutral", f"About my {topic} ."),
        ("Bob", "neutral", f"We lost your {topic} ."),
        ("Ann", "anger", "I am furious !"),
    ]


def write_meld(directory):
    directory.mkdir()
    for split, topics in TOPICS_BY_SPLIT.items():
        with (directory / f"{split}_sent_emo.csv").open("w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(["Utterance", "Speaker", "Emotion", "Dialogue_ID", "Utterance_ID"])
            for number, topic in enumerate(topics):
                for turn, (speaker, emotion, text) in enumerate(build_dialogue(topic)):
                    rows.writerow([text.replace("I am", "I'm"), speaker, emotion, number, turn])
    return directory


def write_ecf(directory):
    directory.mkdir()
    all_lines, dialogue_count = [], 0
    for split, topics in TOPICS_BY_SPLIT.items():
        lines = []
        for number, topic in enumerate(topics):
            dialogue_count += 1
            lines += [f"{dialogue_count} 3", "(3,2)"]
            lines += [
                f"{turn + 1} | {speaker} | {emotion} | {text} | {split}_dia{number}_utt{turn}"
                for turn, (speaker, emotion, text) in enumerate(build_dialogue(topic))
            ]
        (directory / f"{split}.txt").write_text("\n".join(lines))
        all_lines += lines
    (directory / "all_data_pair_ECFvsMELD.txt").write_text("\n".join(all_lines))
    return directory


def write_labeled_csv(path, calm="calm", upset="upset"):
    """Write a labelled CSV corpus in which the second speaker's turns have no label."""
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["conversation", "speaker", "text", "emotion", "causes"])
        for number, topic in enumerate(TOPICS_BY_SPLIT["train"]):
            labels = [(calm, ""), ("", ""), (upset, "2")]
            rows.writerows(
                [number, speaker, text, *annotations]
                for (speaker, _, text), annotations in zip(build_dialogue(topic), labels, strict=True)
            )
    return path


def write_prosody(meld):
    """The angry turn is louder, and one turn has no pitch."""
    (meld / "prosody").mkdir()
    for split, topics in TOPICS_BY_SPLIT.items():
        rows = [
            f"dia{number}_utt{turn}.wav,{features}"
            for number in range(len(topics))
            for turn, features in enumerate(("55,", "56,180", "75,260"))
        ]
        text = "\n".join(["filename,avg_intensity,avg_pitch", *rows])
        (meld / "prosody" / f"meld_{split}_audio_features.csv").write_text(text)
    return meld


def write_mosi(directory):
    """Each video's second segment is listed first."""
    transcript_rows = []
    for split, videos in {"train": "abcdefg", "test": "h"}.items():
        segments = [(f"{video}_x_{number}", label) for video in videos for number, label in ((10, 0), (9, 1))]
        for kind in ("audio", "video"):
            (directory / kind).mkdir(parents=True, exist_ok=True)
            rows = (f'"{label + 0.5}","7","{label}.0"' for _, label in segments)
            (directory / kind / f"{kind}_{split}0.csv").write_text("\n".join(rows))
        (directory / f"rows_{split}.txt").write_text("\n".join(name for name, _ in segments))
        transcript_rows += [
            f'"{name}","AND I {("HATED", "LOVED")[label]} IT","1","{label}"' for name, label in segments
        ]
    (directory / "transcripts.csv").write_text("\n".join(transcript_rows))
    return directory


def write_iemocap(directory):
    for session in range(1, 6):
        name, dialog = f"Ses0{session}F_impro01", directory / f"Session{session}" / "dialog"
        files = {
            "transcriptions": f"{name}_F000 [006.2901-008.2357]: Excuse me.\nM: Mm.\n"
            f"{name}_F001 [010.0100-011.3925]: Not again!\n{name}_M000 [007.5712-010.4750]: Your forms?\n",
            "EmoEvaluation": "% [START_TIME - END_TIME] TURN_NAME EMOTION [V, A, D]\n\n"
            f"[6.2901 - 8.2357]\t{name}_F000\tneu\t[2.5000, 2.5000, 2.5000]\nC-E2:\tNeutral;\t()\n\n"
            f"[10.0100 - 11.3925]\t{name}_F001\tfru\t[2.0000, 3.5000, 3.5000]\n\n"
            f"[7.5712 - 10.4750]\t{name}_M000\txxx\t[2.5000, 2.0000, 2.5000]\n",
        }
        for kind, text in files.items():
            (dialog / kind).mkdir(parents=True)
            (dialog / kind / f"{name}.txt").write_text(text)
    return directory
