"""Signs of a launcher whose tasks the check cannot join."""

import pytest
from ucx_check.cluster import launchers

ONE_TASK = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}


@pytest.mark.parametrize(
    "environ, sign",
    [
        ({**ONE_TASK, "PALS_RANKID": "0", "PALS_APID": "a"}, "PALS_RANKID"),
        ({"SLURM_PROCID": "1", "SLURM_NTASKS": "2"}, "SLURM_PROCID"),
        ({"PMIX_RANK": "0"}, "PMIX_RANK"),
        ({**ONE_TASK, "PMIX_RANK": "0"}, None),
        ({"FLUX_TASK_RANK": "0", "FLUX_JOB_SIZE": "1", "PMI_RANK": "0"}, None),
        ({"PBS_NODENUM": "1", "PBS_TASKNUM": "3"}, "PBS_NODENUM"),
        ({"PBS_NODENUM": "0", "PBS_TASKNUM": "2"}, "PBS_NODENUM"),
        # Batch scripts.
        ({"PBS_NODENUM": "0", "PBS_TASKNUM": "1"}, None),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "2"}, None),
    ],
)
def test_only_a_known_launchers_own_variables_are_no_sign(environ, sign):
    assert launchers.current_task(environ) is None
    assert launchers.sign_of_unknown_launcher(environ) == sign
