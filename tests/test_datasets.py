import io
import sys
import zipfile

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tfrl import machine
from tfrl.datasets.dataset import Dataset
from tfrl.datasets.read import read_dataset
from tfrl.datasets.record import Recorder
from tfrl.errors import UsageError

CLEAN = """episode,température,load,action,reward,terminated
a,20.5,1200,0,1.5,0
b,19.25,3400,1,-0.5,0
a,21.125,15000,2,0.25,1
b,18,980,1,2,0
"""


def box(*shape, dtype=np.float32):
    return spaces.Box(-np.inf, np.inf, shape, dtype)


def steps(count=6, **changes):
    rows = np.arange(count)
    return Dataset(**{"observations": rows * 1.0, "actions": rows % 2, "rewards": rows} | changes)


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "log.csv").write_bytes(text.encode(encoding))
        return read_dataset(tmp_path / "log.csv", **options)

    return read


@given(st.lists(st.tuples(st.sampled_from([1, "1", (2, 3)]), st.booleans(), st.booleans()), min_size=1, max_size=30))
def test_episodes_are_put_together_and_never_joined(rows):
    expected, running = [], {}
    for row, (label, terminated, truncated) in enumerate(rows):
        if label not in running:
            expected.append(running.setdefault(label, []))
        running[label].append(row)
        if terminated or truncated:
            del running[label]
    labels, terminated, truncated = zip(*rows)
    data = steps(len(rows), episodes=labels, terminated=terminated, truncated=truncated)
    assert [part.tolist() for part in np.split(data.leaves[0][:, 0], np.cumsum(data.lengths)[:-1])] == expected
    assert data.terminated.tolist() == [terminated[episode[-1]] for episode in expected]
    assert data.returns.tolist() == list(map(sum, expected))


def test_next_observations_give_finals_and_breaks():
    data = steps(next_observations=[1, 2, 9, 4, 5, 6])
    assert (data.lengths.tolist(), data.final_leaves[0].tolist()) == ([3, 3], [[9], [6]])
    assert steps(1, next_observations=[4]).final_leaves[0].tolist() == [[4]]
    assert steps().final_leaves is None


@pytest.mark.parametrize(
    ("observations", "space"),
    [
        (np.arange(6) / 7, box(1)),
        (np.full((6, 2), 0.1), box(2)),
        (1e9 + np.arange(6) / 7, box(1, dtype=np.float64)),
        (1e4 + np.arange(6) / 1e4, box(1, dtype=np.float64)),
        (1_700_000_001 + np.arange(6) * 10**7, box(1, dtype=np.float64)),
        (np.zeros((6, 16, 16), np.uint8), spaces.Box(0, 255, (16, 16), np.uint8)),
        ({"b": np.ones((6, 2)), "a": (np.ones(6),)}, spaces.Dict(a=spaces.Tuple([box(1)]), b=box(2))),
    ],
)
def test_inferred_observation_spaces(observations, space):
    data = steps(observations=observations)
    assert data.observation_space == space
    assert data.inferred == ("observation_space", "action_space")


def test_inferred_action_spaces():
    assert steps(3, actions=[-1.0, 1.0, 1.0]).action_space == spaces.Discrete(3, start=-1)
    assert steps(3, actions=[0, 50, 100]).action_space == spaces.Box(0, 100, (1,))
    assert steps(3, action_masks=np.ones((3, 4))).action_space == spaces.Discrete(4)
    space = steps(2, actions=[[0.5, 3], [1.5, 3]]).action_space
    assert (space.low[0], space.high[0]) == (0.5, 1.5) and space.low[1] < 3 < space.high[1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [0, 0, np.nan, 0, 0, 0]}, "Row 2 .*nan in rewards"),
        ({"observations": {"x": [0, np.inf, 0, 0, 0, 0]}}, r"Row 1 .*observations\['x'\]"),
        ({"actions": [0, 1]}, "6 rows.*2"),
        ({"rewards": []}, "empty"),
        ({"actions": list("abcdef")}, "numbers"),
        ({"terminated": [0, 2, 0, 0, 0, 0]}, "Row 1 .*not a flag"),
        ({"episodes": [0, 0, 0, None, 1, 1]}, "Row 3 .*label"),
        ({"episodes": np.array([0, 0, np.nan, 1, 1, 1])}, "Row 2 .*label"),
        ({"action_space": spaces.Discrete(2, start=1)}, "Row 0 .*not in the space"),
        ({"action_space": spaces.Box(0, 0.9, (1,))}, "Row 1 .*outside"),
        ({"action_space": spaces.Dict(gear=spaces.Discrete(2))}, "Dict actions"),
        ({"observation_space": box(3)}, "1 columns.*needs 3"),
        ({"observations": np.zeros((6, 2, 3)), "observation_space": box(3, 2)}, r"shape \(2, 3\)"),
        ({"observations": {"x": np.zeros(6)}, "observation_space": spaces.Dict(y=box(1))}, "nested"),
        ({"final_observations": [1, 2]}, "1 rows.*2"),
        ({"columns": {"observation": ["x", "y"], "action": ["a"]}}, "names"),
    ],
)
def test_arrays_that_are_refused(changes, message):
    with pytest.raises(UsageError, match=message):
        steps(**changes)


