"""Never write the fixtures again. On the processor that made them, the weights are equal bit for bit."""

import shutil

import numpy as np
import pytest
from kit import ROOT
from recorded import END, PAUSE, RUNS, environment, new_agent

import tfrl


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_run_of_0_1_1_continues_and_repeats(run, tmp_path):
    folder = ROOT / "tests/fixtures/format-1/agents" / run
    tfrl.load(folder).save(tmp_path)
    continued = tfrl.load(tmp_path)
    repeated = new_agent(run, **continued.settings.to_dict())
    continued.fit(environment(run), END - PAUSE, verbose=0)
    repeated.fit(environment(run), END, verbose=0)
    for agent in (continued, repeated):
        for found, expected in zip(agent.get_weights(), np.load(folder / "end.npz").values(), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("run", "env", "shape"),
    [
        # Its blocks are long enough to overlap today, and its gamma is no longer the default.
        ("format-2/sac", "Pendulum-v1", {"normalize_layers": True}),
        # Today its grid would give bits, and have no convolutions.
        ("format-3/ppo", "probes:Grid-v0", {"code_bits": False}),
        ("format-4/ppo", "probes:Grid-v0", {"code_bits": True}),
    ],
)
def test_a_run_of_a_later_release_continues(run, env, shape, cli, tmp_path):
    folder = ROOT / "tests/fixtures" / run
    shutil.copytree(folder, tmp_path / "run")
    assert cli("evaluate run --episodes 1")[0] == 0
    for source in (folder, folder / "savedmodel"):
        assert tfrl.network_settings(source).items() >= shape.items()
    assert cli(f"train ppo {env} --init run --steps 1 --test-episodes 1 --validation-episodes 1 --quiet")[0] == 0
    assert cli("train --resume run --steps 230 --quiet")[0] == 0
    for found, expected in zip(
        tfrl.load(tmp_path / "run").get_weights(), np.load(folder.parent / "end.npz").values(), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)
