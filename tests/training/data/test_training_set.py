import pytest
from msgspec.structs import replace

from erc_stream.errors import InputError
from erc_stream.training.data.conversations import LabeledTurn
from erc_stream.training.data.training_set import TrainingSet
from erc_stream.training.text.recipes import RECIPES

RECIPE = replace(RECIPES["general"], text_augmentation_probability=0, augmentation_cycle_epochs=20)


def build_conversation(text, utterance_id=None, emotion="neutral"):
    return (LabeledTurn("a", text, emotion, utterance_id=utterance_id),)


def get_epoch_texts(training_set, epoch=1):
    return [
        turn.text for step in training_set.build_steps(epoch) for example in step for turn in example.inputs
    ]


def test_nothing_held_out_is_trained_on_whether_matched_by_id_or_by_words():
    line = "The parcel was left outside in the rain all night"
    train = {
        "ecf": [
            build_conversation("I am out", "test_dia1_utt0"),
            build_conversation(f"{line} ."),
            build_conversation("Okay."),
        ]
    }
    held_out = [
        build_conversation("I'm out", "test_dia1_utt0"),
        build_conversation(line.lower()),
        build_conversation("Okay."),
    ]
    assert get_epoch_texts(TrainingSet(RECIPE, train, held_out)) == ["Okay."]


def test_a_scripted_line_that_every_call_has_is_not_treated_as_leakage():
    greeting = build_conversation("Thank you for calling, how can I help you today?")
    train = [greeting + build_conversation(str(n)) for n in range(5)]
    assert (
        len(TrainingSet(RECIPE, {"calls": train}, [greeting + build_conversation("Hello")]).corpora["calls"])
        == 5
    )


def test_labels_come_from_the_data_unless_the_recipe_fixes_them():
    train = {
        "calls": [
            build_conversation("a", emotion="calm"),
            build_conversation("b", emotion="cross") * 2,
            build_conversation("c", emotion=None),
        ]
    }
    assert TrainingSet(RECIPES["custom"], train, []).labels == ("cross", "calm")
    with pytest.raises(InputError, match='no label "cross"'):
        TrainingSet(RECIPE, train, [])


def test_a_long_conversation_is_split_so_that_steps_stay_small():
    steps = TrainingSet(RECIPE, {"calls": [build_conversation("Hi") * 1000]}, []).build_steps(1)
    assert [sum(len(example.truth) for example in step) for step in steps] == [100] * 10


def test_a_training_split_that_is_all_held_out_is_refused():
    with pytest.raises(InputError, match="also in dev or test"):
        TrainingSet(RECIPE, {"meld": [build_conversation("Hi", "x")]}, [build_conversation("Hi", "x")])


def test_a_conversation_in_two_corpora_is_read_once_an_epoch_in_either_text_variant():
    training_set = TrainingSet(
        RECIPE, {"ecf": [build_conversation("I am in", "x")], "meld": [build_conversation("I'm in", "x")]}, []
    )
    assert {tuple(get_epoch_texts(training_set, epoch)) for epoch in range(20)} == {("I am in",), ("I'm in",)}


def test_each_epoch_samples_a_different_part_of_a_large_corpus():
    recipe = replace(RECIPE, turns_per_epoch={"goemotions": 10})
    training_set = TrainingSet(recipe, {"goemotions": [build_conversation(str(n)) for n in range(100)]}, [])
    assert len(get_epoch_texts(training_set)) == 10
    assert len({text for epoch in range(1, 11) for text in get_epoch_texts(training_set, epoch)}) == 100


def test_logit_adjustment_offsets_a_corpus_label_prior():
    train = {
        "ecf": [build_conversation("plain")] * 9,
        "reccon": [build_conversation("glad", emotion="joy")] * 9,
    }
    [step] = TrainingSet(RECIPE, train, []).build_steps(1)
    shifts = {
        example.inputs[0].text: dict(zip(RECIPE.labels, example.prior_shift, strict=True)) for example in step
    }
    assert set(shifts["plain"].values()) == {0}
    assert shifts["glad"]["joy"] > 0 > shifts["glad"]["neutral"]


def test_a_short_conversation_is_preceded_by_unlabelled_routine_turns():
    def create_turn(text, emotion="neutral", causes=(), is_reason=False):
        return LabeledTurn("customer", text, emotion, frozenset(causes), is_reason=is_reason)

    call = (
        create_turn("reason", is_reason=True),
        create_turn("name"),
        create_turn("address"),
        create_turn("cause"),
        create_turn("outburst", "anger", [1]),
    )
    sarcasm = (LabeledTurn("customer", "great", "anger"),)
    recipe = replace(RECIPES["support-graph"], routine_prefix_probability=1, text_augmentation_probability=0)
    [examples] = TrainingSet(recipe, {"calls": [call, sarcasm]}, []).build_steps(1)

    prefixed, unchanged = sorted(examples, key=lambda example: len(example.truth))
    assert [turn.text for turn in prefixed.inputs] == ["name", "address", "great"]
    assert [turn.emotion for turn in prefixed.truth] == [None, None, "anger"]
    assert unchanged.truth == call