def test_a_table_fills_other_spaces():
    table = np.arange(30).reshape(6, 5)
    data = steps(observations=table, final_observations=table[:1], actions=np.full(6, 3.142))
    space = spaces.Tuple([spaces.Discrete(30), box(2, 2, dtype=np.float64)])
    typed = data.with_spaces(space, spaces.Box(-np.pi, np.pi, (1,)))
    assert_array_equal(typed.leaves[0], table[:, 0], strict=True)
    assert_array_equal(typed.leaves[1], table[:, 1:].reshape(6, 2, 2) * 1.0, strict=True)
    assert typed.final_leaves[1].shape == (1, 2, 2) and typed.inferred == ()
    assert typed.actions.max() == np.float32(np.pi)
    assert data.with_spaces(space, data.action_space).fingerprint == data.fingerprint
    with pytest.raises(UsageError, match=r"5 columns.*needs 4"):
        data.with_spaces(spaces.Dict(a=box(2), b=box(2)), data.action_space)


def test_select_and_split_take_whole_episodes():
    data = steps(20, episodes=np.arange(20) // 2, final_observations=np.arange(10))
    whole = data.fingerprint
    part = data.select([3, 0])
    assert (part.rewards.tolist(), part.final_leaves[0].tolist()) == ([6, 7, 0, 1], [[3], [0]])
    assert part.fingerprint != whole and part.action_space == data.action_space
    training, held_out = data.split(0.2, seed=1)
    assert len(held_out.lengths) == 2 and sorted([*training.returns, *held_out.returns]) == data.returns.tolist()
    assert data.split(0.2, seed=1)[1].fingerprint == held_out.fingerprint
    assert part.split() == (part, None)
    assert "4 steps in 2 episodes" in repr(part)
    with pytest.raises(UsageError, match="0 to 9"):
        data.select([10])


def test_the_fingerprint_sees_every_part():
    changes = [
        {}, {"observations": np.ones(6)}, {"actions": np.ones(6)}, {"rewards": np.ones(6)}, {"final_observations": [0]},
        {"terminated": np.arange(6) == 5}, {"truncated": np.arange(6) == 2}, {"action_masks": np.ones((6, 2))},
    ]  # fmt: skip
    assert len({steps(**change).fingerprint for change in changes}) == len(changes)


def test_npz_keeps_everything(tmp_path):
    data = steps(
        observations={"pixels": np.ones((6, 16, 16), np.uint8), "x": np.arange(6)},
        final_observations={"pixels": np.zeros((1, 16, 16), np.uint8), "x": [7]},
        action_masks=np.eye(6, 2),
        action_space=spaces.Discrete(2),
    )
    data.save(tmp_path / "log.npz")
    again = read_dataset(tmp_path / "log.npz")
    assert (again.fingerprint, again.observation_space) == (data.fingerprint, data.observation_space)
    assert again.inferred == ("observation_space",)
    assert again.action_masks[:3].tolist() == [[True, False], [False, True], [True, True]]
    with pytest.raises(UsageError, match="images"):
        data.save(tmp_path / "log.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["log.npz"]


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    steps(3).save(tmp_path / "log.npz")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(UsageError, match="No space"):
        steps(5).save(tmp_path / "log.npz")
    assert [len(read_dataset(path)) for path in tmp_path.iterdir()] == [3]


def test_foreign_npz(tmp_path):
    path, rows = tmp_path / "log.npz", np.arange(6)
    arrays = {"observations": rows, "actions": rows % 2, "rewards": rows}
    np.savez(path, **arrays, terminals=rows == 1, timeouts=rows == 3, next_observations=rows + 1, infos=[{}])
    data = read_dataset(path)
    assert (data.terminated.tolist(), data.final_leaves[0].tolist()) == ([True, False, False], [[2], [4], [6]])
    for more, message in [({"dones": rows == 1}, "episodes end"), ({"episodes": [{}] * 6}, "pickled")]:
        np.savez(path, **arrays, **more)
        with pytest.raises(UsageError, match=message):
            read_dataset(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(UsageError, match="damaged"):
        read_dataset(path)


def test_what_cannot_fit_is_refused_unread(tmp_path, read, monkeypatch):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"shape": (10**14, 8), "fortran_order": False, "descr": "<f4"})
    with zipfile.ZipFile(tmp_path / "log.npz", "w") as archive:
        archive.writestr("observations.npy", header.getvalue())
    with pytest.raises(UsageError, match="GB of memory"):
        read_dataset(tmp_path / "log.npz")
    monkeypatch.setattr(machine, "memory_bytes", lambda: 100)
    with pytest.raises(UsageError, match="GB of memory"):
        read(CLEAN + "never,parsed")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8))
