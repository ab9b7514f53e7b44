"""The image lacks something that a target policy demands.

`--policy aws-efa` and `--policy infiniband` demand the whole chain from NCCL to that fabric: the plugin,
libfabric, libibverbs and the provider. `--policy gke` demands that the driver's mount directory is on
`LD_LIBRARY_PATH`. A part that is there but fails is reported by the rule for its cause, as an error.

To fix it, install the missing part, or add the directory.
"""

from __future__ import annotations

from imagelint.findings import Setting
from imagelint.loader.model import Fault
from imagelint.rules.diagnosis import Diagnosis
from imagelint.rules.problem import Problem
from imagelint.rules.remedies import SetVariable
from imagelint.rules.wording import where_to_get


def cause(case: Diagnosis) -> Problem | None:
    subject, failure, scenario = case.load.subject, case.failure, case.run.scenario
    if failure.fault is not Fault.MISSING_LIBRARY:
        return None
    mount = scenario.runtime.driver_directory
    if mount and not scenario.host_libraries and case.analysis.is_driver_library(failure.name):
        path = case.analysis.launch.env.get("LD_LIBRARY_PATH")
        return Problem(
            (("mount", mount),),
            f"{failure.name} will not be found: the driver is mounted at {mount}, "
            "which is not on LD_LIBRARY_PATH",
            settings=(Setting("LD_LIBRARY_PATH", mount),),
            remedies=(SetVariable("LD_LIBRARY_PATH", ":".join(filter(None, (path, mount)))),),
            effect="no program finds the GPU, and some frameworks silently run on the CPU",
            advice=f"add {mount} to LD_LIBRARY_PATH, although it does not exist in the image",
        )
    if not subject.demanded_by or failure.requester:
        return None
    return Problem(
        (("target", subject.demanded_by, failure.name), ("library", failure.name)),
        f"the policy {subject.demanded_by} demands the {subject.title}, "
        f"but {failure.name} is not in the image",
        advice=f"install {where_to_get(case, failure.name) or failure.name}",
    )
