"""Never write the fixtures again. On the processor that made them, the weights are equal bit for bit."""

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