def test_csv_floats_round_trip(tmp_path_factory, values):
    path, space = tmp_path_factory.getbasetemp() / "floats.csv", box(1, dtype=np.float64)
    data = steps(len(values), observations=values, rewards=values, observation_space=space)
    data.save(path)
    again = read_dataset(path, observation_space=space)
    assert again.rewards.tolist() == values and again.fingerprint == data.fingerprint


def test_saved_headers_stay_text_and_keep_their_roles(tmp_path):
    names = {"observation": ["=1+1", "reward", "action_last", "x", "X"], "action": ["valve"]}
    data = steps(observations=np.arange(30).reshape(6, 5) / 7, columns=names, terminated=np.arange(6) == 2)
    data.save(tmp_path / "log.csv")
    assert (tmp_path / "log.csv").read_text().startswith("episode,'=1+1,")
    again = read_dataset(tmp_path / "log.csv")
    assert again.fingerprint == data.fingerprint
    assert (again.columns["observation"][0], again.columns["action"]) == ("=1+1", ["action_valve"])


def test_a_clean_csv(read):
    data = read(CLEAN)
    assert data.leaves[0].tolist() == [[20.5, 1200], [21.125, 15000], [19.25, 3400], [18, 980]]
    assert (data.actions.tolist(), data.returns.tolist()) == ([0, 2, 1, 1], [1.75, 1.5])
    assert data.terminated.tolist() == [True, False]
    assert data.columns == {"observation": ["température", "load"], "action": ["action"]}
    assert not read(CLEAN.replace("terminated", "truncated")).terminated.any()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", ";").replace(".", ","), "cp1252"),
        (CLEAN.replace(",", " , ").upper(), "utf-8"),
        (CLEAN.replace("20.5", '"20.5"').replace(",0\n", ",FALSE\n").replace(",1\n", ",yes\n"), "utf-8"),
        ("\n" + CLEAN.replace("\n", ",,\n") + ",,,,,,,\n\n", "utf-8"),
        ("".join(f"{index or ''},{line}\n" for index, line in enumerate(CLEAN.splitlines())), "utf-8"),
    ],
)
def test_a_spreadsheets_csv_is_the_same_data(read, text, encoding):
    data = read(text, encoding)
    assert data.fingerprint == read(CLEAN).fingerprint
    assert data.columns["observation"][0].lower() == "température"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("3400", ""), "Row 3, column 'load' is empty"),
        (CLEAN.replace("\nb,18,980", "\n\nb,18,n/a"), "Row 6, column 'load' holds 'n/a'"),
        (CLEAN.replace("3400", "inf"), "Row 3, column 'load' holds 'inf'"),
        (CLEAN.replace("b,18", ",18"), "Row 5, column 'episode' is empty"),
        (CLEAN.replace("0.25,1", "0.25,2"), "Row 4: .*not a flag"),
        (CLEAN.replace("3400", '"3,400"'), "'3,400'.*thousands"),
        ("episode;x;action;reward\n1;1.200;0;1\n", "decimals or thousands"),
        (CLEAN.replace("load", "Température"), "Columns 2 and 3 have the same name"),
        (CLEAN.replace("terminated", "Done"), "'Done'.*terminated_column"),
        (CLEAN.replace("load", "next_load"), "'next_load'.*ignore_columns"),
        (CLEAN.replace("load", ""), "Column 3 has no name"),
        (CLEAN.replace("reward", "profit"), "no column 'reward'.*reward_column"),
        (CLEAN.replace("b,18", "B,18"), "one episode or two"),
        (CLEAN.replace("b,18", "b\xa0,18"), "one episode or two"),
        (CLEAN.replace("b,", "1.23457E+17,"), "rounded"),
        (CLEAN + "c,1\n", "Row #6"),
        (CLEAN.splitlines()[0] + "\n", "no rows"),
        ("", "empty"),
    ],
)
def test_a_csv_that_is_refused(read, text, message):
    with pytest.raises(UsageError, match=rf"log\.csv: .*{message}"):
        read(text)


