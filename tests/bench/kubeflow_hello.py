"""The Kubeflow SDK's local hello-world, for the peers' Python.

Its one runtime would install torch for each job. That is taken out, in its favour.
"""

from kubeflow.trainer import CustomTrainer, LocalProcessBackendConfig, TrainerClient
from kubeflow.trainer.backends.localprocess.constants import local_runtimes


def hello():
    import os
    import time

    with open(os.environ["STAMP"], "w") as stamp:
        print(time.time(), file=stamp)


(runtime,) = local_runtimes
runtime.trainer.packages, runtime.trainer.framework = [], "plain"
client = TrainerClient(backend_config=LocalProcessBackendConfig())
job = client.train(runtime=client.get_runtime(runtime.name), trainer=CustomTrainer(func=hello))
client.wait_for_job_status(job, polling_interval=1)
