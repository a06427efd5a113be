import torch

from erc_stream.models.graph.base import GraphOutput
from erc_stream.training.data.conversations import LabeledTurn
from erc_stream.training.data.training_set import TrainingExample
from erc_stream.training.text.loss import compute_contrastive_loss, compute_step_loss
from erc_stream.training.text.recipes import RECIPES


def test_contrastive_loss_is_low_for_clustered_labels_and_zero_for_one_turn():
    vectors = torch.tensor([[1.0, 0.0], [2.0, 0.0], [0.0, 1.0], [0.0, 3.0]])
    assert compute_contrastive_loss(vectors, torch.tensor([0, 0, 1, 1])) < 0.1
    assert compute_contrastive_loss(vectors, torch.tensor([0, 1, 0, 1])) > 4
    assert compute_contrastive_loss(vectors[:1], torch.tensor([0])) == 0


def test_a_secondary_label_contributes_to_the_target():
    logits = torch.zeros(1, 2, requires_grad=True)
    turn = LabeledTurn("a", "It never came.", "neutral", secondary_emotion="sadness")
    output = GraphOutput(nodes=torch.zeros(1, 1, 1), emotions=logits, causes=None)
    step = [TrainingExample((turn,), [turn.to_turn_input()], [0.0, 0.0])]
    compute_step_loss(lambda _: (output, None), step, ("neutral", "sadness"), RECIPES["support"]).backward()
    torch.testing.assert_close(logits.grad, torch.tensor([[0.5 - 0.65, 0.5 - 0.35]]))
