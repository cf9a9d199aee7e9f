"""What the login node makes of Slurm's answers around a restart. The messages are Slurm 22.05's."""

import pytest

from trainstack.runner.hosts.slurm import login
from trainstack.runner.hosts.slurm.squeue import SlurmError

NO_NODES = "allocation failure: Requested node configuration is not available"
NO_CONTROLLER = "allocation failure: Unable to contact slurm controller (connect failure)"


@pytest.fixture
def refusal(monkeypatch, tmp_path):
    def ask(*answers):
        left = iter(answers)

        def slurm(*_, script="", clusters=""):
            if isinstance(answer := next(left), SlurmError):
                raise answer
            return answer

        monkeypatch.setattr(login, "slurm", slurm)
        return login.Login(str(tmp_path)).refusal([])

    return ask


def test_a_refusal_counts_only_once_the_nodes_have_reported(refusal):
    assert refusal("unknown\n", SlurmError(NO_NODES), "idle\n", "") is None
    assert refusal("idle\ndown*\n", SlurmError(NO_NODES)) == NO_NODES


def test_an_outage_is_no_mistake_in_the_config(refusal):
    with pytest.raises(SlurmError, match="Unable to contact"):
        refusal("idle\n", SlurmError(NO_CONTROLLER))