def test_rows_are_numbered_across_a_long_file(read):
    with pytest.raises(UsageError, match="Row 60006, column 'load'"):
        read(CLEAN + "c,20.5,1200,0,1.5,0\n" * 60_000 + "c,1,?,0,0,0\n")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_accents_that_first_come_late_in_a_file(read, encoding):
    text = "episode,x,action,reward\n" + "a,1,0,1\n" * 40_000 + "é,1,0,1\nÁ,1,0,1\n"
    assert read(text, encoding).lengths.tolist() == [40_000, 1, 1]


def test_chosen_columns(read):
    text = "Run Id,note,x,next_x,Valve,profit,done\n7,fine,1,2,0.5,3,no\n7,,2,3,1.5,4,yes\n"
    options = {"episode_column": "run_id", "reward_column": "profit", "terminated_column": "done"}
    data = read(text, **options, action_columns=["valve"], ignore_columns=["note", "next_x"])
    assert data.columns == {"observation": ["x"], "action": ["Valve"]} and data.terminated.tolist() == [True]
    assert read(text, **options, action_columns=["valve"], observation_columns=["x"]).fingerprint == data.fingerprint


def test_paths_that_are_refused(tmp_path, read, monkeypatch):
    (tmp_path / "log.xlsx").touch()
    for name, message in [("gone.csv", "no such file"), ("", "folder"), ("log.xlsx", "format is unknown")]:
        with pytest.raises(UsageError, match=message):
            read_dataset(tmp_path / name)
    monkeypatch.delitem(sys.modules, "tfrl.datasets.csv_reader", raising=False)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UsageError, match="data extra"):
        read(CLEAN)


class Counter(gymnasium.Env):
    """Reuses its arrays, and terminates at 3."""

    observation_space, action_space = spaces.Dict(count=box(1)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count, self.mask = np.zeros(1, np.float32), np.array([1, 0])
        return {"count": self.count}, {"action_mask": self.mask}

    def step(self, action):
        self.count += 1
        self.mask[1] = self.count[0] % 2
        return {"count": self.count}, 1.0, self.count[0] == 3, False, {"action_mask": self.mask}


def test_the_recorder_copies_and_cuts_off():
    env = Recorder(Counter())
    with pytest.raises(UsageError, match="Nothing"):
        env.dataset()
    for length in (3, 0, 1, 2):
        env.reset()
        for _ in range(length):
            env.step(0)
    data = env.dataset()
    assert (data.lengths.tolist(), data.terminated.tolist()) == ([3, 1, 2], [True, False, False])
    assert (data.leaves[0].ravel().tolist(), data.final_leaves[0].ravel().tolist()) == ([0, 1, 2, 0, 0, 1], [3, 1, 2])
    assert data.action_masks[:, 1].tolist() == [0, 1, 0, 0, 0, 1]
    assert data.observation_space == env.observation_space and data.inferred == ()
    env.step(0)
    assert env.dataset().terminated.tolist() == [True, False, True]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_by_id_and_folder(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations={"count": np.arange(3, dtype=np.float32)[:, None] + start},
            actions=[0, 1],
            rewards=[1.0, 2.0],
            terminations=[False, not start],
            truncations=[False, bool(start)],
            infos={"action_mask": np.array([[1, 0], [1, 1], [0, 1]])},
        )
        for start in (0, 10)
    ]
    minari.create_dataset_from_buffers(
        "counter/test-v0", episodes, observation_space=Counter.observation_space, action_space=Counter.action_space
    )
    data = read_dataset("counter/test-v0")
    assert (data.leaves[0].ravel().tolist(), data.final_leaves[0].ravel().tolist()) == ([0, 1, 10, 11], [2, 12])
    assert (data.terminated.tolist(), data.action_masks[:, 1].tolist()) == ([True, False], [0, 1, 0, 1])
    assert read_dataset(tmp_path / "counter/test-v0").fingerprint == data.fingerprint
    with pytest.raises(UsageError, match="minari download"):
        read_dataset("counter/absent-v0")
