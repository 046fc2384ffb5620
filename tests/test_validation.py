from types import SimpleNamespace

import pytest

from tfrl.runs.callbacks import BestPolicy
from tfrl.runs.config import RunSettings


def validate(epochs, **settings):
    """Each epoch is the scores of 2 validation, 3 rematch and 5 confirming episodes. Gives the agent."""
    agent = SimpleNamespace(seed=0, steps=0, episodes=0, notes={}, stop_training=False, played=[], seeds=[])
    agent.policy = SimpleNamespace(get_weights=lambda: [agent.steps])

    def evaluate(env, episodes, seed, max_steps):
        agent.played.append(episodes)
        agent.seeds += range(seed, seed + episodes)
        return SimpleNamespace(metrics={}, mean_return=epochs[agent.steps][(2, 3, 5).index(episodes)])

    agent.evaluate = evaluate
    callback = BestPolicy(None, RunSettings(validation_episodes=2, confirm_episodes=5, **settings))
    callback.set_model(agent)
    for agent.steps, scores in enumerate(epochs):
        callback.on_epoch_end(agent.steps, logs := {})
        assert logs == {"val_mean_return": scores[0]}
    assert len(set(agent.seeds)) == len(agent.seeds)
    return agent


@pytest.mark.parametrize(
    ("rematch", "best", "played"), [(0, (1, 90), [2, 2, 2, 2]), (3, (3, 30), [2, 3, 2, 3, 2, 2, 3])]
)
def test_a_rematch_keeps_a_lucky_policy_from_winning(rematch, best, played):
    agent = validate([(10, 20), (90, 5), (15, 99), (25, 30)], rematch_episodes=rematch)
    assert agent.notes["best"] == {"steps": best[0], "score": best[1], "weights": [best[0]]}
    assert agent.played == played


@pytest.mark.parametrize(
    ("scores", "played", "stops"),
    [((50, 50, 50), [2, 3, 5], True), ((10, 60, 49), [2, 3, 5], False), ((60, 49, 60), [2, 3], False)],
)
def test_only_confirmed_scores_stop_a_run(scores, played, stops):
    agent = validate([scores], rematch_episodes=3, stop_score=50)
    assert (agent.played, agent.stop_training, agent.notes["reached_stop_score"]) == (played, stops, stops)
